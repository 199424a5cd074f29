"""The arithmetic and the least memory traffic of a GEMM or an attention call, from its operator's inputs."""

import json
import re
from functools import cache, lru_cache
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from llmdyno.traces.columns import Inputs
from llmdyno.traces.steps import Context

_TYPES = {
    "c10::BFloat16": ("bf16", 2),
    "c10::Half": ("fp16", 2),
    "float": ("fp32", 4),
    "double": ("fp64", 8),
    "signed char": ("int8", 1),
}


class Problem(NamedTuple):
    operator: str
    category: str
    shape: str
    dtype: str
    flops: int
    bytes: int
    gemm: tuple[int, int, int, int] | None = None  # batch, M, N, K, as PyTorch sees them
    note: str = ""


class _Arguments(NamedTuple):
    dims: list[Any]
    types: list[Any]
    values: list[Any]

    def tensor(self, index: int) -> tuple[list[int], str, int]:
        """Sizes, data type and bytes an element."""
        sizes, kind = self.dims[index], self.types[index]
        if not sizes or len(sizes) > 8 or not all(isinstance(size, int) and 0 < size < 2**40 for size in sizes):
            raise ValueError
        return (sizes, *(("fp8", 1) if "Float8" in kind else _TYPES[kind]))

    def value(self, index: int | None) -> str:
        return str(self.values[index]) if index is not None and index < len(self.values) else ""


@cache
def _models() -> dict[str, dict[str, Any]]:
    text = (Path(__file__).with_name("data") / "operators.yaml").read_text(encoding="utf-8")
    entries = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return {name: entry for entry in entries for name in entry["names"]}


def is_modelled(operator: str) -> bool:
    return operator in _models()


@lru_cache(maxsize=2**12)
def reads_values(operator: str) -> bool:
    """Whether the operator's scalar arguments matter. Keeping them for all would make most inputs distinct."""
    return "layout" in _models().get(operator, ())


def decode_list(text: bytes) -> list[Any]:
    try:
        value = json.loads(text.decode(errors="replace"), strict=False, parse_float=str, parse_constant=str)
    except (ValueError, RecursionError):
        return []
    return value if isinstance(value, list) else []


@lru_cache(maxsize=2**14)
def problem_of(operator: str, inputs: Inputs, context: Context | None) -> Problem | None:
    """None where the inputs were not recorded, or are not what the model of this operator expects."""
    model = _models()[operator]
    arguments = _Arguments(*map(decode_list, inputs))
    try:
        return (
            _attention(operator, model, arguments, context) if "layout" in model else _gemm(operator, model, arguments)
        )
    except (LookupError, TypeError, ValueError):
        return None


def _gemm(operator: str, model: dict[str, Any], arguments: _Arguments) -> Problem | None:
    (left, dtype, left_size), (right, _, right_size) = arguments.tensor(model["a"]), arguments.tensor(model["b"])
    right = [*right, 1] if len(right) == 1 else right
    inner, n = right[:-3:-1] if model.get("b_is_weight") else right[-2:]
    batch, k = prod(right[:-2]), left[-1]
    m, remainder = divmod(prod(left[:-1]), batch)
    if inner != k or remainder:
        return None
    moved = batch * (m * k * left_size + k * n * right_size + m * n * max(left_size, 2))  # 8-bit GEMMs write 16 bits
    if "bias" in model and arguments.dims[model["bias"]]:
        sizes, _, size = arguments.tensor(model["bias"])
        moved += prod(sizes) * size
    shape = (f"B={batch} " if batch > 1 else "") + f"M={m} N={n} K={k}"
    return Problem(operator, "gemm", shape, dtype, 2 * batch * m * n * k, moved, (batch, m, n, k))


def _attention(operator: str, model: dict[str, Any], arguments: _Arguments, context: Context | None) -> Problem | None:
    first = model.get("q", 0)
    (q, dtype, q_size), (k, _, kv_size), (v, _, _) = (arguments.tensor(first + n) for n in range(3))
    note = ""
    if model["layout"] == "packed" or len(q) == 3:  # requests of any length, end to end; the cache may be paged
        (tokens, heads, width), kv_heads = q, k[-2]
        if context is None or k[-1] != width:
            return None
        pairs, keys, shape = context.pairs, context.keys, f"Q={tokens} KV={context.keys}"
        note = "assumes full causal attention" + (" and no cached prefix" if context.assumed else "")
    else:
        if model["layout"] == "bhsd":
            q, k = ([sizes[0], sizes[2], sizes[1], sizes[3]] for sizes in (q, k))
        (batch, queries, heads, width), (_, length, kv_heads, _) = q, k
        causal = re.fullmatch("True|1|2", arguments.value(model.get("causal"))) and 1 < queries <= length
        pairs = batch * (queries * length - (queries * (queries - 1) // 2 if causal else 0))
        tokens, keys = batch * queries, batch * length
        shape = f"B={batch} Q={queries} KV={length}" + (" causal" if causal else "")
    widths = width + v[-1]
    moved = widths * (tokens * heads * q_size + keys * kv_heads * kv_size)
    shape += f" H={heads}/{kv_heads} D={width}"
    return Problem(operator, "attention", shape, dtype, 2 * pairs * heads * widths, moved, note=note)
