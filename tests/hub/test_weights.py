"""The real hub client, against a hub on loopback."""

import hashlib
import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

from llmdyno.causes.diagnose import JobFacts, diagnose, is_transient
from llmdyno.config.prompts import Picture
from llmdyno.errors import DynoError
from llmdyno.hub.pictures import fetch_picture
from llmdyno.hub.weights import one_format, resolve
from tests.support.batches import in_background, list_models, write
from tests.support.cli import llmdyno, llmdyno_json
from tests.support.file_server import serving

COMMIT = "c0ffee" + "0" * 34
FILES = {"config.json": b"{}", "model.safetensors": b"w" * 5000, "pytorch_model.bin": b"old", "onnx/model.onnx": b"x"}
READ = "import glob, os\nprint([os.path.getsize(f) for f in glob.glob(os.environ['HF_HUB_CACHE'] + '/*/*/*/model.*')])"


def hub_routes(name, gated=False):
    sums = {file: hashlib.sha1(data).hexdigest() for file, data in FILES.items()}
    siblings = [{"rfilename": file, "size": len(data), "blobId": sums[file]} for file, data in FILES.items()]
    routes = {
        f"/api/models/{name}": json.dumps({"id": name, "sha": COMMIT, "gated": gated, "siblings": siblings}).encode()
    }
    headers = {file: {"ETag": f'"{sums[file]}"', "X-Repo-Commit": COMMIT} for file in FILES}
    return routes | {f"/{name}/resolve/{COMMIT}/{file}": (data, headers[file]) for file, data in FILES.items()}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    routes = hub_routes("o/m") | hub_routes("o/gated", "manual")
    with serving(routes) as server:
        monkeypatch.delenv("HF_HUB_OFFLINE")
        monkeypatch.delenv("HF_HUB_CACHE", raising=False)
        monkeypatch.setenv("HF_ENDPOINT", f"http://{server.address}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "own"))
        server.routes = routes
        server.fetched = lambda: [
            Path(path).name for verb, path in server.requests if verb == "GET" and "/resolve/" in path
        ]
        yield server


def run(script, *flags, **options):
    return llmdyno_json("run", "o/m", "--runner", script, "--runtime", "local", *flags, **options)["runs"]


@pytest.mark.slow
def test_weights_come_once_in_one_format_and_then_serve_offline(hub, cards, runner, workspace):
    cards("7900xtx", "9070xt")

    first = run(runner(READ))
    again = run("job.py")
    offline = run("job.py", env={"HF_ENDPOINT": "http://127.0.0.1:9"})

    assert hub.fetched() == ["config.json", "model.safetensors"]
    assert (workspace / ".cache/huggingface/hub/models--o--m").is_dir()
    for result in (*first, *again, *offline):
        assert (result["setup"]["revision"], Path(result["dir"], "cmd.log").read_text()) == (COMMIT, "[5000]\n")


@pytest.mark.slow
def test_weights_in_the_users_own_cache_are_reused(hub, runner, tmp_path, workspace):
    run(runner(READ), "--gpu", "cpu", "--hf-cache-dir", tmp_path / "own")
    hub.requests.clear()

    [result] = run("job.py", "--gpu", "cpu")

    assert Path(result["dir"], "cmd.log").read_text() == "[5000]\n"
    assert hub.fetched() == [] and not (workspace / ".cache/huggingface/hub/models--o--m").exists()


@pytest.mark.parametrize("path", [f"/o/m/resolve/{COMMIT}/model.safetensors", "/api/models/o/m"])
@pytest.mark.slow
def test_a_download_that_breaks_is_tried_again(hub, runner, path):
    answers = [(b"", {}, 503)] * 2
    hub.routes[path] = lambda _, good=hub.routes[path]: answers.pop() if answers else good

    [result] = run(runner(READ), "--gpu", "cpu")

    assert Path(result["dir"], "cmd.log").read_text() == "[5000]\n" and not answers


def rate_limited(hub, headers, refusals=1):
    answers = [(b"", headers, 429)] * refusals
    hub.routes["/api/models/o/m"] = lambda _, good=hub.routes["/api/models/o/m"]: answers.pop() if answers else good


@pytest.fixture
def look_up(hub, monkeypatch, tmp_path):
    """In this process, noting each wait in place of making it."""
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", f"http://{hub.address}")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    waits = []
    return lambda: (resolve("o/m", None, tmp_path / "hub", None, wait=lambda s, _: waits.append(s)), waits)


def test_a_mirror_that_leaves_out_the_sizes_and_lists_only_branches_serves(hub, look_up):
    siblings = [{"rfilename": file} for file in FILES]
    hub.routes["/api/models/o/m"] = json.dumps({"id": "o/m", "sha": COMMIT, "siblings": siblings}).encode()
    tree = [{"type": "file", "path": file, "size": len(data), "oid": "0" * 40} for file, data in FILES.items()]
    hub.routes["/api/models/o/m/tree/main"] = json.dumps(tree).encode()

    found, _ = look_up()

    assert (found.revision, found.files) == (COMMIT, {"config.json": 2, "model.safetensors": 5000})


@pytest.mark.parametrize("headers", [{"RateLimit": '"api";r=0;t=240'}, {"Retry-After": 240}])
def test_a_rate_limit_is_waited_out(hub, look_up, headers):
    rate_limited(hub, headers)

    found, waits = look_up()

    assert (found.revision, waits) == (COMMIT, [241])


def test_a_cached_model_does_not_wait_for_a_rate_limit(hub, look_up, tmp_path):
    rate_limited(hub, {"RateLimit": '"api";r=0;t=240'})
    write(tmp_path / "hub/models--o--m/refs/main", "abc")
    write(tmp_path / "hub/models--o--m/snapshots/abc/model.safetensors", "weights")

    found, waits = look_up()

    assert (found.revision, waits) == ("abc", [])


def test_a_rate_limit_that_is_too_long_is_named_and_the_network_is_not_blamed(hub, look_up):
    rate_limited(hub, {"RateLimit": '"api";r=0;t=86400'})

    found, waits = look_up()

    failure = diagnose(found.error, JobFacts())
    assert waits == [] and is_transient(failure)
    assert "rate limit" in failure.advice and "HF_TOKEN" in failure.advice and "network" not in failure.advice


@pytest.mark.slow
def test_a_wait_for_the_hub_is_announced_and_can_be_interrupted(hub):
    rate_limited(hub, {"RateLimit": '"api";r=0;t=240'})

    with in_background("run", "o/m", "--gpu", "cpu", "--dry-run", stderr=subprocess.PIPE) as process:
        assert "Waiting 241 s: the hub's rate limit" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130


def test_a_download_that_stays_broken_waits_for_resume_and_the_other_models_run(hub, runner, workspace):
    path = f"/o/m/resolve/{COMMIT}/model.safetensors"
    good = hub.routes[path]
    hub.routes[path] = lambda request: good if request.command == "HEAD" else (b"", {}, 503)
    list_models(workspace, {"name": "o/m", "script": runner(READ)}, {"name": "other", "script": "job.py"})
    impatient = {"LLMDYNO_PATIENCE": 0.1}

    stopped = llmdyno_json("run", "--gpu", "cpu", "--runtime", "local", env=impatient, code=1)
    assert [job["model"] for job in stopped["unfinished"]] == ["o/m"] and stopped["runs"][1]["status"] == "ok"

    hub.routes.update(hub_routes("o/m"))
    assert Path(llmdyno_json("resume")["runs"][0]["dir"], "cmd.log").read_text() == "[5000]\n"


def test_a_model_that_was_planned_while_the_hub_was_down_is_found_at_resume(hub, tmp_path):
    for package in ("torch", "transformers"):  # enough for the checks before a batch; the launch then fails on them
        write(tmp_path / "packages" / package / "__init__.py", "")
    flags = [
        "--gpu",
        "cpu",
        "--runtime",
        "local",
        "--engine",
        "transformers",
        "--env",
        f"PYTHONPATH={tmp_path}/packages",
    ]
    down = {"HF_ENDPOINT": "http://127.0.0.1:9", "LLMDYNO_PATIENCE": 0.1}
    assert llmdyno_json("run", "o/m", *flags, env=down, code=1)["unfinished"]

    [result] = llmdyno_json("resume", code=1)["runs"]

    assert hub.fetched() == ["config.json", "model.safetensors"]
    assert result["setup"]["revision"] == COMMIT and result["launches"][0]["exit_code"] == 1


def test_a_gated_model_is_skipped_and_a_batch_of_skips_exits_3(hub):
    done = llmdyno("run", "o/gated", "--gpu", "cpu", code=3)

    assert "gated and there is no token" in done.stdout


def test_a_model_that_does_not_exist_fails_alone(hub, workspace, runner):
    hub.routes["/api/models/o/typo"] = (b"", {"X-Error-Code": "RepoNotFound"}, 404)
    list_models(workspace, {"name": "o/typo"}, {"name": "o/typo2", "script": runner("")})

    typo, script = llmdyno_json("run", "--gpu", "cpu", "--runtime", "local", code=1)["runs"]

    assert (typo["failure"]["cause"], script["status"]) == ("model-not-found", "ok")


@pytest.mark.parametrize(
    ("listed", "kept"),
    [
        ("config.json pytorch_model.bin tf_model.h5 README.md", "config.json pytorch_model.bin"),
        (
            "consolidated.safetensors model-1.safetensors model.safetensors.index.json pytorch_model.bin.index.json",
            "model-1.safetensors model.safetensors.index.json",
        ),
        (
            "model.safetensors 2_Dense/model.safetensors 2_Dense/pytorch_model.bin original/x.pth tokenizer.model",
            "model.safetensors 2_Dense/model.safetensors tokenizer.model",
        ),
    ],
)
def test_one_format(listed, kept):
    assert one_format(listed.split()) == kept.split()


def test_a_picture_is_fetched_once_and_only_with_the_right_checksum(tmp_path):
    with serving({"/p.png": b"picture"}) as server:
        url = f"http://{server.address}/p.png"
        picture = Picture(tmp_path / "p", url, hashlib.sha256(b"picture").hexdigest())
        fetch_picture(picture)
        fetch_picture(picture)
        assert (picture.path.read_bytes(), len(server.requests)) == (b"picture", 1)

        with pytest.raises(DynoError, match=picture.sha256):
            fetch_picture(Picture(tmp_path / "q", url, "0" * 64))
    assert not (tmp_path / "q").exists()


def test_on_a_terminal_a_download_over_10_gb_is_asked_about(hub, runner, workspace):
    hub.routes["/api/models/o/m"] = hub.routes["/api/models/o/m"].replace(b"5000", b"11000000000")
    ours, theirs = pty.openpty()
    os.write(ours, b"n\n")
    flags = ["--runner", runner(READ), "--runtime", "local", "--gpu", "cpu"]

    with in_background("run", "o/m", *flags, stdin=theirs, stderr=theirs) as process:
        output, _ = process.communicate(timeout=120)
    os.close(theirs)
    os.close(ours)

    assert process.returncode == 130 and "To download: 11.0 GB of weights" in output
    assert hub.fetched() == [] and not (workspace / ".logs").exists()
