"""A server on a host, through the tunnel."""

import ctypes
import http.client
import json
import re
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from llmdyno.commands.run import plan_run
from llmdyno.errors import DynoError
from llmdyno.execute.runtimes import Runtimes
from llmdyno.execute.runtimes.base import Launch
from llmdyno.execute.runtimes.docker import container_name
from llmdyno.execute.sites.ssh_link import link_to
from llmdyno.execute.sites.tunnel import close_tunnel, open_tunnel
from llmdyno.plan.options import LaunchOptions
from llmdyno.plan.setup import Setup
from llmdyno.results.store import new_batch_id
from llmdyno.worker.load.target import parse_url
from llmdyno.workloads.options import WorkOptions
from tests.support.batches import wait_for, write
from tests.support.cli import llmdyno, llmdyno_json

pytestmark = [pytest.mark.cluster, pytest.mark.docker]
SERVER = """
    import http.server
    open("hello", "w").write("hello" * 100_000)
    http.server.ThreadingHTTPServer.request_queue_size = 64
    http.server.ThreadingHTTPServer(("", {port}), http.server.SimpleHTTPRequestHandler).serve_forever()
"""
# As much of vLLM as `serve` needs to call it ready.
STAND_IN = """
    import http.server, json, socketserver, sys

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            words = open(sys.argv[2] + "/words.txt").read()
            body = json.dumps({"data": [{"id": "model"}], "choices": [{"text": words}]}).encode()
            self.send_response_only(200)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

    if "--uds" in sys.argv:
        socketserver.ThreadingUnixStreamServer(sys.argv[sys.argv.index("--uds") + 1], Handler).serve_forever()
"""
TINY = {"model_type": "llama", "hidden_size": 64, "intermediate_size": 64, "vocab_size": 64}
TINY |= {"num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": 2048}


def pump(source, target):
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def listen_among(hosts, port):
    def listen():
        with open(hosts.namespace) as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
        return socket.create_server(("127.0.0.1", port))

    with ThreadPoolExecutor(1) as own_thread:
        return own_thread.submit(listen).result()


@contextmanager
def shown_to(hosts, port):
    """The hosts share this machine's Docker, which publishes outside their namespace. This brings one port in."""

    def relay():
        with suppress(OSError):
            while client := listener.accept()[0]:
                server = socket.create_connection(("127.0.0.1", port))
                for pair in ((client, server), (server, client)):
                    threading.Thread(target=pump, args=pair, daemon=True).start()

    listener = listen_among(hosts, port)
    threading.Thread(target=relay, daemon=True).start()
    with listener:
        yield
        listener.shutdown(socket.SHUT_RDWR)


def answers(port):
    with suppress(OSError, http.client.HTTPException):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        connection.request("GET", "/hello")
        return connection.getresponse().read() == b"hello" * 100_000
    return False


def keeper_of(port):
    [pid] = {c.pid for c in psutil.net_connections("tcp") if c.laddr.port == port and c.status == psutil.CONN_LISTEN}
    return psutil.Process(pid)


def test_a_server_is_reached_here_through_drops_until_it_is_removed(hosts, python_image, workspace, runner):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    write(workspace / ".config/gpus.yaml", "gpus: [{name: Far, device: cpu, host: 'ssh://b'}]")
    choice = WorkOptions(runner=runner(SERVER.format(port=port)))
    _, plan = plan_run(["m"], LaunchOptions(Setup(image=python_image)), [choice])
    job = replace(plan.jobs[0], publish=("127.0.0.1", port))
    runtime, batch = Runtimes(plan.folders).of(job), new_batch_id()
    launch = Launch(f"{batch}-1", batch, job, "serve", job.points, runtime.prepare(job, None))
    handle = runtime.handle(launch)
    try:
        runtime.start(launch, handle)
        [container] = json.loads(subprocess.check_output(["docker", "inspect", container_name(handle)]))
        [published] = container["NetworkSettings"]["Ports"][f"{port}/tcp"]
        assert published["HostIp"] == "127.0.0.1"
        with shown_to(hosts, int(published["HostPort"])):
            link_to("ssh://b").drop()  # as when the command has ended
            wait_for(lambda: answers(port))
            before = hosts.logins("b")
            with ThreadPoolExecutor(16) as pool:  # more than sshd's ten sessions
                assert all(pool.map(answers, [port] * 16)) and hosts.logins("b") == before

            for ssh in keeper_of(port).children():
                with suppress(psutil.NoSuchProcess):
                    ssh.kill()
            wait_for(lambda: answers(port))

            keeper_of(port).kill()  # as in a restart of this machine
            wait_for(lambda: not answers(port))
            assert runtime.poll(handle) is None and answers(port)
    finally:
        runtime.remove(handle)

    socket.create_server(("127.0.0.1", port)).close()


def test_each_end_learns_when_the_other_has_closed(hosts, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "json.py", "raise SystemExit('a module of the user')").parent)
    with socket.create_server(("127.0.0.1", 0)) as free:
        here = free.getsockname()
    with listen_among(hosts, 0) as server:
        open_tunnel(tmp_path / "tunnel", here, "ssh://a", server.getsockname()[1], str(tmp_path))
        try:
            for closer in (0, 1):
                with socket.create_connection(here) as client, server.accept()[0] as served:
                    ends = client, served
                    ends[closer].sendall(b"all")
                    ends[closer].shutdown(socket.SHUT_WR)
                    ends[1 - closer].settimeout(60)
                    assert ends[1 - closer].makefile("rb").read() == b"all"
        finally:
            close_tunnel(tmp_path / "tunnel")


def test_a_port_that_is_taken_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(DynoError, match="already in use"):
        open_tunnel(tmp_path / "tunnel", taken.getsockname(), "ssh://dead", 9, "launch")
    close_tunnel(tmp_path / "tunnel")


def test_serve_gives_a_url_of_this_machine(hosts, vllm_image, workspace):
    write(workspace / ".config/gpus.yaml", "gpus: [{name: Far, device: cpu, host: 'ssh://a'}]")
    write(workspace / "scripts/container/vllm/entrypoints/cli/main.py", STAND_IN)
    write(workspace / "scripts/container/vllm/__init__.py", "")
    write(workspace / "model/config.json", json.dumps(TINY))
    write(workspace / "model/words.txt", "from the copied folder")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["--docker-image", vllm_image, "--env", "PYTHONPATH=/workspace/scripts", "--port", port]

    served = llmdyno_json("serve", workspace / "model", *flags, "--arg=--load-format dummy")

    try:
        label = f"label=llmdyno.batch={served['batch']}"
        ports = subprocess.check_output(["docker", "ps", "--filter", label, "--format", "{{.Ports}}"], text=True)
        with shown_to(hosts, int(re.match(r"127\.0\.0\.1:(\d+)", ports)[1])):
            key = Path(served["key_file"]).read_text().strip()
            owner, stranger = (parse_url(served["url"], tried)[0] for tried in (key, "wrong"))
            status, text = owner.call("POST", "/v1/completions", {"prompt": "a"}, 60)
            assert status == 200 and "from the copied folder" in text
            assert stranger.call("POST", "/v1/completions", {"prompt": "a"}, 60)[0] == 401
    finally:
        llmdyno("stop", served["batch"])
    assert served["url"] == f"http://127.0.0.1:{port}/v1" and not answers(port)
