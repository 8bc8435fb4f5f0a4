"""A real server and a real browser. Run as a module, it makes sure that Chromium is there."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect, sync_playwright

FVLC = Path(sys.executable).with_name("fvlc")
CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium")
FLAGS = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]

expect.set_options(timeout=30_000)


@contextmanager
def serve(command=(FVLC,), **options):
    """Yield the address of a dashboard on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = subprocess.Popen([*command, "serve", "--port", str(port), "--no-browser"], **options)
    try:
        deadline = time.monotonic() + 300
        while not listens(port):
            assert server.poll() is None and time.monotonic() < deadline, "The server did not start"
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait(30)


def listens(port, host="127.0.0.1"):
    with socket.socket() as client:
        return client.connect_ex((host, port)) == 0


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


def upload(page, data, name="IMG_0001.JPG"):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": data}
    page.locator("input[type=file]").set_input_files(file)


def phone_photo(image, size=(4032, 3024)):
    """The image as a phone saves it: 12 MP, grainy, on its side, with a place in its metadata."""
    large = image.resize(size, Image.Resampling.BICUBIC)
    grain = Image.effect_noise(size, 40).convert("RGB")
    exif, file = Image.Exif(), BytesIO()
    exif[0x0112] = 6
    exif.get_ifd(0x8825).update({1: "N", 2: (51.0, 30.0, 0.0)})
    Image.blend(large, grain, 0.1).rotate(90, expand=True).save(file, "JPEG", quality=92, exif=exif)
    return file.getvalue()


if __name__ == "__main__" and not CHROMIUM:
    subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)
