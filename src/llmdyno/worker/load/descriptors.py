"""Each stream takes a file descriptor, and a request that gets none says nothing about the server."""

import errno
import os
import resource
from contextlib import suppress

from .target import Unreachable

WANTED = 2**17
SPARE = 4  # for /metrics, name look-ups and certificates


class OutOfSockets(Unreachable):
    advice = (
        "Raise the hard limit of open files (ulimit -Hn; LimitNOFILE in systemd; --ulimit nofile in Docker), "
        "or lower the load."
    )


def raise_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = WANTED if hard == resource.RLIM_INFINITY else min(hard, WANTED)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def check_room(streams: int) -> None:
    limit = _limit()
    try:
        in_use = len(os.listdir("/dev/fd"))
    except OSError:
        in_use = 0
    room = max(limit - in_use - SPARE, 0)
    if limit != resource.RLIM_INFINITY and streams > room:
        raise OutOfSockets(
            f"the load needs {streams} connections, "
            f"and this process's limit of {limit} open files leaves room for {room}"
        )


def shortage(error: BaseException) -> OutOfSockets | None:
    """By the words, since asyncio joins the errors of a host's several addresses into one with no number."""
    if any(os.strerror(number) in str(error) for number in (errno.EMFILE, errno.ENFILE)):
        return OutOfSockets(f"the requests in flight used up this process's limit of {_limit()} open files")
    return None


def _limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
