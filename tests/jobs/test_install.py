"""The product, installed away from the checkout. It borrows this environment's dependencies."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from zipfile import ZipFile

import pytest
from playwright.sync_api import expect

from tests.chromium import serve
from tests.conftest import GALLERY, ROOT


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed to a repository of its own."""
    copy = tmp_path_factory.mktemp("repository")
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@localhost"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test"]):
        subprocess.run([*git, *command], cwd=copy, check=True)
    return copy


@pytest.fixture(scope="module")
def wheel(repository):
    subprocess.run([sys.executable, "-m", "build", "--wheel"], cwd=repository, check=True)
    return next((repository / "dist").glob("*.whl"))


def test_the_wheel_adds_only_fvlc_names(wheel):
    assert all(name.startswith("fvlc") for name in ZipFile(wheel).namelist())


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_explains_and_serves(source, wheel, repository, tmp_path, page):
    venv.create(tmp_path / "env", symlinks=True)
    python, fvlc = tmp_path / "env/bin/python", tmp_path / "env/bin/fvlc"
    away = {"cwd": tmp_path, "env": {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}}
    package = wheel if source == "wheel" else f"git+{repository.as_uri()}"
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", package],
        check=True,
        **away,
    )
    # A path in a .pth file is searched, but its own .pth files, and so the checkout, are not.
    [packages] = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    [answer] = json.loads(
        subprocess.check_output([fvlc, "explain", GALLERY / "cat.jpg", "--json"], **away)
    )
    assert answer["label"] == "cat"
    for name in ("photos/credits.toml", "studies/methods.json", "validation/birds.safetensors"):
        assert (packages / "fvlc_assets" / name).is_file()
    if source == "wheel":  # Git's is built into the same wheel, and a server is slow to start.
        with serve([fvlc], **away) as url:
            page.goto(f"{url}/intervene")
            expect(page.locator(".verdict")).to_have_text("cat")
