"""From sweeps to points. No hardware is needed for this."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from llmdyno.config.sweep_file import FLAGS_KEY, Sweep
from llmdyno.config.sweep_values import AXES, LOAD_AXES
from llmdyno.errors import InputError
from llmdyno.plan.sweep_loads import DEFAULT_LENGTHS, point_id, serving_point
from llmdyno.worker.engines import engine_named, serving_engines
from llmdyno.worker.redaction import is_secret_name, url_passwords

MAX_POINTS = 20_000
DEFAULT_CONCURRENCY = (1, 4, 16, 64)
SMOKE_TOKENS = 16


@dataclass(frozen=True)
class ServerChoice:
    """What the sweep says of a server. The workspace and the flags fill in the rest."""

    model: str
    engine: str | None = None
    image: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    args: tuple[str, ...] = ()

    @property
    def identity(self) -> str:
        return json.dumps(vars(self), sort_keys=True)

    def traits(self) -> dict[str, Any]:
        return {"engine": self.engine, "image": self.image, **self.settings, **self.env}


@dataclass(frozen=True)
class SweepPoint:
    key: str
    server: ServerChoice
    load: dict[str, Any]  # a serving point
    where: str = ""

    @property
    def runner(self) -> str:
        """The card of an InferenceX runner such as `cluster:mi355x-amds`."""
        return re.split("[-_]", self.load.get("origin", {}).get("runner", "").rpartition(":")[2])[0]

    def to_json(self) -> dict[str, Any]:
        server = self.server
        named = {"key": self.key, "model": server.model, "engine": server.engine, "image": server.image}
        return named | {"tp": 1} | server.settings | self.load


@dataclass(frozen=True)
class Skipped:
    key: str
    reason: str
    gpu: str | None = None
    model: str | None = None

    @property
    def title(self) -> str:
        return self.model if self.model and self.key == FLAGS_KEY else self.key


def expand(sweeps: Sequence[Sweep]) -> list[SweepPoint]:
    total = sum(math.prod(map(len, [*sweep.axes.values(), *sweep.env.values()])) for sweep in sweeps)
    if total > MAX_POINTS:
        raise InputError(f"That makes {total:,} points, and the limit is {MAX_POINTS:,}.", "Vary less at once.")
    points = {}
    for sweep in sweeps:
        try:
            loads = list(_loads(sweep))
        except InputError as error:
            raise InputError(f"{sweep.where}: {error.message}".removeprefix(": "), error.hint) from None
        for server, load in product(_servers(sweep), loads):
            points[sweep.key, server.identity, load["id"]] = SweepPoint(sweep.key, server, dict(load), sweep.where)
    return _labelled(list(points.values()))


def _combinations(axes: Mapping[str, Sequence[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


def _servers(sweep: Sweep) -> Iterator[ServerChoice]:
    axes = {name: values for name, values in sweep.axes.items() if name not in LOAD_AXES}
    for settings, env in product(_combinations(axes), list(_combinations(sweep.env))):
        own = {name: value for name, value in settings.items() if name not in ("model", "engine", "image")}
        yield ServerChoice(
            settings["model"], settings.get("engine"), settings.get("image"), own, env, tuple(sweep.args)
        )


def _loads(sweep: Sweep) -> Iterator[dict[str, Any]]:
    axes, options = sweep.axes, sweep.options
    unsized = [(None, None) if options.get("prompts") else DEFAULT_LENGTHS]
    streams = axes.get("conc", [None] if "rate" in axes else DEFAULT_CONCURRENCY)
    shapes = {
        "seq_len": axes.get("seq_len", unsized),
        "prefix_len": axes.get("prefix_len", [0]),
        "rate": axes.get("rate", [None]),
        "conc": [None] if options.get("slo") else streams,
    }
    for shape in _combinations(shapes):
        isl, osl = shape["seq_len"]
        point = serving_point(options, shape | {"isl": isl, "osl": osl, "conc_range": axes.get("conc")})
        yield point | {"key": sweep.key} | ({"origin": sweep.origin} if sweep.origin else {})


def _labelled(points: list[SweepPoint]) -> list[SweepPoint]:
    """Give each point a `server`: what sets its server apart from the others that run its model at its lengths."""
    rivals: dict[tuple[Any, ...], list[SweepPoint]] = {}
    for point in points:
        rivals.setdefault((point.server.model, point.load["isl"], point.load["osl"]), []).append(point)
    for group in rivals.values():
        traits = [point.server.traits() for point in group]
        names = dict.fromkeys(name for found in traits for name in found)
        varied = [name for name in names if _varies_within_a_key(group, traits, name)]  # a key stands for the rest
        several_keys = len({point.key for point in group}) > 1
        secrets: dict[str, int] = {}
        for point, found in zip(group, traits, strict=True):
            words = [_spell(name, found[name], secrets) for name in varied if found.get(name) is not None]
            if label := " ".join(([point.key] if several_keys else []) + words):
                point.load["server"] = label
    return points


def _varies_within_a_key(group: list[SweepPoint], traits: list[dict[str, Any]], name: str) -> bool:
    pairs = {(point.key, found.get(name)) for point, found in zip(group, traits, strict=True)}
    return len(pairs) > len({point.key for point in group})


def _spell(name: str, value: object, secrets: dict[str, int]) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if (name not in AXES and is_secret_name(name)) or url_passwords(text):
        text = f"#{secrets.setdefault(text, len(secrets) + 1)}"
    return text if name in ("engine", "image") else f"{name}={text}"


def by_server(points: Sequence[SweepPoint], lengths: bool = False) -> list[list[SweepPoint]]:
    """The points that can share a launch. With `lengths`, only those of equal lengths do."""
    groups: dict[tuple[Any, ...], list[SweepPoint]] = {}
    for point in points:
        shape = (point.load["isl"], point.load["osl"]) if lengths else None
        groups.setdefault((point.key, point.server.identity, shape), []).append(point)
    return list(groups.values())


def gpus_needed(settings: Mapping[str, Any]) -> int:
    return math.prod(settings.get(name) or 1 for name in ("tp", "pp", "pcp"))


def shortened(load: Mapping[str, Any]) -> dict[str, Any]:
    """For a smoke run: one wave of requests, with their whole input and a few tokens of output."""
    kept = {name: value for name, value in load.items() if name not in ("search", "rate", "burstiness")}
    conc = load["conc"] or 1
    osl = None if load["endpoint"] == "embeddings" else min(load["osl"] or SMOKE_TOKENS, SMOKE_TOKENS)
    kept |= {"conc": conc, "requests": max(conc, 2), "warmup": 0, "osl": osl}
    return kept | {"id": f"{point_id(kept)}-smoke"}


def lightest(points: Sequence[SweepPoint]) -> list[SweepPoint]:
    """For a smoke run: of each server's points, the longest at the lowest load. It starts as it would at night."""

    def weight(point: SweepPoint) -> tuple[int, int]:
        return -(point.load["isl"] or 0) - (point.load["osl"] or 0), point.load["conc"] or 0

    return [min(group, key=weight) for group in by_server(points)]


def impossible(engine: str, settings: Mapping[str, Any], args: Sequence[str] = ()) -> str | None:
    """Why no machine could start this server, if that is so."""
    if engine not in serving_engines():
        return f"{engine} is not a server: choose from {', '.join(serving_engines())}"
    return engine_named(engine).refusal(settings, args)
