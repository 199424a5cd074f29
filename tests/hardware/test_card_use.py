"""`gpus` says who is using each card."""

import getpass
import os
import subprocess
import time
from datetime import datetime

import pytest

from llmdyno.execute.sites.here import Here, locking_pid
from llmdyno.hardware.discovery import discover
from tests.support.batches import in_background, logged, wait_for
from tests.support.in_process import llmdyno, llmdyno_json
from tests.support.sysroot import add_user

WAITING = """
    import os, time
    print("pid", os.getpid(), "began")
    while not os.path.exists({go!r}):
        time.sleep(0.05)
"""


@pytest.fixture
def stranger():
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process.pid
        process.kill()


def test_another_workspace_sees_the_holder_and_tells_its_job_from_other_processes(
    cards, workspace, runner, tmp_path, stranger
):
    root, go, elsewhere = cards("7900xtx", "9070xt"), tmp_path / "go", tmp_path / "elsewhere"
    elsewhere.mkdir()
    script, before = runner(WAITING.format(go=str(go))), int(time.time())
    with in_background("run", "m", "--runner", script, "--runtime", "local", "--gpu", "7900xtx") as process:
        try:
            wait_for(lambda: logged(workspace, "began"))
            add_user(root, 128, int(next(workspace.glob(".logs/*/m/cmd.log")).read_text().split()[1]))
            add_user(root, 128, stranger)
            held, free = llmdyno_json("gpus", env={"LLMDYNO_WORKSPACE": elsewhere})["gpus"]
            text = llmdyno("gpus", env={"LLMDYNO_WORKSPACE": elsewhere}).stdout
        finally:
            go.touch()
            process.communicate(timeout=60)

    [batch] = os.listdir(workspace / ".logs/.batches")
    assert before <= datetime.fromisoformat(held["holder"].pop("since")).timestamp() <= time.time()
    assert held["holder"] == {"model": "m", "batch": batch, "user": getpass.getuser()}
    assert held["other_processes"] == [f"sleep (pid {stranger})"]
    assert (free["holder"], free["other_processes"]) == (None, [])
    assert f"#0 RX 7900 XTX: held by m (batch {batch}, user {getpass.getuser()}) since " in text
    assert f"; also used by sleep (pid {stranger})" in text
    assert llmdyno_json("gpus")["gpus"][0]["holder"] is None


def test_a_card_with_no_holder_shows_its_processes(cards, stranger):
    add_user(cards("7900xtx"), 128, stranger)

    assert f"#0 RX 7900 XTX: used by sleep (pid {stranger})" in llmdyno("gpus").stdout


@pytest.mark.parametrize("note", ["not JSON", '{"model": [1], "batch": 7, "since": "noon"}', '{"since": 1e300}'])
def test_a_damaged_note_still_shows_that_the_card_is_held(cards, tmp_path, note):
    cards("7900xtx")
    site, gpus = Here(tmp_path), tuple(discover().gpus)
    with site.hold(gpus, {}):
        site.leases(gpus)[0].write_text(note)

        assert llmdyno_json("gpus")["gpus"][0]["holder"] == dict.fromkeys(("model", "batch", "user", "since"))
        assert "held by another llmdyno launch" in llmdyno("gpus").stdout


def test_only_the_one_holder_of_a_lock_is_taken_for_it():
    locks = (
        "1: FLOCK  ADVISORY  WRITE 11 fe:00:700 0 EOF\n"
        "1: -> FLOCK  ADVISORY  WRITE 12 fe:00:700 0 EOF\n"
        "2: FLOCK  ADVISORY  WRITE 13 fe:00:7001 0 EOF\n"
        "3: FLOCK  ADVISORY  WRITE 14 00:1a:7001 0 EOF\n"
        "4: FLOCK  ADVISORY  WRITE 0 fe:00:8 0 EOF\n"
    )

    assert [locking_pid(locks, inode) for inode in (700, 7001, 8, 9)] == [11, None, None, None]
