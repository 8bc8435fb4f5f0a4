"""Compare the methods on CUB, and rebuild the birds-* models: `python -m recipes.family FOLDER`.

FOLDER holds CUB's attribute files, which the copy of its photos lacks.
"""

import sys
from tempfile import TemporaryDirectory

import fvlc_core as fvlc
from fvlc_core.data.datasets import read_dataset
from fvlc_core.training.methods import method_named
from recipes.birds import EXPECTS, TERMS
from recipes.shipping import evaluate, ship, ship_study, train
from recipes.sources import CUB

SHIPPED = {"birds-cbm": "cbm-independent", "birds-cem": "cem", "birds-pcbm-h": "pcbm-h"}


def ship_models(attributes: str) -> None:
    data = read_dataset(CUB.folder("data"))
    for name, method in SHIPPED.items():
        published = {"swapped": 0} if method == "cem" else {}
        model = train(
            name, data, method=method, concept_labels=attributes, most_measured=2000, **published
        )
        # Training's own accuracy has no baselines beside it.
        others = [result for result in model.card.results if result.key != "accuracy"]
        ship(
            name,
            model.checkpoint,
            [*evaluate(name, data, stability_photos=0), *others],
            description=f"{method_named(method).title}: 50 species of bird, from 112 attributes.",
            expects=EXPECTS,
            credit=(CUB.credit,),
            terms=TERMS,
        )


def main(attributes: str) -> None:
    ship_models(attributes)
    with TemporaryDirectory() as out:
        ship_study("methods", fvlc.compare_methods(CUB.folder("data"), attributes, out))


if __name__ == "__main__":
    main(*sys.argv[1:])
