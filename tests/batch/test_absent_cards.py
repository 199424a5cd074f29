"""Jobs whose host or card was away when they were planned."""

import pytest

from tests.support.batches import codes, list_models, write
from tests.support.cli import llmdyno_json
from tests.support.sysroot import make_sysroot

MEASURES = 'import json, os; json.dump({"output_throughput": 5}, open(os.environ["LLMDYNO_METRICS_FILE"], "w"))'


@pytest.fixture
def switch_on(workspace, tmp_path, monkeypatch):
    """In place of ssh, a shell on this machine with a home of its own. It refuses until this is called."""
    home = tmp_path / "far"
    ssh = write(
        tmp_path / "ssh",
        f"""\
        #!/bin/sh
        [ -d {home} ] || {{ echo "connect to host far port 22: Connection refused" >&2; exit 255; }}
        case " $* " in *" -O check "*) exit 255;; esac
        cd {home} && HOME={home} LLMDYNO_SYSROOT={home}/sysroot exec sh
        """,
    )
    ssh.chmod(0o755)
    monkeypatch.setenv("LLMDYNO_SSH_COMMAND", str(ssh))
    write(workspace / ".config/settings.yaml", "runtime: docker")
    return lambda: make_sysroot(home / "sysroot", ["strix-halo"])


@pytest.mark.docker
@pytest.mark.slow
def test_a_host_that_was_down_at_planning_gets_its_jobs_from_resume(workspace, runner, switch_on, python_image):
    write(workspace / ".config/gpus.yaml", "gpus: [{name: Far, device: /dev/dri/renderD128, host: 'ssh://far'}]")
    down = llmdyno_json("run", "m", "--runner", runner(MEASURES), "--image", python_image, code=1)
    assert down["unfinished"] and down["runs"][0]["failure"]["cause"] == "host-unreachable"
    assert llmdyno_json("resume", code=1)["unfinished"]

    switch_on()
    [run] = llmdyno_json("resume")["runs"]

    assert (run["metrics"]["output_throughput"], run["hardware"]["gpus"][0]["arch"]) == (5, "gfx1151")
    assert "not-fitted" in codes(run) and run["hardware"]["kernel"]
    (workspace / ".logs/Far/m/latest/result.json").unlink()
    assert llmdyno_json("resume")["runs"][0]["hardware"] == run["hardware"]


@pytest.mark.docker
@pytest.mark.slow
def test_a_comparison_on_a_host_that_was_down_gives_its_verdict_at_resume(workspace, runner, switch_on, python_image):
    write(workspace / ".config/gpus.yaml", "gpus: [{name: Far, device: cpu, host: 'ssh://far'}]")
    flags = ["--runner", runner(MEASURES), "--image", python_image, "--a", "X=1", "--b", "X=2", "--repeat", 3]
    assert not llmdyno_json("compare", "m", *flags, code=3).get("verdict")

    switch_on()

    assert llmdyno_json("resume")["verdict"] == "same"


@pytest.mark.docker
def test_a_model_is_not_run_on_a_card_that_turns_out_to_be_barred(workspace, runner, switch_on, python_image):
    write(workspace / ".config/gpus.yaml", "gpus: [{name: Far, device: /dev/dri/renderD128, host: 'ssh://far'}]")
    list_models(workspace, {"name": "m", "script": runner(MEASURES), "disabled_on": ["gfx1151"]})
    llmdyno_json("run", "--image", python_image, code=1)

    switch_on()
    answer = llmdyno_json("resume", code=1)

    assert "disabled_on gfx1151" in answer["runs"][0]["failure"]["evidence"] and not answer["unfinished"]


@pytest.mark.slow
def test_resume_failed_finds_a_card_that_was_missing(workspace, runner, cards):
    cards("7900xtx")
    gpus = write(workspace / ".config/gpus.yaml", "gpus: [{name: Desk, device: /dev/dri/renderD140}]")
    [missing] = llmdyno_json("run", "m", "--runner", runner(MEASURES), code=1)["runs"]
    assert missing["failure"]["cause"] == "device-missing"

    write(gpus, "gpus: [{name: Desk, device: /dev/dri/renderD128}]")
    [run] = llmdyno_json("resume", "--failed")["runs"]

    assert (run["status"], run["hardware"]["gpus"][0]["arch"]) == ("ok", "gfx1100")
