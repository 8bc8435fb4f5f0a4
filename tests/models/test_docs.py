"""The manual's examples run, its commands parse, and its links lead somewhere."""

import doctest
import inspect
import re
import shlex
import shutil
from unittest.mock import patch

import pytest
import torch

import fvlc_core as fvlc
from fvlc_core.cli.parser import build_parser
from fvlc_core.evaluation.tcav import draw_texture
from fvlc_core.stability import perturbations
from fvlc_core.training import methods
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
METHODS_OF_A_MODEL = ["preprocess", "explain", "activations", "add_adapter", "save"]
PUBLIC = {name: getattr(fvlc, name) for name in set(fvlc.__all__) - {"FvlcError", "Model"}}
PUBLIC |= {name: getattr(fvlc.Model, name) for name in METHODS_OF_A_MODEL}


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
    # What the examples register must not reach other tests.
    with patch.dict(perturbations.KINDS), patch.dict(methods._registered):
        yield


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "py(?:thon)?")], ids=lambda page: page.stem
)
def test_python_examples_run(page, readers_folder):
    names = {"fvlc": fvlc}
    for block in blocks(page, "py(?:thon)?"):
        exec(block, names)
    assert {"model", "report"} & set(names)


@pytest.mark.parametrize("name", sorted(PUBLIC))
def test_a_public_function_gives_its_arguments_and_an_example(name):
    function = PUBLIC[name]
    described = re.findall(r"^    \**(\w+):", inspect.getdoc(function), re.M)
    assert set(inspect.signature(function).parameters) - {"self"} <= set(described)
    assert ">>> " in function.__doc__


@pytest.mark.parametrize(
    "name", ["load", "ask", "compare", "Perturbation", "make_encoder", *METHODS_OF_A_MODEL]
)
def test_the_examples_in_docstrings_give_what_they_show(name, readers_folder):
    names, runner = {"fvlc": fvlc, "torch": torch}, doctest.DocTestRunner()
    [example] = doctest.DocTestFinder(recurse=False).find(PUBLIC[name], name, globs=names)
    assert runner.run(example) == (0, len(example.examples))


def test_commands_parse():
    text = "".join(block for page in PAGES for block in blocks(page, "sh"))
    commands = re.findall(r"^(?:\.venv/bin/)?fvlc (.*)", text, re.M)
    assert len(commands) > 20
    for command in commands:
        assert build_parser().parse_args(shlex.split(command, comments=True)).command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)
