"""`llmdyno analyze --open`: serve one trace on loopback, for Perfetto's page to fetch. Nothing is uploaded."""

import os
import secrets
import shutil
import signal
import tempfile
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer

from llmdyno.commands.browser import open_in_browser
from llmdyno.errors import HostError, InputError
from llmdyno.report.console import json_wanted, print_json, say
from llmdyno.traces.chrome import chrome_lines
from llmdyno.traces.locate import locate
from llmdyno.traces.reading import PYTORCH, read_trace
from llmdyno.traces.source import GZIP_MAGIC, open_file

PERFETTO = "https://ui.perfetto.dev"
FETCHABLE_PORT = 9001  # the one local port that Perfetto's content security policy lets it fetch from
# On any other port, this page embeds Perfetto and hands it the trace.
_PAGE = """<!doctype html><title>llmdyno trace</title><body style="margin:0">
<iframe src="ORIGIN/#!/" style="border:0;width:100vw;height:100vh;display:block"></iframe>
<script>
const viewer = document.querySelector("iframe").contentWindow;
const trace = fetch("NAME").then(response => response.arrayBuffer());
const ping = setInterval(() => viewer.postMessage("PING", "ORIGIN"), 100);
addEventListener("message", async function ready(event) {
  if (event.source !== viewer || event.data !== "PONG") return;
  clearInterval(ping);
  removeEventListener("message", ready);
  viewer.postMessage({perfetto: {buffer: await trace, title: "llmdyno trace"}}, "ORIGIN");
});
</script>"""


class _Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, port: int, file: Path) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        with open_file(file) as content:
            self.name = "trace.json.gz" if content.read(2) == GZIP_MAGIC else "trace.json"
        self.file = file
        self.root = f"/{secrets.token_hex(12)}/"  # other users of this machine cannot guess it


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        with suppress(ConnectionError):
            if self.path == self.server.root:
                page = _PAGE.replace("ORIGIN", PERFETTO).replace("NAME", self.server.name).encode()
                self._begin("text/html; charset=utf-8", len(page))
                self.wfile.write(page)
            elif self.path == self.server.root + self.server.name:
                with open_file(self.server.file) as file:
                    self._begin("application/octet-stream", os.fstat(file.fileno()).st_size)
                    shutil.copyfileobj(file, self.wfile)
            else:
                self.send_error(404)

    def do_OPTIONS(self) -> None:
        self._begin("text/plain", 0)

    def _begin(self, content_type: str, length: int) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(length))
        self.send_header("Access-Control-Allow-Origin", PERFETTO)
        self.send_header("Access-Control-Allow-Private-Network", "true")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        """Requests are not worth a line each."""


def _viewable(
    paths: list[Path], kind: str | None, rank: int | None, gpu: str | None, scratch: Path
) -> tuple[Path, Path]:
    """The chosen trace, and a file of it that Perfetto can read."""
    for path in locate(paths, kind, gpu=gpu).traces:
        trace = read_trace(path)
        if rank not in (None, trace.rank):
            continue
        if trace.format == PYTORCH and not (trace.cut_off or trace.repaired or trace.joined):
            return path, path
        with (converted := scratch / "trace.json").open("w", encoding="utf-8") as file:
            file.writelines(chrome_lines(trace))
        return path, converted
    raise InputError(
        f"{paths[0]}: there is no trace{'' if rank is None else f' of rank {rank}'} to open.", "Give a trace's path."
    )


def _listen(port: int | None, file: Path) -> _Server:
    try:
        return _Server(FETCHABLE_PORT if port is None else port, file)
    except OSError as error:
        if port is None:
            return _Server(0, file)
        raise HostError(
            f"--port: cannot listen on {port}: {error.strerror}.", "Choose another, or 0 for any."
        ) from None


def open_trace(
    paths: list[Path], kind: str | None, rank: int | None, port: int | None, browser: bool, gpu: str | None = None
) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a converted trace is removed
    with tempfile.TemporaryDirectory(prefix="llmdyno-") as scratch:
        path, file = _viewable(paths, kind, rank, gpu, Path(scratch))
        with _listen(port, file) as server, suppress(KeyboardInterrupt):
            port = server.server_address[1]
            page = f"http://127.0.0.1:{port}{server.root}"
            url = f"{PERFETTO}/#!/?url={page}{server.name}" if port == FETCHABLE_PORT else page
            if json_wanted():
                print_json({"trace_url": page + server.name, "url": url, "path": str(path)})
            say(f"Serving {path} at {page}{server.name}\nOpen {url}")
            if "SSH_CONNECTION" in os.environ:
                say(f"From your own machine, first run: ssh -L {port}:127.0.0.1:{port} THIS_HOST")
            say("Press Ctrl-C to stop.")
            if browser:
                threading.Thread(target=open_in_browser, args=(url,), daemon=True).start()
            server.serve_forever()
