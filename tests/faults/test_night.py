"""The short form of benchmarks/fault_night.py."""

import json
import os

import pytest

from tests.faults.night import Night, bad_night
from tests.support.cli import missing

pytestmark = pytest.mark.docker


@pytest.fixture(autouse=True)
def root(python_image):
    if os.geteuid():
        missing("root, for device nodes and a small tmpfs")


@pytest.mark.slow
def test_every_job_ends_once_with_its_own_cause_whatever_happens(tmp_path):
    outcome = bad_night(tmp_path, jobs=16, kills=4, seed=7, stall_s=15, timeout_s=35)  # room for a busy machine
    assert outcome["violations"] == []
    assert outcome["orchestrator_kills"] >= 3  # the batch may end before the last
    assert set(outcome["mishaps"]) == {"full disks", "moves", "damaged results"}
    assert (outcome["exit_code"], outcome["reported_runs"], outcome["outcomes"]["ok"]) == (1, 16, 8)


def test_the_checks_notice_a_shared_card_a_rerun_and_a_lost_result(tmp_path):
    night = Night(tmp_path, ["none"] * 4, seed=7)
    events = [{"event": event, "job": "card0 model0"} for event in ("overlap", "worked", "worked")]
    (night.ledger / "events").write_text("".join(json.dumps(event) + "\n" for event in events))
    (tmp_path / "stderr").touch()
    expected = ["shared its card", "ran to its end 2 times", "has 0 results"]
    assert {f"card0 model0 {text}" for text in expected} <= set(night.violations())
