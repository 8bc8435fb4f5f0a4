"""One photo before and after a perturbation, and the four properties of a faithful model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image
from scipy.special import log_softmax

from fvlc_core.arrays import Floats
from fvlc_core.config import RHO_RADIUS
from fvlc_core.data.images import Source, to_image
from fvlc_core.encoders.encoder import VIEWS
from fvlc_core.errors import FvlcError
from fvlc_core.models import display
from fvlc_core.models.explanation import Explanation
from fvlc_core.models.model import Model
from fvlc_core.stability.attacks import attack_features
from fvlc_core.stability.metrics import TOP_K, relative_change, top_k_overlap
from fvlc_core.stability.perturbations import KINDS, Perturbation, perturb_model, perturb_pixels


@dataclass(frozen=True, eq=False)
class Comparison:
    """What a model sees and says before and after. It draws itself in a notebook."""

    clean_image: Image.Image
    perturbed_image: Image.Image
    before: Explanation
    after: Explanation

    def _repr_html_(self) -> str:
        before, after = self.top_concepts()
        concepts = list(dict.fromkeys([*before, *after]))
        sides = {"Before": self.before, "After": self.after}
        activations = {name: side.activations_of(concepts) for name, side in sides.items()}
        verb = "stays" if self.before.label == self.after.label else "changes to"
        return display.panel(
            f"The answer {verb} {self.after.label}, and {self.overlap():.0%} of the top "
            f"{len(before)} concepts stay.",
            f"The activations change by {self.tcpc:.1%} (TCPC), and the probabilities by "
            f"{self.topc:.1%} (TOPC).",
            display.picture(self.clean_image, f"Before: {self.before.summary}"),
            display.picture(self.perturbed_image, f"After: {self.after.summary}"),
            display.bars("Concept's activation", concepts, activations),
        )

    @property
    def tcpc(self) -> float:
        """The relative change of the activations. One photo is centred on the training mean."""
        mean = self.before.calibration.mean
        return float(relative_change(*(s.activations - mean for s in (self.before, self.after))))

    @property
    def topc(self) -> float:
        """The relative change of the probabilities."""
        return float(relative_change(self.before.probabilities, self.after.probabilities))

    def top_concepts(self, k: int = TOP_K) -> tuple[list[str], list[str]]:
        """The k most active concepts, before and after."""
        before, after = (
            list(side.top_concepts(k, "activation")) for side in (self.before, self.after)
        )
        return before, after

    def overlap(self, k: int = TOP_K) -> float:
        """The share of the k most active concepts that stay among them."""
        return float(top_k_overlap(self.before.activations, self.after.activations, k))

    def ranks(self, concepts: Sequence[str]) -> list[tuple[int, int]]:
        """Each concept's place by activation, from 1, before and after."""
        before, after = (
            [1 + int((side.activations > value).sum()) for value in side.activations_of(concepts)]
            for side in (self.before, self.after)
        )
        return list(zip(before, after, strict=True))


def compare(model: Model, image: Source, perturbation: Perturbation) -> Comparison:
    """Explain a photo as it is and perturbed.

    Args:
        model: From `load` or `train`.
        image: Anything that `model.preprocess` takes.
        perturbation: The change to make.

    Returns:
        Both explanations, with TCPC = |c - c'| / |c| on the activations and TOPC likewise on the
        probabilities (Lai et al., ICLR 2024).

    Example:
        >>> blur = fvlc.Perturbation("blur", strength=0.5)
        >>> fvlc.compare(fvlc.load(), "assets/gallery/cat.jpg", blur).after.label
        'cat'
    """
    if not isinstance(model, Model) or not isinstance(perturbation, Perturbation):
        raise FvlcError("compare takes a model, a photo and a fvlc.Perturbation.")
    variants = {model.variant: model}
    return compare_variants(variants, model.pixels(image), perturbation)[model.variant]


def compare_variants(
    variants: Mapping[str, Model], clean: Floats, perturbation: Perturbation
) -> dict[str, Comparison]:
    """Only an attack gives each variant a photo of its own. The others share one, and its pass."""
    if KINDS[perturbation.kind].attack and len(variants) > 1:
        return {
            name: compare_variants({name: model}, clean, perturbation)[name]
            for name, model in variants.items()
        }
    widest = max(variants.values(), key=lambda model: len(VIEWS[model.reads]))
    [pixels] = perturb_pixels(widest, [clean], perturbation)
    widest.features([clean, pixels])  # In one turn. The others then find theirs in the cache.
    images = to_image(clean), to_image(pixels)

    def seen_by(model: Model) -> Comparison:
        [before] = model.explain_pixels([clean])
        features = model.encoder.encode([pixels], model.reads)
        reading = perturb_model(model, lambda layer: layer.summaries(features), perturbation)
        return Comparison(*images, before, *model.bottleneck.explain(reading, [pixels]))

    return {name: seen_by(model) for name, model in variants.items()}


def usual_concepts(activations: Floats, logits: Floats) -> Floats:
    """For each class, the mean activations of the photos that get it as their answer."""
    answers = logits.argmax(axis=1)
    means = np.tile(activations.mean(axis=0), (logits.shape[1], 1))
    for answer in np.unique(answers):
        means[answer] = activations[answers == answer].mean(axis=0)
    return means


def cheated(comparison: Comparison, usual: Floats) -> Comparison:
    """As a model would have it that shows its answer's `usual_concepts`: stable, and unfaithful."""
    before, after = (
        replace(side, activations=usual[side.class_index])
        for side in (comparison.before, comparison.after)
    )
    return replace(comparison, before=before, after=after)


@dataclass(frozen=True)
class Thresholds:
    alpha: float = 0.1  # The most KL divergence between two answers.
    beta: float = 0.7  # The least overlap between two lists of top concepts.
    k1: int = TOP_K
    k2: int = TOP_K


@dataclass(frozen=True)
class Check:
    value: float
    holds: bool
    wording: str


def same_answer(first: Explanation, second: Explanation, alpha: float) -> Check:
    logs = log_softmax(first.logits) - log_softmax(second.logits)
    divergence = max(0.0, float(first.probabilities @ logs))
    holds = divergence <= alpha
    return Check(divergence, holds, f"KL {divergence:.3f} {'≤' if holds else '>'} {alpha:g}")


def same_concepts(first: Explanation, second: Explanation, k: int, beta: float) -> Check:
    overlap = float(top_k_overlap(first.activations, second.activations, k))
    holds = overlap >= beta - 1e-9
    return Check(overlap, holds, f"overlap {overlap:.2f} {'≥' if holds else '<'} {beta:g}")


def check_properties(
    base: Model, model: Model, pixels: Floats, thresholds: Thresholds, seed: int = 0
) -> dict[str, Check]:
    """The last two hold for every change in a ball; a search can refute that, never prove it."""
    alpha, beta = thresholds.alpha, thresholds.beta
    [reference], [own] = base.explain_pixels([pixels]), model.explain_pixels([pixels])
    features, bottleneck = own.features[None], model.bottleneck
    [under_delta] = bottleneck.explain(
        perturb_model(model, lambda layer: features, Perturbation("delta", seed=seed))
    )
    pushed = attack_features(model, features, RHO_RADIUS, seed, thresholds.k2)
    [under_rho] = bottleneck.explain(bottleneck.read(pushed))
    return {
        "Prediction closeness": same_answer(reference, own, alpha),
        "Explanation similarity": same_concepts(reference, own, thresholds.k1, beta),
        "Prediction stability": same_answer(own, under_delta, alpha),
        "Explanation stability": same_concepts(own, under_rho, thresholds.k2, beta),
    }


def check_under(comparison: Comparison, thresholds: Thresholds) -> dict[str, Check]:
    """The two kinds of stability, for one perturbation in place of the worst in a ball."""
    before, after = comparison.before, comparison.after
    return {
        "Prediction": same_answer(before, after, thresholds.alpha),
        "Explanation": same_concepts(before, after, thresholds.k2, thresholds.beta),
    }
