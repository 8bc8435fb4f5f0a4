"""Label-free CBM's class-similarity filter (Oikarinen et al. 2023), as a check on a vocabulary."""

import numpy as np
from sentence_transformers import SentenceTransformer

from fvlc_core.arrays import Floats
from fvlc_core.concepts.vocabulary import Vocabulary, concepts_of
from fvlc_core.encoders.pretrained import load_encoder

CUTOFF = 0.85


def class_similarity(concepts: list[str], classes: list[str]) -> Floats:
    """Concepts x classes: the cosines of CLIP ViT-B/16 and of all-mpnet-base-v2, 3 to 1."""
    clip = load_encoder("ViT-B-16:openai").text.encode
    mpnet = SentenceTransformer("sentence-transformers/all-mpnet-base-v2").encode
    return np.asarray(
        (3 * clip(concepts) @ clip(classes).T + mpnet(concepts) @ mpnet(classes).T) / 4
    )


def check_vocabulary(vocabulary: Vocabulary) -> None:
    """Stop if any concept is a class under another name."""
    concepts, classes = concepts_of(vocabulary), list(vocabulary)
    too_close = np.argwhere(class_similarity(concepts, classes) > CUTOFF)
    if len(too_close):
        pairs = ", ".join(f"{concepts[i]!r} ({classes[j]})" for i, j in too_close)
        raise SystemExit(f"These concepts are too close to a class: {pairs}.")
