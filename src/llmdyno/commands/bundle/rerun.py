"""A workspace and a command that run a result's job again, on another machine."""

import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from llmdyno.config.prompts import PICTURE_ENDINGS
from llmdyno.config.runtimes import BARE_METAL
from llmdyno.config.workspace import DEFAULTS
from llmdyno.errors import InputError
from llmdyno.execute.batch import Batch
from llmdyno.execute.runtimes.staging import REQUIREMENTS
from llmdyno.files import regular_files
from llmdyno.plan.job import Job
from llmdyno.results.store import Run
from llmdyno.worker.protocol import WORKLOADS
from llmdyno.worker.redaction import MASK

_OF_THIS_MACHINE = (
    *("--workspace", "--gpu", "--python", "--mount", "--hf-cache-dir", "--recipes", "--baseline"),
    *("--summary", "--junit", "--artifacts"),
)
_NAMING_FILES = ("--config", "--prompts", "--changelog")


@dataclass
class Rerun:
    command: list[str] = field(default_factory=list)
    files: dict[str, Path | str] = field(default_factory=dict)  # a file to copy, or its text
    notes: list[str] = field(default_factory=list)


def plan_rerun(run: Run, workspace: Path) -> Rerun:
    result, rerun = run.raw, Rerun()
    setup, point, job = result.get("setup") or {}, result.get("point") or {}, _planned_job(run)
    env = {name: value for name, value in (setup.get("env") or {}).items() if name != "DEVICE_NAME"}
    if secrets := [name for name, value in env.items() if MASK in str(value)]:
        rerun.notes.append(f"It had secrets. Put your own in .config/tokens.yaml: {', '.join(secrets)}.")
    if mounts := setup.get("mounts"):
        rerun.notes.append(f"It had mounts, which are not packed. Give your own with --mount: {', '.join(mounts)}.")
    if job and job.weights and job.weights.path and not job.weights.hub_dir:
        rerun.notes.append("Its model is a folder, which is not packed. Name your copy in yaml/models.yaml.")
    model = {
        "name": result["model"],
        "engine": None if point.get("workload") == "script" else result.get("engine"),
        "revision": setup.get("revision"),
        "tp": len(job.gpus) if job else (setup.get("settings") or {}).get("tp"),
        "args": shlex.join(setup.get("args") or []),
        "env": {name: value for name, value in env.items() if name not in secrets},
    }
    flags = _machine_flags(result, setup, job)
    if point.get("workload") in (*WORKLOADS, "script"):
        model |= _script(rerun, job, setup) if point["workload"] == "script" else _prompts(rerun, job, point)
        length = ("--iterations", point["iterations"]) if point.get("iterations") else ()
        length = length or (("--duration", point["duration_s"]) if point.get("duration_s") else ())
        smoke = ["--smoke"] if any(warning.get("code") == "smoke" for warning in result["warnings"]) else []
        rerun.command = ["run", *map(str, length), *smoke, *flags, "--recipes=none"]
    elif setup.get("command"):
        rerun.command = _same_command(rerun, shlex.split(setup["command"])[1:], workspace)
        rerun.command += [flag for flag in flags if flag.startswith(("--gpu", "--runtime"))]
        model.pop("args")  # the command gives them again
    rerun.files["yaml/models.yaml"] = _yaml(models=[{key: value for key, value in model.items() if value}])
    rerun.files["yaml/env_vars.yaml"] = _yaml(env_vars=[])  # the colleague's shell must not change the job
    return rerun


def _same_command(rerun: Rerun, words: list[str], workspace: Path) -> list[str]:
    """A sweep or a probe is repeated whole, without what ties it to this machine, and with the files that it reads."""
    command = []
    remaining = iter(word for word in words if word not in ("--", "--json", "--detach"))
    for word in remaining:
        flag, equals, value = word.partition("=")
        if flag not in (*_OF_THIS_MACHINE, *_NAMING_FILES, "--env"):
            command.append(word)
            continue
        value = value if equals else next(remaining, "")
        if flag in _NAMING_FILES:
            rerun.files[name := f"files/{len(rerun.files)}-{Path(value).name}"] = workspace / value
            command.append(f"{flag}={name}")
        elif flag == "--env" and "=" in value and MASK not in value:
            command.append(f"--env={value}")
    if "sweep" in command:
        rerun.files |= {f"yaml/sweeps/{path.name}": path for path in (workspace / "yaml/sweeps").glob("*.y*ml")}
    rerun.notes.append("rerun.sh repeats the whole command that made this run, and so its batch's other runs too.")
    return command


def _yaml(**document: Any) -> str:
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=1000)


def _planned_job(run: Run) -> Job | None:
    with suppress(InputError, IndexError):
        batch = Batch.open(run.dir.parents[2], str(run.raw.get("batch")))
        return next((job for job in batch.jobs if job.id == run.raw.get("job")), None)
    return None


def _machine_flags(result: dict[str, Any], setup: dict[str, Any], job: Job | None) -> list[str]:
    gpus = (result.get("hardware") or {}).get("gpus") or [{}]
    digest, options = str(setup.get("image_digest")), job.runtime_options if job else {}
    values = {
        "--gpu": "cpu" if gpus[0].get("vendor") == "cpu" else None,
        "--runtime": BARE_METAL if setup.get("runtime") == BARE_METAL else None,
        # An image that was built by hand has no digest that a registry knows.
        "--docker-image": digest if "@" in digest else setup.get("image"),
        "--profile": setup.get("profile"),
        "--seed": setup.get("seed"),
        "--repeat": job.repeat if job and job.repeat > 1 else None,
        "--timeout": job and job.timeout_s,
        "--stall-timeout": job.stall_s if job and (result.get("failure") or {}).get("cause") == "stalled" else None,
        "--memory-limit": options.get("memory_limit"),
    }
    switches = {"--run-as-root": options.get("run_as_root"), "--random-weights": setup.get("random_weights")}
    return [f"{flag}={value}" for flag, value in values.items() if value] + [f for f, on in switches.items() if on]


def _prompts(rerun: Rerun, job: Job | None, point: dict[str, Any]) -> dict[str, Any]:
    """From the plan, which holds them as they were when the job ran."""
    kind = point["workload"]
    if job is None:
        rerun.notes.append("Its batch's plan is gone, so the default prompts stand in for its own.")
        return {"type": kind}

    def part(planned: dict[str, str]) -> dict[str, str]:
        if "text" in planned:
            return {"type": "text", "text": planned["text"]}
        source = Path(job.inputs[planned["image"]])
        name = planned["image"] + (source.suffix if source.suffix.lower() in PICTURE_ENDINGS else ".png")
        rerun.files[f"images/{kind}/{name}"] = source
        return {"type": "image", "name": name}

    prompts = [[part(planned) for planned in prompt] for prompt in job.points[0].to_json()["prompts"]]
    plain = kind in ("text", "embedding")
    rerun.files[f"yaml/prompts/{kind}.yaml"] = _yaml(prompts=[p[0]["text"] for p in prompts] if plain else prompts)
    return {"type": kind}


def _script(rerun: Rerun, job: Job | None, setup: dict[str, Any]) -> dict[str, Any]:
    if job is None:
        rerun.notes.append("Its batch's plan is gone, so its script is not packed.")
        return {"script": Path((setup.get("script") or ["script.py"])[0]).name}
    script, prompts, pictures = (Path(job.inputs[name]) for name in ("<script>", "<prompts>", "<pictures>"))
    folder = next((parent for parent in script.parents if parent.name == "runners"), script.parent)
    rerun.files |= {f"scripts/container/runners/{path.relative_to(folder)}": path for path in _with_imports(script)}
    rerun.files[f"yaml/prompts/{prompts.stem}.yaml"] = prompts
    if pictures != DEFAULTS / "images":
        own = (path for path in regular_files(pictures) if path.suffix.lower() in PICTURE_ENDINGS)
        rerun.files |= {f"images/{prompts.stem}/{path.relative_to(pictures)}": path for path in own}
    if REQUIREMENTS in job.inputs:
        rerun.files["scripts/container/requirements.txt"] = Path(job.inputs[REQUIREMENTS])
    rerun.notes.append(
        "The script and its imports are as they were when this bundle was made. Data files are not packed."
    )
    return {"script": str(script.relative_to(folder)), "type": prompts.stem}


def _with_imports(script: Path) -> list[Path]:
    """The script, and the modules beside it that it names. Other scripts there are nobody else's business."""
    beside = [path for path in regular_files(script.parent) if path.suffix == ".py"]
    found = [script]
    for path in found:
        with suppress(OSError):
            statements = re.findall(r"^\s*(?:from|import)\s.*", path.read_text(errors="replace"), re.MULTILINE)
            names = set(re.findall(r"\w+", " ".join(statements)))
            imported = (other for other in beside if Path(other.relative_to(script.parent).parts[0]).stem in names)
            found += [other for other in imported if other not in found]
    return found
