"""The four properties of a faithful concept map (Lai et al. 2024), measured on one photo."""

from dataclasses import dataclass

from scipy.special import log_softmax

from fvlc_core.arrays import Floats
from fvlc_core.models.explanation import Explanation
from fvlc_core.models.model import Model
from fvlc_core.options import RHO_RADIUS
from fvlc_core.stability.attacks import attack_features
from fvlc_core.stability.comparison import Comparison
from fvlc_core.stability.effects import perturb_model
from fvlc_core.stability.metrics import TOP_K, top_k_overlap
from fvlc_core.stability.perturbations import Perturbation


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
    alpha, beta, k1, k2 = vars(thresholds).values()
    [reference], [own] = base.explain_pixels([pixels]), model.explain_pixels([pixels])
    features = own.features[None]
    under_delta, under_rho = (
        model.result(seen[0], activations[0])
        for seen, activations in (
            perturb_model(model, features, Perturbation("delta", seed=seed)),
            model.bottleneck.read(attack_features(model, features, RHO_RADIUS, seed, k2)),
        )
    )
    return {
        "Prediction closeness": same_answer(reference, own, alpha),
        "Explanation similarity": same_concepts(reference, own, k1, beta),
        "Prediction stability": same_answer(own, under_delta, alpha),
        "Explanation stability": same_concepts(own, under_rho, k2, beta),
    }


def check_under(comparison: Comparison, thresholds: Thresholds) -> dict[str, Check]:
    """The two kinds of stability, for one perturbation in place of the worst in a ball."""
    before, after = comparison.before, comparison.after
    return {
        "Prediction": same_answer(before, after, thresholds.alpha),
        "Explanation": same_concepts(before, after, thresholds.k2, thresholds.beta),
    }
