"""What every runtime must do. A subclass gives the fixture `flags`, which selects it and exactly one GPU."""

import json
import os
import signal
from pathlib import Path

from llmdyno.config.runtimes import RUNTIMES
from llmdyno.execute.batch import Batch, batch_ids
from llmdyno.execute.runtimes import Runtimes
from tests.support.batches import files_holding, in_background, list_models, logged, wait_for, write
from tests.support.cli import llmdyno, llmdyno_json

SECRET = "hf_ContractSecret0123456789"


def leftovers(workspace):
    batches = [Batch.open(workspace / ".logs", batch_id) for batch_id in batch_ids(workspace / ".logs")]
    return [handle for b in batches for handle in Runtimes(b.plan.folders).of(b.jobs[0]).leftovers(b.id)]


def kind_of(flags, script):
    [job] = llmdyno_json("run", "m", "--runner", script, *flags, "--dry-run")["jobs"]
    return RUNTIMES[job["runtime"]]


class RuntimeContract:
    def test_doctor_finds_it_ready_and_checks_the_jobs_variables(self, flags, workspace, runner):
        list_models(workspace, {"name": "m", "script": runner("pass"), "env": {"HIP_LAUNCH_BLOCKING": "1"}})
        kind = kind_of(flags, "job.py")
        own_flags = {option.flag: option.key for option in kind.options}
        pairs = list(zip(flags[::2], flags[1::2], strict=True))
        settings = {own_flags[flag]: value for flag, value in pairs if flag in own_flags}
        write(workspace / ".config/settings.yaml", json.dumps(settings))

        answer = llmdyno_json("doctor", *(word for pair in pairs if pair[0] not in own_flags for word in pair))

        assert answer["ready"]
        assert any("HIP_LAUNCH_BLOCKING" in check["detail"] for check in answer["checks"])

    def test_a_shell_opens_or_is_refused_as_the_table_says(self, flags, runner):
        command = ["shell", *flags, "--env", "OWN=mine", "--", "sh", "-c", "echo $OWN; exit 7"]

        if kind_of(flags, runner("pass")).has_shell:
            assert llmdyno(*command, input="", code=7).stdout.splitlines()[-1] == "mine"  # after a login's words
        else:
            assert "has no shell" in llmdyno(*command, code=2).stderr

    def test_jobs_end_with_their_results_or_their_causes(self, flags, workspace, runner):
        runner("GREETING = 'from a sibling'", "sibling.py")
        runner(
            """
            import json, os, sys, sibling
            print(sibling.GREETING, sys.argv[1:3], sys.argv[-2:], os.environ["OWN"], os.environ)
            print(open(sys.argv[sys.argv.index("--prompts-path") + 1]).read())
            kept = os.environ["LLMDYNO_LOG_FOLDER"]
            open(kept + "/env.txt", "w").write(os.environ["HF_TOKEN"])
            open(kept + "/result.json", "w").write("not ours")
            os.symlink("/etc/passwd", kept + "/link")
            os.mkfifo(kept + "/pipe")
            metrics = {"output_throughput": 12.5, "token_length": len(os.environ["HF_TOKEN"])}
            json.dump(metrics, open(os.environ["LLMDYNO_METRICS_FILE"], "w"))
            """,
            "good.py",
        )
        runner("raise RuntimeError('HIP out of memory. Tried to allocate 2.00 GiB')", "bad.py")
        runner("import time\ndef stuck(): time.sleep(300)\nstuck()", "slow.py")
        write(workspace / "yaml/prompts/text.yaml", "prompts: [my own prompt]")
        write(workspace / ".config/tokens.yaml", f"tokens: {{HF_TOKEN: {SECRET}}}").chmod(0o600)
        list_models(
            workspace,
            {"name": "bad", "script": "bad.py"},
            {"name": "slow", "script": "slow.py", "timeout": "5s"},
            {"name": "good", "script": "good.py", "env": {"OWN": "it's $mine"}},
        )

        done = llmdyno("--json", "run", *flags, "--iterations", 3, code=1)

        bad, slow, good = json.loads(done.stdout)["runs"]
        assert (bad["status"], bad["failure"]["cause"]) == ("failed", "gpu-out-of-memory")
        assert slow["status"] == "timeout"
        assert "in stuck" in Path(slow["dir"], "stacks.txt").read_text()
        assert good["status"] == "ok"
        assert (good["metrics"]["output_throughput"], good["metrics"]["token_length"]) == (12.5, len(SECRET))
        log = Path(good["dir"], "cmd.log").read_text()
        assert "from a sibling ['--model', 'good'] ['--iterations', '3'] it's $mine" in log
        assert "my own prompt" in log
        assert Path(good["dir"], "env.txt").read_text() == "*" * len(SECRET)
        assert not {"link", "pipe"} & set(os.listdir(good["dir"]))
        assert files_holding(workspace, SECRET) == [workspace / ".config/tokens.yaml"]
        assert SECRET not in done.stdout + done.stderr
        assert leftovers(workspace) == []

    def test_a_second_process_reattaches_to_a_launch_and_collects_it(self, flags, workspace, runner):
        script = runner("import time\nprint('began')\ntime.sleep(4)\nprint('ended')")
        with in_background("run", "m", "--runner", script, *flags) as first:
            wait_for(lambda: logged(workspace, "began"))
            first.kill()

        [run] = llmdyno_json("resume")["runs"]

        assert (run["status"], len(run["launches"])) == ("ok", 1)
        assert Path(run["dir"], "cmd.log").read_text() == "began\nended\n"
        assert leftovers(workspace) == []

    def test_an_interrupt_stops_the_launch_and_keeps_its_log(self, flags, workspace, runner):
        script = runner("import time\nprint('began')\ntime.sleep(300)")
        with in_background("--json", "run", "m", "--runner", script, *flags) as process:
            wait_for(lambda: logged(workspace, "began"))
            process.send_signal(signal.SIGINT)
            output, _ = process.communicate(timeout=120)

        [run] = json.loads(output)["runs"]
        assert (process.returncode, run["status"]) == (130, "interrupted")
        assert "began" in Path(run["dir"], "cmd.log").read_text()
        assert leftovers(workspace) == []
