"""The flags that every command that launches shares, so that each means the same in all of them."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from llmdyno.cli.options import YesFlag
from llmdyno.cli.recipe_options import RecipesOption
from llmdyno.cli.runtime_flags import runtime_flags, runtime_help
from llmdyno.config.runtimes import RUNTIMES, implied_runtime
from llmdyno.errors import InputError, suggest

if TYPE_CHECKING:
    from llmdyno.config.env import Env
    from llmdyno.plan.job import Mount
    from llmdyno.plan.options import LaunchOptions

T = TypeVar("T")


def flag(name: str, metavar: str | None, text: str, **more: Any) -> Any:
    return typer.Option(*name.split(), metavar=metavar, help=text, show_default=False, **more)


def choice(value: str | None, choices: tuple[str, ...], name: str) -> str | None:
    if value is not None and value.lower() not in choices:
        raise InputError(f"{name}: '{value}' is not a choice.", suggest(value, choices))
    return value and value.lower()


def seconds(text: str | None, name: str, zero: bool = False) -> float | None:
    from llmdyno.units import parse_duration

    if text is None:
        return None
    if not (value := parse_duration(text, name)) and not zero:
        raise InputError(f"{name} must be longer than 0.", "Write seconds, or a form such as 90s, 30m or 2h.")
    return value


def parse_env(assignments: list[str], origin: str = "--env") -> "Env":
    """A name alone takes the host's value, which keeps a secret out of this command's own arguments."""
    from llmdyno.config.env import NAME, Value

    env = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not NAME.fullmatch(name) or not (equals or name in os.environ):
            raise InputError(f"{origin} takes NAME=VALUE, or the NAME of a variable that is set.", "Check its form.")
        env[name] = Value(text if equals else os.environ[name], origin)
    return env


def parse_mount(text: str) -> "Mount":
    from llmdyno.plan.job import Mount

    bare = text.removesuffix(":ro").removesuffix(":rw")
    source, colon, target = bare.rpartition(":")
    if not (colon and source and target.startswith("/")):
        raise InputError(f"--mount: '{text}' is not SRC:DST.", "DST is an absolute path; add :ro to mount read-only.")
    return Mount(os.path.realpath(os.path.expanduser(source)), os.path.normpath(target), text.endswith(":ro"))


def ci_files(
    summary: Annotated[
        str | None, flag("--summary", "FILE", "Append a Markdown summary. [default: $GITHUB_STEP_SUMMARY]")
    ] = None,
    junit: Annotated[str | None, flag("--junit", "FILE", "Write JUnit XML.")] = None,
    artifacts: Annotated[str | None, flag("--artifacts", "DIR", "Copy this batch's files there.")] = None,
) -> dict[str, str | None]:
    files = {"summary": summary or os.environ.get("GITHUB_STEP_SUMMARY"), "junit": junit, "artifacts": artifacts}
    return {name: os.path.abspath(path) if path else None for name, path in files.items()}


def with_flags(name: str, parse: Callable[..., Any]) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Replace a function's parameter `name` by the flags of `parse`, and hand it what `parse` makes of them."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        own = inspect.signature(function).parameters
        shared = {key: value for key, value in inspect.signature(parse).parameters.items() if key not in own}

        @functools.wraps(function)
        def wrapper(**given: Any) -> T:
            parsed = parse(**{key: given.pop(key) for key in shared if key in given})
            return function(**given, **{name: parsed})

        parameters = [new for old in own.values() for new in (shared.values() if old.name == name else [old])]
        keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
        wrapper.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        del wrapper.__wrapped__
        return wrapper

    return decorate


@with_flags("files", ci_files)
@with_flags("runtime_options", runtime_flags)
def launch_options(
    *,
    gpu: Annotated[
        list[str] | None,
        flag("--gpu", "NAME", "A GPU's name, product, code name, target or index, or cpu. Repeatable."),
    ] = None,
    runtime: Annotated[str | None, flag("--runtime", "NAME", runtime_help())] = None,
    python: Annotated[str | None, flag("--python", "PATH", "The engine's Python; implies --runtime local.")] = None,
    engine: Annotated[str | None, flag("--engine", "NAME", "vllm (the default), sglang, atom or transformers.")] = None,
    docker_image: Annotated[
        str | None, flag("--docker-image", "IMAGE", "The engine's image, in place of the pinned one.")
    ] = None,
    env: Annotated[
        list[str] | None, flag("--env", "K=V", "Set a variable; K alone takes the host's value. Repeatable.")
    ] = None,
    arg: Annotated[
        list[str] | None, flag("--arg", "ARGS", "The engine's own flags: --arg='--dtype float16'. Repeatable.")
    ] = None,
    mount: Annotated[
        list[str] | None, flag("--mount", "SRC:DST", "Mount a file or folder; :ro for read-only. Repeatable.")
    ] = None,
    revision: Annotated[str | None, flag("--revision", "REV", "The model's branch, tag or commit.")] = None,
    random_weights: Annotated[bool, flag("--random-weights", None, "Build the model from its config alone.")] = False,
    seed: Annotated[int, flag("--seed", "N", "The engine's seed. [default: 0]", min=0)] = 0,
    label: Annotated[str | None, flag("--label", "TEXT", "A title, by which the runs can be named later.")] = None,
    repeat: Annotated[int, flag("--repeat", "N", "Fresh launches of each job; 3 or more give an interval.", min=1)] = 1,
    profile: Annotated[
        str | None,
        flag("--profile", "LEVEL", "none, trace, full or rocprof. [default: none; for run, full or as its baseline]"),
    ] = None,
    timeout: Annotated[str | None, flag("--timeout", "TIME", "For each job. [default: 2h a launch]")] = None,
    stall_timeout: Annotated[
        str | None, flag("--stall-timeout", "TIME", "Silence that counts as a hang; 0 never. [default: 10m]")
    ] = None,
    wait: Annotated[str | None, flag("--wait", "TIME", "How long a job waits for its GPU. [default: for ever]")] = None,
    require_idle: Annotated[bool, flag("--require-idle", None, "Refuse a GPU that another process is using.")] = False,
    num_procs: Annotated[
        int | None, flag("--num-procs", "N", "The most jobs at once. [default: one a GPU]", min=1)
    ] = None,
    memory_limit: Annotated[
        str | None, flag("--memory-limit", "SIZE", "Host RAM for each container, such as 32g.")
    ] = None,
    run_as_root: Annotated[
        bool, flag("--run-as-root", None, "For an image that needs it. Files are handed back.")
    ] = False,
    hf_cache_dir: Annotated[str | None, flag("--hf-cache-dir", "DIR", "Keep weights there, not in .cache/.")] = None,
    force: Annotated[bool, flag("--force", None, "Try a pair even though it surely cannot run.")] = False,
    tuned: Annotated[
        str | None, flag("--tuned", "PROFILE", "What 'tune' found: its profile.yaml, or its batch.")
    ] = None,
    recipes: RecipesOption = None,
    trust_remote_code: Annotated[
        bool, flag("--trust-remote-code", None, "Let the engine run the model's code.")
    ] = False,
    dry_run: Annotated[bool, flag("--dry-run", None, "Show the plan, and run nothing.")] = False,
    detach: Annotated[bool, flag("--detach", None, "Run in the background.")] = False,
    runtime_options: dict[str, Any],
    files: dict[str, str | None],
    yes: YesFlag = False,
) -> "LaunchOptions":
    from llmdyno.config.models import split_arguments
    from llmdyno.plan.job import Limits
    from llmdyno.plan.options import PROFILES, LaunchOptions
    from llmdyno.plan.tuned import with_tuned
    from llmdyno.worker.engines import ENGINES

    container = {"memory_limit": memory_limit, "run_as_root": run_as_root}
    options = LaunchOptions(
        gpus=tuple(gpu or ()),
        runtime=choice(implied_runtime(runtime, runtime_options), tuple(RUNTIMES), "--runtime"),
        runtime_options={name: value for name, value in container.items() if value} | runtime_options,
        python=os.path.abspath(os.path.expanduser(python)) if python and "/" in python else python,
        engine=choice(engine, tuple(ENGINES), "--engine"),
        image=docker_image or None,
        env=parse_env(env or []),
        args=tuple(word for text in arg or () for word in split_arguments(text, "--arg"))
        + ("--trust-remote-code",) * trust_remote_code,
        mounts=tuple(map(parse_mount, mount or ())),
        label=label or None,
        timeout_s=seconds(timeout, "--timeout"),
        stall_s=seconds(stall_timeout, "--stall-timeout", zero=True),
        repeat=repeat,
        profile=choice(profile, PROFILES, "--profile"),
        revision=revision,
        random_weights=random_weights,
        seed=seed,
        hf_cache_dir=hf_cache_dir,
        limits=Limits(max_jobs=num_procs, wait_s=seconds(wait, "--wait", zero=True), require_idle=require_idle),
        recipes=recipes,
        force=force,
        dry_run=dry_run,
        detach=detach,
        ci_files=files,
        yes=yes,
    )
    return with_tuned(options, tuned)


with_launch_flags = with_flags("options", launch_options)
