"""An endpoint's start and end, with a stand-in for vLLM."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from llmdyno.worker.load.target import Unreachable, parse_url
from llmdyno.worker.server import free_ports
from tests.fit.configs import CONFIGS, write_model
from tests.fit.support import safetensors_header
from tests.support import cli
from tests.support.in_process import llmdyno_json

STAND_IN = """
import os, pathlib, sys, time
from aiohttp import web

if marker := os.environ.get("NEVER_READY"):
    pathlib.Path(marker).touch()
    time.sleep(600)
print("CPU KV cache size: 11,648 tokens", flush=True)
app, answer = web.Application(), {"data": [{"id": "m"}], "choices": [{"text": "Hi"}]}

async def handle(request):
    return web.json_response(answer)

app.router.add_route("*", "/{path:.*}", handle)
web.run_app(app, path=sys.argv[sys.argv.index("--uds") + 1])
"""


@pytest.fixture
def flags(tmp_path):
    (package := tmp_path / "engine/vllm/entrypoints/cli").mkdir(parents=True)
    (package / "main.py").write_text(STAND_IN)
    (tmp_path / "engine/vllm/__init__.py").touch()
    (tmp_path / "engine/torch.py").touch()
    model = write_model(tmp_path / "model", CONFIGS["GPT-2"])
    (model / "model.safetensors").write_bytes(safetensors_header({"wte.weight": ("BF16", 2, [1, 1])}) + b"\0\0")
    local = ["--gpu", "cpu", "--runtime", "local", "--python", sys.executable, f"--env=PYTHONPATH={tmp_path}/engine"]
    return [str(model), *local, "--port", str(free_ports(1)[0])]


def test_a_stop_leaves_only_the_result(flags, workspace):
    served = cli.llmdyno_json("serve", *flags)
    try:
        key = Path(served["key_file"]).read_text().strip()
        callers = [parse_url(served["url"], given)[0] for given in ("wrong", key)]
        assert [caller.call("POST", "/invocations", {}, 300)[0] for caller in callers] == [401, 200]
    finally:
        cli.llmdyno("stop", served["batch"])
    assert not list((workspace / ".cache/launches").iterdir())
    assert not [path for path in workspace.rglob("*") if path.is_file() and key.encode() in path.read_bytes()]
    with pytest.raises(Unreachable):
        callers[1].call("GET", "/health")
    [result] = [json.loads(path.read_text()) for path in workspace.glob(f".logs/*/*/{served['batch']}*/result.json")]
    assert (result["status"], result["metrics"]["kv_cache_tokens"]) == ("ok", 11648)
    assert result["estimate"]["kv_bytes_per_token"] == 12 * 2 * 768 * 2


def test_a_server_stopped_before_it_is_ready_is_not_to_be_resumed(flags, tmp_path, workspace):
    command = [*cli.COMMAND, "serve", *flags, f"--env=NEVER_READY={tmp_path}/started"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as serving:
        try:
            while not (tmp_path / "started").exists():
                assert serving.poll() is None
                time.sleep(0.2)
        finally:
            stopped = cli.llmdyno("stop", code=None)
    assert serving.returncode == 130 and "is stopped" in stopped.stdout and "resume" not in stopped.stdout
    [batch] = llmdyno_json("status")["batches"]
    assert (batch["state"], batch["runs"]) == ("finished", {"interrupted": 1})
    assert not list(workspace.glob(".config/batches/*"))


def test_bench_finds_an_endpoint_and_its_key_by_its_label(flags):
    served = cli.llmdyno_json("serve", *flags, "--label", "chat")
    load = ["--isl", 8, "--osl", 1, "--requests", 1]
    try:
        for name in ("chat", served["batch"]):
            done = cli.llmdyno("--json", "bench", name, *load, env={"OPENAI_API_KEY": "another"}, code=None)
            result = json.loads(done.stdout)
            # Only the right key gets the list of models. This stand-in cannot stream, so the figures are not checked.
            assert (result["model"], result["engine"], result["setup"]["url"]) == ("m", "vllm", served["url"])
            assert Path(served["key_file"]).read_text().strip() not in done.stdout + done.stderr
        assert llmdyno_json("show", "chat")["url"] == served["url"]
    finally:
        cli.llmdyno("stop", served["batch"])
    assert "no longer serving" in llmdyno_json("bench", "chat", code=3)["error"]["message"]
