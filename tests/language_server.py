"""Two OpenAI-compatible servers on loopback: a scripted one, and a real one with a small model."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

from huggingface_hub import snapshot_download

from tests.chromium import listens

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def completion(text, finish_reason="stop"):
    message = {"role": "assistant", "content": text}
    return 200, {"choices": [{"message": message, "finish_reason": finish_reason}]}, {}


@contextmanager
def scripted_server():
    """Records `requests`, and answers each with `reply(question)`: a status, body and headers."""
    script = SimpleNamespace(requests=[], reply=lambda question: completion("- fur"))

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            script.requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=sent))
            status, body, headers = script.reply(sent["messages"][-1]["content"])
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        # A client that has given up is no fault of the server's.
        server.handle_error = lambda *arguments: None
        script.url = f"http://127.0.0.1:{server.server_port}/v1"
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield script
        finally:
            server.shutdown()


@contextmanager
def real_server(folder):
    """Yield the address of `transformers serve`, and the name of its model, set up in `folder`."""
    download = Path(snapshot_download(SMALL_MODEL, allow_patterns=["*.json", "*.safetensors"]))
    for file in download.iterdir():
        if file.name != "generation_config.json":
            (folder / file.name).symlink_to(file)
    # A model this small can repeat itself for a minute, so it is urged to end after 24 tokens.
    generation = json.loads((download / "generation_config.json").read_text())
    generation |= {"do_sample": False, "exponential_decay_length_penalty": [24, 1.5]}
    (folder / "generation_config.json").write_text(json.dumps(generation))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", folder]
    command += ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu", "--dtype", "float32"]
    # One thread, since two crawl when another program has one of the cores.
    quiet = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    server = subprocess.Popen(command, env=os.environ | quiet)
    try:
        deadline = time.monotonic() + 300
        while not listens(port):
            assert server.poll() is None and time.monotonic() < deadline, "The server did not start"
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/v1", str(folder)
    finally:
        server.terminate()
        server.wait(30)
