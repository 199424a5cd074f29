"""The phase that tries kernels: the shipped ones, the user's, and those that the user's generator writes."""

import gzip
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from llmdyno.config.profiles import KERNEL
from llmdyno.errors import InputError
from llmdyno.files import open_untrusted, regular_files, short_hash, write_atomically
from llmdyno.results.store import Run
from llmdyno.tune.folder import read_json
from llmdyno.tune.jobs import StepJob
from llmdyno.tune.kernels.checks import CasesByOperator, Checked, check_job, judge_check, report_of, split_cases
from llmdyno.tune.kernels.tasks import generate, write_task
from llmdyno.tune.launcher import BatchLauncher
from llmdyno.tune.measurements import Measurement
from llmdyno.tune.options import Kernel, read_kernel
from llmdyno.tune.report import speed_up
from llmdyno.tune.tuner import NO_TIME_TO_CONFIRM, Change, Tuner
from llmdyno.worker.kernels import shipped
from llmdyno.worker.kernels.cases import Case
from llmdyno.worker.kernels.operators import FUSED

HOT_SHARE = 0.02  # of the recorded operators' time
GENERATED_OPERATORS = 3
CHUNK = 2**22


def tune_kernels(tuner: Tuner, launcher: BatchLauncher) -> None:
    survey = launcher.survey(tuner)
    if survey is None or not tuner.affords(tuner.cost()):
        tuner.reject("kernels", "no time was left to check any")
        return
    cases = launcher.remember(partial(_recorded_cases, survey))
    if not cases:
        tuner.reject("kernels", f"the survey recorded no operator; see {survey.dir}/cmd.log")
        return
    _Kernels(tuner, launcher, cases).run()


def _recorded_cases(survey: Run) -> CasesByOperator:
    recorded: list[Case] = []
    for file in regular_files(survey.dir):
        if file.match("operators-*.json"):
            recorded += read_json(file) or ()
    return split_cases(recorded)


def _shipped_kernels() -> list[Kernel]:
    kernels = []
    for operator in FUSED:
        source = read_kernel(Path(shipped.__file__).with_name(f"{operator}.py")).source
        kernels.append(Kernel(f"the shipped {operator}", operator, source))
    return kernels


@dataclass
class _Kernels:
    tuner: Tuner
    launcher: BatchLauncher
    cases: CasesByOperator
    weights: dict[str, float] = field(default_factory=dict)  # the seconds of each operator's recorded calls

    def run(self) -> None:
        checked = self._check(self._candidates())
        tasks = self._write_tasks()
        for kernel, check in sorted(checked, key=lambda pair: -pair[1].saving_s):
            self._try(kernel, check)
        if self.tuner.options.kernel_command:
            for operator in list(tasks)[:GENERATED_OPERATORS]:
                self._generate(operator, tasks[operator])

    def _candidates(self) -> list[Kernel]:
        """Those whose operator the engine calls."""
        offered = list(self.tuner.options.candidates)
        if self.launcher.manifest.baseline.gpu.vendor != "cpu":
            offered = _shipped_kernels() + offered
        for kernel in offered:
            if kernel.operator not in self.cases:
                self.tuner.reject(kernel.name, f"the engine makes no call of {kernel.operator} that it could replace")
        return [kernel for kernel in offered if kernel.operator in self.cases]

    def _write_tasks(self) -> dict[str, Path]:
        """For the hot operators, the hottest first."""
        whole = sum(self.weights.values())
        tasks = {}
        for operator in sorted(self.weights, key=lambda operator: -self.weights[operator]):
            if self.weights[operator] >= HOT_SHARE * whole:
                share = self.weights[operator] / whole
                tasks[operator] = write_task(self.launcher, operator, self.cases[operator], share)
        if tasks:
            folder = self.launcher.batch.folder / "kernels"
            self.launcher.remark("kernels", f"tasks for {', '.join(tasks)} are in {folder}")
        return tasks

    def _file(self, kernel: Kernel) -> str:
        """Below the batch's folder."""
        path = f"files/{kernel.operator}-{short_hash(kernel.source)}.py"
        write_atomically(self.launcher.batch.folder / path, kernel.source)
        return path

    def _check(self, kernels: list[Kernel]) -> list[tuple[Kernel, Checked]]:
        launcher, tuner = self.launcher, self.tuner
        files = [(kernel.operator, launcher.batch.folder / self._file(kernel)) for kernel in kernels]
        weigh = not self.weights
        job = check_job(launcher.job(tuner.best), files, self.cases, weigh)
        names = ", ".join(kernel.name for kernel in kernels) or "the operators' times"
        [runs] = launcher.launch([StepJob(job, "check", names)], tuner.unreserved())
        reports = list(map(report_of, runs))
        if weigh:
            self.weights = reports.pop().get("weights", {})
        checks = [judge_check(report, tuner.options.threshold) for report in reports]
        return list(zip(kernels, checks, strict=True))

    def _try(self, kernel: Kernel, check: Checked) -> bool:
        tuner = self.tuner
        if not check.passed:
            return tuner.reject(kernel.name, check.text)
        self.launcher.remark("kernels", f"{kernel.name}: {check.text}")
        if tuner.reaches_target(tuner.gain):
            return tuner.reject(kernel.name, "the target was reached before its turn")
        # The phase's share of the budget never bars its first confirmation.
        is_first = not any(change.phase == "kernels" and change.comparison for change in tuner.changes)
        if not (is_first or tuner.affords(0)):
            return tuner.reject(kernel.name, NO_TIME_TO_CONFIRM)
        names_in_trace = check.kernels or (f"llmdyno::{kernel.operator}",)

        def check_trace(measured: Measurement) -> str | None:
            found = self.launcher.remember(lambda: _in_trace(Path(measured.run or ""), names_in_trace))
            return None if found else "it is not in the engine's trace, so the engine does not run it"

        candidate = tuner.best.with_files({KERNEL + kernel.operator: self._file(kernel)})
        return tuner.confirm(kernel.name, candidate, check_trace)

    def _generate(self, operator: str, task: Path) -> None:
        tuner, feedback = self.tuner, ""
        for attempt in range(1, tuner.options.kernel_attempts + 1):
            if tuner.reaches_target(tuner.gain) or not tuner.affords(tuner.cost()):
                return
            name = f"{operator}, attempt {attempt}"
            source, trouble = self.launcher.remember(partial(self._ask, task, attempt, feedback, operator))
            check = None
            if trouble:
                tuner.reject(name, trouble)
            else:
                [(kernel, check)] = self._check([Kernel(name, operator, source)])
                self._try(kernel, check)
            feedback += _feedback(attempt, tuner.changes[-1], check)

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


def _feedback(attempt: int, change: Change, check: Checked | None) -> str:
    text = f"Attempt {attempt} was {'kept' if change.kept else 'rejected'}: {change.reason}.\n"
    if check and check.passed:
        text += f"Its check: {check.text}.\n"
    if change.comparison:
        text += f"End to end: {speed_up(change.comparison.ratio, change.comparison.interval)}.\n"
    return text


def _in_trace(run: Path, names: tuple[str, ...]) -> bool:
    signs = [b'"' + name.encode()[:200] for name in names]
    for path in regular_files(run / "traces"):
        with suppress(OSError, EOFError, zlib.error), open_untrusted(path) as raw:
            file, tail = gzip.GzipFile(fileobj=raw) if path.suffix == ".gz" else raw, b""
            while chunk := file.read(CHUNK):
                if any(sign in tail + chunk for sign in signs):
                    return True
                tail = chunk[-256:]
    return False
