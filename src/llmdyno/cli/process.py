"""Sets up the process: its standard streams, a locale that can spell every name, and its garbage collector."""

import atexit
import gc
import os
import sys


def restart_in_utf8() -> None:
    """Names of cards and models become folders, whose bytes must not depend on who ran the command."""
    if sys.platform == "linux" and sys.getfilesystemencoding() != "utf-8" and "utf8" not in sys._xoptions:
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


def open_standard_streams() -> None:
    """Otherwise the next file that is opened, such as the journal, would take a closed one's place."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = open(os.devnull, mode)  # noqa: SIM115  # in this order, each gets its own number
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")


def collect_garbage_less_often() -> None:
    """Modules and plans are many objects that never become garbage, and Python would search them again and again."""
    gc.set_threshold(50_000, 2, 10)
    atexit.register(gc.freeze)  # or it searches them all once more, just before the process ends
