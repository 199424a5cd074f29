"""Tab, pressed in real shells."""

import json
import os
import pty
import select
import shlex
import shutil
import subprocess
import time

import pytest

from llmdyno.cli.completer import FILES, FOLDERS, offers, split
from llmdyno.cli.main import COMMANDS
from llmdyno.config.runtimes import RUNTIMES
from llmdyno.execute.runtimes.slurm.slots import CONTAINERS
from llmdyno.plan.options import PROFILES
from llmdyno.worker.engines import ENGINES
from llmdyno.worker.protocol import PROMPT_KINDS
from tests.support.batches import list_models, write
from tests.support.cli import COMMAND, llmdyno, missing

SHELLS = {
    "bash": (["--norc", "-i"], 'eval "$(llmdyno completion bash)"'),
    "zsh": (["-f", "-i"], 'autoload -Uz compinit; compinit -uD; eval "$(llmdyno completion zsh)"'),
    "fish": (["--no-config", "-i"], "llmdyno completion fish | source"),
}
TYPED = {
    "llmdyno res\tnight\t": ["resume", "nightly: it's $(one)"],
    "llmdyno run org/\t--gpu RX\t--profile=ro\t": ["run", "org/model", "--gpu", "RX 9070 XT", "--profile=rocprof"],
    'llmdyno run --gpu "RX 9\t': ["run", "--gpu", "RX 9070 XT"],
    "llmdyno stop nightly:\t": ["stop", "nightly: it's $(one)"],
    "llmdyno run --juni\tou\t--summary=ou\t": ["run", "--junit", "out.xml", "--summary=out.xml"],
}


@pytest.fixture
def furnished(workspace, cards):
    cards("9070xt")
    list_models(workspace, {"name": "org/model"})
    write(workspace / ".logs/.batches/20260101-000000-abc/summary.json", json.dumps({"label": "nightly: it's $(one)"}))
    write(workspace / "out.xml", "")
    return workspace


def offered(line):
    return set(offers(split(line)[1:])[0])


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_flags_names_and_files(shell, furnished, tmp_path):
    if not shutil.which(shell):
        missing(shell)
    heard = tmp_path / "heard"
    program = f"""\
        #!/bin/sh
        case $1 in __complete | completion) exec {shlex.join(COMMAND)} "$@" ;; esac
        printf '%s\\n' "$@" > {heard}.part && mv {heard}.part {heard}
        """
    write(tmp_path / "bin/llmdyno", program).chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "HOME": str(tmp_path), "TERM": "vt100"}
    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)

    def enter(keys):
        os.write(keyboard, f"{keys}\r".encode())
        screen, deadline = b"", time.monotonic() + 60
        while not heard.exists() or select.select([keyboard], [], [], 0.2)[0]:
            assert time.monotonic() < deadline, screen
            screen += os.read(keyboard, 4096) if select.select([keyboard], [], [], 0.05)[0] else b""
        words = heard.read_text().splitlines()
        heard.unlink()
        return words

    flags, set_up = SHELLS[shell]
    with subprocess.Popen(["setsid", "--ctty", shell, *flags], env=env, cwd=furnished, **streams) as process:
        try:
            enter(f"{set_up}; llmdyno ready")
            assert {keys: enter(keys) for keys in TYPED} == TYPED
        finally:
            process.kill()
            os.close(keyboard)
            os.close(terminal)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("llmdyno ", COMMANDS),
        ("llmdyno --json --workspace . ", COMMANDS),
        ("llmdyno --workspace ", [FOLDERS]),
        ("llmdyno run --runtime ", RUNTIMES),
        ("llmdyno sweep --profile=", PROFILES),
        ("llmdyno run --engine ", ENGINES),
        ("llmdyno run --container ", CONTAINERS),
        ("llmdyno run --type ", PROMPT_KINDS),
        ("llmdyno run --repeat ", []),
        ("llmdyno run --dry-run --gpu cpu ", ["org/model", FOLDERS]),
        ("llmdyno baseline ", ["save", "list", "show", "remove"]),
        ("llmdyno baseline save main --gpu ", ["RX 9070 XT", "cpu"]),
        ("llmdyno explain ", ["20260101-000000-abc", "nightly: it's $(one)", FILES]),
        ("llmdyno stop nightly ", []),
        ("llmdyno nothing ", []),
    ],
)
def test_what_is_offered(furnished, line, expected):
    assert offered(line) == set(expected)


def test_sweeps_and_cards_are_offered_by_name(furnished):
    write(furnished / "yaml/sweeps/own.yaml", "sweeps: {mine: {conc: 1}}")

    assert {"mine", "quick"} <= offered("llmdyno sweep ")
    assert "MI300X" in offered("llmdyno fit m --gpu ")


def test_a_broken_file_is_left_for_the_command_to_report(workspace):
    write(workspace / "yaml/models.yaml", "models: [")

    done = llmdyno("__complete", "llmdyno run ")

    assert (done.stdout, done.stderr) == (f"{FOLDERS}\n", "")


def test_the_shell_is_the_users_own_unless_it_is_named():
    assert "compdef" in llmdyno("completion", env={"SHELL": "/usr/bin/zsh"}).stdout
    assert "Did you mean 'fish'?" in llmdyno("completion", "fsh", code=2).stderr


def test_show_is_offered_batches_labels_baselines_and_files(furnished, monkeypatch, tmp_path):
    monkeypatch.setenv("LLMDYNO_BASELINE_DIR", str(tmp_path / "baselines"))
    (tmp_path / "baselines/main/000001-x").mkdir(parents=True)
    assert offered("llmdyno show ") == {"20260101-000000-abc", "nightly: it's $(one)", "main", FILES}
