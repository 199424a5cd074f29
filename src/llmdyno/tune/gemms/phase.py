"""The phase that tunes GEMMs: record, rank, tune, store, prove that a launch takes the result up, and gate."""

import json
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from llmdyno.files import regular_files, safe_name, short_hash, write_atomically, write_json
from llmdyno.plan.job import Job
from llmdyno.results.store import Run
from llmdyno.tune import jobs
from llmdyno.tune.bench import JobBench, analysis_of
from llmdyno.tune.folder import read_bytes
from llmdyno.tune.gemms import ranking as gemms
from llmdyno.tune.tuner import Tuner
from llmdyno.worker.engines import engine_named
from llmdyno.worker.kernels.activation import UNTUNED

TITLES = {"tunableop": "TunableOp's GEMMs", "hipblaslt": "hipBLASLt's tuning", "moe": "the Triton MoE config"}
_MADE = {"tunableop": "tunableop0.csv", "hipblaslt": "hipblaslt.txt", "moe": "moe.json"}


def tune_gemms(tuner: Tuner, bench: JobBench) -> None:
    if not (survey := bench.survey(tuner)) or not tuner.affords(2 * tuner.cost(tuner.best)):
        tuner.reject("tuned GEMMs", "no time was left to tune them")
        return
    job = bench.job(tuner.best)
    work = bench.remember(lambda: _work(survey, job, bench))
    if not work:
        tuner.reject("tuned GEMMs", "the survey recorded no GEMM that a tuner covers")
        return
    store = _store(bench, survey, work)
    stored = bench.remember(lambda: [role for role in work if (store / _MADE[role]).exists()])
    folders = dict.fromkeys(stored, store)
    for role in stored:
        bench.remark("gemms", f"{TITLES[role]}: these shapes were tuned before, for this image and architecture")
    if untuned := {role: items for role, items in work.items() if role not in stored}:
        seconds = tuner.spare() - tuner.cost(tuner.best)  # the rest is for the launch that proves it
        tuning = jobs.side_job(job, "gemm_tuning", [{"id": "gemms", "seconds": seconds, **untuned}])
        [[run]] = bench.launch([(tuning, "gemms", "tuning")], tuner.spare())
        for role, note in (run.result.unknown or {}).get("tuners", {}).items():
            if note:
                bench.remark("gemms", f"{TITLES[role]}: {note}")
        bench.remember(lambda: _keep_finished(run, store))
        folders |= dict.fromkeys(untuned, run.dir)
    files = bench.remember(lambda: _take(folders, bench.batch.folder, work))
    for role in work:
        _try(tuner, bench, role, files.get(role))


def _log(run: Run) -> str:
    return read_bytes(run.dir / "cmd.log").decode(errors="replace")


def _work(survey: Run, job: Job, bench: JobBench) -> dict[str, Any]:
    analysis = analysis_of(survey)
    recorded = (read_bytes(file) for file in regular_files(survey.dir) if file.name.startswith(UNTUNED))
    shapes = gemms.ranked_shapes(b"".join(recorded).decode(errors="replace").splitlines(), analysis)
    write_json(bench.batch.folder / "reports" / "gemms.json", shapes)
    work: dict[str, Any] = {"tunableop": [row["shape"] for row in shapes]}
    work["hipblaslt"] = gemms.hipblaslt_commands(analysis)
    if name := gemms.missing_moe_file(_log(survey)):
        order = bench.manifest.order
        sizes = sorted({1, order.conc, order.isl, order.isl * min(order.conc, 8)})
        flags = ["--tp-size", str(len(job.gpus)), "--batch-size", *map(str, sizes)]
        for switch in ("--enable-expert-parallel", "--trust-remote-code"):
            if engine_named(job.engine).value_of(job.args, switch) == "":
                flags.append(switch)
        kind = name.partition("dtype=")[2].partition(",")[0].removesuffix(".json")
        work["moe"] = {"name": name, "flags": flags + (["--dtype", kind] if kind else [])}
    return {role: items for role, items in work.items() if items}


def _store(bench: JobBench, survey: Run, work: dict[str, Any]) -> Path:
    """A tuner's choices hold for one build of the libraries and one architecture."""
    setup, gpu = survey.result.setup, bench.manifest.baseline.gpu
    build = (setup.image_id or short_hash(json.dumps(setup.versions), 20)).removeprefix("sha256:")[:20]
    shapes = {role: sorted(items) if isinstance(items, list) else items for role, items in work.items()}
    own = short_hash(json.dumps([gpu.product, shapes]), 12)
    return bench.session.workspace.cache / "gemms" / safe_name(f"{build}-{gpu.arch}") / own


def _keep_finished(run: Run, store: Path) -> None:
    """What a tuner left half done serves this run alone, so that a larger budget does it all."""
    for role, note in (run.result.unknown or {}).get("tuners", {}).items():
        if note is None and (content := read_bytes(run.dir / _MADE[role])):
            write_atomically(store / _MADE[role], content)


def _take(folders: dict[str, Path], batch_folder: Path, work: dict[str, Any]) -> dict[str, str]:
    files = {}
    for role, folder in folders.items():
        if content := read_bytes(folder / _MADE[role]):
            files[role] = "files/moe" if role == "moe" else f"files/{_MADE[role]}"
            write_atomically(batch_folder / files[role] / (work[role]["name"] if role == "moe" else ""), content)
    return files


def _try(tuner: Tuner, bench: JobBench, role: str, file: str | None) -> bool:
    title = TITLES[role]
    if file is None:
        return tuner.reject(title, "its tuner made nothing")
    if tuner.left() < tuner.cost(tuner.best):
        return tuner.reject(title, "no time was left to try it")
    candidate = tuner.best.with_files({role: file})
    job, variables = jobs.shortened(bench.job(candidate)), gemms.PROOFS[role][0]
    job = replace(job, env=job.env | variables, env_origin=job.env_origin | dict.fromkeys(variables, "tune"))
    [[run]] = bench.launch([(job, "proof", str(candidate))], tuner.left())
    if not run.result.is_ok:
        return tuner.reject(title, f"a launch with it failed ({run.result.failure and run.result.failure['cause']})")
    if not (used := gemms.uses(role, _log(run))):
        return tuner.reject(title, "the next launch did not use it")
    bench.remark("gemms", f"{title}: the next launch used {used} of the tuned entries")
    if role == "tunableop" and not gemms.improved_shapes(
        read_bytes(bench.batch.folder / file).decode(errors="replace")
    ):
        return tuner.reject(title, "for every shape, the library's own choice was the best")
    return tuner.gate(title, candidate)
