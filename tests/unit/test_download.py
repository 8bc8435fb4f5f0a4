"""Downloads from a stand-in hub, directly and through a stand-in SOCKS proxy, all on loopback."""

import os
import re
import shlex
import socket
from contextlib import contextmanager
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from select import select
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Thread

import pytest
from huggingface_hub import close_session, constants

from fvlc_core import FvlcError
from fvlc_core.cli.main import main
from fvlc_core.encoders.pretrained import weights_of
from tests.chromium import free_port

ENCODER = "RN101:openai"  # No listed model uses it.
WEIGHTS = b"stand-in weights"


class Hub(BaseHTTPRequestHandler):
    """Gives each request the next of its server's `statuses`, and then the last for good."""

    def do_HEAD(self):
        statuses = self.server.statuses
        self.send_response(status := statuses.pop(0) if len(statuses) > 1 else statuses[0])
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", sha256(WEIGHTS).hexdigest())
        self.send_header("Content-Length", str(len(WEIGHTS)))
        if status == 404:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(WEIGHTS)

    def log_message(self, *_):
        pass


class Socks(StreamRequestHandler):
    """SOCKS 5 with no password. Whatever address is asked for, it connects only to the hub."""

    def handle(self):
        read, client = self.rfile.read, self.connection
        read(read(2)[1])
        client.sendall(b"\5\0")
        read(4 if read(4)[3] == 1 else read(1)[0])
        self.server.ports.append(int.from_bytes(read(2)))
        client.sendall(b"\5\0\0\1" + bytes(6))
        with socket.create_connection(self.server.hub) as hub:
            while data := (source := select([client, hub], [], [])[0][0]).recv(2**16):
                (hub if source is client else client).sendall(data)


@contextmanager
def running(kind, handler, **state):
    with kind(("127.0.0.1", 0), handler) as server:
        vars(server).update(state, daemon_threads=True)
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def use_endpoint(monkeypatch, url):
    """What HF_ENDPOINT would do, had it been set before the hub's client was imported."""
    monkeypatch.setattr(constants, "ENDPOINT", url)
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", url)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    close_session()  # A client reads the proxy's variables when it is made.
    with running(ThreadingHTTPServer, Hub, statuses=[200]) as server:
        use_endpoint(monkeypatch, f"http://127.0.0.1:{server.server_port}")
        yield server
    close_session()


def failure():
    with pytest.raises(FvlcError) as caught:
        weights_of(ENCODER)
    [message] = str(caught.value).splitlines()
    return message


@pytest.mark.parametrize("scheme", ["socks5", "socks5h"])
def test_weights_come_through_a_socks_proxy(hub, monkeypatch, scheme):
    with running(ThreadingTCPServer, Socks, hub=hub.server_address, ports=[]) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{proxy.server_address[1]}")
        assert Path(weights_of(ENCODER)).read_bytes() == WEIGHTS
    assert set(proxy.ports) == {hub.server_port}


def test_the_command_that_a_failure_names_fetches_what_was_missing(hub):
    hub.statuses = [503]
    command = re.search("`fvlc (.*?)`", failure())[1]
    hub.statuses = [200]
    assert main(shlex.split(command)) == 0
    hub.statuses = [503]
    assert Path(weights_of(ENCODER)).read_bytes() == WEIGHTS


@pytest.mark.parametrize(
    ("statuses", "cause"),
    [
        ([403], "403 Forbidden"),
        ([200, 403], "403 Forbidden"),
        ([404], "it has no timm/resnet101_clip.openai/open_clip_model.safetensors"),
    ],
)
def test_a_failure_gives_the_hubs_answer_and_no_password(hub, monkeypatch, statuses, cause):
    hub.statuses = statuses
    use_endpoint(monkeypatch, f"http://me:hunter2@127.0.0.1:{hub.server_port}")
    message = failure()
    assert cause in message and f"from http://127.0.0.1:{hub.server_port}" in message
    assert "hunter2" not in message and "proxy" not in message


@pytest.mark.parametrize(("scheme", "cause"), [("socks5", "refused"), ("socks4", "Unknown scheme")])
def test_a_failure_at_the_proxy_gives_the_cause(hub, monkeypatch, scheme, cause):
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://me:hunter2@127.0.0.1:{free_port()}")
    message = failure()
    assert cause in message and "A proxy is set" in message and "hunter2" not in message
