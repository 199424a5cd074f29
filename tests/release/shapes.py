"""Commands whose answers differ from one time to the next, so that only their keys and exit codes are held."""

from tests.release import stand_ins, workspaces
from tests.release.matching import shape_of
from tests.release.workspaces import SCRIPT, SWEEP

SESSIONS = {
    "scripts": (
        f"run {SCRIPT} --label first",
        f"run {SCRIPT} --env SPEED=crash",
        f"baseline save main {SCRIPT} --label saved",
        "baseline save adopted --from saved",
        "baseline remove adopted --yes",
        "logs first",
        "stop first",
        "resume first",
        "bundle first -o <ROOT>/first.tar.gz",
        "clean --keep 1 --dry-run",
        "clean --keep 1 --yes",
    ),
    "servers": (f"{SWEEP} --conc 1,2", "bench <URL> --conc 2 --isl 8 --osl 4 --requests 2"),
    "set-up": (
        "init",
        "skills install --project .",
        "skills list --project .",
        "skills uninstall --project .",
        "analyze square.json.gz graph.json.gz",
        "compare graph.json.gz square.json.gz",
        "doctor",
        "status no-such-batch",
        "run --no-such-flag",
    ),
}
LAUNCHING = ("run", "sweep", "bench", "baseline save main", "stop", "resume")


def answer(name, root):
    sandbox = workspaces.machine(root)
    stand_ins.furnish(sandbox)
    answers = {}
    with stand_ins.server(sandbox):
        for line in SESSIONS[name]:
            call = sandbox.run if line.startswith(LAUNCHING) else sandbox.ask
            done = call(f"--json {line}")
            answers[line] = {"exit_code": done.exit_code, "shape": shape_of(done.json)}
    answers.get("doctor", {}).pop("exit_code", None)  # it depends on this machine
    return answers
