"""The phase that tries kernels: the shipped ones, the user's, and those that the user's generator writes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import msgspec

from llmdyno.config.profiles import KERNEL
from llmdyno.errors import InputError
from llmdyno.files import short_hash, write_atomically, write_json
from llmdyno.results.store import Run
from llmdyno.tune.confirming import confirm
from llmdyno.tune.jobs import StepJob
from llmdyno.tune.kernels.checks import Checked, CheckReport, check_job, judge_check, report_of
from llmdyno.tune.kernels.details import details_of, spills_text
from llmdyno.tune.kernels.proof import CHUNK, sign_of_use
from llmdyno.tune.kernels.survey import Survey, read_survey, survey_in
from llmdyno.tune.kernels.tasks import generate, shipped_file, write_task
from llmdyno.tune.launcher import BatchLauncher
from llmdyno.tune.leads import NO_TIME_TO_CONFIRM
from llmdyno.tune.measurements import TIMEOUT, Measurement
from llmdyno.tune.options import Kernel, read_kernel
from llmdyno.tune.report import speed_up
from llmdyno.tune.tuner import Change, Tuner
from llmdyno.tune.turns import Unfinished
from llmdyno.worker.kernels.operators import FUSED, LAYERS

__all__ = ["CHUNK", "GENERATED_OPERATORS", "HOT_SHARE", "tune_kernels"]

PHASE = "kernels"
HOT_SHARE = 0.02  # of the time, from which an operator gets a task
GENERATED_OPERATORS = 3
LEAST_PART = 0.1  # of the threshold. A candidate that gains less adds only risk to a joint confirmation.
CHECKS = "reports/kernels.json"
_NO_SUCH_CALL = {
    "attention": "attention can be replaced under vLLM's TRITON_ATTN or ROCM_ATTN, with an unquantised KV cache",
    "moe": "MoE can be replaced where vLLM runs SwiGLU experts in Triton, with no bias, zero points or expert map",
}


def tune_kernels(tuner: Tuner, launcher: BatchLauncher) -> Unfinished | None:
    run = launcher.survey(tuner)
    if run is None or tuner.time_to_prepare(tuner.cost()) is None:
        return Unfinished(partial(tune_kernels, tuner, launcher), PHASE, "no time was left to check any")
    job, goal = launcher.job(tuner.best), tuner.options.goal
    survey = survey_in(launcher.remember(lambda: msgspec.to_builtins(read_survey(run, job, tuner.best, goal))))
    if survey.cases:
        KernelPhase(tuner, launcher, run, survey, dict(survey.shares)).run()
    else:
        tuner.reject(PHASE, f"the survey recorded no operator; see {run.dir}/cmd.log")
    return None


@dataclass(frozen=True)
class Candidate:
    kernel: Kernel
    check: Checked
    share: float | None  # its operator's, of the whole time

    @property
    def saving(self) -> float | None:
        """The most of the whole time that it could save."""
        return None if self.share is None else self.share * self.check.saved_share


def could_gain(candidates: Sequence[Candidate]) -> float:
    """End to end, at most. An operator whose share is not known may be all of the time."""
    saving = sum(each.check.saved_share if each.saving is None else each.saving for each in candidates)
    return 1 / max(1 - saving, 1e-3) - 1


@dataclass
class KernelPhase:
    tuner: Tuner
    launcher: BatchLauncher
    surveyed: Run
    survey: Survey
    shares: dict[str, float]  # of the whole time, by operator
    reports: list[tuple[Kernel, CheckReport]] = field(default_factory=list)

    def run(self) -> None:
        candidates = self._check(self._offered(), weigh=not self.shares)
        tasks = self._write_tasks()
        self.try_all(candidates)
        if self.tuner.options.kernel_command:
            for operator in list(tasks)[:GENERATED_OPERATORS]:
                self._generate(operator, tasks[operator])

    def _offered(self) -> list[Kernel]:
        """The shipped kernels and the user's, for operators that the engine calls."""
        kernels = []
        if self.launcher.manifest.baseline.gpu.vendor != "cpu":
            for operator in (*LAYERS, *FUSED):
                if operator in self.survey.cases:
                    kernels.append(
                        Kernel(f"the shipped {operator}", operator, read_kernel(shipped_file(operator)).source)
                    )
        for kernel in self.tuner.options.candidates:
            if kernel.operator in self.survey.cases:
                kernels.append(kernel)
                continue
            reason = f"the engine makes no call of {kernel.operator} that it could replace"
            if kernel.operator in _NO_SUCH_CALL:
                reason += f": {_NO_SUCH_CALL[kernel.operator]}"
            self.tuner.reject(kernel.name, reason)
        return kernels

    def _write_tasks(self) -> dict[str, Path]:
        """For the hot operators, the hottest first. Attention and MoE are hot unless a trace says otherwise."""
        shares = {operator: 1.0 for operator in LAYERS if operator in self.survey.cases} | self.shares
        tasks = {}
        for operator in sorted(shares, key=lambda operator: -shares[operator]):
            if shares[operator] >= HOT_SHARE:
                cases = self.survey.cases[operator]
                tasks[operator] = write_task(self.launcher, operator, cases, self.shares.get(operator))
        if tasks:
            self.launcher.remark(PHASE, f"tasks for {', '.join(tasks)} are in {self.launcher.batch.folder / 'kernels'}")
        return tasks

    def _file(self, kernel: Kernel) -> str:
        """Below the batch's folder."""
        path = f"files/{kernel.operator}-{short_hash(kernel.source)}.py"
        write_atomically(self.launcher.batch.folder / path, kernel.source)
        return path

    # Checking alone

    def _check(self, kernels: list[Kernel], weigh: bool = False) -> list[Candidate]:
        if not (kernels or weigh):
            return []
        launcher, tuner = self.launcher, self.tuner
        files = [(kernel.operator, launcher.batch.folder / self._file(kernel)) for kernel in kernels]
        job = check_job(launcher.job(tuner.best), files, self.survey.cases, weigh, self.survey.engine)
        names = ", ".join(kernel.name for kernel in kernels) or "the operators' times"
        [runs] = launcher.launch([StepJob(job, "check", names)], tuner.time_to_check())
        reports = list(map(report_of, runs))
        if weigh:
            weights = reports.pop().get("weights", {})
            self.shares = {operator: seconds / sum(weights.values()) for operator, seconds in weights.items()}
        candidates = []
        for kernel, report, run in zip(kernels, reports, runs, strict=False):
            candidate = self._judged(kernel, report)
            if run.result.status == TIMEOUT and not tuner.can_check():
                candidate = replace(candidate, check=Checked(False, "the time ran out before its check was done"))
            candidates.append(candidate)
        return candidates

    def _judged(self, kernel: Kernel, report: CheckReport) -> Candidate:
        self.reports.append((kernel, report))
        stored = [{"name": each.name, "operator": each.operator, **own} for each, own in self.reports]
        write_json(self.launcher.batch.folder / CHECKS, stored)
        check = judge_check(report, self.tuner.options.threshold)
        if check.passed:
            self.launcher.remark(PHASE, f"{kernel.name}: {check.text}")
        if report.get("amd"):
            self.launcher.remark(PHASE, f"{kernel.name}: {spills_text(report['amd'])}")
        return Candidate(kernel, check, self.shares.get(kernel.operator))

    # Confirming

    def try_all(self, candidates: Sequence[Candidate]) -> None:
        """Each operator's fastest go to one confirmation, since each alone may gain less than it can tell."""
        for candidate in candidates:
            if not candidate.check.passed:
                self.tuner.reject(candidate.kernel.name, candidate.check.text)
        waiting = sorted((each for each in candidates if each.check.passed), key=lambda each: -could_gain([each]))
        threshold = self.tuner.options.threshold
        fastest = {each.kernel.operator: each for each in reversed(waiting)}
        together = [each for each in waiting if fastest[each.kernel.operator] is each]
        together = [each for each in together if could_gain([each]) >= LEAST_PART * threshold]

        settled: dict[str, Candidate] = {}
        if len(together) > 1 and could_gain(together) >= threshold:
            self._confirm(together)
            if self._was_measured():
                settled = {each.kernel.operator: each for each in together}
        for candidate in waiting:
            name, operator = candidate.kernel.name, candidate.kernel.operator
            if settled.get(operator) is candidate:
                continue
            if operator in settled:
                self.tuner.reject(name, f"not tried end to end, since {settled[operator].kernel.name} is faster alone")
            elif could_gain([candidate]) < threshold:
                self.tuner.reject(name, _too_little(candidate, threshold))
            else:
                self._confirm([candidate])
                if self._was_measured():
                    settled[operator] = candidate

    def _was_measured(self) -> bool:
        """Whether the last confirmation speaks for the lesser candidates too. A fault or a loss may be one kernel's."""
        comparison = self.tuner.changes[-1].comparison
        return comparison is not None and comparison.verdict != "slower"

    def _confirm(self, candidates: Sequence[Candidate]) -> bool:
        tuner, name = self.tuner, " and ".join(each.kernel.name for each in candidates)
        if tuner.reaches_target(tuner.gain):
            return tuner.reject(name, "the target was reached before its turn")
        # The phase's share of the budget never bars its first confirmation.
        is_first = not any(change.phase == PHASE and change.comparison for change in tuner.changes)
        if not (is_first or tuner.affords(0)):
            return tuner.reject(name, NO_TIME_TO_CONFIRM)
        if all(each.share is not None for each in candidates):
            self.launcher.remark(PHASE, f"{name} could gain up to {could_gain(candidates):.1%} end to end")
        files = {KERNEL + each.kernel.operator: self._file(each.kernel) for each in candidates}
        return confirm(tuner, name, tuner.best.with_files(files), partial(self.unused, candidates))

    def unused(self, candidates: Sequence[Candidate], measured: Measurement) -> str | None:
        """Which of them the traced launch did not run."""
        unused = []
        for candidate in candidates:
            kernel, run = candidate.kernel, Path(measured.run or "")
            find = partial(sign_of_use, run, self.surveyed.dir, kernel.operator, candidate.check.kernels)
            sign = self.launcher.remember(find)
            if sign:
                self.launcher.remark(PHASE, f"{kernel.name}: the next launch ran it, since {sign}")
            else:
                unused.append(kernel.name if len(candidates) > 1 else "it")
        return f"the next launch did not run {' or '.join(unused)}" if unused else None

    # The user's generator

    def _generate(self, operator: str, task: Path) -> None:
        tuner, feedback = self.tuner, ""
        for attempt in range(1, tuner.options.kernel_attempts + 1):
            if tuner.reaches_target(tuner.gain) or not tuner.affords(tuner.cost()):
                return
            name = f"{operator}, attempt {attempt}"
            source, trouble = self.launcher.remember(partial(self._ask, task, attempt, feedback, operator))
            if trouble:
                tuner.reject(name, trouble)
            else:
                self.try_all(self._check([Kernel(name, operator, source)]))
            feedback += _feedback(attempt, tuner.changes[-1], None if trouble else self.reports[-1][1])

    def _ask(self, task: Path, attempt: int, feedback: str, operator: str) -> tuple[str, str]:
        """A candidate's source, and what went wrong, if anything."""
        seconds = self.tuner.spare() - self.tuner.cost()
        try:
            kernel = read_kernel(generate(self.launcher, task, attempt, feedback, seconds))
        except InputError as error:
            return "", str(error)
        if kernel.operator != operator:
            return kernel.source, f"it replaces {kernel.operator} instead"
        return kernel.source, ""


def _too_little(candidate: Candidate, threshold: float) -> str:
    share = (
        "" if candidate.share is None else f"{candidate.kernel.operator} takes {candidate.share:.1%} of the time, so "
    )
    most = f"it could gain {could_gain([candidate]):.1%} at most"
    return f"not tried end to end: {share}{most}, and a gain counts from {threshold:.1%}"


def _feedback(attempt: int, change: Change, report: CheckReport | None) -> str:
    lines = [f"Attempt {attempt} was {'kept' if change.kept else 'rejected'}: {change.reason}."]
    if report:
        lines += details_of(report)
    if change.comparison:
        lines.append(f"End to end: {speed_up(change.comparison.ratio, change.comparison.interval)}.")
    return "".join(f"{line}\n" for line in lines)
