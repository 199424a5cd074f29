"""Lays out a command's help. A flag stands under the same heading in every command."""

from functools import partial
from typing import Any

from llmdyno.config.runtimes import RUNTIMES

OWN = "Options"  # for the flags that no heading lists, and all those of a small command
SMALL = 15
_RUNTIME_FLAGS = {kind.title: " ".join(option.flag for option in kind.options) for kind in RUNTIMES.values()}
_SHELL_LESS_FLAGS = " ".join(_RUNTIME_FLAGS[kind.title] for kind in RUNTIMES.values() if not kind.has_shell)
HEADINGS = {
    "Work": "--duration --iterations --smoke --type --prompts --runner --builtin --script --repeat --profile",
    "Load": """--conc --concurrency --rate --seq-len --isl --osl --requests --requests-per-stream --warmup --burstiness
        --goodput --slo --slo-share""",
    "Requests": """--length-ratio --prefix-len --prefixes --chat --embeddings --pictures --picture-size --reuse-cache
        --allow-eos --extra-body --request-timeout""",
    "Choosing from a config": """--config --model-prefix --framework --runner-type --min-conc --max-conc --changelog
        --last --pr""",
    "Verdict": "--baseline --strict --metric --better --threshold --max-launches --budget --no-output-check",
    "Model and engine": """--engine --env --arg --revision --random-weights --seed --tuned --recipes --variant --feature
        --trust-remote-code""",
    "Server settings": """--tp --pp --ep --dp-attention --max-model-len --gpu-memory-utilization --attention-backend
        --speculation --kv-cache-dtype""",
    "Where it runs": "--gpu --gpu-count --runtime --python --docker-image --mount --run-as-root --hf-cache-dir",
    "Limits": "--timeout --stall-timeout --wait --require-idle --num-procs --memory-limit --force",
    **_RUNTIME_FLAGS,
    "CI": "--summary --junit --artifacts",
    "General": "--label --dry-run --detach --yes --json --workspace --help",
}
# Flags that come with the shared set, and do nothing in that command.
UNUSED = {
    "probe": "--arg --profile --revision --random-weights --trust-remote-code",
    "shell": f"--repeat --profile --wait --require-idle --num-procs --detach {_SHELL_LESS_FLAGS} {HEADINGS['CI']}",
}
_HEADING_OF = {flag: heading for heading, flags in HEADINGS.items() for flag in flags.split()}
_EXCEPTIONS = {("sweep", "--precision"): "Choosing from a config"}


def _write_parameters(command: Any, context: Any, formatter: Any) -> None:
    parameters = command.get_params(context)
    sections: dict[str, list[tuple[str, str]]] = {heading: [] for heading in ("Arguments", OWN, *HEADINGS)}
    for parameter in parameters:
        if record := parameter.get_help_record(context):
            flag = next((name for name in parameter.opts if name.startswith("--")), "")
            heading = _EXCEPTIONS.get((command.name, flag)) or _HEADING_OF.get(flag, OWN)
            if len(parameters) <= SMALL + 1:  # and --help
                heading = OWN
            heading = "Arguments" if parameter.param_type_name == "argument" else heading
            sections[heading].append(record)
    width = max(len(name) for rows in sections.values() for name, _ in rows if len(name) <= 30)
    for heading, rows in sections.items():
        if rows:
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), text) for name, text in rows], col_max=width)


def _lend_examples(group: Any, name: str) -> None:
    """A sub-command with no example of its own shows those of its group's that use it."""
    lines = [line.strip() for line in (group.help or "").splitlines()]
    for key, command in group.commands.items():
        own = [f"  {line}" for line in lines if line.split()[:3] == ["llmdyno", name, key]]
        if own and "\b" not in (command.help or ""):
            command.help = "\n".join([command.help or "", "", "\b", "Examples:", *own])


def lay_out(command: Any, name: str) -> None:
    if hasattr(command, "commands"):
        _lend_examples(command, name)
    for each in getattr(command, "commands", {name: command}).values():
        each.format_options = partial(_write_parameters, each)
        for parameter in each.params:
            if parameter.opts[0] in UNUSED.get(name, "").split():
                parameter.hidden = True
