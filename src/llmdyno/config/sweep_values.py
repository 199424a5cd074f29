"""The values of a sweep, which flags and files spell alike: `1..64`, `1k1k,8k1k`, `ttft:500`."""

import json
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from llmdyno.errors import InputError, suggest
from llmdyno.worker.engines import serving_engines
from llmdyno.worker.engines.flags import UnsupportedSetting, speculation
from llmdyno.worker.load.spec import LIMITS
from llmdyno.worker.load.target import ROUTES

MAX_CONCURRENCY = 65_536
MAX_TOKENS = 16 * 2**20
MAX_REQUESTS = 10_000_000
LIMIT_WORD = re.compile(rf"({'|'.join(LIMITS)})\s*[:=]", re.IGNORECASE)
_LENGTH = r"(\d{1,9}(?:\.\d+)?)\s*(k?)"

Parser = Callable[[str], Any]


def whole(least: int, most: int) -> Parser:
    def parse(text: str) -> int:
        if not re.fullmatch(r"\d{1,12}(\.0*)?", text) or not least <= int(float(text)) <= most:
            raise InputError(f"'{text}' is not a whole number from {least} to {most:,}.")
        return int(float(text))

    return parse


def positive(most: float) -> Parser:
    def parse(text: str) -> float:
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not 0 < number <= most:
            raise InputError(f"'{text}' is not a number above 0 and at most {most:,.0f}.")
        return number

    return parse


def choice(choices: Iterable[str]) -> Parser:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise InputError(f"'{text}' is not known.", suggest(text, choices))
        return text.lower()

    return parse


def boolean(text: str) -> bool:
    return choice(("true", "false", "yes", "no", "on", "off", "1", "0"))(text) in ("true", "yes", "on", "1")


def name(text: str) -> str:
    if not text or text.startswith("-") or not text.isprintable():
        raise InputError(f"'{text}' is not a name.", "A name is printable text that does not start with '-'.")
    return text


def tokens(text: str) -> int:
    found = re.fullmatch(_LENGTH, text.lower())
    count = float(found[1]) * (1024 if found[2] else 1) if found else 0
    if not 1 <= count <= MAX_TOKENS or count % 1:
        raise InputError(f"'{text}' is not a number of tokens from 1 to {MAX_TOKENS:,}.", "Write 512, or 8k for 8192.")
    return int(count)


def lengths(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([\d.]+k)\s*([\d.]+k?)|([\d.]+k?)\s*[/:x_]\s*([\d.]+k?)", text.lower())
    if not found:
        raise InputError(f"'{text}' is not an input and an output length.", "Write 1k1k, 8k1k or 512/128.")
    return tokens(found[1] or found[3]), tokens(found[2] or found[4])


def spell_lengths(isl: int | None, osl: int | None) -> str:
    if isl and osl and not isl % 1024 and not osl % 1024:
        return f"{isl // 1024}k{osl // 1024}k"
    return f"{isl or 'given'}/{osl or 'given'}"


def picture_size(text: str) -> tuple[int, int]:
    width, _, height = text.lower().partition("x")
    return whole(1, 8192)(width.strip()), whole(1, 8192)(height.strip() or width)


def draft(text: str) -> str:
    try:
        speculation({"speculation": text})
    except UnsupportedSetting as error:
        raise InputError(f"{error}.") from None
    return text.lower()


def json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise InputError("it is not a JSON object.", """Write it as '{"top_k": 20}'.""")
    return value


def limits(text: str) -> dict[str, float]:
    """Milliseconds by name, from `ttft:500 tpot:50` or `e2el:2s`."""
    found: dict[str, float] = {}
    for word in re.sub(r"\s*[:=]\s*", ":", re.sub(r"\s+(m?s)\b", r"\1", text.lower())).replace(",", " ").split():
        if not (parts := re.fullmatch(r"(\w+):(.*?)(m?s)?", word)):
            raise InputError(f"'{word}' is not a limit.", "Write ttft:500 tpot:50, in milliseconds.")
        if (which := choice(LIMITS)(parts[1])) in found:
            raise InputError(f"'{which}' has two limits.", "Keep one.")
        found[which] = positive(1e9)(parts[2]) * (1000 if parts[3] == "s" else 1)
    if not found:
        raise InputError("no limit is given.", "Write ttft:500 tpot:50, in milliseconds.")
    return found


def doubling(start: float, end: float) -> list[Any]:
    """The end always runs: 4 to 48 is 4, 8, 16, 32, 48."""
    values = [start]
    while values[-1] < end:
        values.append(min(2 * values[-1], end))
    return values


def several(parse: Parser, ranges: bool = False) -> Callable[[str], list[Any]]:
    """A parser for a list with commas, and with `ranges` for `A..B` in it."""

    def parse_all(text: str) -> list[Any]:
        if ranges and (grouped := re.search(r"\d,0\d\d", text)):
            raise InputError(f"'{grouped[0]}' could be one number or two.", "Write numbers with no separator.")
        values: list[Any] = []
        for item in filter(None, map(str.strip, text.split(","))):
            if not ranges or ".." not in item:
                values.append(parse(item))
                continue
            start, end = (parse(part.strip()) for part in item.split("..", 1))
            if start > end:
                raise InputError(f"the range '{item}' runs backwards.", f"Write {end}..{start}.")
            values += doubling(start, end)
        if not values:
            raise InputError("no value is given.")
        return values

    return parse_all


_SIZES = several(whole(1, 1024), ranges=True)
# What a sweep can vary. The names are the engines' neutral settings, and a load's fields.
SERVER_AXES = {
    "tp": _SIZES,
    "pp": _SIZES,
    "ep": _SIZES,
    "dp_attention": several(boolean),
    "max_model_len": several(tokens, ranges=True),
    "gpu_memory_utilization": several(positive(1)),
    "attention_backend": several(name),
    "speculation": several(draft),
    "dtype": several(name),
    "kv_cache_dtype": several(name),
    "max_num_seqs": several(whole(1, MAX_CONCURRENCY), ranges=True),
    "max_num_batched_tokens": several(tokens, ranges=True),
    "eager": several(boolean),
    "prefix_caching": several(boolean),
}
LOAD_AXES = {
    "seq_len": several(lengths),
    "prefix_len": several(lambda text: 0 if text == "0" else tokens(text)),
    "rate": several(positive(1e6), ranges=True),
    "conc": several(whole(1, MAX_CONCURRENCY), ranges=True),
}
AXES = (
    {"model": several(name), "engine": several(choice(serving_engines())), "image": several(name)}
    | SERVER_AXES
    | LOAD_AXES
)
# What has one value for all of a sweep's points.
OPTIONS: dict[str, Parser] = {
    "endpoint": choice(ROUTES),
    "requests": whole(1, MAX_REQUESTS),
    "warmup": whole(0, MAX_REQUESTS),
    "requests_per_stream": whole(1, 10_000),
    "length_ratio": positive(1),
    "burstiness": positive(1e6),
    "prefixes": whole(1, 10_000),
    "pictures": whole(0, 64),
    "picture_size": picture_size,
    "prompts": str,
    "goodput": limits,
    "slo": limits,
    "slo_share": positive(1),
    "seed": whole(0, 2**32),
}


def from_flag(flag: str, parse: Parser, text: object) -> Any:
    try:
        return parse(str(text).strip())
    except InputError as error:
        raise InputError(f"--{flag.replace('_', '-')}: {error.message}", error.hint) from None
