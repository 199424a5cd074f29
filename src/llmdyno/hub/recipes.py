"""Finding a model's recipe: in a folder, or at vLLM's repository, with a cache."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

from llmdyno.config.recipes import Recipe, parse_recipe
from llmdyno.config.yamlfile import load_yaml, parse_yaml
from llmdyno.errors import HostError, InputError
from llmdyno.files import safe_name, short_hash, write_atomically
from llmdyno.text import decode_typed, read_text

DEFAULT_URL = "https://raw.githubusercontent.com/vllm-project/recipes/main/models"
FRESH_SECONDS = 7 * 24 * 3600
MAX_BYTES = 2**20
TIMEOUT_SECONDS = 10
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def recipe_in(place: Path, model: str) -> Recipe | None:
    """The recipe that names the model, or has it as a variant. `place` is a folder of recipes, or one file."""
    if not place.exists():
        raise InputError(f"There are no recipes at {place}.", "Name a checkout of vllm-project/recipes, or 'fetch'.")
    if place.is_file():
        recipe = parse_recipe(load_yaml(place))
        return recipe if recipe.variant_of(model) else None
    root = place / "models" if (place / "models").is_dir() else place
    paths = [path for pattern in ("*.y*ml", "*/*.y*ml") for path in sorted(root.glob(pattern)) if path.is_file()]
    mention = re.compile(rf"""\bmodel_id["']?\s*:\s*["']?{re.escape(model)}(?![\w.-])""", re.IGNORECASE)
    # The model's own file comes before another's variant.
    for path in sorted(paths, key=lambda path: path.stem.lower() != model.rpartition("/")[2].lower()):
        if not path.name.startswith(".") and mention.search(text := read_text(path)):
            recipe = parse_recipe(parse_yaml(text, str(path)))
            if recipe.variant_of(model):
                return recipe
    return None


def fetch_recipe(model: str, cache: Path) -> Recipe | None:
    """The model's own recipe. Where the address does not answer, a cached copy of any age serves."""
    base = os.environ.get("LLMDYNO_RECIPES_URL", DEFAULT_URL).rstrip("/")
    if not base or not _HUB_ID.fullmatch(model):
        return None
    url = f"{base}/{model}.yaml"
    copy = cache / "recipes" / safe_name(model, f"-{short_hash(url)}.yaml")
    text = read_text(copy) if copy.is_file() else None
    if text is None or time.time() - copy.stat().st_mtime > FRESH_SECONDS:
        try:
            fetched = _download(url)
            if fetched:
                parse_recipe(parse_yaml(fetched, url))  # a portal's page must not replace a good copy
        except (HostError, InputError) as error:
            if text is None:
                raise HostError(error.message, error.hint) from error
        else:
            text = fetched
            with suppress(OSError):
                write_atomically(copy, text)
    recipe = parse_recipe(parse_yaml(text, url)) if text else None
    return recipe if recipe and recipe.variant_of(model) else None


def _download(url: str) -> str:
    """Empty where the model has no recipe."""
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import urlopen

    try:
        with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            data = response.read(MAX_BYTES + 1)
    except (OSError, ValueError, HTTPException) as error:
        if isinstance(error, HTTPError) and error.code == 404:
            return ""
        raise HostError(f"Cannot fetch {url}: {error}.", "Try later, or name a folder with --recipes.") from error
    if len(data) > MAX_BYTES:
        raise HostError(f"{url} is over {MAX_BYTES // 2**20} MiB, which no recipe is.", "Check LLMDYNO_RECIPES_URL.")
    return decode_typed(data, url).text
