"""The stored workspaces: the commands that wrote each, and the questions that are asked of it."""

import json
import os
import re
import time
from dataclasses import dataclass, field

import llmdyno
from tests.release import archives, stand_ins
from tests.release.matching import shape_of
from tests.release.sandbox import FROZEN, Sandbox
from tests.support.batches import wait_for
from tests.support.engines import CPU_ARGUMENTS, CPU_ENV, EMBEDDING_MODEL, TEXT_MODEL

SCRIPT = "org/tiny --runner job.py --iterations 1"
SWEEP = "sweep --model org/tiny --random-weights --seq-len 8/8 --requests-per-stream 2"
SERVED = "org/tiny --random-weights --conc 4 --isl 8 --osl 8"
TUNE = f"tune {SERVED} --gpu cpu --requests-per-stream 2 --arg='--max-num-seqs 1' --env FLAVOUR=mild"
TUNE += " --space space.yaml --phases settings --target-gain 1.5x --yes"
SHORT = "--gpu cpu --docker-image llmdyno-test:vllm --prompts prompts.yaml --iterations 2 --env SP_MAX_TOKENS=8"
VLLM = f"{' '.join(CPU_ENV)} --env VLLM_ENABLE_V1_MULTIPROCESSING=0 --arg='{CPU_ARGUMENTS}'"
TRANSFORMERS = f"{TEXT_MODEL} {SHORT} --engine transformers --env OMP_NUM_THREADS=1"


@dataclass
class Story:
    commands: dict[str, str]  # by their labels
    questions: list[str] = field(default_factory=list)  # besides those that every workspace is asked
    cut_at: int | None = None  # the last command is killed during this launch of the engine or the script
    real: bool = False


STORIES = {
    "finished": Story(
        commands={
            "monday": f"run {SCRIPT} --repeat 5 --profile none",
            "tuesday": f"run {SCRIPT} --repeat 5 --profile none --env SPEED=90",
            "traced": f"run {SCRIPT} --env TRACE=<ROOT>/workspace/graph.json.gz",
            "crashed": f"run {SCRIPT} --env SPEED=crash",
            "swept": f"{SWEEP} --conc 1,2,4 --goodput ttft:500",
            "out-of-memory": f"{SWEEP} --conc 1 --arg=--oom",
            "script-ab": f"compare {SCRIPT} --b SPEED=110",
            "served-ab": f"compare {SERVED} --requests 8 --repeat 3 --b 'arg=--max-num-seqs 1'",
            "saved": f"baseline save main {SCRIPT}",
            "gated": f"run {SCRIPT} --baseline main --env SPEED=80",
            "benched": "bench <URL> --conc 2 --isl 8 --osl 8 --requests 4",
        },
        questions=[
            "compare monday tuesday",
            "compare monday tuesday --metric ttft --threshold 15% --fail-if-slower",
            "compare monday tuesday --metric accuracy --better higher",
            "compare monday tuesday --fail-if-slower",
            "compare swept swept",
            "analyze traced",
            "explain crashed",
            "explain out-of-memory",
            "logs crashed",
            "export swept --format inferencex",
            "export benched --format vllm",
            "baseline list",
            "baseline show main",
            f"run {SCRIPT} --baseline main --dry-run",
        ],
    ),
    "tuned": Story(
        commands={"tuned": TUNE},
        questions=[
            "run --tuned <BATCH> --dry-run",
            "sweep --tuned <BATCH> --conc 2 --dry-run",
            "serve --tuned <BATCH> --random-weights --port <PORT> --dry-run",
            f"{TUNE} --dry-run",
        ],
    ),
    "real": Story(
        commands={
            "text": f"run {TEXT_MODEL} {SHORT} {VLLM} --profile none",
            "embedding": f"run {EMBEDDING_MODEL} {SHORT} --engine transformers --type embedding --profile trace",
            "swept": f"sweep --model {TEXT_MODEL} --gpu cpu --docker-image llmdyno-test:vllm {VLLM}"
            " --conc 1,2 --seq-len 16/8 --requests-per-stream 2",
            "saved": f"baseline save main {TRANSFORMERS}",
        },
        questions=[
            "compare saved text",
            "analyze embedding",
            "export swept --format inferencex",
            "baseline show main",
        ],
        real=True,
    ),
    "cut-run": Story({"cut": f"run {SCRIPT} --gpu 0,cpu --num-procs 1 --repeat 2"}, cut_at=3),
    "cut-sweep": Story({"cut": f"{SWEEP} --conc 1,2 --max-model-len 1000,2000,3000"}, cut_at=2),
    "cut-ab": Story({"cut": f"compare {SCRIPT} --b SPEED=90"}, cut_at=3),
    "cut-served-ab": Story({"cut": f"compare {SERVED} --requests 8 --repeat 3 --b 'arg=--max-num-seqs 1'"}, cut_at=3),
    "cut-gate": Story(
        {"saved": f"baseline save main {SCRIPT}", "cut": f"run {SCRIPT} --baseline main --env SPEED=80"}, cut_at=8
    ),
    "cut-tune": Story({"cut": TUNE}, cut_at=7),
}


def machine(root):
    sandbox = Sandbox(root, ["7900xtx"])
    stand_ins.install(sandbox)
    return sandbox


def write(name, root):
    story, sandbox = STORIES[name], machine(root)
    if story.real:
        sandbox.write({"prompts.yaml": {"prompts": ["Name a colour.", "Count to three."]}})
        sandbox.write({".config/settings.yaml": {"baseline_dir": "baselines"}})
        del sandbox.env["HF_HUB_OFFLINE"], sandbox.env["DOCKER_HOST"]
        sandbox.env = os.environ | sandbox.env
    else:
        stand_ins.furnish(sandbox)
    for label, command in story.commands.items():
        line = f"--json {command} --label {label}"
        if label == "cut":
            _cut(sandbox, line, story.cut_at)
        elif "<URL>" in line:
            with stand_ins.server(sandbox):
                _finish(sandbox, line)
        else:
            _finish(sandbox, line)
    archives.pack(sandbox, FROZEN / f"{name}.tar.xz")


def _finish(sandbox, line):
    answer = sandbox.run(line)
    assert "error" not in answer.json, answer.stderr
    print(f"  exit {answer.exit_code}: {line}")


def _cut(sandbox, line, launch):
    """A launch outlives its orchestrator, so the one that is under way ends with nobody to collect it."""
    with sandbox.start(line) as process:
        while len(stand_ins.launches(sandbox)) < launch and process.poll() is None:
            time.sleep(0.005)
        process.kill()
        assert process.wait() == -9, process.stderr.read()
    folders = list(sandbox.workspace.glob(".cache/launches/*"))
    wait_for(lambda: all(any(folder.rglob("exit.json")) for folder in folders))


def unpack(name, root):
    sandbox = machine(root)
    archives.unpack(FROZEN / f"{name}.tar.xz", sandbox)
    return sandbox


def read(name, sandbox):
    """Every answer that the workspace gives without a launch."""
    story = STORIES[name]
    batches = sorted(folder.name for folder in sandbox.workspace.glob(".logs/.batches/2*"))
    questions = [
        "status --limit 100",
        *(f"status {batch}" for batch in batches),
        "export --format json",
        "export --format json --launches",
        "report -o <ROOT>/report.html",
        "merge .logs --into <ROOT>/merged",
        *story.questions,
    ]
    answers = {}
    for question in questions:
        line = question.replace("<BATCH>", batches[-1]).replace("<PORT>", str(stand_ins.free_port()))
        answers[question] = _with_text_parsed(sandbox.ask(f"--json {line}").frozen())
    answers["the merged runs"] = sorted(path.parent.name for path in sandbox.root.glob("merged/*/*/2*/result.json"))
    answers["the report's figures"] = _figures(sandbox.ask("report --format markdown -o -").stdout)
    answers["load_runs"] = _loaded(sandbox, per_launch=False)
    answers["load_runs for each launch"] = _loaded(sandbox, per_launch=True)
    return answers


def _with_text_parsed(answer):
    """An export in another tool's format is JSON within JSON, and may gain keys too."""
    if "text" in answer["json"]:
        answer["json"]["text"] = json.loads(answer["json"]["text"])
    return answer


def _figures(text):
    """As keys, so that a report may gain figures."""
    return dict.fromkeys(sorted(re.findall(r"\d[\d,]*\.\d+", text.replace(llmdyno.__version__, ""))), True)


def _loaded(sandbox, per_launch):
    with sandbox.entered():
        frame = llmdyno.load_runs(".logs", per_launch=per_launch)
    rows = frame.to_json(orient="records", date_format="iso", double_precision=15)
    return {
        "rows": json.loads(sandbox.blank_out(rows.replace("\\/", "/"))),
        "numeric": {column: True for column in frame if frame[column].dtype.kind in "if"},
        "created": frame["created"].dtype.kind,
        "damaged": frame.attrs["warnings"],
    }


def resume(sandbox):
    """What a resume must do again in any release, whatever its launches measure."""
    answer = sandbox.run("--json resume")
    found = answer.json
    assert "error" not in found, answer.stderr
    outcome = {key: found[key] for key in ("batch", "unfinished", "launches") if key in found}
    if "verdict" in found and found["runs"][0]["engine"] == "script":  # a server's speed depends on the machine's load
        outcome["verdict"] = found["verdict"]
    outcome["state"] = sandbox.ask(f"--json status {found['batch']}").json["state"]
    outcome["verdicts"] = [verdict["verdict"] for verdict in found.get("verdicts", [])]
    launches = [_without_port(launch) for launch in stand_ins.launches(sandbox)]
    if "best_settings" in found:  # how many trials it takes depends on their noise
        outcome |= {key: found[key] for key in ("stop_reason", "best_settings", "confirmed")}
        outcome["trials before the cut"] = len(found["trials"]) - len(launches)
    else:
        kept = ("id", "gpu", "status", "point", "side", "setup")
        outcome["runs"] = [{key: run[key] for key in kept if key in run} for run in found["runs"]]
        for run in outcome["runs"]:
            run["setup"] = {key: run["setup"][key] for key in ("env", "args", "settings", "profile")}
        outcome["new launches"] = launches
    return {"exit_code": answer.exit_code, "outcome": outcome, "shape": shape_of(found)}


def _without_port(launch):
    if "arguments" in launch:
        words = " ".join(launch["arguments"][1:])
        return launch | {"arguments": re.sub(r"--port \d+", "--port PORT", words)}
    return launch
