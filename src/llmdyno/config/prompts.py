"""`yaml/prompts/<type>.yaml`, and the pictures that prompts name."""

import re
from dataclasses import dataclass
from pathlib import Path

from llmdyno.config.kinds import SCALAR_SCHEMA, Custom, Either, Fields, File, Key, ListOf, OneOf, Record, Text
from llmdyno.config.workspace import DEFAULTS, Workspace
from llmdyno.config.yamlfile import Node
from llmdyno.errors import InputError, suggest

PICTURE_ENDINGS = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".gif", ".tif", ".tiff")


@dataclass(frozen=True)
class Picture:
    path: Path
    url: str | None = None  # from where to fetch it, if `path` is not there yet
    sha256: str | None = None


Prompt = list[str | Picture]


def _read_text_prompt(node: Node, what: str) -> str:
    text = node.text("a prompt")
    if not text.strip():
        raise node.error("this prompt is empty.", "Write its text, or remove it.")
    return text


_TEXT = Text(strip=False)
_SHA256 = Key("sha256", Text(), "The checksum that a URL needs.")
_PICTURE = Record("picture", [Key("url", Text(), "Where to fetch the picture."), _SHA256], shorthand="url")
_URL = Key("url", _PICTURE, "Where to fetch the picture.")
_PART_HINT = "Write {type: image, name: ...} or {type: text, text: ...}."
_PART = Record(
    "prompt's part",
    [
        Key("type", OneOf(("image", "text"), "a kind of part", _PART_HINT), "What this part is.", required=_PART_HINT),
        Key("text", _TEXT, "Its text."),
        Key("name", _PICTURE, "A file of images/<type>/, or a URL."),
        _URL,
        _SHA256,
    ],
)
_PROMPT_WITH_PICTURE = Record(
    "prompt",
    [
        Key("prompt", _TEXT, "Its text.", required="Give 'prompt' and 'image'."),
        Key("image", _PICTURE, "A file of images/<type>/, or a URL."),
        _URL,
        _SHA256,
    ],
)
_TEXT_PROMPT = Custom(_read_text_prompt, SCALAR_SCHEMA)
_ANY_PROMPT = Either(if_text=_TEXT_PROMPT, if_map=_PROMPT_WITH_PICTURE, if_list=ListOf(_PART))
_LIST_THEM = "List them under 'prompts:'."


def prompts_file(text_only: bool = False) -> File:
    prompts = ListOf(_TEXT_PROMPT if text_only else _ANY_PROMPT)
    return File("file", [Key("prompts", prompts, "One iteration's batch.", required=_LIST_THEM)])


def load_prompts(
    workspace: Workspace, workload: str, path: Path | None = None, pictures: Path | None = None
) -> list[Prompt]:
    path = path or workspace.yaml_file(f"prompts/{workload}")
    if path is None:
        raise InputError(f"There are no prompts for '{workload}'.", f"Write yaml/prompts/{workload}.yaml.")
    fields = prompts_file(text_only=workload in ("text", "embedding")).load(path)
    items = fields.get("prompts")
    if not items:
        raise fields.node.error("there are no prompts.", _LIST_THEM)
    if [] in items:
        raise fields.nodes["prompts"].error("a prompt in this list has no parts.", _PART_HINT)
    reader = _Reader(workspace, workload, pictures)
    return [reader.prompt(item) for item in items]


@dataclass(frozen=True)
class _Reader:
    workspace: Workspace
    workload: str
    pictures: Path | None

    def prompt(self, item: str | Fields | list[Fields]) -> Prompt:
        if isinstance(item, str):
            return [item]
        if isinstance(item, list):
            return [self.part(part) for part in item]
        text = item["prompt"]
        return [self.picture(item, "image" if "image" in item else "url"), text]

    def part(self, part: Fields) -> str | Picture:
        if part["type"] == "text":
            return part["text"]
        return self.picture(part, "url" if "url" in part else "name")

    def picture(self, holder: Fields, key: str) -> Picture:
        source = holder.get(key)
        if source is None or "url" not in source:
            hint = f"Name a file of images/{self.workload}/, or a URL."
            raise holder.node.error("this prompt names no picture.", hint)
        name = source["url"]
        node = source.nodes["url"]
        if not re.match(r"https?://", name):
            return Picture(self.find(name, node))
        url, _, checksum = name.partition("#sha256=")
        checksum = (source.get("sha256") or holder.get("sha256") or checksum).strip().lower()
        if not re.fullmatch(r"[0-9a-f]{64}", checksum):
            raise node.error("a picture's URL needs its checksum.", "Add 'sha256:', as sha256sum prints it.")
        return Picture(self.workspace.cache / "pictures" / checksum, url, checksum)

    def find(self, name: str, node: Node) -> Path:
        files: dict[str, Path] = {}
        usual = [root / "images" / self.workload for root in (self.workspace.root, DEFAULTS)]
        for folder in [self.pictures] if self.pictures else usual:
            found = sorted(path for path in folder.rglob("*") if path.suffix.lower() in PICTURE_ENDINGS)
            own = {str(path.relative_to(folder).with_suffix("")): path for path in found}
            files |= own
            own |= {str(path.relative_to(folder)): path for path in found}
            if path := own.get(name) or {key.casefold(): path for key, path in own.items()}.get(name.casefold()):
                return path
        raise node.error(f"there is no picture '{name}' in images/{self.workload}/.", suggest(name, files))
