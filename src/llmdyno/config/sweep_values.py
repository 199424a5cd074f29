"""The values of the work and set-up flags, which files spell alike: `1..64`, `1k1k,8k1k`, `ttft:500`."""

import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

from llmdyno.errors import InputError, suggest
from llmdyno.units import parse_duration
from llmdyno.worker.engines.flags import UnsupportedSetting, speculation
from llmdyno.worker.load.spec import LIMITS

MAX_CONCURRENCY = 65_536
MAX_TOKENS = 16 * 2**20
MAX_REQUESTS = 10_000_000
LIMIT_WORD = re.compile(rf"({'|'.join(LIMITS)})\s*[:=]", re.IGNORECASE)
_LENGTH = r"(\d{1,9}(?:\.\d+)?)\s*(k?)"

_DATA_TYPES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}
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


class Choice:
    """A parser whose names a schema can list."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = names

    def __call__(self, text: str) -> str:
        if text.lower() not in self.names:
            raise InputError(f"'{text}' is not known.", suggest(text, self.names))
        return text.lower()


def choice(names: Iterable[str]) -> Parser:
    return Choice(names)


def boolean(text: str) -> bool:
    return choice(("true", "false", "yes", "no", "on", "off", "1", "0"))(text) in ("true", "yes", "on", "1")


def name(text: str) -> str:
    if not text or text.startswith("-") or not text.isprintable():
        raise InputError(f"'{text}' is not a name.", "A name is printable text that does not start with '-'.")
    return text


def command_line(text: str) -> str:
    if not text or "\0" in text:
        raise InputError("it is not a command.", "Write it as 'my-server --model {model} --port {port}'.")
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
    """The end always runs: 4 to 48 is 4, 8, 16, 32, 48. After 0, which only a depth can be, comes 1k."""
    values = [start]
    while values[-1] < end:
        values.append(min(2 * values[-1] or 1024, end))
    return values


def several(parse: Parser, ranges: bool = False, separator: str = ",") -> Callable[[str], list[Any]]:
    """A parser for a list with commas, and with `ranges` for `A..B` in it."""

    def parse_all(text: str) -> list[Any]:
        if ranges and (grouped := re.search(r"\d,0\d\d", text)):
            raise InputError(f"'{grouped[0]}' could be one number or two.", "Write numbers with no separator.")
        values: list[Any] = []
        for item in filter(None, map(str.strip, text.split(separator))):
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


def number_cut_by_comma(lengths: Sequence[int]) -> str | None:
    """A doubt about 8,192 or 1,500, whose comma may have been meant to group digits. 256,512 raises none."""
    for thousands, rest in pairwise(lengths):
        joined = 1000 * thousands + rest
        could_be_one = 0 < thousands < 1000 and 100 <= rest < 1000 and rest not in (128, 256, 512)
        is_round = joined % 1024 == 0 or (thousands < 16 and (joined % 128 == 0 or joined % 50 == 0))
        if could_be_one and is_round:
            return f"{thousands},{rest} is read as two lengths, {thousands} and {rest}. For one, write {joined}"
    return None


def tokens_or_none(text: str) -> int:
    return 0 if text.lower() in ("0", "0k") else tokens(text)


def share(text: str) -> float:
    """0.85, or 85%."""
    return positive(100)(text[:-1]) / 100 if text.endswith("%") else positive(1)(text)


def scale(text: str) -> float:
    """A factor, which may be 0."""
    return 0.0 if re.fullmatch(r"0+\.?0*|\.0+", text) else positive(1e6)(text)


def share_range(text: str) -> tuple[float, float]:
    """0.25..0.75, 25%..75%, or one share."""
    first, _, last = (part.strip() for part in text.partition(".."))
    low, high = (0.0 if part in ("0", "0%") else share(part) for part in (first, last or first))
    if low > high:
        raise InputError(f"the range '{text}' runs backwards.", f"Write {last}..{first}.")
    return low, high


def data_type(text: str) -> str:
    return _DATA_TYPES.get(text.lower()) or name(text)


def seconds(text: str) -> float:
    if not (value := parse_duration(text, "")):
        raise InputError("it must be longer than 0.", "Write seconds, or a form such as 90s, 30m or 2h.")
    return value


endpoint = choice(("completions", "chat", "embeddings"))


def from_flag(flag: str, parse: Parser, text: object) -> Any:
    try:
        return parse(str(text).strip())
    except InputError as error:
        raise InputError(f"--{flag.replace('_', '-')}: {error.message.removeprefix(': ')}", error.hint) from None
