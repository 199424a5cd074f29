"""Planning and scheduling 10,000 jobs over 256 GPUs, against 1,000.

python benchmarks/run_scale.py

The planner, the batch, its journal and the scheduler are the real ones. A job's work is replaced by one journal
entry, since 10,000 launches would measure the launches.
"""

import json
import time
from unittest.mock import patch

from run_bench import main, workspace

from llmdyno.execute.batch import Batch
from llmdyno.execute.job_runner import JobRunner
from llmdyno.execute.runtimes import Runtimes
from llmdyno.execute.scheduler import Executor
from llmdyno.orchestrator.facts import gather_facts
from llmdyno.orchestrator.planner import Planner
from llmdyno.orchestrator.start import make_plan
from llmdyno.plan.options import LaunchOptions
from llmdyno.plan.setup import Setup
from llmdyno.workloads.options import WorkOptions

GPUS = 256


def finish_at_once(runner):
    runner.batch.log("finished", job=runner.job.id, statuses=["ok"])


def cpu_seconds(count):
    with workspace(models=-(-count // GPUS)) as root, patch.object(JobRunner, "run", finish_at_once):
        (root / ".config").mkdir()
        gpus = [{"name": f"gpu{number}", "device": "cpu"} for number in range(GPUS)]
        (root / ".config/gpus.yaml").write_text(json.dumps({"gpus": gpus}))
        start = time.process_time()
        facts = gather_facts([], options := LaunchOptions(Setup(runtime="local")))
        planner = Planner(facts, options)
        jobs = planner.on_every_card(planner.requests([WorkOptions()]))
        plan = make_plan("run", facts, jobs[:count], planner.skipped, options)
        batch = Batch.create(facts.workspace.logs, plan)
        Executor(batch, Runtimes(plan.folders), facts.vault, None, lambda _: None).run()
        assert batch.summary()["runs"] == {"ok": count}
        return time.process_time() - start


def scale():
    cpu_seconds(GPUS)  # imports
    few, many = (min(cpu_seconds(count) for _ in range(2)) for count in (1_000, 10_000))
    print(f"1,000 jobs: {few:.2f} CPU s, 10,000 jobs: {many:.2f} CPU s, ratio {many / few:.1f} (at most 12)")
    return many <= 12 * few


if __name__ == "__main__":
    main([scale])
