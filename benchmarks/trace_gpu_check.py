"""Check the trace analysis against a real GPU: a planted slow operator, and rates against direct timings.

python benchmarks/trace_gpu_check.py record DIR     where PyTorch sees a GPU; needs only torch
python benchmarks/trace_gpu_check.py check DIR      wherever llmdyno is installed
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

PLANTED = "planted::slow_norm"
TOLERANCE = 0.1


def build_model(torch: Any, device: str, width: int, layers: int) -> Callable[..., Any]:
    """A decoder with random weights and no cache. It takes its norm as an argument."""
    functional = torch.nn.functional
    sizes = ((3 * width, width), (width, width), (6 * width, width), (width, 3 * width))
    weights = [[torch.randn(size, device=device, dtype=torch.bfloat16) / 64 for size in sizes] for _ in range(layers)]

    def forward(x: Any, norm: Callable[[Any], Any]) -> Any:
        for qkv, out, up, down in weights:
            q, k, v = functional.linear(norm(x), qkv).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
            attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
            x = x + functional.linear(attended, out)
            gate, value = functional.linear(norm(x), up).chunk(2, -1)
            x = x + functional.linear(functional.silu(gate) * value, down)
        return x

    return forward


def record(folder: Path) -> None:
    import torch

    gpu = torch.cuda.is_available()
    device, wait = ("cuda", torch.cuda.synchronize) if gpu else ("cpu", lambda: None)
    width, prompt, scale = (2048, 512, 1) if gpu else (128, 16, 64)  # the CPU is only for a rehearsal

    def trace(name: str, steps: list[tuple[str, Callable[[], Any]]]) -> None:
        for _, step in steps:
            step()
        wait()
        with torch.profiler.profile(record_shapes=True) as profiler:
            for label, step in steps:
                with torch.profiler.record_function(label):
                    step()
            wait()
        profiler.export_chrome_trace(str(folder / f"{name}.json.gz"))

    def seconds(call: Callable[[], Any]) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(40):
            call()
        wait()
        return (time.perf_counter() - start) / 40

    @torch.library.custom_op(PLANTED, mutates_args=())
    def slow_norm(x: torch.Tensor) -> torch.Tensor:
        squares = x.double().square().sort(-1).values.cumsum(-1)[..., -1:]
        return (x * (squares / x.shape[-1] + 1e-6).rsqrt()).to(x.dtype)

    def norm(x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.rms_norm(x, x.shape[-1:])

    forward = build_model(torch, device, width, layers=2)
    prefill, decode = (torch.randn(8, length, width, device=device, dtype=torch.bfloat16) for length in (prompt, 1))
    labels = (f"llmdyno[PREFILL bs=8 toks={8 * prompt}]", "llmdyno[DECODE bs=8]")
    for name, chosen, decodes in (("eager", norm, 3), ("planted", slow_norm, 2)):
        steps = [
            (label, lambda x=x, f=chosen: forward(x, f)) for label, x in zip(labels, (prefill, decode), strict=True)
        ]
        trace(name, steps[:1] + steps[1:] * decodes)

    timings = {}
    for name, (m, n, k) in {"square": (8192, 8192, 8192), "mlp": (4096, 14336, 4096)}.items():
        a, b = (torch.randn(rows // scale, k // scale, device=device, dtype=torch.bfloat16) for rows in (m, n))
        seconds(product := lambda a=a, b=b: a @ b.T)
        before = seconds(product)
        trace(name, [("product", product)] * 40)
        timings[name] = 2 * m * n * k / scale**3 / statistics.mean([before, seconds(product)])
    (folder / "timings.json").write_text(json.dumps(timings))
    if gpu:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            forward(decode, norm)
        trace("graph", [(labels[1], graph.replay)] * 4)


def check(folder: Path) -> bool:
    from llmdyno import analyze
    from llmdyno.traces.difference import difference

    changes = difference(analyze(folder / "eager.json.gz"), analyze(folder / "planted.json.gz")).to_json()
    named = [changes[table][0]["operator"] for table in ("operators", "kernels")]
    print(f"{changes['a']['gpu']}: the first operator is {named[0]}, and the first kernel runs under {named[1]}")
    passed = named == [PLANTED, PLANTED]
    for name, direct in json.loads((folder / "timings.json").read_text()).items():
        row = analyze(folder / f"{name}.json.gz").to_json()["roofline"][0]
        error = row["flops_per_s"] / direct - 1
        print(f"{row['shape']}: {row['flops_per_s'] / 1e12:.0f} TFLOP/s, {direct / 1e12:.0f} timed ({error:+.1%})")
        passed &= abs(error) <= TOLERANCE
    return passed


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("record", "check"):
        sys.exit(__doc__)
    if sys.argv[1] == "record":
        Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
        record(Path(sys.argv[2]))
    else:
        sys.exit(not check(Path(sys.argv[2])))
