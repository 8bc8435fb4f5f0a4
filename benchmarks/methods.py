"""What each method, an edit and TCAV cost: `python -m benchmarks.methods FOLDER`.

FOLDER holds CUB's attribute files. Each time is beside a yardstick from the same run.
"""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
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
from fvlc_core import settings
from fvlc_core.cli.output import print_table
from fvlc_core.concepts.tcav import RUNS, score_concept
from fvlc_core.concepts.textures import draw_texture
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.datasets import read_dataset
from fvlc_core.data.pool import crops, pool
from fvlc_core.encoders.catalogue import load_classifier
from fvlc_core.evaluation.inside import Inside, in_tensors
from fvlc_core.models.registry import name_of
from fvlc_core.models.removal import delete_model
from fvlc_core.options import Options
from fvlc_core.training.concepts import read_concept_labels
from fvlc_core.training.fit import fit
from fvlc_core.training.methods import all_methods
from fvlc_core.training.probe import fit_probe
from fvlc_core.training.splits import Splits, encode_splits
from fvlc_core.training.supervision import truth
from recipes.sources import CUB
from tests.browser import FVLC

Row = list[str]


def training(attributes: str, splits: Splits, out: Path) -> Iterator[Row]:
    """From the files to a measured and saved model. Once untimed first, to fill the cache."""
    data = CUB.folder("data")
    probe = seconds(lambda: fit_probe(splits.train, splits.validation, len(splits.classes)))
    yield ["A linear probe's fit", f"{probe:.1f} s", ""]
    for name, method in all_methods().items():
        labels = attributes if "labels" in method.learns_from else None
        train = partial(fvlc.train, data, out, name, concept_labels=labels, overwrite=True)
        train()
        command = [FVLC, "train", data, "--out", out, "--method", name, "--overwrite"]
        command += ["--concept-labels", labels] if labels else []
        run = partial(subprocess.run, list(map(str, command)), check=True, capture_output=True)
        python, whole = seconds(train), seconds(run)
        yield [name, f"{python:.1f} s; by command {whole:.1f} s", f"{python / probe:.1f} probes"]
    delete_model(str(name_of(out)))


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
    inside = Inside(classifier := load_classifier(settings.PLAIN_CLASSIFIER), "layer3")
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


def mending(name: str) -> Row:
    start = fvlc.mend(name)
    label = start.original.classes[0]
    prune = seconds(lambda: start.prune(label, next(iter(start.weights(label)))).preview())
    tune = seconds(lambda: start.fine_tune().preview())
    return [f"Previewing a prune, and a fine-tune: {name}", f"{prune:.2f} s, {tune:.2f} s", ""]


def main(attributes: str) -> None:
    dataset = read_dataset(CUB.folder("data"))
    splits = encode_splits(dataset, fvlc.load().encoder, 0)
    with TemporaryDirectory() as scratch:
        rows = [
            *training(attributes, splits, Path(scratch, "timed")),
            post_hoc(splits, read_concept_labels(attributes, dataset)),
            tcav(Path(scratch)),
            *map(mending, ("shortcut", "birds-cem", "everyday")),
        ]
    print_table(["Work", "Time", "Against the yardstick"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
