"""YAML as people type it: values keep their spelling, and every error names its line."""

import math
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from llmdyno.errors import InputError, suggest
from llmdyno.text import read_text

MAX_DEPTH = 50
MAX_VALUES = 200_000  # with aliases expanded
MAX_TEXT = 32 * 2**20  # likewise

_TRUE = {"true", "yes", "on", "y", "1"}
_FALSE = {"false", "no", "off", "n", "0"}
_NULL = {"", "~", "null", "Null", "NULL"}
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Node(NamedTuple):
    """A scalar's text, a list of nodes, or a map from a key's text to its node."""

    value: "str | list[Node] | dict[str, Node]"
    source: str
    line: int
    quoted: bool = False
    anchored: bool = False
    key_line: int = 0

    @property
    def where(self) -> str:
        return f"{self.source}:{self.line}"

    @property
    def is_null(self) -> bool:
        return isinstance(self.value, str) and not self.quoted and self.value in _NULL

    def error(self, message: str, hint: str = "") -> InputError:
        return InputError(f"{self.where}: {message}", hint)

    def key_error(self, message: str, hint: str = "") -> InputError:
        return InputError(f"{self.source}:{self.key_line or self.line}: {message}", hint)

    def _expected(self, what: str, wanted: str, hint: str = "") -> InputError:
        if isinstance(self.value, str):
            found = "nothing" if self.is_null else f"'{self.value[:60]}'"
        else:
            found = "a list" if isinstance(self.value, list) else "a map"
        return self.error(f"{what} must be {wanted}, but is {found}.", hint)

    def text(self, what: str) -> str:
        if not isinstance(self.value, str) or self.is_null:
            hint = "Give it a value." if self.is_null else "Put the value in quotes if it is meant as text."
            raise self._expected(what, "text", hint)
        return self.value

    def boolean(self, what: str) -> bool:
        if isinstance(self.value, str) and self.value.strip().lower() in _TRUE | _FALSE:
            return self.value.strip().lower() in _TRUE
        raise self._expected(what, "true or false")

    def integer(self, what: str, minimum: int = 0) -> int:
        digits = isinstance(self.value, str) and re.fullmatch(r"\s*([-+]?\d{1,18})(?:\.0*)?\s*", self.value)
        if digits and int(digits[1]) >= minimum:
            return int(digits[1])
        raise self._expected(what, f"a whole number of at least {minimum}")

    def number(self, what: str) -> float:
        try:
            if isinstance(self.value, str) and math.isfinite(number := float(self.value)):
                return number
        except ValueError:
            pass
        raise self._expected(what, "a number")

    def sequence(self, what: str, single: bool = False) -> "list[Node]":
        """The items. With `single`, a lone scalar counts as a list of one."""
        if isinstance(self.value, list):
            return self.value
        if self.is_null:
            return []
        if single and isinstance(self.value, str):
            return [self]
        raise self._expected(what, "a list", "Start each item with '- '.")

    def mapping(self, what: str, keys: Collection[str] | None = None) -> "dict[str, Node]":
        """The entries. With `keys`, any other key is an error, and empty entries are left out."""
        if self.is_null:
            return {}
        if not isinstance(self.value, dict):
            raise self._expected(what, "a map", "Write one 'key: value' a line, with a space after the colon.")
        if keys is None:
            return self.value
        for key, node in self.value.items():
            if key not in keys:
                raise node.key_error(f"unknown key '{key}' in {what}.", suggest(key, keys))
        return {key: node for key, node in self.value.items() if not node.is_null}

    def sections(self, keys: Collection[str]) -> "dict[str, Node]":
        """A file's top level, where other keys may exist to hold anchors."""
        entries = self.mapping("the file")
        kept = {k: n for k, n in entries.items() if k in keys or not (n.anchored or k.startswith(("x-", "_", ".")))}
        return Node(kept, self.source, self.line).mapping("the file", keys)

    def plain(self) -> Any:
        """Lists, dicts, text and None. Numbers and booleans stay text."""
        if isinstance(self.value, list):
            return [item.plain() for item in self.value]
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        return None if self.is_null else self.value


def find_yaml(folder: Path, stem: str) -> Path | None:
    found = [path for ending in ("yaml", "yml") if (path := folder / f"{stem}.{ending}").exists()]
    if len(found) > 1:
        raise InputError(f"Both {found[0]} and {found[1]} exist.", "Remove or rename one of them.")
    return found[0] if found else None


def load_yaml(path: Path) -> Node:
    return parse_yaml(read_text(path), str(path))


def parse_yaml(text: str, source: str) -> Node:
    # Text pasted from a web page is indented with no-break spaces, which YAML would take as part of a key.
    text = re.sub(r"(?m)^[ \xa0]+(?:-\xa0)?|(?<=:)\xa0|^-\xa0", lambda found: found[0].replace("\xa0", " "), text)
    text = re.sub(r"(?m)^ *\t[ \t]*$", "", text)
    if fenced := re.fullmatch(r"(\s*)```\w*(\n.*\n)```\s*", text, re.DOTALL):
        text = fenced[1] + fenced[2]
    if not re.search(r"(?m)^ +[^ #\n]", text):  # with tabs alone, there is no doubt about the levels
        text = re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), text)
    try:
        return _Builder(yaml.parse(text, Loader=_LOADER), source).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line + 1 if mark else 1
        if "nesting depth" in str(error.problem):  # the parser looks ahead, and so meets its own limit first
            raise _too_deep(Node("", source, line)) from None
        typed = "".join(text.split("\n")[line - 1 : line])
        hint = "Check the indentation, and put quotes around values that hold ': ', '#', brackets or quotes."
        if typed.lstrip(" ").startswith("\t"):
            hint = "Indent with spaces, not tabs."
        begun = f" (begun on line {error.context_mark.line + 1})" if error.context_mark else ""
        raise InputError(f"{source}:{line}: not valid YAML: {error.problem}{begun}.", hint) from None
    except (yaml.YAMLError, UnicodeError):
        control = re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]", text)
        line = text.count("\n", 0, control.start()) + 1 if control else 1
        raise InputError(f"{source}:{line}: holds a control character.", "Save the file as plain UTF-8 text.") from None


def _too_deep(here: Node) -> InputError:
    return here.error(f"nested more than {MAX_DEPTH} levels deep.", "Flatten the file.")


class _Builder:
    """Builds nodes from parser events, so that the limits hold before anything large exists."""

    def __init__(self, events: Iterator[yaml.Event], source: str) -> None:
        self.events = events
        self.source = source
        self.anchors: dict[str, tuple[Node, int, int, int]] = {}
        self.values = 0
        self.characters = 0
        self.deepest = 0

    def document(self) -> Node:
        documents = [self.node(next(self.events), 1) for e in self.events if isinstance(e, yaml.DocumentStartEvent)]
        filled = [node for node in documents if not node.is_null]
        if len(filled) > 1:
            raise filled[1].error("a second YAML document starts here.", "Remove the '---' line above it.")
        return filled[0] if filled else Node("", self.source, 1)

    def node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.ScalarEvent) and not event.anchor and not event.tag:  # as most values are
            node = Node(event.value, self.source, line, bool(event.style))
            self.count(node, 1, len(event.value), depth)
            return node
        here = Node("", self.source, line)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise here.error(f"'*{event.anchor}' names no earlier anchor.", "Quote a value that starts with '*'.")
            node, values, characters, height = self.anchors[event.anchor or ""]
            self.count(here, values, characters, depth + height)
            return node
        if event.tag and not event.tag.startswith("tag:yaml.org,2002:"):
            raise here.error("a value that starts with '!' is read as a tag.", "Put it in quotes.")
        values, characters, deepest = self.values, self.characters, self.deepest
        self.deepest = 0
        value: str | list[Node] | dict[str, Node] = getattr(event, "value", "")
        self.count(here, 1, len(value), depth)
        if isinstance(event, yaml.SequenceStartEvent):
            value = list(self.children(depth))
        elif isinstance(event, yaml.MappingStartEvent):
            value = self.entries(self.children(depth))
        quoted = bool(getattr(event, "style", None)) or event.tag == "tag:yaml.org,2002:str"
        node = Node(value, self.source, here.line, quoted, anchored=bool(event.anchor))
        if event.anchor:
            self.anchors[event.anchor] = node, self.values - values, self.characters - characters, self.deepest - depth
        self.deepest = max(self.deepest, deepest)
        return node

    def count(self, here: Node, values: int, characters: int, depth: int) -> None:
        self.values += values
        self.characters += characters
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise _too_deep(here)
        if self.values > MAX_VALUES or self.characters > MAX_TEXT:
            raise here.error(
                f"with its aliases expanded, the file passes the limit of {MAX_VALUES:,} values "
                f"or {MAX_TEXT // 2**20} MiB.",
                "Use fewer nested aliases.",
            )

    def children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield self.node(event, depth + 1)

    def entries(self, children: Iterator[Node]) -> dict[str, Node]:
        parents: list[Node] = []
        own: dict[str, Node] = {}
        for key in children:
            node = next(children)
            if not isinstance(key.value, str):
                raise key.error("a key must be text.", "Put a value that starts with a bracket in quotes.")
            if key.value == "<<" and not key.quoted:
                parents += node.value if isinstance(node.value, list) else [node]
            elif key.value in own:
                first = own[key.value].key_line
                raise key.error(f"the key '{key.value}' is repeated (first on line {first}).", "Keep one of the two.")
            else:
                own[key.value] = Node(node.value, node.source, node.line, node.quoted, node.anchored, key.line)
        merged: dict[str, Node] = {}
        for parent in reversed(parents):  # an earlier one wins
            merged.update(parent.mapping("what '<<' merges"))
        return merged | own
