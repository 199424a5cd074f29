"""A launch's events, gathered into what is known of it. They come from the job, so none is trusted."""

import json
import math
from dataclasses import dataclass, field
from typing import Any

from llmdyno.errors import Failure, Notice
from llmdyno.worker.redaction import Redactor

MAX_LINE_BYTES = 16 * 2**20
_FIELDS: dict[str, dict[str, Any]] = {
    "waiting": {"holder": dict},
    "leased": {"waited_s": float | int},
    "progress": {"text": str},
    "stage": {"name": str, "seconds": float | int},
    "begin": {"point": str},
    "timing": {"point": str},
    "window": {"point": str, "window": dict},
    "point": {"point": str, "metrics": dict, "unmeasured": dict, "warnings": list, "extra": dict},
    "facts": {"setup": dict},
    "warning": {"code": str, "message": str},
    "failure": {"cause": str, "evidence": str, "advice": str},
    "suspend": {"start": float | int, "end": float | int},
    "ready": {},
}


def parse_json(data: bytes) -> Any:
    """With null for the numbers that JSON cannot hold."""

    def finite(text: str) -> float | None:
        return value if math.isfinite(value := float(text)) else None

    return json.loads(data, parse_float=finite, parse_constant=lambda _: None)


def describe_holder(holder: dict[str, Any]) -> str:
    if not holder.get("batch"):
        return "another llmdyno launch"
    return f"{holder.get('model')} (batch {holder['batch']}, user {holder.get('user')})"


@dataclass
class LaunchEvents:
    redactor: Redactor
    offset: int = 0
    waited_s: float | None = None  # None until it has its cards
    began: str | None = None
    points: dict[str, dict[str, Any]] = field(default_factory=dict)
    windows: dict[str, dict[str, Any]] = field(default_factory=dict)
    stages: dict[str, float] = field(default_factory=dict)
    setup: dict[str, Any] = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)
    suspends: list[tuple[float, float]] = field(default_factory=list)
    failure: Failure | None = None
    ready: dict[str, Any] | None = None
    doing: str = "starting"
    _partial: bytes = b""

    def feed(self, data: bytes) -> list[dict[str, Any]]:
        """Take in the next bytes of the events file, and give the whole, well-formed events among them."""
        self.offset += len(data)
        *lines, self._partial = (self._partial[:MAX_LINE_BYTES] + data).split(b"\n")
        events = []
        for line in lines:
            try:
                event = self.redactor.within(parse_json(line))
                if all(isinstance(event[name], kind) for name, kind in _FIELDS[event["event"]].items()):
                    self._apply(event)
                    events.append(event)
            except (ValueError, LookupError, TypeError, RecursionError):
                continue
        return events

    def _apply(self, event: dict[str, Any]) -> None:
        kind = event["event"]
        if kind == "waiting":
            self.doing = f"waiting for the GPU, held by {describe_holder(event['holder'])}"
        elif kind == "leased":
            self.waited_s, self.doing = event["waited_s"], "running"
        elif kind == "progress":
            self.doing = event["text"]
        elif kind == "stage":
            self.stages[event["name"]] = self.stages.get(event["name"], 0) + event["seconds"]
        elif kind == "begin":
            self.began = event["point"]
        elif kind == "timing":
            self.doing = "timing"
        elif kind == "window":
            self.windows[event["point"]] = event
        elif kind == "point":
            self.points[event["point"]] = event
        elif kind == "facts":
            for name, value in event["setup"].items():
                known = self.setup.get(name)
                self.setup[name] = known | value if isinstance(known, dict) and isinstance(value, dict) else value
        elif kind == "warning":
            self.warnings.append({"code": event["code"], "message": event["message"]})
        elif kind == "failure":
            self.failure = Failure(cause=event["cause"], evidence=event["evidence"], advice=event["advice"])
        elif kind == "suspend":
            self.suspends.append((event["start"], event["end"]))
        elif kind == "ready":
            self.ready, self.doing = event, "serving"
