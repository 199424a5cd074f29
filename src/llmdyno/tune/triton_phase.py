"""The phase that tunes the launch configurations of the engine's own Triton kernels, for attention and for MoE.

Both go to one confirmation, since either alone may gain less than it can tell from noise.
"""

import re
from functools import partial

from llmdyno.files import regular_files
from llmdyno.plan.job import Job
from llmdyno.results.store import Run
from llmdyno.stored import Json
from llmdyno.tune.confirming import confirm
from llmdyno.tune.folder import read_json
from llmdyno.tune.launcher import BatchLauncher
from llmdyno.tune.tuned_files import (
    NO_TIME_TO_TUNE,
    ROLES,
    confirm_with_proof,
    make_files,
    proof_cost,
    prove,
    text_of,
    titles_of,
)
from llmdyno.tune.tuner import Tuner
from llmdyno.tune.turns import Unfinished
from llmdyno.tune.work import USUAL_CONC, USUAL_ISL, USUAL_OSL, sizes_of
from llmdyno.worker.tuners.attention_shape import RECORDED
from llmdyno.workloads.gemm_tuning import AttentionTuning, MoeTuning

PHASE = "triton"
TRITON_ROLES = ("attention", "moe")
PREFILLS_AT_ONCE = 8
USUAL_STEP_TOKENS = 8192
_MISSING_MOE = re.compile(r"Config file not found at .*?/(E=\d+,N=\d+,device_name=[^/\s]+?\.json)")
_NOTHING_TO_TUNE = {
    "attention": "this set-up runs no attention kernel of TRITON_ATTN or ROCM_ATTN that the tuner knows",
    "moe": "the model has no Triton experts, or the engine has a tuned file for them already",
}


def tune_triton(tuner: Tuner, launcher: BatchLauncher) -> Unfinished | None:
    survey = launcher.survey(tuner)
    seconds = tuner.time_to_prepare(tuner.cost() + proof_cost(tuner, TRITON_ROLES))
    if survey is None or seconds is None:
        return Unfinished(partial(tune_triton, tuner, launcher), "tuned Triton kernels", NO_TIME_TO_TUNE)
    if not survey.result.is_ok:
        tuner.reject("tuned Triton kernels", "the launch that was to record their shapes failed")
        return None
    shapes = launcher.remember(lambda: _shapes_by_role(survey, launcher.job(tuner.best)))
    for role, reason in _NOTHING_TO_TUNE.items():
        if role not in shapes:
            tuner.reject(ROLES[role].title, reason)
    if shapes:
        _try(tuner, launcher, shapes, make_files(tuner, launcher, survey, shapes, seconds))
    return None


def _try(tuner: Tuner, launcher: BatchLauncher, shapes: Json, files: dict[str, str]) -> None:
    for role in shapes:
        if role not in files:
            tuner.reject(ROLES[role].title, "its tuner made nothing")
    if files and tuner.has_one_comparison:
        confirm_with_proof(tuner, launcher, files)
        return
    used = prove(tuner, launcher, files) if files else {}
    if used:
        confirm(tuner, titles_of(used), tuner.best.with_files(used))


def _shapes_by_role(survey: Run, job: Job) -> Json:
    log = text_of(survey.dir / "cmd.log")
    shapes = {"attention": attention_tuning(survey, job, log), "moe": moe_tuning(job, log)}
    return {role: own for role, own in shapes.items() if own}


def attention_tuning(survey: Run, job: Job, log: str) -> AttentionTuning | None:
    files = sorted(file for file in regular_files(survey.dir) if file.name.startswith(RECORDED))
    layers = [layer for layer in map(read_json, files) if layer]
    if not layers:
        return None
    return AttentionTuning(layers=layers, work=surveyed_work(survey, job, log))


def surveyed_work(survey: Run, job: Job, log: str) -> dict[str, int]:
    """The fields of the attention tuner's `Work`."""
    sizes = sizes_of(job.points[0])
    return {
        "streams": sizes.conc or USUAL_CONC,
        "prompt_tokens": sizes.isl or _mean_prompt_tokens(survey) or USUAL_ISL,
        "reply_tokens": sizes.osl or USUAL_OSL,
        "step_tokens": _tokens_in_a_step(log),
    }


def _mean_prompt_tokens(survey: Run) -> int | None:
    """Of the user's own prompts, whose lengths only the engine knows."""
    tokens, requests = (survey.result.figure(name) for name in ("input_throughput", "request_throughput"))
    return round(tokens / requests) if tokens and requests else None


def moe_tuning(job: Job, log: str) -> MoeTuning | None:
    """For decoding one stream and all of them, and for the prefill of one prompt and of several."""
    missing_file = _MISSING_MOE.search(log)
    if not missing_file:
        return None
    sizes = sizes_of(job.points[0])
    conc, isl = sizes.conc or USUAL_CONC, sizes.isl or USUAL_ISL
    wanted = (1, conc, isl, isl * min(conc, PREFILLS_AT_ONCE))
    batch_sizes = sorted({min(tokens, _tokens_in_a_step(log)) for tokens in wanted})
    return MoeTuning(name=missing_file[1], flags=["--batch-size", *map(str, batch_sizes)])


def _tokens_in_a_step(log: str) -> int:
    """The most that the engine batches together."""
    found = re.search(r"Chunked prefill is enabled with max_num_batched_tokens=(\d+)", log)
    return int(found[1]) if found else USUAL_STEP_TOKENS
