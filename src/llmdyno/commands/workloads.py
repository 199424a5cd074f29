"""Decides what each model runs, a built-in workload or the user's script, and reads what that needs."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path

from llmdyno.config.models import ModelEntry
from llmdyno.config.prompts import Picture, load_prompts
from llmdyno.config.workspace import DEFAULTS, Workspace
from llmdyno.errors import DynoError, Failure, InputError, notice, suggest
from llmdyno.execute.runtimes.staging import REQUIREMENTS
from llmdyno.hub.pictures import fetch_picture
from llmdyno.hub.weights import Weights
from llmdyno.orchestrator.facts import look_up_weights
from llmdyno.plan.facts import Facts
from llmdyno.plan.offline import Workload
from llmdyno.plan.options import LaunchOptions
from llmdyno.plan.setup import weights_key
from llmdyno.text import read_text
from llmdyno.worker.protocol import BUILTIN_RUNNERS

ENTRY = "run_model.py"


@dataclass(frozen=True)
class WorkChoice:
    type: str | None = None
    runner: str | None = None
    builtin: bool = False
    entry: str = ENTRY
    entry_arguments: tuple[str, ...] | None = None  # given whole, in place of the usual ones
    prompts: Path | None = None
    pictures: Path | None = None


def choose_work(facts: Facts, choice: WorkChoice, options: LaunchOptions) -> list[tuple[ModelEntry, Workload]]:
    models = [replace(model, script=choice.runner or model.script) for model in facts.models]
    runners = [_runner(facts, model, choice) for model in models]
    scripted = [runner is not None or choice.entry != ENTRY for runner in runners]
    # A script's model need not be on the hub, and a name with no owner is not worth asking about.
    wanted = [model for model, script in zip(models, scripted, strict=True) if not script or "/" in model.name]
    look_up_weights(facts, wanted, options)
    work, built_in = [], {}
    for model, runner, script in zip(models, runners, scripted, strict=True):
        kind = choice.type or model.type or BUILTIN_RUNNERS.get(model.script or "")
        kind = kind or guess_type(facts.weights.get(weights_key(model, options)))
        if not script and kind not in built_in:
            built_in[kind] = builtin_workload(facts.workspace, kind, choice, fetch=not options.dry_run)
        work.append((model, _script(facts, model, runner, kind, choice, options) if script else built_in[kind]))
    return work


def guess_type(weights: Weights | None) -> str:
    files = weights.files if weights else {}
    return "embedding" if "modules.json" in files else "multimodal" if "preprocessor_config.json" in files else "text"


def _find(workspace: Workspace, folder: str, name: str, where: str) -> Path:
    places = [root / "scripts" / "container" / folder for root in (workspace.root, DEFAULTS)]
    if os.path.isabs(name) or ".." in Path(name).parts:
        raise InputError(f"{where}: the script '{name}' lies outside {places[0]}.", "Move it there, and name it alone.")
    if found := next((place / name for place in places if os.path.isfile(place / name)), None):
        return found
    known = [*(file.name for place in places for file in place.glob("*.py")), *(BUILTIN_RUNNERS if folder else ())]
    raise InputError(f"{where}: there is no script '{name}' in {places[0]}.", suggest(name, known))


def _runner(facts: Facts, model: ModelEntry, choice: WorkChoice) -> Path | None:
    if model.script is None or model.disabled:
        return None
    if model.script not in BUILTIN_RUNNERS:
        return _find(facts.workspace, "runners", model.script, model.where)
    own = facts.workspace.root / "scripts" / "container" / "runners" / model.script
    if choice.builtin or not own.is_file():
        return None
    message = f"{model.name} runs this workspace's own {own}. --builtin runs the built-in workload instead."
    facts.warnings.append(notice("own-script", message))
    return own


def _script(
    facts: Facts, model: ModelEntry, runner: Path | None, kind: str, choice: WorkChoice, options: LaunchOptions
) -> Workload:
    workspace = facts.workspace
    pictures = [root / "images" / kind for root in (workspace.root, DEFAULTS)] + [DEFAULTS / "images"]
    if choice.prompts and not choice.prompts.exists():
        raise InputError(f"The prompts {choice.prompts} do not exist.", "Check the path.")
    prompts = choice.prompts or workspace.yaml_file(f"prompts/{kind}") or workspace.yaml_file("prompts/text")
    entry = runner if choice.entry == ENTRY else _find(workspace, "", choice.entry, "--script")
    files = {
        "<script>": entry,
        "<prompts>": prompts,
        "<pictures>": next(folder for folder in (choice.pictures, *pictures) if folder and folder.is_dir()),
    }
    weights = facts.weights.get(weights_key(model, options))
    # By its name, a script would load the main branch.
    if weights and weights.path and (not weights.hub_dir or options.revision or model.revision):
        files["<model>"] = Path(weights.path)
    requirements = workspace.root / "scripts" / "container" / "requirements.txt"
    if requirements.is_file() and any(line.partition("#")[0].strip() for line in read_text(requirements).splitlines()):
        files[REQUIREMENTS] = requirements
    words = ["--model", "<model>" if "<model>" in files else model.name]
    words += ["--prompts-path", "<prompts>", "--resources-path", "<pictures>"]
    if choice.entry != ENTRY:
        usual = {workload: name for name, workload in BUILTIN_RUNNERS.items()}
        words += ["--script", model.script or usual.get(kind, kind)]
    whole = choice.entry_arguments is not None
    script = ("<script>", *((choice.entry_arguments or ()) if whole else words))
    return Workload(kind, inputs={name: str(path) for name, path in files.items()}, script=script, own_arguments=whole)


def builtin_workload(workspace: Workspace, kind: str, choice: WorkChoice, fetch: bool) -> Workload:
    prompts = load_prompts(workspace, kind, choice.prompts, choice.pictures)
    pictures = dict.fromkeys(part for prompt in prompts for part in prompt if isinstance(part, Picture))
    names = {picture: f"picture-{number}" for number, picture in enumerate(pictures)}
    failure: Failure | None = None
    try:
        for picture in names if fetch else ():
            fetch_picture(picture)
    except DynoError as error:
        failure = {"cause": "unknown", "evidence": error.message, "advice": error.hint}
    sums = {picture: picture.sha256 or hashlib.sha256(picture.path.read_bytes()).hexdigest() for picture in names}
    content = [[part if isinstance(part, str) else sums[part] for part in prompt] for prompt in prompts]
    return Workload(
        kind,
        [
            [{"text": part} if isinstance(part, str) else {"image": names[part]} for part in prompt]
            for prompt in prompts
        ],
        digest=hashlib.sha256(ascii(content).encode()).hexdigest()[:16],
        inputs={name: str(picture.path) for picture, name in names.items()},
        failure=failure,
    )
