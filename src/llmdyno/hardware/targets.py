"""What each GPU target can run and which settings suit it: `data/targets.yaml`, and a user's additions."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

from llmdyno.config.kinds import Fields
from llmdyno.config.workspace import Workspace
from llmdyno.config.yamlfile import find_yaml
from llmdyno.errors import suggest
from llmdyno.hardware.cards import DATA
from llmdyno.hardware.cards_file import CARDS_FILE
from llmdyno.hardware.cards_file import UNSUPPORTED as UNSUPPORTED


@dataclass(frozen=True)
class Fact:
    source: str
    why: str = ""
    level: str = ""
    value: str | None = None


@dataclass(frozen=True)
class Target:
    arch: str
    name: str = ""
    recipe_hardware: str | None = None  # its key under a recipe's hardware_overrides
    formats: Mapping[str, Fact] = field(default_factory=dict)
    backends: tuple[str, ...] = ()
    latent_backends: tuple[str, ...] = ()
    backends_source: str = ""
    variables: Mapping[str, Fact] = field(default_factory=dict)
    avoid: Mapping[str, Fact] = field(default_factory=dict)

    def support(self, kind: str) -> Fact:
        return self.formats.get(kind) or Fact("", "nothing is known of its support", "unknown")

    def objection(self, name: str, value: str) -> Fact | None:
        """Why a recipe's variable or flag should not reach this target."""
        if name == "--attention-backend" and self.backends and value not in self.backends + self.latent_backends:
            return Fact(self.backends_source, f"it has only {', '.join(self.backends + self.latent_backends)}")
        return next((f for key, f in self.avoid.items() if fnmatchcase(name, key) and f.value in (None, value)), None)


def target_of(arch: str | None) -> Target:
    """An unknown target has no facts, so nothing is refused or assumed for it."""
    path = find_yaml(Workspace.find().config, "cards")
    name = (arch or "").partition(":")[0]
    return _load(path, path.stat().st_mtime_ns if path else 0).get(name) or Target(name or "unknown")


@lru_cache(maxsize=2)
def _load(own: Path | None, _changed: int) -> dict[str, Target]:
    targets: dict[str, Target] = {}
    sources: dict[str, str] = {}
    for path in filter(None, (DATA / "targets.yaml", own)):
        file = CARDS_FILE.load(path)
        sources |= file.get("sources", {})
        for arch, fields in file.get("targets", {}).items():
            targets[arch] = _target(arch, fields, targets, sources)
    return targets


def _target(arch: str, fields: Fields, known: dict[str, Target], sources: dict[str, str]) -> Target:
    like = fields.get("like", arch)
    if "like" in fields and like not in known:
        raise fields.nodes["like"].error(f"no earlier target is named '{like}'.", suggest(like, known))
    base = known.get(like) or Target(arch)

    def facts(key: str) -> dict[str, Fact]:
        return {name: _fact(fact, sources) for name, fact in fields.get(key, {}).items()}

    target = replace(
        base,
        arch=arch,
        name=fields.get("name", base.name),
        recipe_hardware=fields.get("recipe_hardware", base.recipe_hardware),
        formats={**base.formats, **facts("formats")},
        variables={**base.variables, **facts("set")},
        avoid={**base.avoid, **facts("avoid")},
    )
    if "attention" not in fields:
        return target
    attention = fields["attention"]
    source = attention.get("source", attention.node.where)
    return replace(
        target,
        backends=tuple(attention.get("backends", ())),
        latent_backends=tuple(attention.get("latent", ())),
        backends_source=sources.get(source, source),
    )


def _fact(fields: Fields, sources: dict[str, str]) -> Fact:
    values = fields.given()
    source = values.get("source", fields.node.where)
    why = values.get("why", "" if "source" in values else f"{fields.node.where} says so")
    return Fact(sources.get(source, source), why, values.get("level", ""), values.get("value"))
