"""What the phases that run a tuner share: run it or find its earlier result, and prove that a launch takes that up.

Each tuner's file has a role, which names it in a profile.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from llmdyno.files import safe_name, short_hash, write_atomically
from llmdyno.results.store import Run
from llmdyno.stored import Json
from llmdyno.tune.comparisons import PartlyUsed
from llmdyno.tune.confirming import confirm, leave_untimed
from llmdyno.tune.folder import read_bytes, read_json
from llmdyno.tune.jobs import StepJob, short_job, side_job
from llmdyno.tune.launcher import BatchLauncher
from llmdyno.tune.measurements import TIMEOUT, Measurement
from llmdyno.tune.space import Choice, Variant, with_choices
from llmdyno.tune.tuner import Tuner
from llmdyno.worker.tuners import attention, hipblaslt, moe
from llmdyno.worker.tuners.attention_shape import IN_USE
from llmdyno.worker.tuners.process import times_file
from llmdyno.workloads.gemm_tuning import GemmTuning, GemmTuningPoint

NO_TIME_TO_TUNE = "no time was left to tune them"
NOT_USED = "the next launch did not use it"
START_AND_EXIT = 0.25  # of an engine's launch: what a tuner's job takes besides its tuning


@dataclass(frozen=True)
class Role:
    title: str
    file_name: str
    proof: str  # a pattern of what the library prints when it uses a tuned entry
    variables: dict[str, str] = field(default_factory=dict)  # that make it say so
    names_entries: bool = True  # otherwise it names only the file


ROLES = {
    "tunableop": Role(
        "TunableOp's GEMMs", "tunableop0.csv", r"ResultEntry found for (\S+)", {"PYTORCH_TUNABLEOP_VERBOSE": "3"}
    ),
    "hipblaslt": Role(
        "hipBLASLt's tuning", "hipblaslt.txt", r"Find solution with index\D*(\d+)", {"HIPBLASLT_LOG_LEVEL": "4"}
    ),
    "attention": Role("the Triton attention config", attention.CONFIGS, rf"{IN_USE} (.*)"),
    "moe": Role(
        "the Triton MoE config",
        moe.CONFIGS,
        r"Using configuration from (.*/moe/E=.+) for MoE layer",
        names_entries=False,
    ),
}


def titles_of(roles: Iterable[str]) -> str:
    return " and ".join(ROLES[role].title for role in roles)


def text_of(file: Path) -> str:
    return read_bytes(file).decode(errors="replace")


def uses(role: str, log: str) -> int:
    """How many different tuned entries the log shows in use."""
    return len(set(re.findall(ROLES[role].proof, log)))


def has_entries(role: str, content: bytes) -> bool:
    if role == "hipblaslt":
        return bool(hipblaslt.entries(content.decode(errors="replace")))
    return bool(content)


def make_files(
    tuner: Tuner,
    launcher: BatchLauncher,
    survey: Run,
    shapes: Json,
    seconds: float,
    call_us: dict[str, float] | None = None,
) -> dict[str, str]:
    """Gives the files' paths below the batch's folder.

    `shapes` has each role's field of a GemmTuningPoint. The `seconds` are for the tuners and the proof together.
    """
    store = _store(launcher, survey, shapes)
    stored = launcher.remember(lambda: [role for role in shapes if _tuned_content(store, role)])
    for role in stored:
        remark = f"{ROLES[role].title}: these shapes were tuned before, for this image and architecture"
        launcher.remark(tuner.phase, remark)
    folders = dict.fromkeys(stored, store)
    untuned = {role: own for role, own in shapes.items() if role not in stored}
    if untuned:
        run = _run_tuners(tuner, launcher, untuned, seconds, call_us or {})
        launcher.remember(lambda: _keep_finished(run, store))
        folders |= dict.fromkeys(untuned, run.dir)
    return launcher.remember(lambda: _copy_to_batch(folders, launcher.batch.folder, shapes))


def _store(launcher: BatchLauncher, survey: Run, shapes: Json) -> Path:
    """A tuner's choices hold for one build of the libraries and one architecture."""
    setup, gpu = survey.result.setup, launcher.manifest.baseline.gpu
    build = setup.image_id or short_hash(json.dumps(setup.versions), 20)
    build = build.removeprefix("sha256:")[:20]
    unranked = {role: sorted(own) if isinstance(own, list) else own for role, own in shapes.items()}
    digest = short_hash(json.dumps([gpu.product, unranked]), 12)
    return launcher.session.workspace.cache / "gemms" / safe_name(f"{build}-{gpu.arch}") / digest


def _run_tuners(tuner: Tuner, launcher: BatchLauncher, shapes: Json, seconds: float, call_us: dict[str, float]) -> Run:
    tuning_s = seconds - max(proof_cost(tuner, shapes), START_AND_EXIT * tuner.cost())
    point = GemmTuningPoint(
        id=tuner.phase, workload=GemmTuning.name, seconds=tuning_s, hipblaslt_call_us=call_us, **shapes
    )
    job = side_job(launcher.job(tuner.best), [point])
    run = launcher.launch_one(StepJob(job, tuner.phase, "tuning"), seconds)
    if run.result.status == TIMEOUT:
        tuner.short_of_time = True
    for role, trouble in _troubles(run).items():
        if trouble:
            launcher.remark(tuner.phase, f"{ROLES[role].title}: {trouble}")
    for role in shapes:
        for row in read_json(times_file(run.dir / ROLES[role].file_name)) or ():
            label = row.get("label") or f"a batch of {row['tokens']}"  # as earlier runs stored it
            times = f"{row['default_us']:g} us by default and {row['tuned_us']:g} us after {row['tried']} trials"
            launcher.remark(tuner.phase, f"{ROLES[role].title}: for {label}, a layer takes {times}")
    return run


def _tuned_content(folder: Path, role: str) -> bytes:
    """Empty unless the tuner's file holds a result."""
    content = read_bytes(folder / ROLES[role].file_name)
    return content if has_entries(role, content) else b""


def _troubles(run: Run) -> dict[str, str | None]:
    """For each tuner that ran, why it did not finish."""
    return (run.result.unknown or {}).get("tuners") or {}


def _keep_finished(run: Run, store: Path) -> None:
    """What a tuner left half done serves this run alone, so that a larger budget does it all."""
    for role, trouble in _troubles(run).items():
        content = _tuned_content(run.dir, role)
        if content and trouble is None:
            write_atomically(store / ROLES[role].file_name, content)


def _copy_to_batch(folders: dict[str, Path], batch_folder: Path, shapes: Json) -> dict[str, str]:
    paths = {}
    for role, folder in folders.items():
        content = _tuned_content(folder, role)
        if not content:
            continue
        if role == "moe":  # the engine takes a folder, and looks for its own name there
            paths[role] = "files/moe"
            write_atomically(batch_folder / paths[role] / shapes[role]["name"], content)
        else:
            paths[role] = f"files/{ROLES[role].file_name}"
            write_atomically(batch_folder / paths[role], content)
    return paths


def prove(tuner: Tuner, launcher: BatchLauncher, files: dict[str, str]) -> dict[str, str]:
    """One short launch with all of these files. Gives those that it used, and rejects the others."""
    candidate: Variant = tuner.best.with_files(files)
    verbose = Choice(env={name: value for role in files for name, value in ROLES[role].variables.items()})
    job = with_choices(short_job(launcher.job(candidate)), [verbose])
    run = launcher.launch_one(StepJob(job, "proof", str(candidate)), tuner.time_to_check())
    if run.result.status == TIMEOUT and not tuner.can_check():
        leave_untimed(tuner, titles_of(files), candidate)
        return {}
    if not run.result.is_ok:
        cause = run.result.failure["cause"] if run.result.failure else run.result.status
        for role in files:
            tuner.reject(ROLES[role].title, f"a launch with it failed ({cause})")
        return {}
    return _keep_used(tuner, launcher, files, _entries_in_use(run.dir, files))


def _entries_in_use(run_folder: Path, roles: Iterable[str]) -> dict[str, int]:
    log = text_of(run_folder / "cmd.log")
    return {role: uses(role, log) for role in roles}


def _keep_used(tuner: Tuner, launcher: BatchLauncher, files: dict[str, str], entries: dict[str, int]) -> dict[str, str]:
    """Gives the files of which a launch used an entry, and rejects the others."""
    used = {}
    for role, file in files.items():
        title = ROLES[role].title
        if entries[role]:
            what = f"{entries[role]} of the tuned entries" if ROLES[role].names_entries else "the file"
            launcher.remark(tuner.phase, f"{title}: the next launch used {what}")
            used[role] = file
        else:
            tuner.reject(title, NOT_USED)
    return used


def proof_cost(tuner: Tuner, roles: Iterable[str]) -> float:
    """Where the libraries say unasked what they use, a short budget spares the proof a launch of its own."""
    must_be_asked = any(ROLES[role].variables for role in roles)
    return tuner.cost() if must_be_asked or not tuner.has_one_comparison else 0.0


def confirm_with_proof(tuner: Tuner, launcher: BatchLauncher, files: dict[str, str]) -> bool:
    """The confirmation's own first launch must show that it uses them. If it uses only some, those go on alone."""

    def check_log(measured: Measurement) -> str | PartlyUsed | None:
        entries = launcher.remember(lambda: _entries_in_use(Path(measured.run or ""), files))
        if not any(entries.values()):
            return NOT_USED
        used = _keep_used(tuner, launcher, files, entries)
        return None if used == files else PartlyUsed(titles_of(used), tuner.best.with_files(used))

    return confirm(tuner, titles_of(files), tuner.best.with_files(files), check_log=check_log)
