"""Keeps the terminal and `state.json` up with the loop, and writes the report and the profile at its end."""

from typing import Any

from llmdyno.config.profiles import FILE_NAME
from llmdyno.files import write_atomically, write_json
from llmdyno.report.console import say
from llmdyno.tune import folder
from llmdyno.tune.bench import JobBench
from llmdyno.tune.report import NO_SCORE, headline, markdown, speed_up
from llmdyno.tune.space import Setup
from llmdyno.tune.summary import summarise, winner
from llmdyno.tune.tuner import Tuner

UNCONFIRMED = "unconfirmed.yaml"


class Progress:
    def __init__(self, bench: JobBench) -> None:
        self.bench, self.batch, self.manifest = bench, bench.batch, bench.manifest
        self.said = 0
        self.warned = False

    def _state(self, tuner: Tuner) -> dict[str, Any]:
        job = self.manifest.baseline
        about: dict[str, Any] = {
            "batch": self.batch.id,
            "model": job.model,
            "engine": job.engine,
            "card": job.gpu.product,
        }
        cards = [" + ".join(gpu.name for gpu in lane.gpus) for lane in self.manifest.lanes]
        about |= {"dropped_cards": {cards[lane]: cause for lane, cause in tuner.dropped.items()}}
        return {"format": folder.FORMAT, **about, **summarise(tuner, self.manifest.order), "notes": self.bench.remarks}

    def _keep(self, state: dict[str, Any]) -> None:
        self.batch.despite_disk_trouble(lambda: write_json(self.batch.folder / folder.STATE, state))

    def update(self, tuner: Tuner) -> None:
        new, self.said = tuner.changes[self.said :], len(tuner.changes)
        if self.bench.replaying or tuner.stop_reason:
            return
        for change in new:
            ratio = f" {speed_up(change.comparison.ratio, change.comparison.interval)}" if change.comparison else ""
            say(f"{'Kept' if change.kept else 'Rejected'} {change.name}: {change.reason}.{ratio}", style="bold")
        self._keep(state := self._state(tuner))
        if state["quality"]["by_exit_code_alone"] and not self.warned:
            self.warned = True
            say(NO_SCORE, style="bold")

    def _write(self, setup: Setup, tuner: Tuner, proof: str, name: str) -> str:
        job = self.manifest.job(setup, tuner.lanes[0], self.batch.folder)
        return str(folder.write_setup(self.batch.folder / name, job, self.manifest.variables, proof))

    def finish(self, tuner: Tuner) -> dict[str, Any]:
        state, report = self._state(tuner), self.batch.folder / folder.REPORT
        profile = None if tuner.problem else self._write(winner(tuner), tuner, headline(state), FILE_NAME)
        if doubted := state["unconfirmed"]:
            doubted["profile"] = self._write(tuner.best, tuner, f"None: {doubted['reason']}.", UNCONFIRMED)
        state |= {"profile": profile, "tuning_report": str(report)}
        write_atomically(report, markdown(state, self.manifest))
        self._keep(state)
        return state
