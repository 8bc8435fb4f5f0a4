"""The perturbations of Lai et al. (2024): at half strength as published, and WP1 at full too."""

from dataclasses import replace
from functools import lru_cache

from fvlc_core.arrays import Floats
from fvlc_core.concepts.embedding import embed_concepts
from fvlc_core.encoders.clip import Encoder, as_clip
from fvlc_core.models.bottleneck import Reading
from fvlc_core.models.checkpoint import Checkpoint
from fvlc_core.models.model import Model
from fvlc_core.options import DELTA_RADIUS, RHO_RADIUS
from fvlc_core.stability.attacks import attack_concepts, attack_features
from fvlc_core.stability.kinds import Kind
from fvlc_core.stability.kinds.seen import add_noise
from fvlc_core.stability.words import jitter, swap_words


def _wp1(model: Model, features: Floats, share: float, seed: int) -> Reading:
    return _along(_reworded(model.checkpoint, as_clip(model.encoder), share, seed), model, features)


def _wp2(model: Model, features: Floats, deviation: float, seed: int) -> Reading:
    return _along(jitter(model.checkpoint.directions, deviation, seed), model, features)


def _rho(model: Model, features: Floats, radius: float, seed: int) -> Reading:
    return model.bottleneck.read(attack_features(model, features, radius, seed))


def _delta(model: Model, features: Floats, radius: float, seed: int) -> Reading:
    head, activations = model.bottleneck.decider(features), model.bottleneck.concept_map(features)
    pushed = attack_concepts(head, activations, radius, seed)
    return Reading(features, pushed.clip(0, 1) if model.bottleneck.gives_probabilities else pushed)


def _along(directions: Floats, model: Model, features: Floats) -> Reading:
    checkpoint = replace(model.checkpoint, directions=directions)
    return checkpoint.bottleneck(model.variant).read(features)


@lru_cache(maxsize=8)
def _reworded(checkpoint: Checkpoint, encoder: Encoder, share: float, seed: int) -> Floats:
    """The directions after a swap, which all the variants share."""
    concepts, directions = checkpoint.card.concepts, checkpoint.directions.copy()
    reworded = swap_words(concepts, share, seed)
    if changed := [i for i, concept in enumerate(concepts) if concept != reworded[i]]:
        directions[changed] = embed_concepts(encoder, [reworded[i] for i in changed])
    return directions


KINDS = {
    "ip": Kind(
        "Input noise (IP)",
        lambda s: 0.002 * s,
        "noise of {:.4f} on the normalised input (the paper: 0.001)",
        change=add_noise,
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
