"""Mends what the process was started with: closed standard streams, and a locale that cannot spell every name."""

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
