from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from llmdyno.cli.launch_flags import choice, flag, seconds, with_flags, with_launch_flags
from llmdyno.cli.options import JsonFlag, WorkspaceOption
from llmdyno.errors import InputError

if TYPE_CHECKING:
    from llmdyno.plan.options import LaunchOptions
    from llmdyno.tune.order import Order

Text = str | None
_PRECISIONS = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32", "fp8": "fp8"}


def load_flags(
    conc: Annotated[Text, flag("--conc --concurrency", "C", "Streams at once. [default: 8]")] = None,
    isl: Annotated[Text, flag("--isl", "N", "Input tokens. [default: 1024]")] = None,
    osl: Annotated[Text, flag("--osl", "N", "Output tokens. [default: 256]")] = None,
    requests_per_stream: Annotated[Text, flag("--requests-per-stream", "N", "In each launch. [default: 4]")] = None,
    prompts: Annotated[Text, flag("--prompts", "FILE", "In place of random tokens; lets speculation be tried.")] = None,
    slo: Annotated[list[str] | None, flag("--slo", "LIMITS", "Latency limits: ttft:500,tpot:50 (ms).")] = None,
    slo_share: Annotated[Text, flag("--slo-share", "S", "The requests that must meet them. [default: 0.9]")] = None,
    tp: Annotated[Text, flag("--tp", "N", "Tensor parallelism.")] = None,
    ep: Annotated[Text, flag("--ep", "N", "Expert parallelism.")] = None,
    precision: Annotated[Text, flag("--precision --dtype", "TYPE", "bf16, fp16, fp32 or fp8.")] = None,
) -> dict[str, Any]:
    from llmdyno.config import sweep_values as values

    parsers = {
        "conc": (conc, values.whole(1, values.MAX_CONCURRENCY)),
        "isl": (isl, values.tokens),
        "osl": (osl, values.tokens),
        "requests_per_stream": (requests_per_stream, values.whole(1, 10_000)),
        "slo": (" ".join(slo) if slo else None, values.limits),
        "slo_share": (slo_share, values.positive(1)),
        "tp": (tp, values.whole(1, 1024)),
        "ep": (ep, values.whole(1, 1024)),
        "precision": (precision, values.choice([*_PRECISIONS, *_PRECISIONS.values()])),
    }
    given = {name: values.from_flag(name, parse, text) for name, (text, parse) in parsers.items() if text is not None}
    given |= {"precision": _PRECISIONS.get(given["precision"], given["precision"])} if precision else {}
    names = {"slo": "limits", "slo_share": "limits_share"}
    return {names.get(name, name): value for name, value in given.items()} | {"prompts": prompts}


def _percent(text: str, name: str, most: float, least_bare: float = 1) -> float:
    """`20%`, `20` or `1.2x`. A small bare number could be a fraction, a factor or a percentage, so it is refused."""
    from llmdyno.config.sweep_values import from_flag, positive

    typed = text.strip().lower()
    number = from_flag(name, positive(1e6), typed.rstrip("%x "))
    share = number - 1 if typed.endswith("x") else number / 100
    if not 0 < share <= most or (number < least_bare and not typed.endswith(("%", "x"))):
        raise InputError(f"--{name}: '{text}' is not a gain up to {most:.0%}.", "Write a form such as 20% or 1.2x.")
    return share


@with_flags("load", load_flags)
def order_flags(
    *,
    preset: Annotated[Text, flag("--preset", "NAME", "settings (3 h, the default) or everything (12 h).")] = None,
    budget: Annotated[Text, flag("--budget", "TIME", "For the whole run, with its last comparison.")] = None,
    phases: Annotated[Text, flag("--phases", "LIST", "Of settings, gemms and kernels, in their order.")] = None,
    goal: Annotated[
        Text, flag("--goal --metric", "NAME", "throughput (the default), ttft, tpot, e2el or energy.")
    ] = None,
    target_gain: Annotated[Text, flag("--target-gain", "GAIN", "Stop at this gain: 20% or 1.2x.")] = None,
    load: dict[str, Any],
    threshold: Annotated[Text, flag("--threshold", "SHARE", "The least gain worth keeping. [default: 3%]")] = None,
    quality_tolerance: Annotated[
        float | None, flag("--quality-tolerance", "X", "In place of the one measured on the baseline.")
    ] = None,
    eval_command: Annotated[Text, flag("--eval-command", "CMD", "Judges quality, at $OPENAI_BASE_URL.")] = None,
    space: Annotated[Text, flag("--space", "FILE", "More knobs, or other values for the shipped ones.")] = None,
    kernel: Annotated[list[str] | None, flag("--kernel", "FILE", "A candidate kernel. Repeatable.")] = None,
    kernel_command: Annotated[Text, flag("--kernel-command", "CMD", "Your generator of candidates.")] = None,
    kernel_attempts: Annotated[int, flag("--kernel-attempts", "N", "Its tries an operator. [default: 4]", min=1)] = 4,
) -> "Order":
    from llmdyno.config import sweep_values as values
    from llmdyno.tune.order import GOALS, PHASES, PRESETS, Order, read_candidate

    usual_budget, chosen = PRESETS[choice(preset, tuple(PRESETS), "--preset") or "settings"]
    if phases is not None:
        chosen = tuple(values.from_flag("phases", values.several(values.choice(PHASES)), phases))
    if (kernel or kernel_command) and "kernels" not in chosen:
        if phases is not None:
            raise InputError("--kernel and --kernel-command need the phase kernels.", "Add it to --phases.")
        chosen = (*chosen, "kernels")
    if quality_tolerance is not None and not 0 <= quality_tolerance <= 1e9:
        raise InputError(f"--quality-tolerance: {quality_tolerance} is no tolerance.", "Give a number from 0 up.")
    return Order(
        **load,
        goal=choice(goal, tuple(GOALS), "--goal") or "throughput",
        budget_s=seconds(budget, "--budget") or usual_budget,
        phases=tuple(dict.fromkeys(chosen)),
        target=_percent(target_gain, "target-gain", 1000, least_bare=10) if target_gain else None,
        threshold=_percent(threshold or "3%", "threshold", 0.9),
        tolerance=quality_tolerance,
        eval_command=eval_command,
        space=space and str(Path(space).expanduser().resolve()),
        candidates=tuple(read_candidate(Path(file).expanduser()) for file in kernel or ()),
        kernel_command=kernel_command,
        kernel_attempts=kernel_attempts,
    )


@with_launch_flags
@with_flags("order", order_flags)
def command(
    *,
    words: Annotated[list[str] | None, typer.Argument(metavar="MODEL", help="A hub id or a folder.")] = None,
    order: "Order",
    check: Annotated[Text, flag("--check", "TASK", "Only check each --kernel against this task folder.")] = None,
    options: "LaunchOptions",
    as_json: JsonFlag = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Search for a faster set-up within a budget, and keep only gains that fresh launches confirm.

    \b
    llmdyno tune Qwen/Qwen3-4B --conc 16 --isl 1k --osl 256 --dry-run
    llmdyno tune Qwen/Qwen3-4B --budget 90m --slo ttft:500 tpot:50 --yes --detach
    llmdyno tune Qwen/Qwen3-4B --preset everything --goal tpot --kernel my_norm.py
    llmdyno serve --tuned BATCH
    """
    import msgspec

    from llmdyno.config.sweep_values import LIMIT_WORD, from_flag, limits
    from llmdyno.tune import planning

    if check:
        raise typer.Exit(planning.check(Path(check).expanduser(), order, options))
    # In `--slo ttft:500 tpot:50` the second limit arrives among the positional words.
    if more := [word for word in words or () if order.limits and LIMIT_WORD.match(word)]:
        order = msgspec.structs.replace(order, limits=order.limits | from_flag("slo", limits, " ".join(more)))
    models = [word for word in words or () if word not in more]
    if len(models) > 1 or not (models or options.tuned):
        raise InputError("tune takes one model.", "Name it, as in: llmdyno tune Qwen/Qwen3-4B --dry-run")
    raise typer.Exit(planning.tune(models[0] if models else None, order, options))
