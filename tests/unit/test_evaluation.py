"""`fvlc.evaluate`: which photos, which baselines, and which model."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import fvlc_core as fvlc
from fvlc_core.cli.main import main
from fvlc_core.data.photos import Example, Photo, files_under, fingerprints
from fvlc_core.evaluation import evaluate
from fvlc_core.models.checkpoint import read_checkpoint
from fvlc_core.models.layers import PatchProjection
from fvlc_core.models.model import variants_of
from fvlc_core.stability import perturbations
from fvlc_core.stability.perturbations import UNSEEN, draw_for
from fvlc_core.training.splits import COPIES, TUNED
from tests import tiny
from tests.conftest import GALLERY

VARIANTS = ["base", "fvlc", "fvlc-plus"]


@pytest.fixture(scope="module")
def mirrored(colours, tiny_model, tmp_path_factory):
    """New files, though they are near copies of the training photos: four of each class."""
    root, fitted_on = tmp_path_factory.mktemp("mirrored"), read_checkpoint(tiny_model).fitted_on
    for folder in colours.iterdir():
        (root / folder.name).mkdir()
        fitted = [p for p in files_under(folder) if fingerprints([Photo.at(p)])[0] in fitted_on]
        for path in fitted[:4]:
            Image.open(path).transpose(Image.FLIP_LEFT_RIGHT).save(root / folder.name / path.name)
    return root


@pytest.fixture(scope="module")
def new_photos(tmp_path_factory):
    return tiny.write_photos(tmp_path_factory.mktemp("new"), count=4, seed=1)


def accuracy_of(model, data):
    return fvlc.evaluate(model, data, stability_photos=0)["accuracy"]


@pytest.fixture(scope="module")
def report(tiny_model, mirrored):
    return fvlc.evaluate(tiny_model, mirrored, attack_photos=2, concepts_per_class=1)


def test_accuracy_stands_beside_its_baselines(report):
    accuracy = report["Accuracy"]
    assert accuracy.count == 12
    assert "fitted on the model's own 36 photos" in accuracy.protocol
    for subject in (*VARIANTS, "linear probe", "base, 1 a class"):
        assert accuracy.figures[subject]["balanced_accuracy"] == 1
    assert accuracy.figures["base, 1 a class"]["concepts_per_class"] == 1
    real, random = (accuracy.figures[s]["concepts_per_class"] for s in ("base", "random concepts"))
    assert 0 < random <= round(real)


def test_the_probe_learns_from_as_many_photos_as_the_model_or_is_left_out(
    colours, tiny_model, mirrored, tmp_path, monkeypatch, request
):
    def probed_on(data):
        learned.clear()
        table = fvlc.evaluate(tiny_model, data, stability_photos=0)["Accuracy"]
        assert ("linear probe" in table.figures) == bool(learned)
        return [set(fingerprints(samples.photos)) for samples in learned]

    learned, fit, checkpoint = [], evaluate.fit_probe, read_checkpoint(tiny_model)
    monkeypatch.setattr(evaluate, "fit_probe", lambda *a: learned.extend(a[:2]) or fit(*a))
    assert probed_on(mirrored) == [set(checkpoint.fitted_on), set(checkpoint.tuned_on)]

    request.getfixturevalue("fresh_home")  # As on another machine, which lacks the list of them.
    assert probed_on(mirrored) == []
    shutil.copytree(colours, tmp_path / "both" / "train")
    shutil.copytree(mirrored, tmp_path / "both" / "test")
    assert list(map(len, probed_on(tmp_path / "both"))) == [29, 7]


def test_stability_is_what_single_photos_give(report, tiny_model, mirrored):
    model, table = fvlc.load(tiny_model), report["Stability: unseen kinds"]
    comparisons = [
        fvlc.compare(model, path, draw_for(Photo.at(path).digest, 0, tuple(UNSEEN)))
        for path in files_under(mirrored)
    ]
    before, after = np.array(
        [(c.before.activations, c.after.activations) for c in comparisons]
    ).swapaxes(0, 1)
    tcpc = np.mean(
        np.linalg.norm(before - after, axis=1) / np.linalg.norm(before - before.mean(0), axis=1)
    )
    low, high = table.intervals["fvlc-plus"]["tcpc"]
    assert low < table.figures["fvlc-plus"]["tcpc"] == pytest.approx(tcpc, rel=1e-3)
    assert tcpc < high
    assert table.figures["base"]["detail"] == table.figures["base"]["top10_overlap_with_base"] == 1


def test_the_guards_expose_the_cheat(report):
    base, cheat = map(report["trade-off"].row, ("base", "cheat"))
    assert cheat["tcpc"] < base["tcpc"]
    assert cheat["detail"] < 0.1


def test_every_perturbation_is_reported(report):
    assert report["Stability: pixel attack"].count == 2
    for figures in report["The paper's perturbations"].figures.values():
        tcpc = {name.removeprefix("TCPC, "): v for name, v in figures.items() if "TCPC" in name}
        assert list(tcpc) == ["WP1 5%", "WP1 10%", "WP2", "IP", "delta", "rho"]
        assert min(tcpc.values()) > 0


def test_every_caption_names_the_model_and_the_seed(report):
    assert all(re.search(r"colours \(weights \w{8}\).* seed 0", table.protocol) for table in report)
    with pytest.raises(fvlc.FvlcError, match="Choose from: accuracy, "):
        report["speed"]


def test_a_kind_that_few_photos_met_gets_no_figure(report):
    assert "TCPC by kind" not in [table.title for table in report]


def test_a_model_is_never_measured_on_photos_that_it_was_fitted_on(
    tiny_model, colours, mirrored, tmp_path
):
    def measured(data):
        table = fvlc.evaluate(tiny_model, data, stability_photos=0)["Accuracy"]
        return table.count, table.groups, table.photos

    assert measured(colours) == (6, 6, TUNED)
    assert measured(mirrored) == (12, 12, COPIES)
    mixed = shutil.copytree(mirrored, tmp_path / "mixed")
    for name in ("dog", "otters", "crab"):
        shutil.copy(GALLERY / f"{name}.jpg", mixed / "sea")
    Image.open(GALLERY / "dog.jpg").save(mixed / "sea" / "again.jpg", quality=60)
    assert measured(mixed) == (4, 3, "Photos that the model was not fitted or tuned on")
    (tmp_path / "one" / "sea").mkdir(parents=True)
    shutil.copy(colours / "sea" / "0.png", tmp_path / "one" / "sea")
    with pytest.raises(fvlc.FvlcError, match="at least 4 photos"):
        measured(tmp_path / "one")


@pytest.mark.parametrize(
    ("knows_photos", "tuned", "photos"),
    [(True, 0, evaluate.UNSEEN), (True, 4, TUNED), (False, 0, evaluate.UNKNOWN)],
)
def test_a_table_says_how_new_its_photos_are(tiny_model, knows_photos, tuned, photos):
    paths = [GALLERY / f"{name}.jpg" for name in ("cat", "dog", "crab", "dam", "otters")]
    examples = [Example(Photo.at(path), "cat", "train") for path in paths]
    prints = fingerprints(example.photo for example in examples)
    checkpoint = replace(
        read_checkpoint(tiny_model),
        fitted_on=prints[4:],
        tuned_on=prints[:tuned],
        knows_photos=knows_photos,
    )
    chosen = evaluate.hold_out(examples, checkpoint)
    assert (chosen.photos, [e.photo.path for e in chosen.measured]) == (photos, paths[:4])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["birds"], "No class of the data"),
        (["MODEL", "--stability-photos", "1"], "2 or more"),
        (["MODEL", "--concepts-per-class", "0"], "1 or more"),
        (["MODEL", "--out", "."], "not empty"),
    ],
)
def test_a_mistake_is_one_line_before_any_encoding(
    tiny_model, colours, encoded, capsys, options, cause
):
    assert (
        main(["evaluate", options[0].replace("MODEL", str(tiny_model)), str(colours), *options[1:]])
        == 2
    )
    assert cause in capsys.readouterr().err
    assert not encoded


def test_a_model_is_measured_as_it_is_now(tiny_model, new_photos):
    model = fvlc.load(tiny_model)
    table = accuracy_of(model, new_photos)
    assert (table.photos, table.row("fvlc-plus")["accuracy"]) == (evaluate.UNSEEN, 1)
    with torch.no_grad():
        model.head.weight.copy_(model.head.weight.roll(1, dims=0))
    table = accuracy_of(model, new_photos)
    assert list(table.figures) == ["base", "zero-shot"]
    assert (table.photos, table.row("base")["accuracy"]) == (evaluate.UNRECORDED, 0)
    assert "(not saved)" in table.protocol


@pytest.mark.parametrize("changed", ["adapter", "network"])
def test_a_changed_encoder_is_the_one_that_is_measured(tiny_model, new_photos, changed):
    model, paths = fvlc.load(tiny_model, "base"), files_under(new_photos)
    weights = model.add_adapter().up if changed == "adapter" else model.encoder.tower.parameters()
    with torch.no_grad():
        for weight in weights:
            weight.copy_(50 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(1)))
    right = np.mean(
        [r.label == p.parent.name for r, p in zip(model.explain(paths), paths, strict=True)]
    )
    table = accuracy_of(model, new_photos)
    assert table.row("base")["accuracy"] == pytest.approx(right, abs=1e-3) and right < 1
    assert table.photos == evaluate.UNRECORDED
    if changed == "adapter":
        assert table.row("zero-shot")["accuracy"] == 1


def test_a_module_that_reads_no_text_has_no_zero_shot_row(
    colours, colours_table, new_photos, tmp_path
):
    encoder = fvlc.make_encoder(tiny.network(1), tiny.SIDE)
    model = fvlc.train(
        colours, tmp_path / "m", "cbm-independent", concept_labels=colours_table, encoder=encoder
    )
    report = fvlc.evaluate(model, new_photos, stability_photos=4)
    assert list(report["accuracy"].figures) == ["base", "linear probe", "random concepts"]
    assert "TCPC, WP2" not in report["stability.paper"].row("base")


def test_a_layer_that_reads_patches_meets_every_table(tiny_model, colours, new_photos):
    model = fvlc.load(tiny_model, "base")
    patches = model.encoder.encode(list(map(model.pixels, files_under(colours))), "patches")
    model.concept_layer = PatchProjection.standardised(model.concept_layer.directions, patches)
    checkpoint = replace(model.checkpoint, variants=model.to_checkpoint().variants)
    model = variants_of(checkpoint.with_card(variants=("base",), reads_words=False))["base"]
    report = fvlc.evaluate(
        model, new_photos, stability_photos=4, attack_photos=2, concepts_per_class=1
    )
    assert report["accuracy"].row("base, 1 a class")["accuracy"] == 1
    assert report["stability.attack"].row("base")["tcpc"] > 0
    with pytest.raises(fvlc.FvlcError, match="give it the photos"):
        fvlc.evaluate(model, as_features(model, new_photos))


def as_features(model, folder):
    paths = files_under(folder)
    rows = model.encoder.encode(list(map(model.pixels, paths)))
    return rows, [path.parent.name for path in paths]


def test_features_give_the_accuracy_of_the_variants_that_read_them(tiny_model, new_photos):
    model = fvlc.load(tiny_model)
    rows, labels = as_features(model, new_photos)
    [table] = fvlc.evaluate(model, (rows, labels))
    assert "fvlc-plus" not in table.figures
    assert table.row("base") == pytest.approx(accuracy_of(model, new_photos).row("base"), abs=1e-3)
    assert fvlc.mend(model, (rows, labels)).preview().count == 12
    with pytest.raises(fvlc.FvlcError, match="have 9 features, and the model reads 24"):
        fvlc.evaluate(model, (rows[:, :9], labels))


def test_photos_in_memory_give_what_their_folder_gives(tiny_model, new_photos):
    paths = files_under(new_photos)
    data = [fvlc.read_image(path) for path in paths], [path.parent.name for path in paths]
    assert accuracy_of(tiny_model, data).figures == accuracy_of(tiny_model, new_photos).figures


def test_a_registered_perturbation_has_its_own_table(tiny_model, new_photos, darken):
    report = fvlc.evaluate(tiny_model, new_photos)
    assert "Darken" in report["stability.registered"].protocol
    assert report["stability.kinds"].row("base")["Darken (registered)"] > 0


@pytest.fixture
def darken():
    fvlc.register_perturbation("darken", lambda pixels, s, rng: pixels * (1 - s), title="Darken")
    yield
    del perturbations.KINDS["darken"]


@pytest.mark.parametrize(
    "wrong", [{"model": 3}, {"data": 3}, {"seed": "a"}, {"stability_photos": 2.5}], ids=str
)
def test_a_wrong_type_is_one_line(tiny_model, colours, wrong):
    with pytest.raises(fvlc.FvlcError):
        fvlc.evaluate(**{"model": tiny_model, "data": colours} | wrong)
