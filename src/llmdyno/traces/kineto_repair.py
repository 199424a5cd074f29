"""Kineto pastes names and arguments into its JSON unescaped. This picks the fields out of such an event."""

import json
import re
from contextlib import suppress

_KEYS = "ph|cat|pid|tid|ts|dur|args|id"
_NAME_START = re.compile(r'"name"\s*:\s*"')
_NAME_END = re.compile(rf'"\s*(?:,\s*"(?:{_KEYS})"\s*:|\}}\s*\Z)')
_FIELD = re.compile(r'"(ph|cat|pid|tid|ts|dur)"\s*:\s*(?:"([^"]{0,200})"|(-?[\d.eE+-]{1,40}))')
_ID = re.compile(r'"(correlation|External id)"\s*:\s*(\d{1,18})\b')
_LIST = re.compile(r'"(Input Dims|Input type|Concrete Inputs|grid)"\s*:\s*(?=\[)')


def repair_event(raw: bytes) -> bytes | None:
    text = raw.decode(errors="replace")
    name = ""
    if (start := _NAME_START.search(text)) and (end := _NAME_END.search(text, start.end())):
        name, text = text[start.end() : end.start()], text[: start.end()] + text[end.start() :]
        with suppress(ValueError):  # the fault may lie elsewhere, and the name be escaped as it should
            name = json.loads(f'"{name}"', strict=False).encode(errors="replace").decode()
    event: dict[str, object] = {}
    for key, quoted, number in _FIELD.findall(text):
        event.setdefault(key, int(number) if number.isdigit() else number or quoted)
    if "ph" not in event:
        return None
    arguments = {key: int(number) for key, number in _ID.findall(text)}
    for key, position in {found[1]: found.end() for found in _LIST.finditer(text)}.items():
        with suppress(ValueError):
            arguments[key] = json.JSONDecoder().raw_decode(text, position)[0]
    return json.dumps(event | {"name": name, "args": arguments}).encode()
