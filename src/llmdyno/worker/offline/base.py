"""What the offline workloads need of an engine's driver."""

import json
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

# A prompt is a list of parts: {"text": str} or {"image": PIL image}.
Prompt = list[dict[str, Any]]


@dataclass
class Reply:
    input_tokens: int
    output_tokens: int | None = None
    text: str | None = None
    embedding: Any = None
    ttft_s: float | None = None
    decode_s: float | None = None  # from the first token to the last
    cached_tokens: int = 0


class OfflineDriver(Protocol):
    def run(self, prompts: list[Prompt], max_tokens: int) -> list[Reply]:
        """All the prompts as one batch, in their order."""

    def trace(self, folder: Path) -> AbstractContextManager[None]:
        """Profile what runs inside into `folder`."""

    def memory(self) -> dict[str, int]:
        """Those of weight_bytes, kv_cache_bytes and kv_cache_tokens that the engine can tell."""


def text_of(prompt: Prompt) -> str:
    return "\n".join(part["text"] for part in prompt if "text" in part)


def pictures_of(prompt: Prompt) -> list[Any]:
    return [part["image"] for part in prompt if "image" in part]


def without_placeholder(text: str) -> str:
    """Prompts written for DeepSeek-OCR mark the picture's place, which a chat template does itself."""
    return text.replace("<image>", "").strip()


def read_model_json(model_path: str | None, name: str) -> dict[str, Any]:
    try:
        return json.loads(Path(model_path or "", name).read_text())
    except (OSError, ValueError):
        return {}
