"""Lets a batch outlive its terminal, and turns Ctrl-C and SIGTERM into an orderly stop."""

import errno
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

_READER_IS_GONE = (errno.EPIPE, errno.EIO, errno.EBADF)


class _Undying:
    """A stream that goes on into the batch's log, or else nowhere, when its terminal, pipe or disk fails."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._log: Path | None = None
        self._is_lost = False

    def fall_back_on(self, log: Path) -> None:
        self._log = log
        if self._is_lost:
            self.redirect(log)

    def redirect(self, target: Path | None) -> None:
        self._is_lost = True
        for path in (target, os.devnull):
            with suppress(OSError):
                if path:
                    with open(path, "ab") as file:
                        os.dup2(file.fileno(), self._stream.fileno())
                    return

    def _guarded(self, call: Callable[[], Any]) -> None:
        try:
            call()
        except OSError as error:
            if error.errno not in _READER_IS_GONE and not self._is_lost:
                with suppress(OSError):
                    os.write(2, f"warning: the output is incomplete: {error.strerror}.\n".encode())
            self.redirect(self._log)
            with suppress(OSError):
                self._stream.flush()

    def write(self, text: str) -> int:
        self._guarded(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._guarded(self._stream.flush)

    def finish(self) -> None:
        """Python itself flushes the stream at exit, and changes the exit code if that fails."""
        self._log = None
        self.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def undying_output() -> Iterator[list[_Undying]]:
    """No failure to write to standard output or standard error is raised within this."""
    if isinstance(sys.stdout, _Undying) and isinstance(sys.stderr, _Undying):
        yield [sys.stdout, sys.stderr]
        return
    before = sys.stdout, sys.stderr
    streams = [_Undying(stream) for stream in before]
    sys.stdout, sys.stderr = streams
    try:
        yield streams
    finally:
        for stream in streams:
            stream.finish()
        sys.stdout, sys.stderr = before


@contextmanager
def surviving(log: Path, stop: Callable[[], None]) -> Iterator[None]:
    with undying_output() as streams:
        for stream in streams:
            stream.fall_back_on(log)

        def hang_up(*_: object) -> None:
            for stream in streams:
                if stream.isatty():
                    stream.redirect(log)

        handlers = {signal.SIGHUP: hang_up, signal.SIGINT: lambda *_: stop(), signal.SIGTERM: lambda *_: stop()}
        before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
        try:
            yield
        finally:
            sys.stdout.flush()
            for number, handler in before.items():
                signal.signal(number, handler)
