"""The knobs that are worth turning for one job, and a set-up as the changes that it makes to that job."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from llmdyno.plan.job import Job
from llmdyno.tune.space_file import Choice, KnobSpec
from llmdyno.worker.engines import Engine, engine_named

__all__ = ["SHIPPED", "Choice", "Knob", "Pairs", "Setup", "Situation", "apply", "knobs_for", "ordered"]

SHIPPED = Path(__file__).with_name("space.yaml")
ORIGIN = "tune"
_UNMET = {
    "moe": "the model has no experts",
    "several-gpus": "it runs on one GPU",
    "own-prompts": "random tokens say nothing of it: give --prompts",
    "mtp": "the model has no MTP layers",
    "fp8": "this device has no FP8",
    "more-cache": "the KV cache already holds every stream",
    "graphs": "a CPU has no graphs",
}
Pairs = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Knob:
    name: str
    choices: dict[str, Choice]  # by label, and without the baseline's own
    first_if: tuple[str, ...] = ()


@dataclass(frozen=True)
class Setup:
    """With nothing in it, the baseline."""

    choices: Pairs = ()  # a knob and its label
    files: Pairs = ()  # a role, and a path below the batch's folder

    @classmethod
    def of(cls, choices: Mapping[str, str | None]) -> "Setup":
        return cls(tuple(sorted((name, label) for name, label in choices.items() if label is not None)))

    def turned(self, name: str, label: str | None) -> "Setup":
        return replace(self, choices=Setup.of({**dict(self.choices), name: label}).choices)

    def with_files(self, files: Mapping[str, str]) -> "Setup":
        return replace(self, files=tuple(sorted({**dict(self.files), **files}.items())))

    def __str__(self) -> str:
        return ", ".join([*map("=".join, self.choices), *(role for role, _ in self.files)]) or "the baseline"


@dataclass(frozen=True)
class Situation:
    sizes: dict[str, int]  # conc, isl and osl
    met: frozenset[str]  # of the needs that a knob may have
    backends: tuple[str, ...] = ()


def knobs_for(specs: Sequence[KnobSpec], job: Job, situation: Situation) -> tuple[list[Knob], dict[str, str]]:
    """The knobs, and why each of the others is left out."""
    knobs, left_out = [], {}
    device = (job.gpu.vendor, job.gpu.arch or "")
    for spec in specs:
        offered = _choices(spec, situation, engine_named(job.engine))
        choices = {label: c for label, c in offered.items() if _changes(job, spec, label, c)}
        if spec.on and not any(fnmatchcase(name, pattern.lower()) for name in device for pattern in spec.on):
            left_out[spec.name] = f"it is for {', '.join(spec.on)}"
        elif unmet := [need for need in spec.needs if need not in situation.met]:
            left_out[spec.name] = _UNMET[unmet[0]]
        elif not choices:
            left_out[spec.name] = "it has no other value here"
        else:
            knobs.append(Knob(spec.name, choices, spec.first_if))
    return knobs, left_out


def ordered(knobs: Sequence[Knob], findings: Collection[str]) -> list[Knob]:
    """`findings` come largest first. A knob that answers one moves up, behind those that lead and answer none."""
    ranks = {code: rank for rank, code in reversed(list(enumerate(findings)))}
    leading = next((index for index, knob in enumerate(knobs) if knob.first_if), len(knobs))

    def rank(knob: Knob) -> int:
        return min((ranks[code] for code in knob.first_if if code in ranks), default=len(findings))

    return [*knobs[:leading], *sorted(knobs[leading:], key=rank)]


def _choices(spec: KnobSpec, situation: Situation, engine: Engine) -> dict[str, Choice]:
    values: list[str] = []
    for value in spec.values:
        if sized := re.fullmatch(r"(?:(\d{1,6}) ?\* ?)?(conc|isl|osl)(?: ?\* ?(\d{1,6}))?", value.lower()):
            factor = int(sized[1] or 1) * int(sized[3] or 1)
            values += [str(factor * situation.sizes[sized[2]])] if sized[2] in situation.sizes else []
        else:
            values += situation.backends if value == "backends" else [value]
    if spec.variable:
        return {value: Choice(env={spec.variable: value}) for value in values}
    return {value: _flag_choice(spec.flag, value, engine) for value in values} if spec.flag else spec.choices


def _flag_choice(flag: str, value: str, engine: Engine) -> Choice:
    """A switch takes no value. A dotted flag's value is JSON."""
    if "." in flag or value.lower() not in ("true", "false"):
        return Choice(args=(flag, value))
    if value.lower() == "true":
        return Choice(args=(flag,))
    if engine.negates_switches and not flag.startswith("--no-"):
        return Choice(args=(f"--no-{flag.lstrip('-')}",))
    return Choice(drop=(flag,))


def _changes(job: Job, spec: KnobSpec, label: str, choice: Choice) -> bool:
    engine = engine_named(job.engine)
    flags = [word for word in choice.args if word.startswith("-")]
    untouched = engine.without(job.args, [*flags, *choice.drop]) == job.args and not set(choice.env) & set(job.env)
    if untouched:
        return bool(choice.args or choice.env) and label != spec.default
    new = _chosen(job, choice)
    words = [word for word in (*job.args, *flags) if word.startswith("-")]
    differ = any(engine.value_of(job.args, word) != engine.value_of(new.args, word) for word in words)
    return differ or new.env != job.env


def _chosen(job: Job, choice: Choice) -> Job:
    # A dotted flag sets one key of a JSON flag, whose other keys must stay.
    whole = [word for word in choice.args if "." not in word.partition("=")[0]]
    return msgspec.structs.replace(
        job,
        args=(*engine_named(job.engine).without(job.args, [*whole, *choice.drop]), *choice.args),
        env=job.env | choice.env,
        env_origin=job.env_origin | dict.fromkeys(choice.env, ORIGIN),
    )


def apply(job: Job, knobs: Sequence[Knob], setup: Setup, folder: Path) -> Job:
    labels = dict(setup.choices)
    for knob in knobs:
        job = _chosen(job, knob.choices[labels[knob.name]]) if knob.name in labels else job
    files = {role: str(folder / path) for role, path in setup.files}
    return msgspec.structs.replace(job, tuned_files=job.tuned_files | files)
