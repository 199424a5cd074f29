"""The line that tells most of a failure whose wording is not known: the first fault, and not its wake."""

import re

from llmdyno.causes import signatures as words
from llmdyno.causes.lines import Line, Voice
from llmdyno.causes.signatures import pattern

# These say less than the exception that was raised from them.
_SCRAP = re.compile(r"(?:KeyError|IndexError|StopIteration)\b|[\w.]+:?$")


def is_fatal(line: Line) -> bool:
    if line.voice in (Voice.QUOTED, Voice.WARNING, Voice.INFO):
        return False
    return bool(pattern(words.FATAL).search(line.text) or pattern(words.CRASH).match(line.text))


def is_aftermath(line: Line) -> bool:
    return bool(pattern(words.AFTERMATH).search(line.text) or pattern(words.FATAL).search(line.text))


def telling_line(lines: list[Line], failed: bool, ready: bool, serving: bool) -> Line | None:
    signs = _signs(lines, failed, ready, serving)
    own = [line for line in signs if not is_aftermath(line)]
    first_hand = [line for line in own if not pattern(words.RELAYED).search(line.text)]
    relayed = [line for line in own if pattern(words.RELAYED).search(line.text)]
    raised = [line for line in first_hand if line.voice is Voice.RAISED]
    crashes = [line for line in first_hand if is_fatal(line)]
    if crashes and raised and first_hand.index(crashes[0]) < first_hand.index(raised[0]):
        return crashes[0]  # the other processes raise once they miss the one that crashed
    for candidates in (raised[-1:], crashes, relayed, own[-1:], signs[-1:]):
        if candidates:
            return candidates[0]
    return None


def chain_of(line: Line) -> list[Line]:
    """An exception and its direct causes, the root first."""
    chain = [line]
    while (cause := chain[-1].raised_from) and not _SCRAP.match(cause.text) and not is_aftermath(cause):
        chain.append(cause)
    return chain[::-1]


def with_detail(line: Line, following: list[Line]) -> Line:
    """Pydantic, and some others, put the message under the exception's name."""
    if not (line.text.endswith(":") or "validation error" in line.text):
        return line
    detail = [
        after.text for after in following if after.voice is Voice.CONTINUED and "errors.pydantic" not in after.text
    ]
    return Line(" ".join([line.text, *detail]), line.voice, line.raised_in, line.raised_from)


def _signs(lines: list[Line], failed: bool, ready: bool, serving: bool) -> list[Line]:
    """Engines log errors, and carry on."""
    carried_on = max((index for index, line in enumerate(lines) if line.voice is Voice.INFO), default=-1)
    signs: list[Line] = []
    for index, line in enumerate(lines):
        if line.voice is Voice.RAISED and pattern(words.SHUTDOWN).search(line.text):
            signs = [sign for sign in signs if sign.voice is Voice.RAISED or is_fatal(sign)]
        elif line.voice is Voice.RAISED:
            signs.append(with_detail(line, lines[index + 1 : index + 3]))
        elif is_fatal(line):
            signs.append(line)
        elif line.voice is Voice.ERROR:
            orphaned = pattern(words.ORPHANED).search(line.text) and (serving or not ready)
            if failed or orphaned or (not ready and index > carried_on):
                signs.append(line)
    return signs
