"""Server-sent events: from a body's bytes to each event's JSON."""

import json
from collections.abc import Callable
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

    def feed(self, body: bytes) -> list[Any]:
        """The events that `body` completes, with DONE for the closing one. Raises Malformed."""
        if body and (self._after_cr or b"\r" in body):
            body = self._plain_line_ends(body)
        lines = (self._line + body).split(b"\n")
        self._line = lines.pop()
        if lines and not self._started:
            lines[0] = lines[0].removeprefix(_BOM)
        events: list[Any] = []
        for line in lines:
            if line[:5] == b"data:":
                self._started = True
                self._data_line(line[5:], events)
            elif line:
                self._other_line(line, events)
            elif self._data or self._name:
                self._end_event(events)
        if len(self._line) + len(self._data) + len(self.stray) > MAX_BODY:
            raise Malformed("an event does not end")
        return events

    def _plain_line_ends(self, body: bytes) -> bytes:
        if self._after_cr:
            body = body.removeprefix(b"\n")
        self._after_cr = body.endswith(b"\r")
        return body.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _data_line(self, payload: bytes, events: list[Any]) -> None:
        if self._name and self._name in _HEARTBEATS:
            return
        if self._data or self._name == b"error":
            self._data += b"\n" + payload
            return
        try:
            events.append(decode(payload))
        except Malformed:
            if payload.strip() == b"[DONE]":
                events.append(DONE)
            else:
                self._data += payload.strip()

    def _other_line(self, line: bytes, events: list[Any]) -> None:
        if line[:6] == b"event:":
            self._name = line[6:].strip()
        elif line[:6] == b"error:":  # llama-server's own field
            events.append({"error": error_text(line[6:])})
        elif not self._started and not line.startswith((b":", b"id:", b"retry:")):
            self.stray += line

    def _end_event(self, events: list[Any]) -> None:
        name, data = self._name, bytes(self._data)
        self._name, self._data = b"", bytearray()
        if name == b"error":
            events.append({"error": error_text(data) or "an error event"})
        elif data:
            events.append(decode(data))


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
