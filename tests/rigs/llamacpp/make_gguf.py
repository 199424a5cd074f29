"""Write SmolLM2-135M-Instruct as GGUF in F16, Q8_0 and Q4_K_M, and check that each can answer a question.

    DIR/bin/python make_gguf.py OUT_DIR        where install.sh made DIR

It knows only this model's layout: Llama, BF16, one weights file, a byte-level BPE tokenizer.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
PROGRAMS = Path(sys.prefix) / "bin"
QUESTION, ANSWER = "What is the capital of France?", "Paris"


def read_tensors(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """By hand, as NumPy has no BF16. A BF16 number is the upper half of a float32."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            assert entry["dtype"] == "BF16", entry
            begin, end = entry["data_offsets"]
            halves = np.frombuffer(data[start + begin : start + end], np.uint16)
            yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def pair_neighbours(weight: np.ndarray, head_size: int) -> np.ndarray:
    """The checkpoint rotates row i of a head with row i + half. llama.cpp rotates neighbouring rows."""
    half = head_size // 2
    within_head = [row for i in range(half) for row in (i, i + half)]
    return weight[[head + row for head in range(0, len(weight), head_size) for row in within_head]]


def add_shape(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer: gguf.GGUFWriter, config: dict, source: Path) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types([gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in range(len(ids))])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(json.loads((source / "tokenizer_config.json").read_bytes())["chat_template"])


def convert(source: Path, target: Path) -> None:
    config = json.loads((source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, config, source)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in read_tensors(source / "model.safetensors"):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weight = pair_neighbours(weight, config["hidden_size"] // config["num_attention_heads"])
        stored = weight.astype(np.float16) if weight.ndim > 1 else weight  # llama.cpp wants the norms in F32
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def run(program: str, *args: object) -> str:
    done = subprocess.run(
        [PROGRAMS / program, *map(str, args)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=600,
    )
    if done.returncode:
        sys.exit(f"{program} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def check(model: Path) -> None:
    prompt = f"<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\n"
    reply = run(
        "llama-completion",
        "-m",
        model,
        "-p",
        prompt,
        "-no-cnv",
        "--no-display-prompt",
        "--temp",
        0,
        "-n",
        24,
        "-c",
        256,
        "-t",
        1,
        "--device",
        "none",
    ).strip()
    print(f"{model.name}, {model.stat().st_size / 1e6:.0f} MB: {reply!r}")
    if ANSWER not in reply:
        sys.exit(f"The reply should name {ANSWER}.")


def main(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    f16 = out / "smollm2-135m-F16.gguf"
    with TemporaryDirectory() as folder:
        for name in FILES:
            Path(folder, name).symlink_to(hf_hub_download(MODEL, name))
        convert(Path(folder), f16)
    check(f16)
    for kind in ("Q8_0", "Q4_K_M"):
        quantized = out / f"smollm2-135m-{kind}.gguf"
        run("llama-quantize", f16, quantized, kind)
        check(quantized)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
