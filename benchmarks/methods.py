"""What a PCBM, TCAV and an edit cost: `python -m benchmarks.methods FOLDER`.

FOLDER holds CUB's attribute files. Each time is beside a yardstick from the same run.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from captum.concept import TCAV, Concept
from sklearn.linear_model import SGDClassifier
from sklearn.svm import SVC
from torch.utils.data import DataLoader

import fvlc_core as fvlc
from benchmarks.stock import seconds
from fvlc_core import config
from fvlc_core.cli.output import print_table
from fvlc_core.config import Options
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.datasets import read_dataset
from fvlc_core.data.photos import crops, pool
from fvlc_core.encoders.pretrained import load_classifier
from fvlc_core.evaluation.tcav import RUNS, Inside, draw_texture, in_tensors, score_concept
from fvlc_core.training.pipeline import fit
from fvlc_core.training.splits import Splits, splits_of
from fvlc_core.training.supervision import read_concept_labels, truth
from recipes.sources import CUB

Row = list[str]


def post_hoc(splits: Splits, labels: ConceptLabels) -> Row:
    """Against the paper's recipe: an SVM on 50 examples a side for each CAV, then SGD."""
    train = splits.train

    def with_scikit_learn() -> None:
        bank = []
        for column in truth(labels, train, splits).T:
            rows = np.concatenate([np.flatnonzero(column == side)[:50] for side in (0, 1)])
            if column.any():
                bank.append(SVC(kernel="linear").fit(train.features[rows], column[rows]).coef_[0])
        head = SGDClassifier("log_loss", penalty="elasticnet", l1_ratio=0.99, max_iter=10_000)
        head.fit(train.features @ np.array(bank).T, train.labels)

    ours = seconds(lambda: fit(splits, labels, Options.of(method="pcbm")))
    return [
        "Fitting a PCBM",
        f"{ours:.1f} s",
        f"{ours / seconds(with_scikit_learn):.2f} of scikit-learn's",
    ]


def tcav(scratch: Path) -> Row:
    """Captum gets the same numbers of CAVs and photos, but no permutation test."""
    inside = Inside(classifier := load_classifier(config.PLAIN_CLASSIFIER), "layer3")
    sets = draw_texture("dotted"), pool(), crops(pool()[:1], 16)
    examples, random, tested = (torch.cat([*in_tensors(classifier, s, "")]) for s in sets)
    network, rng = torch.nn.Module(), torch.Generator().manual_seed(0)
    network.layer, network.forward = classifier.layers["layer3"].module, classifier.logits
    drawn = (
        random[torch.randperm(len(random), generator=rng)[: len(examples)]] for _ in range(RUNS)
    )
    own, *others = (
        Concept(number, str(number), DataLoader(photos, 8))  # type: ignore[arg-type]
        for number, photos in enumerate([examples, *drawn])
    )
    pairs = [[own, other] for other in others] + [[others[n - 1], others[n]] for n in range(RUNS)]
    captum = TCAV(network, "layer", save_path=str(scratch))

    def run() -> None:
        gradients = {"tabby": inside.gradients(sets[2], "tabby")}
        score_concept(inside.activations(sets[0]), inside.activations(sets[1]), gradients)

    ours, theirs = seconds(run), seconds(lambda: captum.interpret(tested, pairs, 281))
    return ["TCAV on ResNet-18", f"{ours:.1f} s", f"{ours / theirs:.2f} of Captum's"]


def editing(name: str) -> Row:
    start = fvlc.mend(name)
    label = start.original.card.classes[0]
    prune = seconds(lambda: start.prune(label, next(iter(start.weights(label)))).preview())
    tune = seconds(lambda: start.fine_tune().preview())
    return [f"Previewing a prune, and a fine-tune: {name}", f"{prune:.2f} s, {tune:.2f} s", ""]


def main(attributes: str) -> None:
    dataset = read_dataset(CUB.folder("data"))
    splits = splits_of(dataset, fvlc.load("birds-cem").encoder, Options())
    with TemporaryDirectory() as scratch:
        rows = [
            post_hoc(splits, read_concept_labels(attributes, dataset)),
            tcav(Path(scratch)),
            *map(editing, ("shortcut", "birds-cem", "everyday")),
        ]
    print_table(["Work", "Time", "Against the yardstick"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
