"""Compare the methods on CUB, and rebuild the birds-* models: `python -m recipes.family FOLDER`.

FOLDER holds CUB's attribute files, which the copy of its photos lacks.
"""

import sys
from tempfile import TemporaryDirectory

from fvlc_core import compare_methods, config
from fvlc_core.config import Options
from fvlc_core.data.datasets import read_dataset
from fvlc_core.encoders.pretrained import load_encoder
from fvlc_core.encoders.samples import Samples
from fvlc_core.evaluation.evaluate import Teaching, measure_beside_baselines
from fvlc_core.models.model import variants_of
from fvlc_core.stability.protocol import Trial, measure_stability
from fvlc_core.training.interventions import measure_concepts
from fvlc_core.training.methods import method_named
from fvlc_core.training.pipeline import fit, read_concept_labels
from fvlc_core.training.splits import encode_splits
from recipes.birds import EXPECTS, TERMS
from recipes.shipping import ship, ship_study
from recipes.sources import CUB

SHIPPED = {"birds-cbm": "cbm-independent", "birds-cem": "cem", "birds-pcbm-h": "pcbm-h"}


def ship_models(attributes: str) -> None:
    dataset, encoder = read_dataset(CUB.folder("data")), load_encoder(config.DEFAULT_ENCODER)
    splits, labels = encode_splits(dataset, encoder, 0), read_concept_labels(attributes, dataset)
    others = Samples.of(encoder, [e for e in dataset.examples if e.split != "test"], splits.classes)
    for name, method in SHIPPED.items():
        checkpoint = fit(splits, labels, Options.of(method=method))
        trial = Trial(variants_of(checkpoint), splits.test, "Test photos")
        results = (
            measure_beside_baselines(trial, Teaching.on(others, trial.seed)),
            *measure_concepts(trial, labels, splits),
            measure_stability(trial.on_at_most(500), "seen"),
        )
        ship(
            name,
            checkpoint,
            results,
            description=f"{method_named(method).title}: 50 species of bird, from 112 attributes.",
            expects=EXPECTS,
            credit=(CUB.credit,),
            terms=TERMS,
        )


def main(attributes: str) -> None:
    ship_models(attributes)
    with TemporaryDirectory() as out:
        ship_study("methods", compare_methods(CUB.folder("data"), attributes, out))


if __name__ == "__main__":
    main(*sys.argv[1:])
