"""Builds a `transformers` model and its tokenizer from a launch's settings and arguments."""

import argparse
from pathlib import Path
from typing import Any

from ..protocol import Spec


def parse_options(spec: Spec) -> argparse.Namespace:
    """The engine's own flags. Those that vLLM has too are spelt as there."""
    settings = spec["settings"]
    parser = argparse.ArgumentParser(prog="the transformers engine", allow_abbrev=False)
    parser.add_argument("--dtype", default=settings.get("dtype") or "auto")
    parser.add_argument("--attn-implementation", default=settings.get("attention_backend"))
    parser.add_argument("--load-format", choices=("auto", "dummy"), default="auto")
    parser.add_argument("--trust-remote-code", action="store_true", default=bool(settings.get("trust_remote_code")))
    parser.add_argument("--max-num-seqs", type=int, default=settings.get("max_num_seqs"))
    parser.add_argument("--max-model-len", type=int, default=settings.get("max_model_len"))
    parser.add_argument("--enforce-eager", action="store_true", default=bool(settings.get("eager")))
    parser.add_argument("--decode", choices=("generate", "static", "graph"), default="generate")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--seed", type=int, default=settings.get("seed", 0))
    return parser.parse_args(spec["args"])


def load_model(path: str, workload: str, device: str, options: argparse.Namespace) -> Any:
    import torch
    import transformers

    remote = {"trust_remote_code": options.trust_remote_code}
    config = transformers.AutoConfig.from_pretrained(path, **remote)
    if workload == "embedding":
        family = transformers.AutoModel
    elif workload == "text" and type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        family = transformers.AutoModelForCausalLM
    elif type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        family = transformers.AutoModelForImageTextToText
    else:
        family = transformers.AutoModelForCausalLM
    if options.dtype != "auto":
        dtype = getattr(torch, options.dtype)
    elif device == "cpu":
        dtype = torch.float32  # most CPUs emulate 16-bit arithmetic, many times slower
    else:
        dtype = getattr(config, "dtype", None) or torch.bfloat16
    keywords = {"dtype": dtype, "attn_implementation": options.attn_implementation, **remote}
    torch.manual_seed(options.seed)
    if options.load_format == "dummy":
        with torch.device(device):
            return family.from_config(config, **keywords).eval()
    return family.from_pretrained(path, **keywords).to(device).eval()


def load_tokenizer(path: str, pictures: bool, options: argparse.Namespace) -> Any:
    """None for a model with random weights that comes as a config alone."""
    import transformers

    has_files = any(Path(path).glob("tokenizer*")) or any(Path(path).glob("vocab*"))
    if options.load_format == "dummy" and not has_files:
        return None
    family = transformers.AutoProcessor if pictures else transformers.AutoTokenizer
    loaded = family.from_pretrained(path, trust_remote_code=options.trust_remote_code)
    tokenizer = getattr(loaded, "tokenizer", loaded)
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return loaded
