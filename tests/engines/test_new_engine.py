"""An engine is its own file, its offline driver, and an entry in the table."""

import json
import shutil
from pathlib import Path

import llmdyno
from tests.engines.test_transformers import TINY
from tests.support.batches import write
from tests.support.cli import llmdyno_json

ENGINE = """
    from .base import Engine

    class Parrot(Engine):
        name = "parrot"
        title = "Parrot"
        runs_offline = True
        fixed_variables = {"PARROT_SAYS": "hello"}
        memory_patterns = {"kv_cache_tokens": r"room for (\\d+) tokens"}
"""
DRIVER = """
    import os

    from .base import Reply, text_of

    class Driver:
        def __init__(self, context, point):
            self.prompts = point.prompts
            print("room for 99 tokens")

        def run(self, max_tokens):
            return [Reply(len(text_of(prompt)), max_tokens, os.environ["PARROT_SAYS"]) for prompt in self.prompts]

        def memory(self):
            return {}
"""


def test_a_new_engine_runs_with_no_other_change(workspace, tmp_path):
    package = shutil.copytree(Path(llmdyno.__file__).parent, tmp_path / "source/llmdyno")
    write(package / "worker/engines/parrot.py", ENGINE)
    write(package / "worker/offline/parrot.py", DRIVER)
    table = package / "worker/engines/__init__.py"
    entered = table.read_text().replace('    "vllm":', '    "parrot": Parrot(),\n    "vllm":')
    table.write_text("from .parrot import Parrot\n" + entered)
    model = write(tmp_path / "tiny/config.json", json.dumps(TINY)).parent
    write(workspace / "yaml/prompts/text.yaml", "prompts: [abc, abcdefg]")
    flags = ["--engine", "parrot", "--runtime", "local", "--gpu", "cpu", "--random-weights", "--profile", "none"]

    answer = llmdyno_json("run", model, *flags, "--iterations", 2, env={"PYTHONPATH": package.parent})

    [run] = answer["runs"]
    assert run["engine"] == "parrot" and run["outputs"][0]["text"] == "hello"
    assert run["metrics"]["total_input_tokens"] == 20 and run["metrics"]["kv_cache_tokens"] == 99
