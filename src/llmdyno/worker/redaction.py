"""What counts as a secret, and its removal from text and streams."""

import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, unquote

MASK = "[redacted]"
# Masking a shorter value, such as the 1 of USE_KEY=1, would wreck a log and hide nothing.
MIN_LENGTH = 4
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRETS?|PASSWORDS?|PASSWD|PASSPHRASE|CREDENTIALS?|(^|_|API|ACCESS|SECRET|PRIVATE)KEYS?)\d*(_|$)",
    re.IGNORECASE,
)
_URL_PASSWORD = r"(://[^\s/:@\"']{0,256}:)([^\s/\"']{1,512})(?=@)"
_URL_PASSWORD_BYTES = re.compile(_URL_PASSWORD.encode())
_SECRET_WORD = r"[\w-]{0,64}?(?:token|secret|password|passwd|key)"
_NAMED_VALUE = re.compile(rf"(?:\b({_SECRET_WORD})=|--({_SECRET_WORD}) +)[\"']?(?![$/~-])[^\s\"']{{8}}", re.IGNORECASE)
_UNFINISHED_URL = re.compile(rb"(://[^\s/\"']{0,770}|:/?)\Z")
_WORD = rb"(?:[a-z]{0,16}|[A-Z]{0,8})\d{0,4}"
_PLAIN_WORDS = re.compile(rb"%s(?:_%s){0,7}|\d{0,7}" % (_WORD, _WORD))
_OUR_FIELDS = ("event", "point", "code", "cause")  # their values are ours, and programs read them


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def url_passwords(text: str) -> list[str]:
    return [password for _, password in re.findall(_URL_PASSWORD, text)]


def spells_a_secret(command: str) -> bool:
    """Whether a command line gives a secret's value itself, as `API_KEY=...` or `--api-key ...`, and not a variable."""
    named = (name.replace("-", "_") for match in _NAMED_VALUE.finditer(command) for name in match.groups() if name)
    return any(map(is_secret_name, named)) or any(not word.startswith("$") for word in url_passwords(command))


def _spellings(value: str) -> set[str]:
    """A value as programs print it: plain, escaped, in a URL, or a line at a time."""
    escaped = {json.dumps(value)[1:-1], repr(value)[1:-1], quote(value, safe="", errors="replace"), unquote(value)}
    forms = {value, value.strip(), *escaped, *(line.strip() for line in value.splitlines() if len(line) > 16)}
    return {form for form in forms if len(form) >= MIN_LENGTH and form.lower() not in ("true", "false", "none")}


class Redactor:
    def __init__(self, values: Iterable[str]) -> None:
        forms = {form for value in values for form in _spellings(value)}
        self.needles = sorted((form.encode(errors="replace") for form in forms), key=len, reverse=True)
        self._held = b""

    def fresh(self) -> "Redactor":
        """The same, for another stream."""
        other = Redactor(())
        other.needles = self.needles
        return other

    def mask(self, data: bytes, keep_length: bool = False) -> bytes:
        """With `keep_length`, offsets in a binary file stay valid."""
        for needle in self.needles:
            mask = b"*" * len(needle) if keep_length else MASK.encode()
            if needle.isdigit() and len(needle) < 8:  # or a PIN would spoil every figure that happens to hold it
                data = re.sub(rb"(?<!\d)(?<!\d\.)%s(?!\.?\d)" % needle, mask, data)
            else:
                data = data.replace(needle, mask)
        if keep_length or b"://" not in data:
            return data
        return _URL_PASSWORD_BYTES.sub(rb"\1" + MASK.encode(), data)

    def text(self, text: str, keep_length: bool = False) -> str:
        return self.mask(text.encode(errors="replace"), keep_length).decode(errors="replace")

    def for_names(self) -> "Redactor":
        """For keys and other names. SORT_KEY=status looks like a secret, but a `status` there is a word of ours."""
        other = self.fresh()
        other.needles = [needle for needle in self.needles if not _PLAIN_WORDS.fullmatch(needle)]
        return other

    def within(self, value: Any, keep_length: bool = False) -> Any:
        """A copy of JSON data with its free text masked."""
        names = self.for_names()

        def masked(item: Any, key: str = "") -> Any:
            if isinstance(item, dict):
                return {names.text(name, keep_length): masked(part, name) for name, part in item.items()}
            if isinstance(item, list | tuple):
                return [masked(part) for part in item]
            if not isinstance(item, str) or key in _OUR_FIELDS:
                return item
            return (names if key == "name" else self).text(item, keep_length)

        return masked(value)

    def feed(self, chunk: bytes, keep_length: bool = False) -> bytes:
        """The next part of a stream. An end that could begin a secret is held back until more arrives."""
        data = self._held + chunk
        cut = self._safe_length(data)
        self._held = data[cut:]
        return self.mask(data[:cut], keep_length)

    def flush(self, keep_length: bool = False) -> bytes:
        data, self._held = self._held, b""
        return self.mask(data, keep_length)

    def _safe_length(self, data: bytes) -> int:
        url = _UNFINISHED_URL.search(data, max(0, len(data) - 800))
        cut = url.start() if url else len(data)
        for needle in self.needles:
            start = data.find(needle[:1], max(0, len(data) - len(needle) + 1))
            while 0 <= start < cut and not needle.startswith(data[start:]):
                start = data.find(needle[:1], start + 1)
            if start >= 0:
                cut = min(cut, start)
        # Nor may the cut fall inside a whole secret.
        while starts := [
            start
            for needle in self.needles
            if (start := data.find(needle, max(0, cut - len(needle) + 1), cut + len(needle) - 1)) >= 0
        ]:
            cut = min(starts)
        return cut
