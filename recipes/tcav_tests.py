"""How often each significance test passes true and empty concepts: `python -m recipes.tcav_tests`.

An empty concept is a draw of the shipped random photos, set against the rest. A true one is other
photos of the very class that is tested.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from fvlc_core import config, load
from fvlc_core.cli.output import print_table
from fvlc_core.data.photos import pool
from fvlc_core.encoders.pretrained import load_classifier
from fvlc_core.evaluation.tcav import (
    ALPHA,
    Inside,
    Scores,
    as_classifier,
    score_concept,
    usual_layer,
)
from recipes.sources import CALTECH, evenly

# Caltech-101's folders, and the class in both networks.
CLASSES = {
    "Leopards": "leopard",
    "accordion": "accordion",
    "cup": "cup",
    "flamingo": "flamingo",
    "laptop": "laptop",
    "pizza": "pizza",
    "starfish": "starfish",
    "strawberry": "strawberry",
    "umbrella": "umbrella",
}
PHOTOS, EMPTY_CONCEPTS = 16, 40


def passed(scores: Sequence[Scores]) -> list[str]:
    verdicts = np.array([[score.significant, score.t_test <= ALPHA] for score in scores])
    return [f"{count} of {len(scores)}" for count in verdicts.sum(axis=0)]


def rows(name: str, inside: Inside) -> Iterator[list[str]]:
    photos = {
        label: evenly(CALTECH.files(f"101_ObjectCategories/{folder}"), 2 * PHOTOS)
        for folder, label in CLASSES.items()
    }
    gradients = {label: inside.gradients(own[:PHOTOS], label) for label, own in photos.items()}
    random, rng = inside.activations(pool()), np.random.default_rng(0)
    empty = [
        score
        for drawn in (rng.permutation(random) for _ in range(EMPTY_CONCEPTS))
        for score in score_concept(drawn[:PHOTOS], drawn[PHOTOS:], gradients).values()
    ]
    true = [
        score_concept(inside.activations(own[PHOTOS:]), random, gradients)[label]
        for label, own in photos.items()
    ]
    yield [name, inside.layer, "Empty", *passed(empty)]
    yield [name, inside.layer, "True", *passed(true)]


def main() -> None:
    plain = config.PLAIN_CLASSIFIER
    networks = {"everyday": as_classifier(load("everyday")), plain: load_classifier(plain)}
    print_table(
        ["Network", "Layer", "Concepts", "Pass by permutation", "Pass by the t-test"],
        [row for name, c in networks.items() for row in rows(name, Inside(c, usual_layer(c)))],
    )


if __name__ == "__main__":
    main()
