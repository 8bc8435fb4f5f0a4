"""TCAV on real networks, and Captum on the same activations."""

import json
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from captum.concept import TCAV, Classifier, Concept
from sklearn.linear_model import LogisticRegression
from torch.utils.data import DataLoader

import fvlc_core as fvlc
from fvlc_core.cli.main import main
from fvlc_core.concepts.cav import RIDGE, fit_cavs
from fvlc_core.config import PLAIN_CLASSIFIER
from fvlc_core.data.photos import pool
from fvlc_core.encoders.encoder import View
from fvlc_core.encoders.pretrained import load_classifier
from fvlc_core.evaluation.tcav import (
    Inside,
    as_classifier,
    draw_texture,
    in_tensors,
    score_concept,
    tcav_scores,
)
from tests.conftest import SHARED, needs_samples
from tests.unit.test_tcav import made_up


def test_meaningless_concepts_seldom_pass_though_the_t_test_passes_many():
    scores = [score_concept(*made_up(seed))["A"] for seed in range(40)]
    assert np.mean([score.significant for score in scores]) <= 0.125
    assert np.mean([score.t_test < 0.05 for score in scores]) > 0.3


class Whole(torch.nn.Module):
    def __init__(self, inside):
        super().__init__()
        self.logits, self.layer = (
            inside.classifier.logits,
            inside.classifier.layers[inside.layer].module,
        )

    def forward(self, pixels):
        return self.logits(pixels)


class Logistic(Classifier):
    """The same objective as ours, solved by scikit-learn."""

    def __init__(self):
        self.fitted = None

    def train_and_eval(self, dataloader, **_):
        inputs, labels = (
            torch.cat(part).detach().numpy() for part in zip(*dataloader, strict=True)
        )
        inputs = inputs - inputs.mean(axis=0)
        inputs /= np.sqrt(np.square(inputs).sum(axis=1).mean())
        self.fitted = LogisticRegression(C=1 / (RIDGE * len(labels)), tol=1e-8).fit(inputs, labels)
        return {}

    def weights(self):
        return torch.tensor(np.concatenate([-self.fitted.coef_, self.fitted.coef_])).float()

    def classes(self):
        return self.fitted.classes_.tolist()


def test_the_scores_are_captums(tmp_path):
    inside = Inside(classifier := load_classifier(PLAIN_CLASSIFIER), "layer3")
    sets = draw_texture("dotted")[:12], pool()[:12], pool()[12:36]
    examples, random, tested = (torch.cat([*in_tensors(classifier, s, "")]) for s in sets)
    concepts = [Concept(n, str(n), DataLoader(s, 12)) for n, s in enumerate([examples, random])]
    captum = TCAV(Whole(inside), "layer", classifier=Logistic(), save_path=str(tmp_path))
    shown, against = map(inside.activations, sets[:2])
    cavs = fit_cavs(np.concatenate([shown, against]), np.repeat([[1.0], [0]], 12, axis=0))
    scores = set()
    for label in ("dalmatian", "zebra", "lemon"):
        with warnings.catch_warnings(action="ignore"):
            theirs = captum.interpret(tested, [concepts], classifier.classes.index(label))
        [ours] = tcav_scores(inside.gradients(sets[2], label), cavs)
        assert ours == pytest.approx(float(theirs["0-1"]["layer"]["sign_count"][0]))
        scores.add(ours)
    assert len(scores) == 3


def test_a_gradient_predicts_the_logit_and_disturbs_no_other_thread():
    inside = Inside(as_classifier(model := fvlc.load("birds-cem")), "block6")
    [pixels], layer = in_tensors(inside.classifier, pool()[:1], ""), model.encoder.layers["block6"]
    [gradient] = torch.tensor(inside.gradients(pool()[:1], model.classes[0]))
    step, before = 1e-3 * gradient / gradient.norm(), inside.classifier.logits(pixels)
    photo = model.pixels(pool()[0].read())

    def moved():
        beside.append(other.submit(model.encoder.run, [(photo, View())]))
        return inside.classifier.logits(pixels)

    with ThreadPoolExecutor(1) as other:
        beside = []
        after = layer._tapped(lambda output: output + step.view_as(output), moved)
    assert np.array_equal(beside[0].result(), model.encoder.run([(photo, View())]))
    assert (after - before)[0, 0].item() == pytest.approx(float(gradient @ step), rel=0.05)


def test_the_command_tests_a_trained_model(zoo, zoo_model, tmp_path, capsys):
    for name, source in {"antlers": "<b>moose", "random": "=rocket"}.items():
        (tmp_path / name).symlink_to(zoo / source)
    command = ["tcav", str(zoo_model), str(tmp_path), str(zoo), "--runs", "3", "--layer"]
    assert main([*command, "block11", "--json"]) == 0
    [table] = json.loads(capsys.readouterr().out)["measurements"]
    assert table["title"] == "TCAV: antlers" and "10 random photos" in table["protocol"]
    assert table["figures"]["<b>moose"]["tcav"] > 0.9 > 0.1 > table["figures"]["=rocket"]["tcav"]
    assert main([*command, "block12"]) == 2
    assert "Choose from: block1," in capsys.readouterr().err


@needs_samples
def test_a_timm_classifier_on_real_textures():
    report = fvlc.tcav(PLAIN_CLASSIFIER, SHARED / "textures", SHARED / "objects")
    assert len(report.measurements) == 5
    assert all(f["random_spread"] > 0 for m in report.measurements for f in m.figures.values())
