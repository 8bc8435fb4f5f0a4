from functools import cache

import pytest

import fvlc_core as fvlc
from fvlc_core.encoders import pretrained
from tests import tiny

SQUARE_CONCEPTS = {label: [colour] for label, colour in tiny.CLASSES.items()}


@pytest.fixture(autouse=True)
def no_pretrained_weights(monkeypatch):
    def refuse(name, **changes):
        pytest.fail(f"A test that needs {name} belongs in tests/models.")

    monkeypatch.setattr(pretrained, "_open_clip_network", refuse)
    monkeypatch.setattr(pretrained, "_timm_network", refuse)


@pytest.fixture(scope="session")
def colours_table(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "concepts.csv"
    path.write_text("class,warm,alive,wet\ncherry,1,1,0\nleaf,0,1,0\nsea,0,0,1\n")
    return path


@pytest.fixture(scope="session")
def tiny_model(colours, home, tmp_path_factory):
    """The folder of a Label-free CBM with all three variants."""
    folder = tmp_path_factory.mktemp("runs") / "colours"
    fvlc.train(colours, out=folder, concepts=tiny.CONCEPTS, encoder="tiny", steps=5)
    return folder


@pytest.fixture(scope="session")
def squares(tmp_path_factory):
    return tiny.write_squares(tmp_path_factory.mktemp("squares"))


@pytest.fixture(scope="session")
def grounded_model(squares, home, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "squares"
    photos = squares / "photos"
    fvlc.train(photos, folder, "grounded", SQUARE_CONCEPTS, encoder="tiny-squares", steps=5)
    return folder


@pytest.fixture(scope="session")
def trained_by(tiny_model, grounded_model, colours, colours_table, tmp_path_factory):
    """From a built-in method's name to the folder of a model, which is trained once."""

    @cache
    def folder_of(method):
        if method in ("label-free", "grounded"):
            return tiny_model if method == "label-free" else grounded_model
        folder = tmp_path_factory.mktemp("runs") / method
        quick = {"cem_steps": 60} if method == "cem" else {}
        fvlc.train(colours, folder, method, concept_labels=colours_table, encoder="tiny", **quick)
        return folder

    return folder_of
