"""Write the JSON Schemas of this folder, from the definitions that the loaders read by:  python schemas/generate.py"""

import json
from pathlib import Path

from llmdyno.config.env import ENV_VARS_FILE, TOKENS_FILE
from llmdyno.config.gpus import GPUS_FILE
from llmdyno.config.inferencex import CHANGELOG_FILE
from llmdyno.config.kinds import json_schema
from llmdyno.config.models import models_file
from llmdyno.config.profiles import PROFILE_FILE
from llmdyno.config.prompts import prompts_file
from llmdyno.config.settings import settings_file
from llmdyno.config.sweep_file import sweeps_file
from llmdyno.hardware.cards_file import CARDS_FILE
from llmdyno.tune.space_file import space_file
from llmdyno.workloads import TYPES


def schemas():
    definitions = {
        "models": models_file(TYPES),
        "gpus": GPUS_FILE,
        "settings": settings_file(),
        "tokens": TOKENS_FILE,
        "env_vars": ENV_VARS_FILE,
        "prompts": prompts_file(),
        "sweeps": sweeps_file(),
        "tune": space_file(),
        "profile": PROFILE_FILE,
        "cards": CARDS_FILE,
        "perf-changelog": CHANGELOG_FILE,
    }
    return {name: json_schema(f"llmdyno {name}", definition) for name, definition in definitions.items()}


if __name__ == "__main__":
    for name, schema in schemas().items():
        Path(__file__).with_name(f"{name}.json").write_text(json.dumps(schema, indent=1) + "\n")
