"""`fvlc reproduce`, on tiny sets in the standard layouts."""

import json
import pickle
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torchvision

import fvlc_core as fvlc
from fvlc_core.cli.main import main
from fvlc_core.data.datasets import read_dataset
from fvlc_core.data.images import Preprocessing
from fvlc_core.encoders import pretrained
from fvlc_core.evaluation import charts, experiment, reproduce
from fvlc_core.training.methods import label_free
from fvlc_core.training.solvers import ElasticNet
from tests import tiny

CONCEPTS = [f"a large {colour} thing" for colour in tiny.CONCEPTS]
OPTIONS = {"concepts": CONCEPTS, "backbone": "cropping", "teacher": "tiny", "seeds": 1}


def cropping():
    """A backbone that reads no text, and crops as timm's do."""
    return pretrained.as_encoder(tiny.network(1), Preprocessing(tiny.SIDE, crop_ratio=0.8))


@pytest.fixture(autouse=True)
def short_fits(monkeypatch):
    monkeypatch.setattr(experiment, "STEPS", 1)
    monkeypatch.setattr(experiment, "ElasticNet", partial(ElasticNet, max_steps=20))
    monkeypatch.setattr(reproduce, "ABLATIONS", [(1,)])
    monkeypatch.setattr(label_free, "PROJECTION_STEPS", 50)
    monkeypatch.setattr(label_free, "PROJECTION_LEARNING_RATE", 0.1)
    monkeypatch.setattr(charts, "charts_of", lambda table: {})  # Saving each takes a second.
    monkeypatch.setitem(pretrained._registered, "cropping", cropping)
    monkeypatch.setitem(
        experiment.PRESETS, "cub", replace(experiment.PRESETS["cub"], presence_cutoff=0.1)
    )


@pytest.fixture(scope="module")
def cub(zoo, tmp_path_factory):
    root, names = tmp_path_factory.mktemp("cub") / "CUB_200_2011", []
    for number, source in enumerate(sorted(zoo.iterdir()), 1):
        folder = shutil.copytree(source, root / "images" / f"00{number}.Some_Bird_{number}")
        names += [f"{folder.name}/{photo}.jpg" for photo in range(10)]
    names.append("200.Absent_Bird/0.jpg")
    (root / "images.txt").write_text("".join(f"{i} {name}\r\n" for i, name in enumerate(names)))
    (root / "train_test_split.txt").write_text(
        "".join(f"{i} {int(i % 10 > 1)}\n" for i in range(31))
    )
    return root.parent


def listing(folder):
    dataset = read_dataset(folder)
    assert not dataset.skipped
    return [(example.label, example.split) for example in dataset.examples]


def test_cub_is_read_in_its_own_layout(cub):
    found = listing(cub)
    assert (len(found), found.count(("Some Bird 2", "test"))) == (30, 2)


def test_an_empty_index_never_turns_test_photos_into_training_ones(cub, tmp_path):
    copy = shutil.copytree(cub, tmp_path / "copy")
    (copy / "CUB_200_2011" / "images.txt").write_text("")
    with pytest.raises(fvlc.FvlcError, match="incomplete"):
        read_dataset(copy)


def test_places365_is_read_in_its_own_layout(zoo, tmp_path):
    shutil.copytree(zoo / "cat", tmp_path / "data_256" / "b" / "bakery" / "shop")
    shutil.copytree(zoo / "=rocket", tmp_path / "val_256")
    (tmp_path / "categories_places365.txt").write_text("/a/art_school 0\n/b/bakery/shop 1")
    (tmp_path / "places365_train_standard.txt").write_text("/b/bakery/shop/0.jpg 1\n")
    (tmp_path / "places365_val.txt").write_text("3.jpg 0\n")
    assert listing(tmp_path) == [("bakery shop", "train"), ("art school", "test")]
    (tmp_path / "places365_val.txt").write_text("3.jpg 7\n")
    with pytest.raises(fvlc.FvlcError, match="damaged"):
        listing(tmp_path)


def test_cifar_is_read_from_its_batches_but_only_from_the_real_ones(tmp_path, monkeypatch):
    root, rng = tmp_path / "cifar-100-python", np.random.default_rng(0)
    root.mkdir()
    images = rng.integers(256, size=(2, 2, 3072), dtype=np.uint8)
    for name, content in {
        "train": {"data": images[0], "fine_labels": [1, 0]},
        "test": {"data": images[1], "fine_labels": [0, 0]},
        "meta": {"fine_label_names": ["apple", "bee"]},
    }.items():
        (root / name).write_bytes(pickle.dumps(content))
    with pytest.raises(fvlc.FvlcError, match="damaged"):
        listing(tmp_path)
    monkeypatch.setattr(torchvision.datasets.cifar, "check_integrity", lambda *_: True)
    assert listing(root) == [("bee", "train"), ("apple", "train"), *[("apple", "test")] * 2]
    first = fvlc.read_image(read_dataset(tmp_path).examples[0].photo.path)
    assert np.array_equal(first, images[0, 0].reshape(3, 32, 32).transpose(1, 2, 0))


def test_an_interrupted_run_resumes(cub, tmp_path, monkeypatch):
    whole = fvlc.reproduce("cub", cub, tmp_path / "whole", **OPTIONS)
    assert whole["paper.accuracy"].figures["Measured"]["Label-free CBM"] == 1

    fits, fit = [], experiment.fit_change

    def fit_until_the_tenth(*arguments):
        fits.append(arguments)
        if len(fits) == 10:
            raise KeyboardInterrupt
        return fit(*arguments)

    monkeypatch.setattr(experiment, "fit_change", fit_until_the_tenth)
    with pytest.raises(KeyboardInterrupt):
        fvlc.reproduce("cub", cub, tmp_path / "cut", **OPTIONS)
    assert fvlc.reproduce("cub", cub, tmp_path / "cut", **OPTIONS) == whole
    assert len(fits) == 1 + len(list((tmp_path / "whole" / "steps").glob("* L1*")))
    with pytest.raises(fvlc.FvlcError, match="a run with other concepts"):
        fvlc.reproduce("cub", cub, tmp_path / "cut", **OPTIONS | {"concepts": CONCEPTS[1:]})


def test_a_run_from_version_0_1_resumes_with_the_crop_that_it_began_with(
    cub, tmp_path, monkeypatch
):
    def run(folder):
        return fvlc.reproduce("cub", cub, folder, **OPTIONS).measurements

    with monkeypatch.context() as patch:  # Version 0.1.0 took the whole middle square.
        plain = pretrained.as_encoder(tiny.network(1), Preprocessing(tiny.SIDE))
        plain.name, load = "cropping", reproduce.load_encoder
        patch.setattr(
            reproduce, "load_encoder", lambda n, d: plain if n == plain.name else load(n, d)
        )
        whole = run(tmp_path)
    file = tmp_path / "steps" / "settings.json"
    settings = json.loads(file.read_bytes())
    recorded = ("preset", "backbone", "teacher", "concepts", "photos")
    file.write_text(json.dumps({name: settings[name] for name in recorded}))
    monkeypatch.setattr(experiment, "fit_change", None)
    assert run(tmp_path) == run(tmp_path) == whole


def test_another_backbone_is_marked_as_not_comparable(cub, tmp_path, capsys, monkeypatch):
    (tmp_path / "concepts.txt").write_text("\n".join(CONCEPTS))
    options = "--backbone tiny --teacher tiny --seeds 1 --json --concepts concepts.txt"
    monkeypatch.chdir(tmp_path)
    assert main(["reproduce", "cub", str(cub), "--out", "out", *options.split()]) == 0
    tables = json.loads(capsys.readouterr().out)["measurements"]
    assert all(
        "Not comparable with the published figures: another backbone" in t["protocol"]
        for t in tables
    )
    tcpc = tables[1]["figures"]
    # With the teacher as the backbone, the words reach the model and no seed does.
    assert tcpc["Base, same model"]["WP1 10%"] == tcpc["Base, retrained"]["WP1 10%"] > 0
    assert tcpc["Base, retrained"]["new seed only"] == 0


def test_the_cut_off_and_lambda_are_printed_and_saved_and_never_mixed(
    cub, tmp_path, capsys, monkeypatch
):
    (tmp_path / "concepts.txt").write_text("\n".join(CONCEPTS))
    options = "--out out --backbone tiny --teacher tiny --seeds 1 --concepts concepts.txt"
    monkeypatch.chdir(tmp_path)
    assert main(command := ["reproduce", "cub", str(cub), *options.split()]) == 0
    printed, saved = capsys.readouterr().out, json.loads(Path("out/results.json").read_bytes())
    assert (saved["settings"]["presence_cutoff"], saved["settings"]["lambda"]) == (0.1, 0.0002)
    for text in (printed, *(Path(f"out/results.{s}").read_text() for s in ("csv", "tex"))):
        assert "presence cut-off of 0.1," in text
        assert "lambda 0.0002" in text
    monkeypatch.setitem(experiment.PRESETS, "cub", replace(experiment.PRESETS["cub"], strength=0.1))
    assert main(command) == 2
    assert "a run with other lambda" in capsys.readouterr().err


def test_a_filter_that_leaves_nothing_is_named(cub, tmp_path):
    options = OPTIONS | {"concepts": ["white", "black"], "backbone": "tiny"}
    with pytest.raises(fvlc.FvlcError, match=r"presence filter, at 0\.28, left 1"):
        fvlc.reproduce("places365", cub, tmp_path, **options)
