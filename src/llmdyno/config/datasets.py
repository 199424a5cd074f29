"""Prompts from a user's JSONL or ShareGPT file."""

import random
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from llmdyno.config.json_records import JsonFile, open_json
from llmdyno.config.sweep_values import tokens
from llmdyno.errors import InputError

MOST_PROMPTS = 20_000  # more are sampled, since they travel into each launch
_TEXT_KEYS = ("prompt", "text", "input", "question", "instruction")
_LENGTH_KEYS = ("osl", "output_tokens", "output_len", "max_tokens", "max_completion_tokens")
_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bing": "assistant", "bard": "assistant"}
_SHAPES = 'Each record is text, {"prompt": "..."}, {"messages": [...]} or ShareGPT\'s {"conversations": [...]}.'

Prompt = dict[str, Any]


def read_dataset(path: Path) -> list[Prompt]:
    """All of the file's prompts, or a sample of them. A larger file is read twice, and only the sample is held."""
    with open_json(path, _SHAPES) as file:
        prompts = _prompts(file)
        first = list(islice(prompts, MOST_PROMPTS))
        if not first:
            raise InputError(f"{path} holds no prompt.", _SHAPES)
        count = len(first) + sum(1 for _ in prompts)
        if count <= MOST_PROMPTS:
            return first
        first.clear()
        positions = sampled_positions(count)
        wanted = set(positions)
        sample = {position: prompt for position, prompt in enumerate(_prompts(file)) if position in wanted}
    if len(sample) < len(wanted):
        raise InputError(f"{path} changed while it was read.", "Try again once it is written.")
    return [sample[position] for position in positions]


def sampled_positions(count: int) -> list[int]:
    """Stored baselines are matched by a digest of the prompts, so this choice and its order must never change."""
    if count <= MOST_PROMPTS:
        return list(range(count))
    return random.Random(0).sample(range(count), MOST_PROMPTS)


def _prompts(file: JsonFile) -> Iterator[Prompt]:
    for where, record in file.records():
        try:
            prompt = _prompt(record)
        except InputError as error:
            raise InputError(f"{where}: {error.message}", error.hint or _SHAPES) from None
        if prompt:
            yield prompt


def _prompt(record: Any) -> Prompt | None:
    """None for a conversation in which the user never speaks, of which ShareGPT has many."""
    if isinstance(record, str):
        record = {"prompt": record}
    if not isinstance(record, dict):
        raise InputError("the record is not a prompt.")
    record = {key.strip().lower(): value for key, value in record.items() if value is not None}
    if isinstance(record.get("body"), dict):  # OpenAI's batch format
        record = record["body"]
    prompt: Prompt | None
    if "conversations" in record:
        prompt = _first_exchange(_turns(record["conversations"], "from", "value"))
    elif "messages" in record:
        prompt = _last_exchange(_turns(record["messages"], "role", "content"))
    else:
        texts = [record[key] for key in _TEXT_KEYS if key in record and record[key] != ""]
        if not texts or not isinstance(texts[0], str):
            raise InputError("the record has no prompt.")
        both = isinstance(record.get("instruction"), str) and texts[0] == record.get("input")  # Alpaca's layout
        prompt = {"prompt": f"{record['instruction']}\n\n{texts[0]}" if both else texts[0]}
    if prompt and (key := next((key for key in _LENGTH_KEYS if key in record), None)):
        try:
            prompt["osl"] = tokens(str(record[key]).strip())
        except InputError as error:
            raise InputError(f"{key}: {error.message}", error.hint) from None
    return prompt


def _turns(turns: Any, role_key: str, content_key: str) -> list[dict[str, Any]]:
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise InputError("its turns are not a list of objects.")
    found = []
    for turn in turns:
        role, content = turn.get(role_key, turn.get("role")), turn.get(content_key, turn.get("content")) or ""
        parts = isinstance(content, list) and all(
            isinstance(p, dict) and isinstance(p.get("text", ""), str) for p in content
        )
        if not isinstance(role, str) or not (isinstance(content, str) or parts):
            raise InputError(f"a turn needs a '{role_key}', and text as its '{content_key}'.")
        role = role.strip().lower()
        found.append((turn if role_key == "role" else {}) | {"role": _ROLES.get(role, role), "content": content})
    return found


def _first_exchange(turns: list[dict[str, Any]]) -> Prompt | None:
    """As the field uses ShareGPT: the first question, with the length of its answer."""
    for at, turn in enumerate(turns):
        if turn["role"] == "user" and turn["content"]:
            answered = turns[at + 1 : at + 2] if turns[at + 1 :] and turns[at + 1]["role"] == "assistant" else []
            return _last_exchange([turn, *answered])
    return None


def _last_exchange(turns: list[dict[str, Any]]) -> Prompt | None:
    reply = turns.pop()["content"] if turns and turns[-1]["role"] == "assistant" else ""
    if not turns:
        return None
    return {"messages": turns} | ({"reply_characters": len(reply)} if reply and isinstance(reply, str) else {})
