"""Markdown in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence

from llmdyno.results.doubts import Remarks

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# A colon matters only where it may begin an emoji's name or join a link.
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$@#!]|:(?=\S)")


def escape(value: object) -> str:
    """One line, with no Markdown, HTML, mention or emoji left in it."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(_CONTROL.sub(" ", str(value)).split()))


def titled_table(title: str, headers: Sequence[str], rows: Iterable[Sequence[object]], level: int = 3) -> list[str]:
    """Its lines; none if it has no rows."""

    def line(cells: Sequence[object]) -> str:
        return "| " + " | ".join("-" if cell is None else escape(cell) for cell in cells) + " |"

    body = [line(row) for row in rows]
    head = [f"{'#' * level} {escape(title)}", "", line(headers), "|" + "---|" * len(headers)]
    return [*head, *body, ""] if body else []


def remark_tables(remarks: Remarks, level: int = 3) -> list[str]:
    lines = []
    for title, notices in (("Warnings", remarks.warnings), ("Notes", remarks.notes)):
        rows = [(each["code"], each["message"]) for each in notices]
        lines += titled_table(title, ["Code", "Message"], rows, level)
    return lines


def code_block(text: str) -> list[str]:
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return [f"{fence}sh", *(_CONTROL.sub("?", line) for line in text.splitlines()), fence, ""]
