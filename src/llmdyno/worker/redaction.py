"""Removes secrets from text and streams, however they are spelled."""

import base64
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from .secret_shapes import MASK, evident_spans, is_secret_name, spells_a_secret, url_passwords, url_spans

__all__ = ["MASK", "MIN_LENGTH", "Redactor", "is_secret_name", "spells_a_secret", "url_passwords"]

# Masking a shorter value, such as the 1 of USE_KEY=1, would wreck a log and hide nothing.
MIN_LENGTH = 4
MIN_ENCODED_LENGTH = 6  # the base64 of a shorter value would turn up by chance
_WORD = rb"(?:[a-z]{0,16}|[A-Z]{0,8})\d{0,4}"
_PLAIN_WORDS = re.compile(rb"%s(?:_%s){0,7}|\d{0,7}" % (_WORD, _WORD))
_OUR_FIELDS = ("event", "point", "code", "cause")  # their values are ours, and programs read them
_UNFINISHED_URL = re.compile(rb"(://[^\s\"]{0,770}|:/?)\Z")
_STARS = b"\0" + b"*" * 255  # zero bytes stay, so that UTF-16 is still UTF-16


def _spellings(value: str) -> set[str]:
    """A value as programs print it: plain, escaped, in a URL, or a line at a time."""
    in_json = json.dumps(value)[1:-1]
    forms = {value, value.strip(), unquote(value), repr(value)[1:-1]}
    forms |= {in_json, in_json.replace("/", "\\/"), json.dumps(in_json)[1:-1]}
    forms.add(json.dumps(value, ensure_ascii=False)[1:-1])
    forms.add(value.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"))
    forms.add(value.replace("'", "'\"'\"'"))
    for quoting, kept in ((quote, ""), (quote, "/"), (quote_plus, "")):
        quoted = quoting(value, safe=kept, errors="replace")
        forms |= {quoted, re.sub(r"%[0-9A-F]{2}", lambda escape: escape[0].lower(), quoted)}
    forms |= {line.strip() for line in value.splitlines() if len(line) > 16}
    return {form for form in forms if len(form) >= MIN_LENGTH and form.lower() not in ("true", "false", "none")}


def _in_wide_characters(form: str) -> Iterator[bytes]:
    """Without the zero bytes at its ends, one needle serves both byte orders."""
    for encoding in ("utf-16-le", "utf-16-be", "utf-32-le"):
        yield form.encode(encoding, errors="replace").strip(b"\0")


def _in_base64(value: bytes) -> Iterator[bytes]:
    """Inside a longer text it may begin at any of three offsets. Letters that depend on its neighbours are dropped."""
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(value)
        for offset, mixed_letters in ((0, 0), (1, 2), (2, 3)):
            whole_letters = (offset + len(value)) * 4 // 3
            yield encode(bytes(offset) + value)[mixed_letters:whole_letters]


def _is_pin(needle: bytes) -> bool:
    return needle.isdigit() and len(needle) < 8


def _pin_pattern(needle: bytes) -> bytes:
    """Alone, or it would spoil every figure that happens to hold it."""
    return rb"(?<!\d)(?<!\d\.)%s(?!\.?\d)" % needle


def _mask_spans(data: bytes, find: Callable[[str], Iterable[tuple[int, int]]]) -> bytes:
    pieces, done = [], 0
    for start, end in find(data.decode("latin-1")):
        if start >= done:
            pieces += [data[done:start], MASK.encode()]
        done = max(done, end)
    return b"".join([*pieces, data[done:]])


class Redactor:
    def __init__(self, values: Iterable[str]) -> None:
        needles: set[bytes] = set()
        self._in_base64: set[bytes] = set()
        for value in values:
            for form in _spellings(value):
                needles.add(form.encode(errors="replace"))
                if not _is_pin(form.encode(errors="replace")):
                    needles.update(_in_wide_characters(form))
            if len(value) >= MIN_ENCODED_LENGTH:
                plain = value.encode(errors="replace")
                self._in_base64.update(_in_base64(plain))
                needles.add(plain.hex().encode())
        self.needles = sorted(needles | self._in_base64, key=len, reverse=True)
        self._held = b""

    def fresh(self) -> "Redactor":
        """The same, for another stream."""
        other = Redactor(())
        other.needles, other._in_base64 = self.needles, self._in_base64
        return other

    def _possible_in(self, data: bytes) -> list[bytes]:
        return self.needles if 0 in data else [needle for needle in self.needles if 0 not in needle]

    def finds(self, data: bytes) -> bool:
        """Whether a known secret is there, even in base64 that is wrapped into lines, which `mask` cannot reach."""
        unwrapped = data.replace(b"\n", b"").replace(b"\r", b"")
        for needle in self._possible_in(data):
            if needle not in (unwrapped if needle in self._in_base64 else data):
                continue
            if not _is_pin(needle) or re.search(_pin_pattern(needle), data):
                return True
        return False

    def mask(self, data: bytes, keep_length: bool = False) -> bytes:
        """With `keep_length`, offsets in a binary file stay valid, and only known secrets are masked."""
        data = self._mask_known(data, keep_length)
        return data if keep_length else _mask_spans(data, evident_spans)

    def _mask_part_of_stream(self, data: bytes, keep_length: bool) -> bytes:
        """A job may print gigabytes, so tokens that nobody named are looked for only in the part that is kept."""
        data = self._mask_known(data, keep_length)
        return data if keep_length else _mask_spans(data, url_spans)

    def _mask_known(self, data: bytes, keep_length: bool) -> bytes:
        for needle in self._possible_in(data):
            if needle not in data:
                continue
            mask = needle.translate(_STARS) if keep_length or 0 in needle else MASK.encode()
            data = re.sub(_pin_pattern(needle), mask, data) if _is_pin(needle) else data.replace(needle, mask)
        return data

    def text(self, text: str, keep_length: bool = False) -> str:
        return self.mask(text.encode(errors="replace"), keep_length).decode(errors="replace")

    def for_names(self) -> "Redactor":
        """For keys and other names. MY_KEY=status looks like a secret, but a `status` there is a word of ours."""
        other = self.fresh()
        other.needles = [needle for needle in self.needles if not _PLAIN_WORDS.fullmatch(needle)]
        return other

    def within(self, value: Any, keep_length: bool = False) -> Any:
        """A copy of JSON data with its free text masked."""
        names = self.for_names()

        def masked(item: Any, key: str = "") -> Any:
            if isinstance(item, dict):
                return {names.text(name, keep_length): masked(part, name) for name, part in item.items()}
            if isinstance(item, list | tuple):
                return [masked(part) for part in item]
            if not isinstance(item, str) or key in _OUR_FIELDS:
                return item
            return (names if key == "name" else self).text(item, keep_length)

        return masked(value)

    def feed(self, chunk: bytes, keep_length: bool = False) -> bytes:
        """The next part of a stream. An end that could begin a secret is held back until more arrives."""
        data = self._held + chunk
        cut = self._safe_length(data)
        self._held = data[cut:]
        return self._mask_part_of_stream(data[:cut], keep_length)

    def flush(self, keep_length: bool = False) -> bytes:
        data, self._held = self._held, b""
        return self._mask_part_of_stream(data, keep_length)

    def _safe_length(self, data: bytes) -> int:
        unfinished = _UNFINISHED_URL.search(data, max(0, len(data) - 800))
        cut = len(data)
        if unfinished:
            cut = unfinished.start()
        for needle in self.needles:
            start = data.find(needle[:1], max(0, len(data) - len(needle) + 1))
            while 0 <= start < cut and not needle.startswith(data[start:]):
                start = data.find(needle[:1], start + 1)
            if start >= 0:
                cut = min(cut, start)
        # Nor may the cut fall inside a whole secret.
        while starts := [
            start
            for needle in self.needles
            if (start := data.find(needle, max(0, cut - len(needle) + 1), cut + len(needle) - 1)) >= 0
        ]:
            cut = min(starts)
        return cut
