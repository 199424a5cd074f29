import pytest

from tests.support.batches import list_models, write


@pytest.fixture(autouse=True)
def bare_metal(workspace, monkeypatch):
    write(workspace / ".config/settings.yaml", "runtime: local")
    monkeypatch.setenv("LLMDYNO_PATIENCE", "5")


@pytest.fixture
def gated(workspace, runner, tmp_path):
    """Models a, b and c, of which b waits for the gate. Gives a function that opens it, and one that lists starts."""
    script = runner(
        f"""
        import json, os, sys, time
        open("{tmp_path}/starts", "a").write(sys.argv[2])
        print("began", sys.argv[2], os.getpid(), os.getppid(), os.environ.get("X"), len(os.environ.get("A_KEY", "")))
        while sys.argv[2] == "b" and not os.path.exists("{tmp_path}/gate"): time.sleep(0.05)
        json.dump({{"output_throughput": 5}}, open(os.environ["LLMDYNO_METRICS_FILE"], "w"))
        """
    )
    list_models(workspace, *({"name": name, "script": script, "env": {"X": "planned"}} for name in "abc"))
    yield (tmp_path / "gate").touch, (tmp_path / "starts").read_text
    (tmp_path / "gate").touch()
