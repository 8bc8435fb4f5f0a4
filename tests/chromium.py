"""A real server and a real browser. Run as a module, it makes sure that Chromium is there."""

import csv
import os
import re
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
BROWSERS = "chromium-headless-shell", "chromium"  # The first takes a quarter less time.
CHROMIUM = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, BROWSERS)), None)
TOKEN = "the-owner-of-this-test"
FLAGS = ["--disable-gpu", "--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]

PATIENCE = 90_000

expect.set_options(timeout=PATIENCE)


@contextmanager
def serve(command=(FVLC,), flags=(), env=os.environ, **options):
    """Yield the address of a dashboard on loopback, whose owner has `TOKEN`."""
    port = free_port()
    command = [*command, "serve", "--port", str(port), "--no-browser", *flags]
    server = subprocess.Popen(command, env={"FVLC_TOKEN": TOKEN, **env}, **options)
    try:
        deadline = time.monotonic() + 300
        while not listens(port):
            assert server.poll() is None and time.monotonic() < deadline, "The server did not start"
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait(30)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listens(port, host="127.0.0.1"):
    with socket.socket() as client:
        return client.connect_ex((host, port)) == 0


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


def headline(page):
    return page.locator(".lead h1").first


def go_to(page, title):
    page.get_by_test_id("stTopNavLink").filter(has_text=title).click()


def open_page(page, title):
    """By the links at its foot, which a phone has too."""
    settle(page)
    page.locator(".st-key-other-pages").get_by_role("link", name=title).click()
    expect(page.locator(".st-key-other-pages").get_by_role("link", name=title)).to_have_count(0)


def settle(page):
    expect(page.locator(".st-key-other-pages")).to_be_attached()
    expect(page.locator(".connection")).to_be_attached()
    page.wait_for_timeout(300)
    expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")


def saved(page, button, role="button"):
    with page.expect_download() as download:
        page.get_by_role(role, name=button).click()
    return download.value.path().read_bytes()


def rows_of(data):
    assert data.startswith(b"\xef\xbb\xbf")
    return list(csv.DictReader(data.decode("utf-8-sig").splitlines()))


def pick(page, label, option, closing=True):
    page.get_by_role("combobox", name=re.compile(label)).click()
    page.keyboard.type(option)
    page.get_by_role("option", name=option).first.click()
    if closing:  # It would also clear a box that may be empty.
        page.keyboard.press("Escape")


def upload(page, data, name="IMG_0001.JPG"):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": data}
    page.locator("input[type=file]").first.set_input_files(file)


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
