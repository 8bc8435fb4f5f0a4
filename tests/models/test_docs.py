"""The manual's examples run, its commands parse, and its links lead somewhere."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

import fvlc_core as fvlc
from fvlc_core.cli.parser import build_parser
from fvlc_core.evaluation.tcav import draw_texture
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CONTRIBUTING = ROOT / "docs" / "contributing.md"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pytest.fixture
def readers_folder(zoo, fresh_home, tmp_path, monkeypatch):
    """With the files that the examples name, as few of each as will do."""
    for label, source in {"cat": "cat", "deer": "<b>moose"}.items():
        (tmp_path / "photos" / label).mkdir(parents=True)
        for photo in sorted((zoo / source).iterdir())[:3]:
            shutil.copy(photo, tmp_path / "photos" / label)
    (striped := tmp_path / "textures" / "striped").mkdir(parents=True)
    for number, image in enumerate(draw_texture("striped")[:10]):
        image.save(striped / f"{number}.png")
    (tmp_path / "concepts.txt").write_text("whiskers\nantlers\nfur\n")
    (tmp_path / "assets").symlink_to(ROOT / "assets")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if blocks(p, "py(?:thon)?") and p != CONTRIBUTING],
    ids=lambda p: p.stem,
)
def test_python_examples_run(page, readers_folder):
    names = {"fvlc": fvlc}
    for block in blocks(page, "py(?:thon)?"):
        exec(block, names)
    assert {"model", "report"} & set(names)


def test_the_contributors_two_files_are_all_that_it_takes(zoo, fresh_home, tmp_path):
    shutil.copytree(ROOT / "fvlc_core", tmp_path / "fvlc_core")
    for block in blocks(CONTRIBUTING, "python"):
        (tmp_path / block.splitlines()[0].removeprefix("# ")).write_text(block, "utf-8")
    photo = zoo / "cat" / "0.jpg"
    program = f"""
import fvlc_core as fvlc
from fvlc_core.cli.main import main
assert main(["train", {str(zoo)!r}, "--out", "near", "--method", "nearest-mean"]) == 0
assert 0 < fvlc.compare(fvlc.load("near"), {str(photo)!r}, fvlc.Perturbation("vignette")).tcpc < 1
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    model = fvlc.load("near")
    assert (model.card.method, model.explain([photo])[0].label) == ("nearest-mean", "cat")


def test_commands_parse():
    text = "".join(block for page in PAGES for block in blocks(page, "sh"))
    commands = re.findall(r"^(?:\.venv/bin/)?fvlc (.*)", text, re.M)
    assert len(commands) > 20
    for command in commands:
        assert build_parser().parse_args(shlex.split(command, comments=True)).module


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)
