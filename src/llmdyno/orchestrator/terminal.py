"""Lets a batch outlive its terminal, and turns Ctrl-C and SIGTERM into an orderly stop."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO


def _redirect(descriptor: int, log: Path) -> None:
    with suppress(OSError), log.open("ab") as file:
        os.dup2(file.fileno(), descriptor)


class _Undying:
    """A stream that goes on into the batch's log when its terminal or pipe is gone."""

    def __init__(self, stream: TextIO, log: Path) -> None:
        self._stream, self._log = stream, log

    def _guarded(self, call: Callable[[], Any]) -> None:
        try:
            call()
        except OSError:
            _redirect(self._stream.fileno(), self._log)

    def write(self, text: str) -> int:
        self._guarded(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._guarded(self._stream.flush)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def surviving(log: Path, stop: Callable[[], None]) -> Iterator[None]:
    def hang_up(*_: object) -> None:
        for descriptor in filter(os.isatty, (1, 2)):
            _redirect(descriptor, log)

    handlers = {signal.SIGHUP: hang_up, signal.SIGINT: lambda *_: stop(), signal.SIGTERM: lambda *_: stop()}
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    streams = sys.stdout, sys.stderr
    sys.stdout, sys.stderr = (_Undying(stream, log) for stream in streams)
    try:
        yield
    finally:
        sys.stdout.flush()
        sys.stdout, sys.stderr = streams
        for number, handler in before.items():
            signal.signal(number, handler)
