"""A pull parser for JSON files that are far larger than memory, and may be cut off or partly invalid.

Long arrays are cut at a guessed element boundary and handed to msgspec whole. A wrong guess cannot parse, so it is
never believed: that stretch is read again, an element at a time, by the standard library's more lenient parser.
"""

import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cache
from typing import Any

import msgspec

from llmdyno.traces.source import MAX_EVENT_BYTES, Source, too_large
from llmdyno.units import format_bytes

_LOOK_AHEAD_BYTES = 2**14
MAX_DEPTH = 100  # always read; inside arrays the decoders go on to their own recursion limit
_MAX_SLOW_STEPS = 100_000  # values skipped one by one, or elements past repair
_SPACE = re.compile(rb"[\s,]*")
_OPENING = re.compile(rb'\{\s*(?:"[^"\\]{1,40}"|\})')
_NEXT_ELEMENT = re.compile(rb'\}(?=\s*,\s*\{\s*"(?:ph|name|cat|ts|dur|pid|tid|args|id|size)"\s*:)')
_ARRAY_END = re.compile(rb'\}(?=\s*\]\s*(?:,\s*"|\}|\Z))')
_HOLE = bytes(8)  # as a crash or a full disk leaves
_PHASE_KEY = re.compile(rb'"ph"\s*:\s*"')
_LENIENT = json.JSONDecoder(strict=False, parse_float=Decimal)
_ENCODER = msgspec.json.Encoder(decimal_format="number")
_UNREADABLE = (msgspec.MsgspecError, ValueError, ArithmeticError)


class CutOff(Exception):
    """The file ended inside a value."""


class Malformed(Exception):
    """What follows is not JSON. `offset` counts from the start of the value."""

    def __init__(self, offset: int = 0) -> None:
        self.offset = offset


@cache
def _decoder(element: type) -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(list[element], strict=False)  # type: ignore[valid-type]


class JsonStream:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.unreadable = 0  # array elements that had to be left out
        self.repaired = False
        self._chunks = source.chunks()
        self._buffer = b""
        self._at = 0
        self._dropped = 0
        self._skipped = 0

    @property
    def offset(self) -> int:
        return self._dropped + self._at

    def peek(self) -> bytes:
        """The next character that matters. Commas do not: writers leave spare ones."""
        start = self.offset
        while (at := _SPACE.match(self._buffer, self._at).end()) == len(self._buffer):  # type: ignore[union-attr]
            self._at = at
            self._check_size(self.offset - start)
            if not self._fill(1):
                raise CutOff
        self._at = at
        return self._buffer[at : at + 1]

    def keys(self) -> Iterator[str]:
        """An object's keys. The caller takes or skips each one's value."""
        self._take(b"{")
        while self.peek() != b"}":
            if self.peek() != b'"':
                raise Malformed
            key = self.value()
            self._take(b":")
            yield key
        self._at += 1

    def elements(self) -> Iterator[None]:
        """Stops before each element of an array, for the caller to take or skip it."""
        self._take(b"[")
        while self.peek() != b"]":
            yield
        self._at += 1

    def value(self) -> Any:
        self.peek()
        text = self._consume(self._measure()).decode(errors="replace")
        return _LENIENT.decode(text)

    def skip(self, depth: int = 0) -> None:
        if depth > MAX_DEPTH:
            raise RecursionError
        self._count_skipped()
        if self.peek() == b"[":
            for _ in self.batches(msgspec.Raw):
                self._count_skipped()
        elif self.peek() == b"{":
            for _key in self.keys():
                self.skip(depth + 1)
        else:
            self.value()

    def seek(self, pattern: "re.Pattern[bytes]") -> bool:
        """Move past the next match, if there is one nearby."""
        while not (found := pattern.search(self._buffer, self._at)):
            held = len(self._buffer) - self._at
            if held > MAX_EVENT_BYTES or not self._fill(2 * held + 1):
                return False
        self._at = found.end()
        return True

    def batches(
        self,
        element: type,
        repair: Callable[[bytes], bytes | None] = lambda _: None,
        ignore: Callable[[bytes, int, int], bool] = lambda *_: False,
    ) -> Iterator[list[Any]]:
        """An array's elements. `repair` rewrites an invalid one; `ignore` passes over a stretch of whole ones."""
        decoder, careful_until = _decoder(element), 0
        for _ in self.elements():
            if self.offset >= careful_until:
                self._fill(self.source.chunk_bytes)
                end = self._guess_boundary()
                if end and ignore(self._buffer, self._at, end):
                    self._at = end
                    continue
                try:
                    batch = decoder.decode(b"".join([b"[", memoryview(self._buffer)[self._at : end], b"]"]))
                except _UNREADABLE:
                    batch = None
                if batch:
                    self._at = end
                    yield batch
                    continue
                careful_until = self._dropped + (end or len(self._buffer))
            yield self._one_element(decoder, repair)

    def has_another(self) -> bool:
        """Whether a second document follows, as when files were joined."""
        try:
            return self.peek() in (b"{", b"[")
        except CutOff:
            return False

    def finish(self) -> Source:
        """Read on a little, because gzip's checksum comes after the last byte of JSON."""
        self._at = len(self._buffer)
        self._fill(_LOOK_AHEAD_BYTES)
        return self.source

    def _count_skipped(self) -> None:
        self._skipped += 1
        if self._skipped > _MAX_SLOW_STEPS:
            raise Malformed

    def _guess_boundary(self) -> int:
        """The end of the last element held that is followed by one which opens as the first does, or 0."""
        if not (opening := _OPENING.match(self._buffer, self._at)):
            return 0
        start = min(len(self._buffer), self._at + 2 * self.source.chunk_bytes)
        for _ in range(8):
            if (start := self._buffer.rfind(opening[0], self._at + 1, start)) < 0:
                break
            end = self._buffer.rfind(b"}", self._at, start) + 1
            if end and self._buffer[end:start].strip() == b",":
                return end
        return 0

    def _one_element(self, decoder: "msgspec.json.Decoder[Any]", repair: Callable[[bytes], bytes | None]) -> list[Any]:
        try:
            text = self._consume(self._measure())
        except Malformed as error:
            text = self._consume(self._measure_broken(error.offset))
        # What lies on the two sides of a hole is of different events, so it must not be repaired into one.
        for rewrite in () if _HOLE in text else (bytes, _standardise, repair):
            try:
                if rewritten := rewrite(text):
                    elements: list[Any] = decoder.decode(b"[%b]" % rewritten)
                    self.unreadable += rewrite is repair and len(_PHASE_KEY.findall(text)) > 1  # it swallowed another
                    return elements
            except _UNREADABLE:
                self.repaired = True
        self.repaired = True
        self.unreadable += 1
        if self.unreadable > _MAX_SLOW_STEPS:
            raise too_large(self.source.path, f"over {_MAX_SLOW_STEPS:,} of its events are invalid")
        return []

    def _measure(self) -> int:
        """The length of the value that starts here."""
        size = 1024
        while True:
            self._fill(size)
            window = self._buffer[self._at : self._at + size].decode("latin-1")  # offsets stay those of the bytes
            whole = len(window) < size
            try:
                length = _LENIENT.raw_decode(window)[1]
                if whole or length < size - 2:  # a number may go on
                    self._check_size(length)
                    return length
            except json.JSONDecodeError as error:
                if error.pos < len(window) - 12 and not error.msg.startswith("Unterminated"):
                    raise Malformed(error.pos) from None
                if whole:
                    raise CutOff from None
            except (ValueError, ArithmeticError):  # a number of thousands of digits
                raise Malformed from None
            self._check_size(size)
            size = min(size * 8, MAX_EVENT_BYTES + 1)

    def _measure_broken(self, fault: int) -> int:
        """The length of an invalid element: up to what looks like the next one, or like the array's end."""
        size = fault + _LOOK_AHEAD_BYTES
        while True:
            self._fill(size)
            start, stop = self._at + fault, self._at + size
            following = _NEXT_ELEMENT.search(self._buffer, start, stop)
            if following or stop > len(self._buffer):
                last = _ARRAY_END.search(self._buffer, start, following.end() + 16 if following else stop)
                if not (found := last or following):
                    raise CutOff
                return found.end() - self._at
            self._check_size(size)
            size *= 4

    def _take(self, character: bytes) -> None:
        if self.peek() != character:
            raise Malformed
        self._at += 1

    def _consume(self, length: int) -> bytes:
        self._at += length
        return self._buffer[self._at - length : self._at]

    def _fill(self, size: int) -> bool:
        """Hold `size` unread bytes, or all that are left. False if none were added."""
        held, parts = len(self._buffer) - self._at, []
        while held < size and (chunk := next(self._chunks, b"")):
            parts.append(chunk)
            held += len(chunk)
        if parts:
            self._buffer = b"".join([memoryview(self._buffer)[self._at :], *parts])
            self._dropped, self._at = self.offset, 0
        return bool(parts)

    def _check_size(self, size: int) -> None:
        if size > MAX_EVENT_BYTES:
            limit = format_bytes(MAX_EVENT_BYTES)
            raise too_large(self.source.path, f"the event at byte {self.offset} is over the limit of {limit}")


def _standardise(text: bytes) -> bytes:
    """Strict JSON from JSON with raw control characters, NaN or bytes that are not UTF-8."""
    return _ENCODER.encode(_LENIENT.decode(text.decode(errors="replace")))
