"""`report`, `export` and `load_runs` over many runs: their CPU time and peak memory, beside a release's.

python -m benchmarks.report_scale RELEASE [--runs 20000] [--browser]

RELEASE is a checkout of the release. The runs are copies of results that it wrote, with names and figures of their own.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

ROOT = Path(__file__).parent.parent
GPUS = ("RX 7900 XTX", "AI PRO R9700", "Radeon 8060S", "MI300X")
MODELS = 5
MOST_TIME, MOST_MEMORY = 1 / 3, 1 / 2  # of the release's
READERS = {
    "report": ["-m", "llmdyno", "report", ".logs", "-o", "report.html"],
    "export": ["-m", "llmdyno", "export", ".logs", "-o", "runs.csv"],
    "load_runs": ["-c", "import llmdyno; llmdyno.load_runs('.logs')"],
}


@dataclass(frozen=True)
class Cost:
    cpu_s: float
    peak_mib: float


def real_results():
    """Real engines' runs: text with 1 launch and with 5, embedding, and two points of a sweep."""
    with tarfile.open(ROOT / "tests/release/format1/real.tar.xz") as archive:
        members = [member for member in archive if ".logs/" in member.name and member.name.endswith("/result.json")]
        return [archive.extractfile(member).read() for member in members]


def vary(part, noise):
    """No two measurements are equal."""
    for key in ("metrics", "startup", "window"):
        for name, value in (part.get(key) or {}).items():
            if isinstance(value, float):
                part[key][name] = value * noise.gauss(1, 0.01)


def write_runs(logs, count):
    """Every kind of run, of every model, on every GPU, night after night. The image changes each week."""
    originals, noise = real_results(), random.Random(count)
    for serial in range(count):
        night, place = divmod(serial, len(originals) * len(GPUS) * MODELS)
        pair, kind = divmod(place, len(originals))
        gpu, model = GPUS[pair % len(GPUS)], f"acme/model-{pair // len(GPUS)}"
        created = datetime(2026, 1, 1) + timedelta(days=night, minutes=place)
        batch = f"{created:%Y%m%d}-000000-abcdef"
        result = json.loads(originals[kind])
        result |= {"id": f"{batch}-{place:04}", "batch": batch, "created": f"{created.isoformat()}Z"}
        result |= {"gpu": gpu, "model": model, "label": f"night-{night}", "series": None}
        result["setup"] |= {"image": f"engine:{night // 7}", "command": f"llmdyno run --label night-{night}"}
        result["setup"]["revision"] = f"{pair // len(GPUS):040}"
        result["setup"]["env"]["DEVICE_NAME"] = gpu
        result["hardware"]["gpus"][0] |= {"name": gpu, "product": gpu}
        for part in (result, *result["launches"]):
            vary(part, noise)
        folder = logs / gpu.replace(" ", "_") / model.replace("/", "_") / result["id"]
        folder.mkdir(parents=True)
        (folder / "result.json").write_text(json.dumps(result, indent=1))
        for name in ("cmd.log", "events.jsonl", "samples.jsonl"):
            (folder / name).touch()


def measure(checkout, arguments, folder):
    variables = os.environ | {"PYTHONPATH": str(checkout.resolve() / "src")}
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, env=variables, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{' '.join(arguments)} failed in {checkout}.")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def browse(path):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(300_000)
        actions = {
            "opens": lambda: page.goto(path.as_uri()),
            "sorts": lambda: page.click("#runs th.number button"),
            "filters": lambda: page.fill("#runs input", "model-3 MI300X"),
        }
        for name, action in actions.items():
            began = time.perf_counter()
            action()
            page.evaluate("new Promise(requestAnimationFrame)")
            yield f"{name} in {time.perf_counter() - began:.2f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("release", type=Path)
    parser.add_argument("--runs", type=int, default=20_000)
    parser.add_argument("--browser", action="store_true", help="also time the page in Chromium")
    options = parser.parse_args()
    if not (options.release / "src/llmdyno").is_dir():
        parser.error(f"{options.release} is not a checkout of llmdyno")
    missed = False
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_runs(folder / ".logs", options.runs)
        print(f"{options.runs:,} runs, the release against this checkout")
        for reader, arguments in READERS.items():
            old, new = measure(options.release, arguments, folder), measure(ROOT, arguments, folder)
            time_share, memory_share = new.cpu_s / old.cpu_s, new.peak_mib / old.peak_mib
            print(
                f"{reader:<10} CPU {old.cpu_s:5.2f} s to {new.cpu_s:5.2f} s ({time_share:.2f}), "
                f"memory {old.peak_mib:4.0f} MiB to {new.peak_mib:4.0f} MiB ({memory_share:.2f})"
            )
            missed |= time_share > MOST_TIME or memory_share > MOST_MEMORY
        if options.browser:
            page = folder / "report.html"
            print(f"The page has {page.stat().st_size / 1e6:.1f} MB, and", ", ".join(browse(page)))
    print(
        f"The aim is {MOST_TIME:.2f} of the time and {MOST_MEMORY:.2f} of the memory: {'missed' if missed else 'met'}."
    )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
