import json
import shutil
import sys
from pathlib import Path

import pytest

LOAD = ("--conc", 4, "--isl", 8, "--osl", 12, "--requests-per-stream", 2)
TINY_QWEN = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "vocab_size": 512,
    "max_position_embeddings": 4096,
    "dtype": "bfloat16",
    "initializer_range": 0.2,
}


@pytest.fixture
def tiny_model(tmp_path):
    (folder := tmp_path / "tiny").mkdir()
    (folder / "config.json").write_text(json.dumps(TINY_QWEN))
    return folder


class StandIn:
    """A Python whose vLLM is stand_in.py."""

    def __init__(self, folder, model):
        self.folder, self.model, self.file = folder, model, folder / "launches.jsonl"
        (package := folder / "engine/vllm/entrypoints/cli").mkdir(parents=True)
        (folder / "engine/vllm/__init__.py").touch()
        shutil.copy(Path(__file__).with_name("stand_in_torch.py"), folder / "engine/torch.py")
        shutil.copy(Path(__file__).with_name("stand_in.py"), package / "main.py")
        self.python = folder / "python"
        self.python.write_text(f'#!/bin/sh\nPYTHONPATH={folder / "engine"} exec {sys.executable} "$@"\n')
        self.python.chmod(0o755)

    def flags(self, knobs, gpu=("--gpu", "cpu"), load=LOAD):
        """With these knobs in place of the shipped ones."""
        shipped = ("max_num_seqs", "attention_backend", "max_num_batched_tokens", "scheduling")
        space = {"vllm": {name: {"disabled": True} for name in shipped} | knobs}
        (self.folder / "space.yaml").write_text(json.dumps(space))
        place = [*gpu, "--python", self.python, "--random-weights", "--env", f"LAUNCHES={self.file}"]
        return [self.model, *place, *load, "--space", self.folder / "space.yaml", "--yes"]

    def launches(self):
        return [json.loads(line) for line in self.file.read_text().splitlines()] if self.file.exists() else []


@pytest.fixture
def stand_in(tmp_path, tiny_model):
    return StandIn(tmp_path, tiny_model)
