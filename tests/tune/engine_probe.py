"""Runs in an engine's Python: python engine_probe.py MODEL_FOLDER DEVICE. Prints what the tests compare."""

import json
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

sys.path.append(str(Path(__file__).resolve().parents[2] / "src" / "llmdyno"))

import torch
from worker.kernels.quality import TEXTS
from worker.offline.base import Point
from worker.offline.transformers import Driver

PROMPTS = [[{"text": "One short prompt."}], [{"text": "A prompt that is a good deal longer than the first."}]]
POINT = {"prompts": PROMPTS, "workload": "text", "chat_template": False}
POINT["sampling"] = {"temperature": 0.0, "max_tokens": 12, "ignore_eos": True}


def engine(*args):
    spec = {"settings": {}, "args": ["--load-format", "dummy", "--dtype", "float32", *args], "model_path": sys.argv[1]}
    spec["gpus"] = [{"vendor": "cpu" if sys.argv[2] == "cpu" else "gpu"}]
    facts = {}
    built = Driver(SimpleNamespace(spec=spec, stage=lambda _: nullcontext(), facts=facts.update), Point.of(POINT, {}))
    return built, facts


def observe(*args):
    built, facts = engine(*args)
    texts = [[reply.text for reply in built.run(12)] for _ in range(2)]
    return {"texts": texts, "scores": built.score(TEXTS, 12), "replaced": facts.get("replaced_operators")}


def by_hand():
    """Each text alone, in one plain forward pass."""
    model, scores = engine()[0].model, []
    for text in TEXTS:
        ids = torch.tensor([[byte % model.config.vocab_size for byte in text.encode()]], device=model.device)
        with torch.no_grad():
            losses = torch.nn.functional.cross_entropy(model(ids).logits[0, :-1], ids[0, 1:], reduction="none")
        scores.append((-losses).tolist())
    return scores


found = {"by_hand": by_hand(), "generate": observe(), "fixed": observe("--decode", "graph")}
os.environ["LLMDYNO_KERNELS"] = os.environ["KERNELS"]
found["kernels"] = observe("--decode", "graph", *sys.argv[3:])
print(json.dumps(found))
