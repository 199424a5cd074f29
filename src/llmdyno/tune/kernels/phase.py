"""The phase that tries kernels: the shipped ones, the user's, and those that the user's generator writes."""

import gzip
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from llmdyno.config.profiles import KERNEL
from llmdyno.errors import InputError
from llmdyno.files import open_untrusted, regular_files, short_hash, write_atomically
from llmdyno.results.store import Run
from llmdyno.tune.bench import JobBench
from llmdyno.tune.folder import read_json
from llmdyno.tune.kernels.checks import Checked, judge_check, split_cases
from llmdyno.tune.kernels.tasks import check_job, generate, report_of, write_task
from llmdyno.tune.measurements import Measurement
from llmdyno.tune.order import Candidate, read_candidate
from llmdyno.tune.report import speed_up
from llmdyno.tune.tuner import Tuner
from llmdyno.worker.kernels import shipped
from llmdyno.worker.kernels.operators import FUSED

HOT_SHARE = 0.02  # of the recorded operators' time
GENERATED_OPERATORS = 3
CHUNK = 2**22


def tune_kernels(tuner: Tuner, bench: JobBench) -> None:
    if not (survey := bench.survey(tuner)) or not tuner.affords(tuner.cost(tuner.best)):
        tuner.reject("kernels", "no time was left to check any")
    elif not (cases := bench.remember(partial(_cases, survey))):
        tuner.reject("kernels", f"the survey recorded no operator; see {survey.dir}/cmd.log")
    else:
        _Kernels(tuner, bench, cases).run()


def _cases(survey: Run) -> dict[str, Any]:
    files = [file for file in regular_files(survey.dir) if file.match("operators-*.json")]
    return split_cases(case for file in files for case in read_json(file) or ())


@dataclass
class _Kernels:
    tuner: Tuner
    bench: JobBench
    cases: dict[str, Any]
    weights: dict[str, float] = field(default_factory=dict)

    def run(self) -> None:
        order, on_gpu = self.bench.manifest.order, self.bench.manifest.baseline.gpu.vendor != "cpu"
        own = [read_candidate(Path(shipped.__file__).with_name(f"{name}.py")) for name in FUSED if on_gpu]
        candidates = [*(Candidate(f"the shipped {c.operator}", c.operator, c.source) for c in own), *order.candidates]
        for candidate in (candidate for candidate in candidates if candidate.operator not in self.cases):
            self.tuner.reject(candidate.name, f"the engine makes no call of {candidate.operator} that it could replace")
        checked = self._check([candidate for candidate in candidates if candidate.operator in self.cases])
        whole = sum(self.weights.values())
        hot = [
            name
            for name in sorted(self.weights, key=lambda n: -self.weights[n])
            if self.weights[name] >= HOT_SHARE * whole
        ]
        tasks = {name: write_task(self.bench, name, self.cases[name], self.weights[name] / whole) for name in hot}
        if tasks:
            self.bench.remark("kernels", f"tasks for {', '.join(tasks)} are in {tasks[hot[0]].parent}")
        for candidate, check in sorted(checked, key=lambda pair: -pair[1].saving_s):
            self._try(candidate, check)
        for name in hot[:GENERATED_OPERATORS] if order.kernel_command else ():
            self._generate(name, tasks[name])

    def _file(self, candidate: Candidate) -> str:
        path = f"files/{candidate.operator}-{short_hash(candidate.source)}.py"
        write_atomically(self.bench.batch.folder / path, candidate.source)
        return path

    def _check(self, candidates: list[Candidate]) -> list[tuple[Candidate, Checked]]:
        files = [(candidate.operator, self.bench.batch.folder / self._file(candidate)) for candidate in candidates]
        job = check_job(self.bench.job(self.tuner.best), files, self.cases, weigh=not self.weights)
        names = ", ".join(candidate.name for candidate in candidates) or "the operators' times"
        [runs] = self.bench.launch([(job, "check", names)], self.tuner.left())
        reports = list(map(report_of, runs))
        self.weights = self.weights or reports.pop().get("weights", {})
        threshold = self.tuner.terms.threshold
        return [(c, judge_check(report, threshold)) for c, report in zip(candidates, reports, strict=True)]

    def _try(self, candidate: Candidate, check: Checked) -> bool:
        tuner = self.tuner
        if not check.passed:
            return tuner.reject(candidate.name, check.text)
        self.bench.remark("kernels", f"{candidate.name}: {check.text}")
        if tuner.reached(tuner.gain):
            return tuner.reject(candidate.name, "the target was reached before its turn")
        gated = any(change.phase == "kernels" and change.comparison for change in tuner.changes)
        if gated and not tuner.affords(0):  # the phase's share of the budget never bars its first gate
            return tuner.reject(candidate.name, "no time was left to confirm it")
        signs = check.kernels or (f"llmdyno::{candidate.operator}",)

        def seen(measured: Measurement) -> str | None:
            found = self.bench.remember(lambda: _in_trace(Path(measured.run or ""), signs))
            return None if found else "it is not in the engine's trace, so the engine does not run it"

        return tuner.gate(
            candidate.name, tuner.best.with_files({KERNEL + candidate.operator: self._file(candidate)}), seen
        )

    def _generate(self, operator: str, task: Path) -> None:
        tuner, feedback = self.tuner, ""
        for attempt in range(1, self.bench.manifest.order.kernel_attempts + 1):
            if tuner.reached(tuner.gain) or not tuner.affords(tuner.cost(tuner.best)):
                return
            name, passed = f"{operator}, attempt {attempt}", ""
            source, trouble = self.bench.remember(partial(self._ask, task, attempt, feedback, operator))
            if trouble:
                tuner.reject(name, trouble)
            else:
                [(candidate, check)] = self._check([Candidate(name, operator, source)])
                self._try(candidate, check)
                passed = check.text if check.passed else ""
            change = tuner.changes[-1]
            feedback += f"Attempt {attempt} was {'kept' if change.kept else 'rejected'}: {change.reason}.\n"
            feedback += f"Its check: {passed}.\n" if passed else ""
            if found := change.comparison:
                feedback += f"End to end: {speed_up(found.ratio, found.interval)}.\n"

    def _ask(self, task: Path, attempt: int, feedback: str, operator: str) -> tuple[str, str]:
        """A candidate's source, or what went wrong."""
        try:
            seconds = self.tuner.spare() - self.tuner.cost(self.tuner.best)
            candidate = read_candidate(generate(self.bench, task, attempt, feedback, seconds))
        except InputError as error:
            return "", str(error)
        return candidate.source, "" if candidate.operator == operator else f"it replaces {candidate.operator} instead"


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
