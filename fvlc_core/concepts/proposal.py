"""Concepts for any classes, picked offline from the built-in vocabulary.

The nearest concepts alone are word association: a golden retriever would get "a golden feline".
So a concept also counts by how near its whole list is, and plain ones are preferred.
"""

from collections.abc import Sequence

import numpy as np
import scipy

from fvlc_core.arrays import Floats, top_indices, top_mask, unit_rows
from fvlc_core.concepts.embedding import embed_classes, embed_concepts, typical_concept
from fvlc_core.concepts.lists import Vocabulary, built_in, concepts_of, own_concepts
from fvlc_core.data.names import plain_name
from fvlc_core.encoders.clip import Encoder

PER_CLASS = 20
# How much a class's name, its photos, and their difference from other classes' photos count.
NAME, PHOTOS, CONTRAST = 0.25, 0.6, 0.15
# Scores are in standard deviations. Past this, a concept mostly shares a word with the name.
MOST_OWN_SCORE = 4
KINSHIP, PLAIN, PARAPHRASE = 1.5, 1.0, 3.0
# A list under the class's own name must be among this share of lists nearest to its photos.
BORNE_OUT = 0.1


def propose(classes: Sequence[str], encoder: Encoder, means: Floats | None = None) -> Vocabulary:
    """`means`, where there are photos: each class's mean features, less an ordinary photo's."""
    known, topics = built_in()
    lists = {**known, **topics}
    concepts, listed = concepts_of(lists), own_concepts(lists, list(lists))
    directions, titles = (
        unit_rows(embed_concepts(encoder, texts).astype(float)) for texts in (concepts, list(lists))
    )
    centres = unit_rows(titles + unit_rows(listed @ directions))
    places = {name: place for place, name in enumerate(known)}
    own = [places.get(plain_name(name)) for name in classes]

    names = embed_classes(encoder, classes) - typical_concept(encoder)
    clues: list[tuple[Floats | float, Floats]] = [(1, names)]
    if means is not None:
        # A "mouse" may be no rodent, and then its name only misleads.
        near = top_mask(means @ centres.T, round(BORNE_OUT * len(lists)))
        misled = [
            place is not None and not row[place] for place, row in zip(own, near, strict=True)
        ]
        own = [None if wrong else place for place, wrong in zip(own, misled, strict=True)]
        weights = np.where(misled, 0, NAME)[:, None]
        clues = [(weights, names), (PHOTOS, means), (CONTRAST, means - means.mean(axis=0))]
    direct, kinship = (
        np.sum(
            [w * np.nan_to_num(scipy.stats.zscore(clue @ targets.T, axis=1)) for w, clue in clues],
            axis=0,
        )
        for targets in (directions, centres)
    )

    of_classes, of_topics = listed[: len(known)], listed[len(known) :]
    plain = of_topics.any(axis=0) | (of_classes.sum(axis=0) > 2)
    # How nearly a concept just renames each class that lists it, as "a pachyderm" does.
    renames = np.where(of_classes, titles[: len(known)] @ directions.T, np.inf).min(axis=0)
    merit = PLAIN * plain - PARAPHRASE * np.nan_to_num(renames, posinf=0).clip(min=0)
    owners, members = np.nonzero(listed)

    def best(direct: Floats, kinship: Floats) -> list[str]:
        nearest_list = np.full(len(concepts), -np.inf)
        np.maximum.at(nearest_list, members, kinship[owners])
        scores = direct.clip(max=MOST_OWN_SCORE) + KINSHIP * nearest_list + merit
        return [concepts[index] for index in top_indices(scores, PER_CLASS)]

    return {
        name: best(*scores) if place is None else known[plain_name(name)]
        for name, place, *scores in zip(classes, own, direct, kinship, strict=True)
    }
