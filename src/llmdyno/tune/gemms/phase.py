"""The phase that tunes GEMMs: record, rank, tune, prove that a launch takes the result up, and confirm."""

from functools import partial

from llmdyno.files import regular_files, write_json
from llmdyno.results.store import Run
from llmdyno.stored import Json
from llmdyno.tune import triton_phase
from llmdyno.tune.confirming import confirm, leave_untimed
from llmdyno.tune.gemms import ranking
from llmdyno.tune.launcher import BatchLauncher, analysis_of
from llmdyno.tune.tuned_files import NO_TIME_TO_TUNE, ROLES, make_files, prove, text_of
from llmdyno.tune.tuner import Tuner
from llmdyno.tune.turns import Unfinished
from llmdyno.worker.kernels.activation import UNTUNED


def tune_gemms(tuner: Tuner, launcher: BatchLauncher) -> Unfinished | None:
    no_time = Unfinished(partial(tune_gemms, tuner, launcher), "tuned GEMMs", NO_TIME_TO_TUNE)
    survey = launcher.survey(tuner)
    if survey is None:
        return no_time
    shapes = launcher.remember(lambda: _shapes_by_role(survey, tuner, launcher))
    if not shapes:
        tuner.reject("tuned GEMMs", "the survey recorded no GEMM that a tuner covers")
        return None
    seconds = tuner.time_to_prepare(2 * tuner.cost())
    if seconds is None:
        return no_time
    files = make_files(tuner, launcher, survey, shapes, seconds, ranking.hipblaslt_call_times(analysis_of(survey)))
    for role in shapes:
        _try(tuner, launcher, role, files.get(role))
    return None


def _shapes_by_role(survey: Run, tuner: Tuner, launcher: BatchLauncher) -> Json:
    """For each tuner that has anything to do, its field of a GemmTuningPoint."""
    analysis = analysis_of(survey)
    recorded = "".join(text_of(file) for file in regular_files(survey.dir) if file.name.startswith(UNTUNED))
    ranked = ranking.ranked_shapes(recorded.splitlines(), analysis)
    write_json(launcher.batch.folder / "reports" / "gemms.json", ranked)
    shapes: Json = {"tunableop": [row["shape"] for row in ranked], "hipblaslt": ranking.hipblaslt_commands(analysis)}
    if triton_phase.PHASE not in tuner.options.phases:  # the experts are GEMMs too, and are tuned once
        shapes["moe"] = triton_phase.moe_tuning(launcher.job(tuner.best), text_of(survey.dir / "cmd.log"))
    return {role: own for role, own in shapes.items() if own}


def _try(tuner: Tuner, launcher: BatchLauncher, role: str, file: str | None) -> bool:
    title = ROLES[role].title
    if file is None:
        return tuner.reject(title, "its tuner made nothing")
    has_time = tuner.can_check()
    if has_time and not prove(tuner, launcher, {role: file}):
        return False
    if role == "tunableop" and not ranking.improved_shapes(text_of(launcher.batch.folder / file)):
        return tuner.reject(title, "for every shape, the library's own choice was the best")
    candidate = tuner.best.with_files({role: file})
    return confirm(tuner, title, candidate) if has_time else leave_untimed(tuner, title, candidate)
