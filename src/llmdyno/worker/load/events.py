"""Server-sent events: from a body's bytes to each event's JSON."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from .framing import Malformed

_decode: Callable[[bytes], Any]
try:
    from msgspec.json import decode as _decode
except ImportError:
    _decode = json.loads

MAX_BODY = 64 * 2**20
DONE = object()
_BOM = b"\xef\xbb\xbf"
_HEARTBEATS = (b"ping", b"heartbeat", b"keepalive", b"keep-alive")


class Events:
    """A data line that is whole JSON is an event at once, since some servers leave out the empty line after it."""

    def __init__(self) -> None:
        self.stray = bytearray()  # lines before the first event that belong to none
        self._started = False
        self._line = b""
        self._after_cr = False
        self._name = b""
        self._data = bytearray()  # of an event of several lines

    @property
    def within_event(self) -> bool:
        return bool(self._line or self._data or self._name)

    def feed(self, body: bytes) -> Iterator[Any]:
        """The events that `body` completes, with DONE for the closing one. Raises Malformed."""
        if not body:
            return
        lines = (self._line + self._plain_line_ends(body)).split(b"\n")
        self._line = lines.pop()
        for line in lines:
            if not self._started:
                line = line.removeprefix(_BOM)
            if line[:5] == b"data:":
                self._started = True
                yield from self._data_line(line[5:])
            elif not line:
                yield from self._end_event()
            elif line[:6] == b"event:":
                self._name = line[6:].strip()
            elif line[:6] == b"error:":  # llama-server's own field
                yield {"error": error_text(line[6:])}
            elif not self._started and not line.startswith((b":", b"id:", b"retry:")):
                self.stray += line
        if len(self._line) + len(self._data) + len(self.stray) > MAX_BODY:
            raise Malformed("an event does not end")

    def _plain_line_ends(self, body: bytes) -> bytes:
        if self._after_cr:
            body = body.removeprefix(b"\n")
        self._after_cr = body.endswith(b"\r")
        return body.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _data_line(self, payload: bytes) -> Iterator[Any]:
        if self._name in _HEARTBEATS:
            return
        if self._data or self._name == b"error":
            self._data += b"\n" + payload
        elif payload.strip() == b"[DONE]":
            yield DONE
        elif payload.strip():
            try:
                event = decode(payload)
            except Malformed:
                self._data += payload
            else:
                yield event

    def _end_event(self) -> Iterator[Any]:
        name, self._name = self._name, b""
        if self._data:
            data, self._data = bytes(self._data), bytearray()
            if name == b"error":
                yield {"error": error_text(data) or "an error event"}
            else:
                yield decode(data)


def decode(payload: bytes) -> Any:
    try:
        return _decode(payload)
    except (ValueError, RecursionError):
        try:
            return json.loads(payload.decode(errors="replace"))  # takes NaN, and half a character
        except (ValueError, RecursionError):
            raise Malformed(f"not JSON: {error_line(payload.decode(errors='replace'))}") from None


def error_text(answer: Any) -> str:
    """The words of an error, from any of the shapes that servers give it."""
    if isinstance(answer, bytes):
        try:
            answer = decode(answer)
        except Malformed:
            answer = answer.decode(errors="replace")
    while isinstance(answer, dict) and (inner := answer.get("error") or answer.get("message") or answer.get("detail")):
        answer = inner
    return error_line(str(answer))


def error_line(text: str) -> str:
    """One line that is safe to print."""
    line = " ".join(text[:4096].split())
    if line.isprintable():
        return line
    return "".join(character for character in line if character.isprintable())
