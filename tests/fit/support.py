import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from llmdyno.fit.devices import device_of_card
from llmdyno.fit.estimate import MemorySettings, estimate
from llmdyno.fit.model import describe
from llmdyno.hardware.cards import card_by_name
from llmdyno.hub.metadata import ModelFiles
from tests.fit.configs import CONFIGS


def model(config, **changes):
    return describe(ModelFiles("some/model", (CONFIGS[config] if isinstance(config, str) else config) | changes))


def device(name):
    return device_of_card(card_by_name(name))


def fit(config, card="mi300x", **setup):
    return estimate(model(config), device(card), MemorySettings(**setup))


def codes(result):
    return [warning["code"] for warning in result.warnings]


def safetensors_header(tensors):
    """The start of a file that holds {name: (dtype, bytes, shape)}."""
    header, offset = {"__metadata__": {"format": "pt"}}, 0
    for name, (dtype, size, shape) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, offset + size]}
        offset += size
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text


@contextmanager
def file_server(files):
    """Serves {path: bytes or a status} on loopback. Yields its address and the requests that it got."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, dict(self.headers)))
            body = files.get(self.path, 404)
            status, body = (body, b"") if isinstance(body, int) else (200, body)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
