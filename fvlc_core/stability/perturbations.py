"""Seeded changes to a photo or a model, each with one strength from 0 (none) to 1."""

import re
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from hashlib import sha256
from math import ceil
from numbers import Integral, Real

import numpy as np
from numpy.random import Generator

from fvlc_core import storage
from fvlc_core.arrays import Floats
from fvlc_core.concepts.vocabulary import embed_concepts
from fvlc_core.config import DELTA_RADIUS, RHO_RADIUS
from fvlc_core.data.images import Preprocessing
from fvlc_core.encoders.encoder import Encoder
from fvlc_core.errors import FvlcError, unknown
from fvlc_core.imports import load_plugins
from fvlc_core.models.card import Card
from fvlc_core.models.checkpoint import Checkpoint
from fvlc_core.models.grounding import Grounded
from fvlc_core.models.layers import ConceptLayer, Projection, as_array, infer
from fvlc_core.models.model import Model, Reading
from fvlc_core.stability import corruptions
from fvlc_core.stability.attacks import attack_concepts, attack_features, attack_pixels

WORD = re.compile(r"(\w+(?:[-']\w+)*)")

type Photos = Callable[[ConceptLayer], Floats]  # Gives what any layer reads of them.


@dataclass(frozen=True)
class Kind:
    """It has one of `change`, `attack` and `inside`. Each is given the amount, then a seed."""

    title: str
    amount: Callable[[float], float]  # From a strength to the kind's own unit.
    wording: str  # A format for that amount.
    # Of one photo's pixels, alike for every model.
    change: Callable[[Floats, float, Generator], Floats] | None = None
    # Of some photos' pixels, aimed at one variant.
    attack: Callable[[Model, Sequence[Floats], float, int], Floats] | None = None
    # Of how a variant reads some photos.
    inside: Callable[[Model, Photos, float, int], Reading] | None = None
    note: str = ""  # What a reader must know to judge its results.
    on_normalised_input: bool = False
    needs_words: bool = False  # If so, it cannot reach concepts that were learned otherwise.
    reword: Callable[[Sequence[str], float, int], list[str]] | None = None  # For a page to list.
    trial: str = ""  # For a registered one, the digest of a trial, since its code may change.


@cache
def synonyms() -> dict[str, list[str]]:
    return tomllib.loads((storage.assets() / "synonyms.toml").read_text("utf-8"))


def swap_words(concepts: Sequence[str], share: float, seed: int) -> list[str]:
    """The concepts in their order, with a share of all their words swapped for synonyms.

    A larger share makes the same swaps, and more. It stops when no word has a synonym left.
    """
    # Splitting on a group leaves the words in the odd places.
    pieces = [WORD.split(concept) for concept in concepts]
    words = [(parts, place) for parts in pieces for place in range(1, len(parts), 2)]
    known = [(parts, place) for parts, place in words if parts[place].lower() in synonyms()]
    rng = np.random.default_rng(seed)
    for index in rng.permutation(len(known))[: ceil(round(share * len(words), 6))]:
        parts, place = known[index]
        options = synonyms()[parts[place].lower()]
        parts[place] = options[rng.integers(len(options))]
    return ["".join(parts) for parts in pieces]


def jitter(embeddings: Floats, deviation: float, seed: int) -> Floats:
    return embeddings + np.random.default_rng(seed).normal(0, deviation, embeddings.shape)


def _wp1(model: Model, photos: Photos, share: float, seed: int) -> Reading:
    return _shifted(model, photos, _rewording(model.checkpoint, model.encoder, share, seed))


def _wp2(model: Model, photos: Photos, deviation: float, seed: int) -> Reading:
    zeros = np.zeros((len(model.concepts), model.encoder.size))
    return _shifted(model, photos, jitter(zeros, deviation, seed))


def _rho(model: Model, photos: Photos, radius: float, seed: int) -> Reading:
    features = photos(model.concept_layer)
    return model.bottleneck.read(attack_features(model, features, radius, seed))


def _delta(model: Model, photos: Photos, radius: float, seed: int) -> Reading:
    features = photos(model.concept_layer)
    pushed = attack_concepts(model.bottleneck, model.bottleneck.read(features), radius, seed)
    return Reading(features, pushed.clip(0, 1) if model.bottleneck.gives_probabilities else pushed)


def _shifted(model: Model, photos: Photos, shift: Floats) -> Reading:
    assert isinstance(model.concept_layer, Projection | Grounded)
    features = photos(layer := model.concept_layer.shifted(shift, model.checkpoint.statistics))
    return Reading(features, infer(layer, features))


@lru_cache(maxsize=8)
def _rewording(checkpoint: Checkpoint, encoder: Encoder, share: float, seed: int) -> Floats:
    """How a swap moves the concepts' directions, alike in all the variants."""
    base = checkpoint.variants["base"].concept_layer
    assert isinstance(base, Projection | Grounded)
    concepts = checkpoint.card.concepts
    shift = np.zeros((len(concepts), encoder.size), np.float32)
    reworded = swap_words(concepts, share, seed)
    if changed := [i for i, concept in enumerate(concepts) if concept != reworded[i]]:
        texts = [reworded[i] for i in changed]
        if isinstance(base, Grounded):
            new = as_array(base.for_concepts(encoder, texts).directions[: len(texts)])
        else:
            new = embed_concepts(encoder, texts)
        shift[changed] = new - as_array(base.directions[changed])
    return shift


# FVLC+ is fitted on these. Every stability figure depends on the list.
SEEN = {
    "noise": Kind(
        "Noise", lambda s: 0.2 * s, "noise of {:.1%} of the full range", corruptions.add_noise
    ),
    "blur": Kind("Blur", lambda s: 0.025 * s, "a blur of {:.2%} of the width", corruptions.blur),
    "jpeg": Kind(
        "JPEG compression", lambda s: 100 * 0.04**s, "JPEG quality {:.0f}", corruptions.compress
    ),
    "brightness": Kind(
        "Brightness",
        lambda s: 4**s,
        "{:.2f} times lighter or darker",
        corruptions.change_brightness,
    ),
    "contrast": Kind(
        "Contrast", lambda s: 0.9 * s, "{:.0%} less contrast", corruptions.lower_contrast
    ),
    "shift": Kind("Shift", lambda s: 0.25 * s, "a shift by {:.0%} of the width", corruptions.shift),
    "rotation": Kind("Rotation", lambda s: 45 * s, "a turn of {:.0f} degrees", corruptions.rotate),
    "occlusion": Kind(
        "Occlusion", lambda s: 0.3 * s, "{:.0%} of the photo covered", corruptions.occlude
    ),
    "fading": Kind("Fading", lambda s: s, "{:.0%} less colour", corruptions.fade_colours),
    "posterising": Kind(
        "Posterising", lambda s: 32 / 10**s, "{:.0f} levels a colour", corruptions.posterise
    ),
    "sharpening": Kind(
        "Sharpening", lambda s: 5 * s, "edges raised by {:.0%}", corruptions.sharpen
    ),
    "shear": Kind("Shear", lambda s: 0.6 * s, "a slant of {:.0%}", corruptions.shear),
    "shadow": Kind("Shadow", lambda s: 0.9 * s, "a shadow {:.0%} deep", corruptions.cast_shadow),
    "scribbles": Kind(
        "Scribbles", lambda s: 1 + 11 * s, "{:.0f} pen strokes", corruptions.scribble
    ),
}


# Nothing is ever fitted or tuned on these, so they show whether steadiness carries over.
UNSEEN = {
    "pixelation": Kind(
        "Pixelation", lambda s: 0.04 * s, "blocks {:.1%} wide", corruptions.pixelate
    ),
    "motion": Kind(
        "Motion blur", lambda s: 0.1 * s, "a smear of {:.1%} of the width", corruptions.smear
    ),
    "specks": Kind(
        "Specks", lambda s: 0.1 * s, "{:.1%} of pixels black or white", corruptions.add_specks
    ),
    "tint": Kind("Colour cast", lambda s: 0.5 * s, "colours off by up to {:.0%}", corruptions.tint),
    "zoom": Kind("Zoom", lambda s: 1 + 0.6 * s, "a zoom of {:.2f} times", corruptions.zoom),
    "ripples": Kind(
        "Ripples", lambda s: 0.03 * s, "waves of {:.1%} of the width", corruptions.ripple
    ),
}

# Those of Lai et al. (2024): at half strength as published, and WP1 at full too.
PAPER_KINDS = {
    "ip": Kind(
        "Input noise (IP)",
        lambda s: 0.002 * s,
        "noise of {:.4f} on the normalised input (the paper: 0.001)",
        change=corruptions.add_noise,
        note="It is far less than one grey level, so no variant has much to resist.",
        on_normalised_input=True,
    ),
    "wp1": Kind(
        "Synonyms (WP1)",
        lambda s: 0.1 * s,
        "synonyms for {:.1%} of the concepts' words (the paper: 5% and 10%)",
        inside=_wp1,
        needs_words=True,
        reword=swap_words,
        note="The photo stays as it is, and a concept with no swapped word is unaffected by "
        "construction. No variant is fitted against new words.",
    ),
    "wp2": Kind(
        "Text noise (WP2)",
        lambda s: 0.002 * s,
        "noise of {:.4f} on the concepts' text embeddings (the paper: 0.001)",
        inside=_wp2,
        needs_words=True,
        note="The photo stays as it is, so FVLC+'s second view plays no part.",
    ),
    "delta": Kind(
        "Attack on concepts (delta)",
        lambda s: 2 * DELTA_RADIUS * s,
        "the worst push of up to {:.2f} on each activation (the paper: 0.1)",
        inside=_delta,
        note="It comes after the concept map, and the variants share one head. So by construction "
        "none can resist it: they differ only in where they start.",
    ),
    "rho": Kind(
        "Attack on features (rho)",
        lambda s: 2 * RHO_RADIUS * s,
        "the worst push of up to {:.3f} standard deviations on each feature (the paper: 0.05)",
        inside=_rho,
        note="FVLC is trained against exactly this. FVLC+ reads more features, so more can be "
        "pushed.",
    ),
}


ATTACK_KINDS = {
    "attack": Kind(
        "Attack on pixels (PGD)",
        lambda s: 4 * s / 255,
        "ten steps toward the worst change of up to {:.2%} in each pixel",
        attack=attack_pixels,
        note="Each variant is attacked on its own, through every view. None is fitted against "
        "this.",
    )
}


BUILT_IN = SEEN | UNSEEN | PAPER_KINDS | ATTACK_KINDS
KINDS = dict(BUILT_IN)


def register_perturbation(
    name: str,
    change: Callable[[Floats, float, Generator], Floats],
    *,
    title: str | None = None,
) -> None:
    """Add a change of pixels to `compare`, `evaluate`, `compare_methods` and the Stability page.

    Args:
        name: What `Perturbation` calls it.
        change: From pixels (rows x columns x RGB, between 0 and 1), a strength (0 to 1) and a NumPy
            random generator to new pixels of the same shape.
        title: What tables and pages call it. By default, its name.

    Example:
        >>> fvlc.register_perturbation("darken", lambda pixels, share, rng: pixels * (1 - share))
    """
    if not isinstance(name, str) or name in BUILT_IN or not callable(change):
        raise FvlcError(f"A perturbation takes a new name and a function. {name!r} has not both.")
    pixels = np.random.default_rng(0).random((224, 224, 3), np.float32)
    try:
        trials = [change(pixels.copy(), s, np.random.default_rng(0)) for s in (0.1, 0.5, 1)]
    except TypeError as error:
        raise FvlcError(f"{name!r} must take pixels, a strength and a generator.") from error
    if any(np.shape(trial) != pixels.shape for trial in trials):
        raise FvlcError(f"{name!r} must give an array of the shape that it takes.")

    def on_a_copy(pixels: Floats, strength: float, rng: Generator) -> Floats:
        return np.asarray(change(pixels.copy(), strength, rng), np.float32)

    digest = sha256(np.array(trials).tobytes()).hexdigest()
    KINDS[name] = Kind(title or name, float, "a strength of {:.2f}", on_a_copy, trial=digest)


def registered_kinds() -> list[str]:
    load_plugins()
    return [name for name in KINDS if name not in BUILT_IN]


@dataclass(frozen=True)
class Perturbation:
    """A seeded change to a photo, or to how a model reads it.

    Args:
        kind: Such as "blur", "noise", "wp1" or "attack", or a registered one.
        strength: From 0, which changes nothing, to 1.
        seed: The same seed gives the same change.

    Example:
        >>> fvlc.Perturbation("blur", strength=0.5).description
        'a blur of 1.25% of the width'
    """

    kind: str
    strength: float = 0.5
    seed: int = 0

    def __post_init__(self) -> None:
        if str(self.kind) not in BUILT_IN and self.kind not in registered_kinds():
            raise unknown("perturbation", self.kind, KINDS)
        numbers = isinstance(self.strength, Real) and isinstance(self.seed, Integral)
        if not (numbers and 0 <= self.strength <= 1 and self.seed >= 0):
            raise FvlcError("A perturbation's strength is from 0 to 1, and its seed is 0 or more.")

    @property
    def amount(self) -> float:
        return KINDS[self.kind].amount(self.strength)

    @property
    def description(self) -> str:
        return KINDS[self.kind].wording.format(self.amount) if self.strength else "no change"

    @property
    def cache_key(self) -> object:
        return self.kind, float(self.strength), int(self.seed), KINDS[self.kind].trial

    def apply(self, pixels: Floats, preprocessing: Preprocessing) -> Floats:
        kind, rng = KINDS[self.kind], np.random.default_rng(self.seed)
        if self.strength == 0 or kind.change is None:
            return pixels
        if kind.on_normalised_input:
            std = np.array(preprocessing.std, np.float32)
            return kind.change(pixels / std, self.amount, rng) * std
        return kind.change(pixels, self.amount, rng).clip(0, 1)


# The conditions of the paper's tables.
CONDITIONS = {
    "WP1 5%": Perturbation("wp1", 0.5),
    "WP1 10%": Perturbation("wp1", 1),
    "WP2": Perturbation("wp2", 0.5),
    "IP": Perturbation("ip", 0.5),
}


def draw_for(digest: str, seed: int, among: Sequence[str] = tuple(SEEN)) -> Perturbation:
    """A perturbation that depends on the photo alone, so that its features stay cached."""
    rng = np.random.default_rng([int(digest, 16), seed])
    strength = round(rng.uniform(0.1, 0.9), 2)
    return Perturbation(str(rng.choice(among)), strength, int(rng.integers(2**31)))


def papers_noise_for(digest: str) -> Perturbation:
    """IP at the paper's strength, with noise of its own for each photo."""
    return Perturbation("ip", 0.5, int(digest[:7], 16))


def kinds_for(card: Card) -> list[str]:
    """The perturbations that can reach a model."""
    load_plugins()
    return [name for name in KINDS if card.reads_words or not KINDS[name].needs_words]


def perturb_pixels(
    model: Model, images: Sequence[Floats], perturbation: Perturbation
) -> Sequence[Floats]:
    """The images as the model then gets them. A perturbation inside the model leaves them be."""
    if (attack := KINDS[perturbation.kind].attack) and perturbation.strength:
        return list(attack(model, images, perturbation.amount, perturbation.seed))
    return [perturbation.apply(pixels, model.encoder.preprocessing) for pixels in images]


def perturb_model(model: Model, photos: Photos, perturbation: Perturbation) -> Reading:
    """How the photos are read. A perturbation of pixels leaves the model be."""
    if perturbation.kind not in kinds_for(model.card):
        raise FvlcError(
            f"{KINDS[perturbation.kind].title} changes the concepts' words, but this model learned "
            f"its concepts from {model.card.teacher or model.card.taught_by}."
        )
    if (inside := KINDS[perturbation.kind].inside) and perturbation.strength:
        return inside(model, photos, perturbation.amount, perturbation.seed)
    return model.bottleneck.read(photos(model.concept_layer))


def swapped_concepts(concepts: Sequence[str], perturbation: Perturbation) -> dict[str, str]:
    """Each concept that the perturbation rewords, and its new wording."""
    if not (reword := KINDS[perturbation.kind].reword):
        return {}
    reworded = reword(concepts, perturbation.amount, perturbation.seed)
    return {old: new for old, new in zip(concepts, reworded, strict=True) if old != new}
