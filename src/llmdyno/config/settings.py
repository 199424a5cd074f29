"""`.config/settings.yaml`: this machine's defaults. Flags win over them."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from llmdyno.config.runtimes import RUNTIMES
from llmdyno.config.yamlfile import load_yaml
from llmdyno.errors import suggest
from llmdyno.worker.engines import ENGINES

_CHOICES = {"runtime": tuple(RUNTIMES), "engine": ENGINES}


@dataclass(frozen=True)
class Settings:
    runtime: str | None = None
    engine: str | None = None
    image: str | None = None
    python: str | None = None
    cache_dir: str | None = None
    hf_cache_dir: str | None = None
    log_dir: str | None = None
    baseline_dir: str | None = None
    recipes_dir: str | None = None
    memory_limit: str | None = None
    run_as_root: bool = False
    partition: str | None = None
    gres: str | None = None
    time_limit: str | None = None
    container: str | None = None
    sbatch_args: str | None = None


def load_settings(path: Path | None) -> Settings:
    if path is None:
        return Settings()
    kinds = {field.name: field.type for field in fields(Settings)}
    values: dict[str, Any] = {}
    for key, node in load_yaml(path).sections(kinds).items():
        values[key] = node.boolean(key) if kinds[key] is bool else node.text(key).strip()
        if key in _CHOICES:
            if (value := values[key].lower()) not in _CHOICES[key]:
                raise node.error(f"'{values[key]}' is not a known {key}.", suggest(value, _CHOICES[key]))
            values[key] = value
    return Settings(**values)
