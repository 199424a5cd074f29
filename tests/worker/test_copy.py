"""Each launch has its own copy of the worker."""

from pathlib import Path

from tests.support.batches import list_models
from tests.support.cli import llmdyno_json


def test_a_script_gets_the_supervisor_and_every_engines_variables_but_no_engines_code(workspace, runner):
    runner(
        """
        import os
        print("PARTS", *os.listdir(os.environ["LLMDYNO_LAUNCH"] + "/in/llmdyno_worker"))
        print("ADDRESSES", os.environ["VLLM_HOST_IP"], os.environ["SGLANG_HOST_IP"])
        """,
        "look.py",
    )
    list_models(workspace, {"name": "look", "script": "look.py"})

    [run] = llmdyno_json("run", "--runtime", "local", "--gpu", "cpu", "--iterations", 1)["runs"]

    lines = Path(run["dir"], "cmd.log").read_text().splitlines()
    [parts] = [set(line.split()) for line in lines if line.startswith("PARTS")]
    assert "supervisor" in parts and not parts & {"engines", "offline", "load", "kernels"}
    assert "ADDRESSES 127.0.0.1 127.0.0.1" in lines
