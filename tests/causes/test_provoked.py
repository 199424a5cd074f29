"""Failures that real software gives in a moment, so that they need no recording."""

import ssl
import subprocess
import sys
import threading
import traceback
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import HfApi, constants

from llmdyno.causes.diagnose import JobFacts, diagnose, is_transient


class Refusing(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(403)

    def log_message(self, *_):
        pass


@contextmanager
def hub(tls=None):
    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def failure_from(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def ask(address):
        with pytest.raises(Exception, match=r"403|CERTIFICATE") as raised:
            HfApi(endpoint=address, token=False).model_info("acme/typo")
        return diagnose("".join(traceback.format_exception(raised.value)), JobFacts(model="acme/typo"))

    return ask


def python(*arguments, cwd):
    command = [sys.executable, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, cwd=cwd)


def test_a_hub_that_refuses_a_mistyped_model(failure_from):
    with hub() as address:
        failure = failure_from(address)
    assert failure.cause == "model-not-found"
    assert "refused to show acme/typo. Check its spelling" in failure.advice


def test_a_hub_whose_certificate_is_not_trusted(failure_from, tmp_path):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=hub -keyout key -out cert"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with hub(tls) as address:
        failure = failure_from(address)
    assert failure.cause == "bad-certificate"
    assert "SSL_CERT_FILE" in failure.advice and not is_transient(failure)


def test_pip_that_finds_no_such_package(tmp_path):
    done = python("-m", "pip", "--isolated", "install", "--no-index", "--dry-run", "absent==1.2", cwd=tmp_path)
    failure = diagnose(done.stdout)
    assert failure.cause == "install-failed"
    assert "could not install absent==1.2" in failure.advice


@pytest.mark.parametrize("options", [[], ["-X", "faulthandler"]])
@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("ctypes.string_at(0)", "crashed"),
        ("os.abort()", "crashed"),
        ("os.kill(os.getpid(), 9)", "unknown"),
        ("ctypes.CDLL('libabsent.so.3')", "missing-library"),
        ("import absent", "missing-library"),
    ],
)
def test_a_script_that_dies(tmp_path, options, code, cause):
    no_core = "import ctypes, os, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    done = python("-S", *options, "-c", f"{no_core}; {code}", cwd=tmp_path)
    assert diagnose(done.stdout, JobFacts(exit_code=done.returncode)).cause == cause
