"""Do models heed corrections? `python -m recipes.corrections FOLDER`.

FOLDER holds CUB's attribute files.
"""

import sys
from dataclasses import replace
from itertools import compress

import numpy as np

import fvlc_core as fvlc
from fvlc_core.cli.output import print_measurement
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.photos import Dataset
from fvlc_core.data.splits import sample_classes
from fvlc_core.encoders.samples import Samples
from fvlc_core.models.card import Measurement
from fvlc_core.stability.metrics import Estimator
from fvlc_core.training.supervision import read_concept_labels
from recipes.audits import cub
from recipes.shipping import train
from recipes.sources import CUB_PARTS

FEW = 12  # Photos a class.


def main(attributes: str) -> None:
    data = cub()
    labels = read_concept_labels(attributes, data)
    rows = zip(labels.keys, labels.values, strict=True)
    lists = {name: list(compress(labels.concepts, row)) for name, row in rows}
    for about, concepts in {"One list of names": labels.concepts, "A list a class": lists}.items():
        print(about)
        model = train("corrections", data, concepts=concepts, points=CUB_PARTS.folder("parts"))
        for measurement in fvlc.audit(model, data, concept_labels=attributes, photos=0):
            print_measurement(measurement)
    print_measurement(measure_following(data, labels, attributes))


def measure_following(data: Dataset, labels: ConceptLabels, attributes: str) -> Measurement:
    tested = [example for example in data.examples if example.split == "test"]
    others = [example for example in data.examples if example.split != "test"]
    few = replace(data, examples=sample_classes(others, FEW * len(labels.keys)))
    estimator, rows = Estimator(np.arange(len(tested))), {}
    for method in ("cbm-independent", "cem"):
        model = train("corrections", few, method=method, concept_labels=attributes)
        samples, count = Samples.of(model.encoder, tested, model.classes), len(model.classes)
        wanted = (samples.labels + np.random.default_rng(0).integers(1, count, len(tested))) % count
        values = labels.of(samples.photos, [model.classes[index] for index in wanted])
        answers = model.bottleneck.logits(samples.features_for(model), values).argmax(axis=1)
        rows[method] = {"Follows": estimator.share(answers == wanted)}
    how = f"Trained on {FEW} photos a class. Every concept is set to a random other class's."
    return estimator.measurement("following", "Following corrections", "Test photos", how, rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
