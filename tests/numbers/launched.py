"""A stand-in engine, as a user's script: its speed and noise are whatever its variables say."""

import pytest

SCRIPT = """
    import json, os, random, sys, time
    from pathlib import Path

    speed = Path("/speed").read_text() if os.path.exists("/speed") else os.environ.get("SPEED", "100")
    count = 0
    if counter := os.environ.get("COUNTER"):
        with open(counter, "a+") as file:
            count = file.tell()
            file.write(os.environ.get("MARK", "."))
    while count == 2 and os.path.exists(os.environ.get("HOLD_THIRD", "")):
        time.sleep(0.05)
    if speed.strip() == "crash" or str(count) in os.environ.get("CRASH_AT", "").split():
        sys.exit("RuntimeError: HIP error: invalid device function")
    noise = float(os.environ.get("NOISE", "0.002"))
    figure = float(speed) * (1 + noise * (random.Random(count).uniform(-1, 1) if counter else random.uniform(-1, 1)))
    metrics = {"output_throughput": figure, "median_ttft_ms": 1000 / figure}
    if str(count) in os.environ.get("ZERO_AT", "").split():
        metrics["output_throughput"] = 0
    Path(os.environ["LLMDYNO_METRICS_FILE"]).write_text(json.dumps(metrics))
"""


@pytest.fixture
def local(runner, tmp_path, monkeypatch):
    """The flags that run it on bare metal."""
    monkeypatch.setenv("LLMDYNO_BASELINE_DIR", str(tmp_path / "baselines"))
    script = ["--runner", runner(SCRIPT), "--iterations", "1", "--env", f"COUNTER={tmp_path / 'counter'}"]
    return ["--gpu", "cpu", "--runtime", "local", *script]
