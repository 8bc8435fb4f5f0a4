"""`fvlc reproduce`, on the networks that the presets name."""

import shutil
from dataclasses import replace

import pytest

import fvlc_core as fvlc
from fvlc_core.evaluation import experiment

CONCEPTS = ["large whiskers", "large antlers", "a launch pad", "soft fur", "a blue sky", "grass"]
OPTIONS = {"concepts": CONCEPTS, "teacher": "ViT-B-32", "seeds": 1}


@pytest.fixture(autouse=True)
def short_fits(monkeypatch):
    monkeypatch.setattr(experiment, "STEPS", 3)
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


def test_a_timm_backbone_gives_the_tables(cub, tmp_path):
    whole = fvlc.reproduce("cub", cub, tmp_path / "whole", **OPTIONS)
    accuracy, tcpc = whole["Table 1: accuracy"].figures, whole["Table 2: TCPC"].figures
    assert accuracy["Measured"]["Label-free CBM"] == accuracy["Measured"]["WP2, FVLC"] == 1
    assert accuracy["Published"]["Label-free CBM"] == 0.7423
    assert tcpc["Base, same model"]["WP1 10%"] == 0 < tcpc["Base, same model"]["IP"]
    assert tcpc["Base, same model"]["IP"] < tcpc["Base, retrained"]["new seed only"]
    assert tcpc["L1 alone, retrained"]["new seed only"] > 0
    assert len(whole["Table 3: the losses"].figures) == 8
    assert (tmp_path / "whole" / "table-2-tcpc.pdf").is_file()


@pytest.mark.parametrize(
    ("preset", "options", "cause"),
    [
        ("imagenet", {}, "Choose from: cifar10"),
        ("cub", {"backbone": "timm:resnet19"}, "nearest are: resnet1"),
        ("cub", {"seeds": 0}, "1 or more"),
    ],
)
def test_a_mistake_says_what_would_work(cub, tmp_path, preset, options, cause):
    with pytest.raises(fvlc.FvlcError, match=cause):
        fvlc.reproduce(preset, cub, tmp_path, **options)
