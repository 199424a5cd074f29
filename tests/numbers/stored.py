"""Made-up results, for the code that only reads them."""

import json
import math
import random
import statistics
from datetime import datetime, timedelta

from llmdyno.files import safe_name
from llmdyno.results.store import read_run
from llmdyno.results.verdicts import Side, Verdict, write_conclusion
from llmdyno.worker.sensors import COLUMNS

QUIET = (100, 100.5, 99.5, 100.2, 99.8)
COLD = {"code": "cold-compile-cache", "message": "It was cold."}
HOT = {"code": "throttled", "message": "It was hot."}
LEFT_OUT = "Left out of B: 1 of 2 launches (failed (gpu-fault))."
PROSE = [
    (
        "Why is the sky blue?",
        "The sky is blue because the air scatters short waves of light more than it does the long ones.",
    ),
    (
        "What is a GPU?",
        "A GPU is a processor with many small cores, and it is built to do the same sum on a lot of data.",
    ),
    ("Name a river.", "The Nile is a long river in the north of Africa, and it flows from the lakes to the sea."),
]


def write_run(logs, serial, figures=QUIET, gpu="RX 7900 XTX", model="Qwen/Qwen3-4B", batch=None, **changes):
    """A text run with a launch for each figure, made `serial` hours into the year."""
    created = datetime(2026, 1, 1) + timedelta(hours=serial if batch is None else batch)
    batch_id = f"{created:%Y%m%d-%H%M%S}-abcdef"
    status = changes.get("status", "ok")
    launches = [
        {
            "index": index + 1,
            "kind": "timed",
            "status": status,
            "dir": ".",
            "window": {"start": 110.0, "end": 140.0, "seconds": 30.0},
            "startup": {"load": 21.5, "warm-up": 2.5},
            "metrics": {
                "output_throughput": figure,
                "total_token_throughput": 1.2 * figure,
                "median_ttft_ms": 4000 / figure,
                "median_tpot_ms": 3000 / figure,
                "joules_per_output_token": 300 / figure,
                "mean_clock_mhz": 2400.0,
            }
            | changes.get("metrics", {}),
        }
        for index, figure in enumerate(figures)
    ]
    names = launches[0]["metrics"] if launches else {}
    sampling = {"max_tokens": 256, "temperature": 0.5}
    result = {
        "format": 1,
        "id": f"{batch_id}-{serial:05}",
        "batch": batch_id,
        "label": None,
        "created": f"{created.isoformat()}Z",
        "gpu": gpu,
        "model": model,
        "engine": "vllm",
        "status": status,
        "point": {"id": "text", "workload": "text", "batch_size": 3, "prompts_digest": "abc", "sampling": sampling},
        "unmeasured": {},
        "warnings": [],
        "failure": None,
        "launches": launches,
        "outputs": [{"prompt": prompt, "text": text} for prompt, text in PROSE],
        "setup": {"image": "engine:1", "env": {}, "versions": {"vllm": "0.32.0"}, "command": f"llmdyno run {model}"},
        "hardware": {"gpus": [{"name": gpu, "product": gpu}], "kernel": "6.18"},
    } | changes
    result["metrics"] = {
        name: None if names[name] is None else statistics.median(launch["metrics"][name] for launch in launches)
        for name in names
    }
    folder = logs / safe_name(gpu) / safe_name(model) / result["id"]
    folder.mkdir(parents=True)
    (folder / "result.json").write_text(json.dumps(result))
    return folder


def rewrite(folder, **changes):
    file = folder / "result.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    return folder


def write_own(logs, serial, point, metrics, **changes):
    """A run that has these metrics and no others."""
    launches = [{"kind": "timed", "status": "ok", "metrics": metrics}]
    return rewrite(write_run(logs, serial, **changes), point=point, metrics=metrics, launches=launches)


def write_judged(logs):
    """An A/B in which a launch of B failed, and a run that has no part in it."""
    write_run(logs, 9, model="other")
    failure = {"cause": "gpu-fault", "evidence": "", "advice": ""}
    folders = [write_run(logs, at, [100], batch=1, side=side, series=side) for at, side in enumerate("AB")]
    folders.append(write_run(logs, 2, [], batch=1, side="B", series="B", status="failed", failure=failure))
    a, b, _ = (read_run(folder).result for folder in folders)
    case = {"gpu": a.gpu, "model": a.model}
    verdict = Verdict(
        **case, point="text", metric="output_throughput", verdict="slower", ratio=0.8, interval=(0.7, 0.9)
    )
    verdict.a = Side(**case, figures=[100], runs=[a.id])
    verdict.b = Side(**case, figures=[80], runs=[b.id], left_out=["failed (gpu-fault)"])
    verdict.differences = [{"what": "host", "a": "secret-box", "b": "other-box"}]
    (logs / ".batches" / a.batch).mkdir(parents=True)
    write_conclusion(logs / ".batches" / a.batch, [verdict], {}, 4)
    return folders


def write_telemetry(folder):
    rows = [",".join(COLUMNS)]
    for t in (100 + step / 10 for step in range(450)):
        load = 110 <= t <= 140
        rows.append(f"{t:.1f},0,{30 + load * (270 + 9 * math.sin(t))},,{t / 2},{500 + 1900 * load},,{99 * load},9e9,")
    (folder / "telemetry.csv").write_text("\n".join(rows) + "\n")


def write_sweep(logs, serial, gpu, speed):
    for step in range(6):
        conc = 2**step
        point = {"id": f"c{conc}", "workload": "serving", "isl": 1024, "osl": 1024, "conc": conc}
        tpot = (10 + conc) / speed
        metrics = {"median_tpot_ms": tpot, "median_ttft_ms": 40 + 9 * conc / speed}
        write_run(logs, serial + step, [1000 * conc / tpot], gpu, batch=serial, point=point, metrics=metrics)


def write_nights(logs, count, gpus=("RX 7900 XTX", "AI PRO R9700", "Radeon 8060S", "MI300X"), models=10):
    """`count` runs: every model on every GPU, night after night."""
    noise = random.Random(count)
    for serial in range(count):
        night, pair = divmod(serial, len(gpus) * models)
        model, gpu = divmod(pair, len(gpus))
        figures = [noise.gauss(1, 0.01) * 400 * (gpu + 1) / (model + 1) for _ in range(3)]
        write_run(logs, serial, figures, gpus[gpu], f"acme/model-{model}", batch=24 * night)
