"""Label-free CBM's five filters (Oikarinen et al. 2023), with cut-offs that follow the data.

The paper's are raw cosines, which mean something else for another encoder or a narrow domain.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from fvlc_core.arrays import Floats, unit_rows
from fvlc_core.concepts.proposal import TYPED, Candidate
from fvlc_core.concepts.vocabulary import embed_concepts, reference_concepts
from fvlc_core.config import Options
from fvlc_core.data.text import plain_name
from fvlc_core.encoders.encoder import Encoder
from fvlc_core.errors import FvlcError

# Each filter's name, and the setting that moves it.
FILTERS = {
    "Too long": "most_characters",
    "Like a class": "class_similarity",
    "Like another concept": "concept_similarity",
    "Not in the photos": "least_presence",
    "Not read reliably": "least_reliability",
}
MIN_PHOTOS_FOR_RELIABILITY = 20
BLOCK = 500  # Concepts whose cosines with all the others are held at once.

type Reasons = dict[int, str]  # Why a filter objects, by the concept's index.


@dataclass(frozen=True, eq=False)
class Glimpse:
    """A sample of the training photos, as features."""

    features: Floats
    ordinary: Floats  # Photos of all sorts, since some texts score high in any.
    plain: Floats  # Fewer of the sample, which are also read through the second view.
    softened: Floats


def filtered(
    candidates: Sequence[Candidate],
    classes: Sequence[str],
    encoder: Encoder,
    glimpse: Glimpse | None,
    options: Options,
) -> list[Candidate]:
    """The same concepts, each with its verdict. What the user typed is kept, whatever that is."""
    judged = list(candidates)
    texts = [candidate.text for candidate in candidates]
    encoder.text.check([candidate.text for candidate in candidates if candidate.source == TYPED])

    def directions_of(texts: Sequence[str]) -> Floats:
        return unit_rows(embed_concepts(encoder, texts).astype(np.float32))

    def object_to(reasons: Reasons, name: str) -> None:
        for index, reason in reasons.items():
            if not (candidate := judged[index]).filter:
                kept = candidate.source == TYPED
                judged[index] = replace(candidate, kept=kept, filter=name, reason=reason)

    long, like_class, alike, absent, unreliable = FILTERS
    object_to(too_long(texts, encoder, options.most_characters), long)
    directions = directions_of([c.text if c.kept else "" for c in judged])
    usual = _usual_similarity(directions[[candidate.kept for candidate in judged]])
    names = directions_of([plain_name(name) for name in classes])
    cutoff = usual + options.class_similarity * (1 - usual)
    object_to(like_a_class(texts, classes, directions @ names.T, cutoff), like_class)
    if glimpse:
        reference = directions_of(reference_concepts())
        object_to(not_present(glimpse, directions, reference, options.least_presence), absent)
        object_to(not_reliable(glimpse, directions, options.least_reliability), unreliable)
    # Last, so that no concept gives way to a twin that is then dropped itself.
    cutoff = usual + options.concept_similarity * (1 - usual)
    for index, twin in twins(directions, judged, cutoff).items():
        likeness = directions[index] @ directions[twin]
        object_to({index: f"{likeness:.2f} like “{texts[twin]}”, over {cutoff:.2f}"}, alike)
    return judged


def check_enough(judged: Sequence[Candidate], options: Options) -> None:
    dropped = Counter(candidate.filter for candidate in judged if not candidate.kept)
    if dropped and len(judged) - dropped.total() < 2:
        name, count = dropped.most_common(1)[0]
        raise FvlcError(
            f"The filters leave too few concepts: “{name}” dropped {count} of {len(judged)}, with "
            f"{FILTERS[name]} = {getattr(options, FILTERS[name])}. Change that, or add your own."
        )


def too_long(texts: Sequence[str], encoder: Encoder, max_characters: int) -> Reasons:
    return {
        index: f"{len(text)} characters, over {max_characters}"
        if len(text) > max_characters
        else "Too many tokens"
        for index, (text, fits) in enumerate(zip(texts, encoder.text.fits(texts), strict=True))
        if len(text) > max_characters or not fits
    }


def like_a_class(
    texts: Sequence[str], classes: Sequence[str], cosines: Floats, cutoff: float
) -> Reasons:
    def bare(name: str) -> str:
        return re.sub(r"^(an?|the) |e?s?$", "", plain_name(name))

    named = {bare(name): name for name in classes}
    reasons = {}
    for index, (text, row) in enumerate(zip(texts, cosines, strict=True)):
        if bare(text) in named and cutoff < 1:
            reasons[index] = f"It names the class “{named[bare(text)]}”"
        elif row.max() > cutoff:
            reasons[index] = f"{row.max():.2f} like “{classes[row.argmax()]}”, over {cutoff:.2f}"
    return reasons


def twins(directions: Floats, candidates: Sequence[Candidate], cutoff: float) -> dict[int, int]:
    """For each concept that is too like an earlier one that stays, the index of that one.

    It must serve the same classes: to CLIP, "six legs" is much like an elephant's "four legs".
    """
    staying = np.zeros(len(candidates), bool)
    found = {}
    for start in range(0, len(candidates), BLOCK):
        for index, row in enumerate(directions[start : start + BLOCK] @ directions.T, start):
            needs = set(candidates[index].classes)
            alike = map(int, np.flatnonzero(staying & (row > cutoff)))
            if serving := [twin for twin in alike if needs <= set(candidates[twin].classes)]:
                found[index] = max(serving, key=row.__getitem__)
            else:
                staying[index] = candidates[index].kept
    return found


def not_present(glimpse: Glimpse, directions: Floats, reference: Floats, share: float) -> Reasons:
    """Each concept's peak here is set against ordinary photos, then against `reference`'s."""

    def standing(rows: Floats) -> Floats:
        elsewhere = glimpse.ordinary @ rows.T
        return np.asarray(
            (peak(glimpse.features @ rows.T) - elsewhere.mean(axis=0)) / elsewhere.std(axis=0)
        )

    scores, usual = standing(directions), standing(reference)
    beaten = np.searchsorted(np.sort(usual), scores) / len(usual)
    return {
        index: f"It outscores {value:.0%} of random concepts, under {share:.0%}"
        for index, value in enumerate(beaten)
        if value < share
    }


def not_reliable(glimpse: Glimpse, directions: Floats, min_score: float) -> Reasons:
    """With CLIP as its own backbone there is no projection to fail, so the paper's score is
    taken between the two views of the same photos."""
    if len(glimpse.plain) < MIN_PHOTOS_FOR_RELIABILITY:
        return {}
    plain, softened = (
        cubed(torch.tensor(rows @ directions.T)) for rows in (glimpse.plain, glimpse.softened)
    )
    scores = (plain * softened).sum(dim=0).numpy()
    # Where fine texture matters, the softened view changes every concept.
    cutoff = min_score * min(1, max(0, 2 * np.quantile(scores, 0.1)))
    return {
        index: f"Two views of the photos agree on it by {score:.2f}, under {cutoff:.2f}"
        for index, score in enumerate(scores)
        if score < cutoff
    }


def peak(cosines: Floats) -> Floats:
    """How much the photos show each concept: the mean of its five highest cosines."""
    return np.asarray(np.sort(cosines, axis=0)[-5:].mean(axis=0))


def cubed(activations: Tensor) -> Tensor:
    """Each concept's pattern over the photos: centred, cubed to stress its highs, unit length."""
    centred = activations - activations.mean(dim=0)
    return normalize(centred * centred * centred, dim=0, eps=1e-30)


def _usual_similarity(directions: Floats) -> float:
    """The mean cosine of two different concepts. It is higher in a narrow domain."""
    count = len(directions)
    total = np.square(directions.sum(axis=0)).sum() - count
    return float(total / (count * (count - 1))) if count > 10 else 0.0
