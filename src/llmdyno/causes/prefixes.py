"""Find and remove whatever a collector, a launcher or a person put before a log's lines.

No list of such prefixes is ever complete, so they are learnt from the log: a prefix is a start that most lines share,
but for its names and numbers, and that ends before anything that an engine or Python writes.
"""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from llmdyno.causes.signatures import SIGNATURES, pattern

_LONGEST = 240
_LONGEST_OWN_WORDS = 40
_MOST_LAYERS = 6
_SAMPLED_LINES = 300
_MOST_CANDIDATES = 60

_LEVEL = r"\[?\b(?:DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL|FATAL)\b"
_TRACEBACK = r"Traceback \(most recent call last\)"
# How a line starts when nothing stands before it.
_SURE_START = re.compile(
    rf"""{_TRACEBACK} | \ \ File\ "[^"]*",\ line\ \d | \([\w.:-]{{1,60}}\ pid=\d | \[rank\d+\]:
    | {_LEVEL}(?::|\ \d\d-\d\d\ ) | \[?\b[IWEF]\d{{3,4}}\ \d\d:
    | (?<![\w.])[\w.]{{1,120}}(?:Error|Exception|Interrupt):""",
    re.VERBOSE,
)
# Words that give a line its voice, and so are never part of a prefix.
_OWN_WORDS = re.compile(
    rf"""{_SURE_START.pattern} | {_LEVEL} | (?<![\w.])\w*(?i:error|warning|fatal):
    | \b(?i:prompt|generated(?:\ text)?|output|response|completion|answer|question|user|assistant|input|text)
      \ ?\#?\d*\W{{0,2}}[:=]""",
    re.VERBOSE,
)
_SEPARATOR = re.compile(r"\t|(?<!\S)[|│]|[>»]|\]:?|:(?= |$)|\)(?= )")
_NO_LETTERS = re.compile(r" *[^\sA-Za-z\[({]+(?=\s|$)")
_CLOCK = re.compile(r"\d\d:\d\d")
_TIMES = re.compile(r"\d+(?:[-/:.]\d+)+(?:,\d+)?|\d{8,}")
_PROCESS_NUMBER = re.compile(r"\d+(?=\]|:| +\|)")  # a rank, a pid, or the end of a host's name


class Stripped(NamedTuple):
    writer: str  # the same for the lines of one process, where the prefixes tell processes apart
    text: str


class Prefix(NamedTuple):
    shape: re.Pattern[str]
    has_level: bool = False  # of its own, which says nothing of the line

    def end(self, line: str) -> int:
        """0 where the line lacks it."""
        found = self.shape.match(line, 0, _LONGEST)
        if found is None:
            return 0
        own = _OWN_WORDS.search(line, 0, found.end() + _LONGEST_OWN_WORDS)
        if own and own.start() < found.end() and not self.has_level:
            return 0
        return found.end()


def without_shared_prefixes(lines: list[str], is_known: Callable[[str], bool]) -> list[Stripped]:
    stripped = _dedented(lines)
    for prefix in _layers(stripped, is_known):
        stripped = _without(prefix, stripped)

    writers = []
    for line, text in zip(lines, stripped, strict=True):
        untimed = _TIMES.sub("", line.removesuffix(text))
        writers.append(" ".join(_PROCESS_NUMBER.findall(untimed)))
    if len(set(writers)) > len(lines) / 3:  # they count lines or seconds
        writers = [""] * len(lines)
    return [Stripped(writer, text) for writer, text in zip(writers, stripped, strict=True)]


def _layers(lines: list[str], is_known: Callable[[str], bool]) -> list[Prefix]:
    """From the outermost in. One that `is_known` may be the engine's own, and counts only before an unknown one."""
    # A progress bar redraws itself, without the prefix.
    lines = [line[:_LONGEST] for line in lines if line.strip() and "%|" not in line]
    wrapper = _logging_wrapper(lines)
    if wrapper:
        return [wrapper]
    sample = lines[:: len(lines) // _SAMPLED_LINES + 1]
    layers: list[Prefix] = []
    counted = 0
    while len(layers) < _MOST_LAYERS and (prefix := _commonest(sample)):
        layers.append(prefix)
        if not all(is_known(line[: prefix.end(line)]) for line in sample):
            counted = len(layers)
        sample = [line for line in _without(prefix, sample) if line.strip()]
    return layers[:counted]


def _commonest(lines: list[str]) -> Prefix | None:
    """Over half of the lines must have it. Of equals, the shortest is taken."""
    examples: dict[str, str] = {}
    for line in lines:
        for example, shape in _candidates(line, len(lines)):
            examples.setdefault(shape, example)
    best = None
    most = len(lines) // 2
    for shape in sorted(list(examples)[:_MOST_CANDIDATES], key=lambda shape: len(examples[shape])):
        prefix = Prefix(re.compile(shape))
        count = sum(1 for line in lines if prefix.end(line))
        if count > most:
            best, most = prefix, count
    return best


def _candidates(line: str, line_count: int) -> Iterator[tuple[str, str]]:
    """Starts of this line that may be a prefix, each with its pattern."""
    own = _OWN_WORDS.search(line)
    lead = line[: own.start()] if own else line
    marks = _NO_LETTERS.match(lead)
    if marks:
        yield marks[0], _shape(marks[0], any_words=False)

    separator = _SEPARATOR.search(lead)
    if separator:
        start = lead[: separator.end()]
        if separator[0] == "\t" and start.strip():
            yield start, r"[^\t]+\t"
        elif separator[0] not in (":", ")") or _CLOCK.search(start):
            yield start, _shape(start, any_words=True)
        elif line_count > 2:  # messages start with 'word:' too, so it must be the same word
            yield start, _shape(start, any_words=False)

    start = lead.rstrip()
    if start and line_count > 1 and _SURE_START.match(line, len(lead)):
        yield start, _shape(start, any_words=not start[-1].isalnum() or bool(_CLOCK.search(start)))


def _logging_wrapper(lines: list[str]) -> Prefix | None:
    """A scheduler such as Airflow logs each line of a task as INFO, even a traceback. An engine never does so."""
    for line, following in pairwise(lines):
        lead, traceback, _ = line.partition("Traceback (most recent call last)")
        if not traceback:
            continue
        if not re.search(r"\bINFO\b", lead) or re.search(r"\bINFO \d\d-\d\d |pid=|ERROR|WARN", lead):
            return None
        prefix = Prefix(re.compile(_shape(lead.rstrip(), any_words=False)), has_level=True)
        if prefix.end(following) and sum(1 for other in lines if prefix.end(other)) > len(lines) / 2:
            return prefix
        break
    return None


def _shape(start: str, any_words: bool) -> str:
    """A pattern for `start` with other numbers and padding, and with `any_words`, other names."""
    varying = r"\w[\w.-]*" if any_words else r"\d+"
    shape = " *"
    for token in re.findall(rf"{varying}| +|.", start.lstrip(" ")):
        if re.fullmatch(varying, token):
            shape += varying
        elif token.startswith(" "):
            shape += " +"
        else:
            shape += re.escape(token) + (" *" if token == "[" else "")
    return shape.replace(" * +", " *")


def _without(prefix: Prefix, lines: list[str]) -> list[str]:
    native = pattern(tuple(wording for signature in SIGNATURES for wording in signature.native))
    rests = {}
    for index, line in enumerate(lines):
        end = prefix.end(line)
        # A driver's own message is known by how it starts.
        if end and (not native.match(line) or native.match(line[end:].lstrip())):
            rests[index] = line[end:]
    rests = dict(zip(rests, _dedented(list(rests.values())), strict=True))
    return [rests.get(index, line) for index, line in enumerate(lines)]


def _dedented(lines: list[str]) -> list[str]:
    """Indentation tells a traceback's quoted source from its exception, so only what all lines share may go."""
    indent = min((len(line) - len(line.lstrip(" \t")) for line in lines if line.strip()), default=0)
    return [line[indent:] for line in lines]
