"""Command lines that launch nothing, from dry_runs.yaml."""

import shlex

import yaml

from tests.release.sandbox import HERE, Sandbox, free_port

SPEC = yaml.safe_load((HERE / "dry_runs.yaml").read_text())
CASES = {line: group for group in SPEC["groups"] for line in group["lines"]}
assert len(CASES) == sum(len(group["lines"]) for group in SPEC["groups"]), "a line is there twice"


def sandbox_for(line, root):
    group = CASES[line]
    sandbox = Sandbox(root, group["cards"])
    sandbox.write(SPEC["files"] | group.get("files", {}))
    sandbox.env |= group.get("env", {})
    return sandbox


def answer(line, root):
    sandbox = sandbox_for(line, root)
    command = line.split()[0]
    if command in ("fit", "gpus"):
        return sandbox.ask(f"--json {line}").frozen()
    if command != "serve":
        return sandbox.ask(f"--json {line} --dry-run").frozen()
    port = free_port()  # it must be free, even in a dry run
    if "--print" not in line:
        return sandbox.ask(f"--json {line} --port {port} --dry-run").frozen()
    printed = sandbox.ask(f"--json {line} --port {port}").json
    server = _server_command(printed["format"], printed["text"])
    kept = {key: printed[key] for key in ("format", "choice", "warnings")}
    return {"exit_code": 0, "json": kept, "server_command": server}


def _server_command(form, text):
    """The rest of a printed set-up depends on the user and the port."""
    if form == "compose":
        words = yaml.safe_load(text)["services"]["engine"]["command"]
    else:
        words = shlex.split(text.replace("\\\n", ""))
    return shlex.join(words[words.index("--") + 1 :])
