"""`tune` on real llama.cpp. Whether it finds a gain depends on the machine, so that is not asserted."""

import json
import signal
import subprocess
import time

import pytest

from llmdyno.tune.space import SHIPPED
from llmdyno.tune.space_file import load_space
from tests.support.batches import write
from tests.support.cli import COMMAND
from tests.support.engines import shipped_arguments

pytestmark = [pytest.mark.engine, pytest.mark.timeout(900)]


def test_its_parser_takes_every_value_of_the_shipped_space(llamacpp):
    def parses(arguments):
        return subprocess.run([llamacpp.program(), *arguments, "--version"], capture_output=True).returncode == 0

    assert not parses(["--spec-type", "no-such-type"])
    assert [arguments for arguments in shipped_arguments("llamacpp") if not parses(arguments)] == []


def test_a_start_with_one_slot_gets_a_trial_with_a_slot_for_each_stream(llamacpp, tmp_path, workspace):
    others = {knob.name: {"disabled": True} for knob in load_space([SHIPPED], "llamacpp")}
    del others["max_num_seqs"]
    write(tmp_path / "space.yaml", json.dumps({"llamacpp": others}))
    load = ["--conc", 4, "--requests", 4, "--seq-len", "4/8", "--max-num-seqs", 1]
    search = ["--space", tmp_path / "space.yaml", "--budget", "1h", "--yes"]
    search += ["--eval-command", "true"]  # on this build, the quality check takes minutes
    command = [*COMMAND, "--json", "tune", llamacpp.model(), *llamacpp.flags, *load, *search]

    def results():
        return [json.loads(path.read_text()) for path in sorted(workspace.glob(".logs/cpu/*/2*/result.json"))]

    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as tuning:
        while len(results()) < 4 and tuning.poll() is None:  # it would spend its whole budget
            time.sleep(0.2)
        tuning.send_signal(signal.SIGINT)
        found = json.loads(tuning.communicate()[0])

    assert found["stop_reason"] in ("interrupted", "exhausted")  # the second, where the trial was no faster
    assert found["baseline"] > 0
    assert {trial["setup"] for trial in found["trials"]} == {"the baseline", "max_num_seqs=each-stream"}
    assert [result["metrics"]["kv_cache_tokens"] for result in results()[:3]] == [512, 512, 4 * 512]
