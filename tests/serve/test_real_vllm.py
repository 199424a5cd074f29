import json
import shutil
import stat
import subprocess
import sys
import time
from pathlib import Path

import openai
import pytest

from llmdyno.report.serve_text import curl_example, python_example
from llmdyno.worker.load.target import Unreachable, parse_url
from llmdyno.worker.server import free_ports
from tests.support.cli import llmdyno, llmdyno_json, missing
from tests.support.engines import CPU_FLAGS, TEXT_MODEL

START_S = 1800  # on busy cores, a start takes many minutes
pytestmark = [pytest.mark.docker, pytest.mark.engine, pytest.mark.timeout(START_S + 900)]


@pytest.fixture
def flags(vllm_image, small_models):
    return [TEXT_MODEL, *CPU_FLAGS, "--docker-image", vllm_image, "--max-model-len", 512, "--port", free_ports(1)[0]]


def check_endpoint(url, key):
    ask = {"model": TEXT_MODEL, "messages": [{"role": "user", "content": "Name the capital of France."}]}
    stream = openai.OpenAI(base_url=url, api_key=key).chat.completions.create(
        **ask, max_tokens=12, temperature=0, stream=True
    )
    assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in stream)
    with pytest.raises(openai.AuthenticationError):
        openai.OpenAI(base_url=url, api_key="wrong").chat.completions.create(**ask)
    stranger, owner = parse_url(url)[0], parse_url(url, key)[0]
    for route in ("/invocations", "/tokenize"):
        body = {"model": TEXT_MODEL, "prompt": "a", "max_tokens": 1}
        assert [caller.call("POST", route, body, 600)[0] for caller in (stranger, owner)] == [401, 200]


def containers(batch):
    command = ["docker", "ps", "-aq", "--filter", f"label=llmdyno.batch={batch}"]
    return subprocess.check_output(command, text=True).split()


def test_an_endpoints_whole_life(flags, vllm_image, workspace):
    served = llmdyno_json("serve", *flags, "--bench", timeout=START_S)
    batch, key_file = served["batch"], Path(served["key_file"])
    try:
        key = key_file.read_text().strip()
        assert stat.S_IMODE(key_file.stat().st_mode) == 0o600
        check_endpoint(served["url"], key)
        assert served["metrics"]["completed"] == 16 and served["metrics"]["total_output_tokens"] == 16 * 64
        example = served["url"], str(key_file), TEXT_MODEL, "completions"
        assert json.loads(subprocess.check_output(curl_example(*example), shell=True))["choices"]
        subprocess.run([sys.executable, "-c", python_example(*example)], check=True)

        [container] = containers(batch)
        inspected = subprocess.check_output(["docker", "inspect", container], text=True)
        [[published]] = json.loads(inspected)[0]["HostConfig"]["PortBindings"].values()
        assert published["HostIp"] == "127.0.0.1"
        status, log = llmdyno_json("status", batch), llmdyno("logs", batch).stdout
        assert (status["state"], status["url"]) == ("serving", served["url"])
        assert "KV cache size" in log and key not in log + inspected + json.dumps(served)
        blocked = llmdyno_json("run", TEXT_MODEL, "--gpu", "cpu", "--docker-image", vllm_image, "--wait", 1, code=1)
        assert batch in json.dumps(blocked["runs"][0]["failure"])
    finally:
        llmdyno("stop", batch)

    assert not containers(batch) and not list((workspace / ".cache/launches").iterdir())
    assert not [path for path in workspace.rglob("*") if path.is_file() and key.encode() in path.read_bytes()]
    with pytest.raises(Unreachable):
        parse_url(served["url"])[0].call("GET", "/health")
    [result] = [json.loads(path.read_text()) for path in workspace.glob(f".logs/*/*/{batch}*/result.json")]
    assert result["status"] == "ok"
    # 512 MiB of cache, which vLLM hands out in blocks of up to 128 tokens.
    assert 0 <= 2**29 // result["estimate"]["kv_bytes_per_token"] - result["metrics"]["kv_cache_tokens"] < 128


@pytest.fixture
def compose():
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]) and not subprocess.run([*command, "version"], capture_output=True).returncode:
            return command
    return missing("Docker Compose")


def test_the_printed_compose_file_starts_the_same_server(flags, compose, tmp_path):
    printed = llmdyno_json("serve", *flags, "--print", "compose")
    (tmp_path / "compose.yaml").write_text(printed["text"])
    command = [*compose, "--file", tmp_path / "compose.yaml", "--project-name", f"llmdyno-test-{flags[-1]}"]
    try:
        subprocess.run([*command, "up", "--detach"], check=True)
        target, deadline = parse_url(printed["url"])[0], time.monotonic() + START_S
        while not healthy(target):
            assert time.monotonic() < deadline, subprocess.check_output([*command, "logs"], text=True)
            time.sleep(1)
        check_endpoint(printed["url"], Path(printed["key_file"]).read_text().strip())
    finally:
        subprocess.run([*command, "down"], check=True)


def healthy(target):
    try:
        return target.call("GET", "/health")[0] == 200
    except Unreachable:
        return False
