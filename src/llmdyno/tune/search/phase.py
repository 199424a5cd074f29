"""Starts the search of settings, with what the baseline's launch says of each knob."""

import math
from collections.abc import Mapping, Sequence

from llmdyno.stored import Json
from llmdyno.tune.folder import read_bytes
from llmdyno.tune.launcher import BatchLauncher, analysis_of
from llmdyno.tune.manifest import Manifest
from llmdyno.tune.options import SETTINGS
from llmdyno.tune.search.loop import tune_settings
from llmdyno.tune.search.own_values import without_own_values
from llmdyno.tune.search.proposals import Search
from llmdyno.tune.search.rooms import rooms_of, shares_to_gain
from llmdyno.tune.space import Knob, Variant, ordered
from llmdyno.tune.tuner import Tuner
from llmdyno.tune.turns import Unfinished
from llmdyno.tune.work import comes_in_waves
from llmdyno.worker.engines import engine_named
from llmdyno.worker.engines.base import RunningConfig
from llmdyno.worker.engines.flags import whole_number

SEATS = "max_num_seqs"  # the setting, and its knob
UNKNOWN_ROOM = 0.03  # in the order, for a knob of which the account says nothing
GOALS_OF_THE_WHOLE_WINDOW = ("throughput", "e2el")  # the account of that window bounds a gain in these alone


def search_settings(tuner: Tuner, launcher: BatchLauncher) -> Unfinished | None:
    manifest = launcher.manifest
    seen = launcher.remember(lambda: _seen_in_baseline(launcher))
    config = RunningConfig(seen["values"], seen["offered"])
    knobs, reasons = without_own_values(manifest.knobs, manifest.baseline, config)
    for reason in dict.fromkeys(reasons.values()):
        values = ", ".join(value for value in reasons if reasons[value] == reason)
        launcher.remark(SETTINGS, f"no trial for {values}: {reason}")

    findings = manifest.findings + seen["findings"]
    rooms = rooms_of(knobs, seen["shares"])
    knobs = in_order(ordered(knobs, findings), rooms, manifest, config)
    if rooms:
        launcher.remark(SETTINGS, f"by the account of the baseline's time, the order is {_listed(knobs, rooms)}")
    elif findings and knobs:
        launcher.remark(SETTINGS, f"{', '.join(findings)}: so the knobs are tried as {_listed(knobs, {})}")

    is_bounded = manifest.options.goal in GOALS_OF_THE_WHOLE_WINDOW and comes_in_waves(manifest.baseline.points[0])
    known = [_within(knobs, variant) for variant in manifest.known]
    search = Search(knobs, manifest.seed, known, rooms if is_bounded else {}, least_gain=tuner.options.threshold)
    unfinished = tune_settings(tuner, search)
    spent = [knob for knob in knobs if knob not in search.open_knobs()]
    if spent:
        launcher.remark(SETTINGS, f"by that account, too little is left to gain from {_listed(spent, rooms)}")
    return unfinished


def _seen_in_baseline(launcher: BatchLauncher) -> Json:
    runs = launcher.runs_of(Variant())[:2]
    log = b"".join(read_bytes(run.dir / "cmd.log") for run in runs).decode(errors="replace")
    config = engine_named(launcher.manifest.baseline.engine).config_in(log)
    analysis = analysis_of(launcher.traced(Variant()))
    return {
        "values": dict(config.values),
        "offered": dict(config.offered),
        "findings": [finding["code"] for finding in analysis.get("findings", ())],
        "shares": shares_to_gain(analysis),
    }


def in_order(
    knobs: Sequence[Knob], rooms: Mapping[str, float], manifest: Manifest, config: RunningConfig
) -> list[Knob]:
    """Requests that wait for a seat or for the KV cache are in no trace, so those knobs go before all rooms."""
    job, streams = manifest.baseline, manifest.sizes.conc
    running = [word for pair in config.values.items() if pair[0].startswith("-") for word in pair]
    seats = whole_number(engine_named(job.engine).settings_in([*job.args, *running]).get(SEATS))

    def promise(knob: Knob) -> float:
        if knob.name == SEATS and seats and streams:
            return math.inf if seats < streams else -math.inf
        if set(knob.first_if) & set(manifest.findings) and rooms:
            return 1.0
        return rooms.get(knob.name, UNKNOWN_ROOM)

    return sorted(knobs, key=promise, reverse=True)


def _within(knobs: Sequence[Knob], variant: Variant) -> Variant:
    labels = {knob.name: knob.choices for knob in knobs}
    return Variant(tuple((name, label) for name, label in variant.choices if label in labels.get(name, ())))


def _listed(knobs: Sequence[Knob], rooms: Mapping[str, float]) -> str:
    names = []
    for knob in knobs:
        names.append(f"{knob.name} (up to {min(rooms[knob.name], 1):.0%})" if knob.name in rooms else knob.name)
    return ", ".join(names)
