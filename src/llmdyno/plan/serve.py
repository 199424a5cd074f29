"""Which of the set-ups that can serve a model is best: by stored measurements, else by rules."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

from llmdyno.fit.estimate import Device
from llmdyno.fit.model import Model
from llmdyno.plan.job import Job
from llmdyno.worker.engines import serving_engines

USEFUL_CONTEXT = 8192
_LOAD_KEYS = ("workload", "isl", "osl", "conc", "rate", "dataset", "prefix_len", "prompts_digest")
_KERNEL_SWITCHES = ("VLLM_ROCM_USE_AITER", "SGLANG_USE_AITER")  # a backend's figure holds only with them


class Shape(NamedTuple):
    """What `serve` chooses."""

    card: str
    tp: int
    engine: str
    backend: str | None = None
    env: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Measured:
    shape: Shape
    reason: str


@dataclass(frozen=True)
class Candidate:
    job: Job
    device: Device
    busy: bool  # another launch holds one of its cards


def measured_shapes(results: Iterable[Mapping[str, Any]]) -> list[Measured]:
    """Fastest first, at the one load under which the most set-ups were measured: other loads do not compare."""
    loads: dict[tuple[Any, ...], dict[Shape, list[float]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        point, speed = result.get("point") or {}, result["metrics"].get("output_throughput")
        smoke = any(warning.get("code") == "smoke" for warning in result["warnings"])
        if result["status"] == "ok" and speed and not smoke and (shape := _shape(result)):
            loads[tuple(point.get(key) for key in _LOAD_KEYS)][shape].append(speed)
    if not loads:
        return []
    load, speeds = max(loads.items(), key=lambda item: (len(item[1]), item[0][0] == "serving", item[0][3] or 0))
    at = f"{load[3]} streams of {load[1]}/{load[2]} tokens" if load[0] == "serving" else f"the {load[0]} workload"
    among = f"the fastest that can run now, of {len(speeds)} set-ups" if len(speeds) > 1 else "the only set-up measured"
    ranked = sorted(speeds, key=lambda shape: -median(speeds[shape]))
    return [Measured(shape, f"{among}: {median(speeds[shape]):,.0f} tokens/s at {at}") for shape in ranked]


def _shape(result: Mapping[str, Any]) -> Shape | None:
    setup, gpus = result.get("setup") or {}, (result.get("hardware") or {}).get("gpus")
    if result.get("engine") not in serving_engines() or not gpus:
        return None
    words = " ".join(setup.get("args") or ()).replace("=", " ").split()
    backend = dict(pairwise(words)).get("--attention-backend")
    backend = backend or (setup.get("settings") or {}).get("attention_backend")
    env = tuple((name, value) for name, value in (setup.get("env") or {}).items() if name in _KERNEL_SWITCHES)
    return Shape(gpus[0].get("product") or gpus[0].get("name"), len(gpus), result["engine"], backend, env)


def best_by_rules(candidates: Sequence[Candidate]) -> Candidate:
    """Free cards, then room for a useful context, then the fewest cards, then the fastest memory."""

    def rank(candidate: Candidate) -> tuple[object, ...]:
        figures, card = candidate.job.estimate or {}, candidate.device.card
        wanted = min(USEFUL_CONTEXT, figures.get("model_context_limit") or 0)
        roomy = bool(figures.get("fits")) and (figures["max_model_len"] or 0) >= wanted
        # Where the model's size is not known, the largest memory is the safest.
        speed = (card and card.bandwidth) or 0 if figures.get("fits") else 0
        order = (not figures.get("fits"), not roomy, len(candidate.job.gpus), -speed, -candidate.device.memory_bytes)
        return candidate.busy, *order

    return min(candidates, key=rank)


def backend_by_rules(model: Model | None, device: Device) -> str | None:
    """Only Triton's backend takes every decoder, so any other preference is left for the engine to check."""
    plain = model and model.spec and model.token_caches and not model.is_latent
    return "TRITON_ATTN" if plain and device.target.backends[:1] == ("TRITON_ATTN",) else None
