"""Downloads from a stand-in hub, directly and through a stand-in SOCKS proxy, all on loopback."""

import json
import os
import re
import shlex
import socket
import subprocess
from contextlib import contextmanager
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from select import select
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Thread

import open_clip
import pytest
import safetensors.torch
from huggingface_hub import close_session, constants
from tokenizers import Tokenizer, models, pre_tokenizers

from fvlc_core import FvlcError
from fvlc_core.cli.main import main
from fvlc_core.encoders.pretrained import weights_of
from tests.chromium import FVLC, free_port

ENCODER = "RN101:openai"  # No listed model uses it.
WEIGHTS = b"stand-in weights"


class Hub(BaseHTTPRequestHandler):
    """Gives each request the next of its server's `statuses`, and then the last for good."""

    def do_HEAD(self):
        statuses = self.server.statuses
        status = statuses.pop(0) if len(statuses) > 1 else statuses[0]
        content = self.content()
        self.send_response(status := 404 if content is None and status == 200 else status)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", sha256(content or b"").hexdigest())
        self.send_header("Content-Length", str(len(content or b"")))
        if status == 404:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.content() or b"")

    def content(self):
        """Every repository holds the server's `files`."""
        path, files = self.path.partition("?")[0], self.server.files
        if "/tree/" in path:
            listed = [{"type": "file", "path": n, "size": len(files[n]), "oid": n} for n in files]
            return json.dumps(listed).encode()
        if path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in files]
            return json.dumps({"id": "me/small", "sha": "0" * 40, "siblings": siblings}).encode()
        return files.get(path.rpartition("/")[2])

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
    files = {"open_clip_model.safetensors": WEIGHTS}
    with running(ThreadingHTTPServer, Hub, statuses=[200], files=files) as server:
        use_endpoint(monkeypatch, f"http://127.0.0.1:{server.server_port}")
        yield server
    close_session()


def failure(name=ENCODER):
    with pytest.raises(FvlcError) as caught:
        weights_of(name)
    [message] = str(caught.value).splitlines()
    return message


@pytest.mark.parametrize("scheme", ["socks5", "socks5h"])
def test_weights_come_through_a_socks_proxy(hub, monkeypatch, scheme):
    with running(ThreadingTCPServer, Socks, hub=hub.server_address, ports=[]) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{proxy.server_address[1]}")
        assert Path(weights_of(ENCODER)).read_bytes() == WEIGHTS
    assert set(proxy.ports) == {hub.server_port}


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


def small_clip():
    """A repository's files. As with SigLIP, the tokenizer is not one that open_clip ships."""
    sizes = {"width": 64, "layers": 4}
    text = {"vocab_size": 4, "context_length": 16, "heads": 1, "pool_type": "last", **sizes}
    config = {
        "embed_dim": 8,
        "vision_cfg": {"image_size": 32, "patch_size": 16, **sizes},
        "text_cfg": text | {"hf_tokenizer_name": "me/words"},
    }
    words = Tokenizer(models.WordLevel({"<pad>": 0, "<unk>": 1, "fur": 2, "sky": 3}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    about = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>"}
    weights = open_clip.CLIP(**config).state_dict()
    return {
        "open_clip_config.json": json.dumps({"model_cfg": config}).encode(),
        "open_clip_model.safetensors": safetensors.torch.save(weights),
        "tokenizer.json": words.to_str().encode(),
        "tokenizer_config.json": json.dumps(about).encode(),
    }


def test_the_command_that_a_failure_names_fetches_all_that_an_offline_run_needs(hub, zoo, tmp_path):
    name = "hf-hub:me/small"
    hub.files, hub.statuses = small_clip(), [503]
    command = re.search("`fvlc (.*?)`", failure(name))[1]
    hub.statuses = [200]
    assert main(shlex.split(command)) == 0

    hub.statuses = [503]
    (words := tmp_path / "words.txt").write_text("fur\nsky")
    cut_off = {"HF_HUB_CACHE": str(tmp_path), "HF_ENDPOINT": constants.ENDPOINT}
    check = [FVLC, "train", zoo, "--check", "--encoder", name, "--concepts", words]
    assert "sky" in subprocess.check_output(check, env=os.environ | cut_off, text=True)


def test_weights_in_a_folder_or_a_file_need_no_hub(hub, tmp_path_factory, capsys):
    hub.statuses = [503]
    folder = tmp_path_factory.mktemp("weights")  # Outside the hub's cache.
    for name, content in small_clip().items():
        (folder / name).write_bytes(content)
    [file] = folder.glob("*.safetensors")
    assert main(["download", f"local-dir:{folder}"]) == 0
    assert main(["download", f"RN50:{file}"]) == 2
    printed = capsys.readouterr()
    assert "is ready" in printed.out and "another network's weights" in printed.err
