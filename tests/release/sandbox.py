"""A made-up machine in one folder, on which the recorder and the tests run the same command lines."""

import io
import json
import lzma
import os
import runpy
import shlex
import socket
import subprocess
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pytest

import llmdyno
from tests.support.sysroot import make_sysroot

HERE = Path(__file__).resolve().parent
FROZEN = HERE / "format1"
CHECKOUT = Path(llmdyno.__file__).resolve().parents[2]


@dataclass
class Answer:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.stdout, f"exit {self.exit_code} with no JSON\n{self.stderr}"
        return json.loads(self.stdout)

    def frozen(self):
        return {"exit_code": self.exit_code, "json": self.json}


def frozen_file(name):
    data = (FROZEN / name).read_bytes()
    return json.loads(lzma.decompress(data) if name.endswith(".xz") else data)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Sandbox:
    """Command lines, files and answers say <ROOT> for its folder, and <CHECKOUT> for that of the code under test."""

    def __init__(self, root, cards=()):
        self.root = root.resolve()
        self.workspace = self.root / "workspace"
        self.workspace.mkdir(parents=True, exist_ok=True)
        self.places = {"<ROOT>": str(self.root), "<CHECKOUT>": str(CHECKOUT)}
        make_sysroot(self.root / "sysroot", list(cards))
        self.env = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": str(CHECKOUT / "src"),
            "HOME": str(self.root / "home"),
            "LANG": "C.UTF-8",
            "LLMDYNO_WORKSPACE": str(self.workspace),
            "LLMDYNO_SYSROOT": str(self.root / "sysroot"),
            "LLMDYNO_LEASE_DIR": str(self.root / "leases"),
            "LLMDYNO_RECIPES_URL": "",
            "DOCKER_HOST": f"unix://{self.root}/no-docker.sock",
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "VLLM_NO_USAGE_STATS": "1",
            "VLLM_HOST_IP": "127.0.0.1",
            "SGLANG_HOST_IP": "127.0.0.1",
        }

    def fill_in(self, text):
        for placeholder, value in self.places.items():
            text = text.replace(placeholder, value)
        return text

    def blank_out(self, text):
        for placeholder, value in self.places.items():
            text = text.replace(value, placeholder)
        return text

    def write(self, files):
        """Files of the workspace, each a text or data. JSON is YAML too."""
        for name, content in files.items():
            path = self.workspace / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(self.fill_in(content if isinstance(content, str) else json.dumps(content, indent=1)))

    @contextmanager
    def entered(self):
        with patch.dict(os.environ, self.env, clear=True), pytest.MonkeyPatch.context() as changes:
            changes.chdir(self.workspace)
            yield

    def ask(self, line):
        """Run a command that launches nothing. It runs in this process, which saves its start-up."""
        stdout, stderr, exit_code = io.StringIO(), io.StringIO(), 0
        arguments = ["llmdyno", *shlex.split(self.fill_in(line))]
        with self.entered(), patch.object(sys, "argv", arguments), redirect_stdout(stdout), redirect_stderr(stderr):
            try:
                runpy.run_module("llmdyno", run_name="__main__")
            except SystemExit as ended:
                exit_code = ended.code or 0
        return Answer(exit_code, self.blank_out(stdout.getvalue()), self.blank_out(stderr.getvalue()))

    def start(self, line):
        command = [sys.executable, "-m", "llmdyno", *shlex.split(self.fill_in(line))]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, env=self.env, cwd=self.workspace, text=True, **pipes)

    def run(self, line):
        """Run a command in a process of its own."""
        with self.start(line) as process:
            try:
                stdout, stderr = process.communicate()
            finally:
                process.terminate()
        assert "Traceback (most recent call last)" not in stderr, stderr
        return Answer(process.returncode, self.blank_out(stdout), self.blank_out(stderr))
