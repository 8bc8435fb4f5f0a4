"""One photo's answer, the concepts behind it, and whether it fits any class at all."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Literal

import numpy as np
import scipy
from scipy.special import softmax

from fvlc_core.arrays import Floats, Indices, Mask, top_indices
from fvlc_core.errors import FvlcError, index_of, unknown
from fvlc_core.models import display

Ranking = Literal["contribution", "activation"]

# How far a slider goes past the values seen in training, in standard deviations.
HEADROOM = 2.0
MIN_MOVE = 0.01
# The new class's lead after the smallest change, in logits: enough to show in rounded percentages.
MARGIN = 0.25
# A photo twice as far from the mean as the training photos are is out of their distribution. To a
# model of skin lesions, a cat can score like a mole, but it lies far from any.
MAX_DISTANCE = 4
SCORE_BITS = 7  # Of a stored threshold.
REASONS_DRAWN = 8
OVERALL_LOOK = "overall look"


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """One photo's answer. For every method, logits = offsets + weights @ activations.

    It holds no part of the model, and draws itself in a notebook.
    """

    classes: tuple[str, ...]
    concepts: tuple[str, ...]
    calibration: Calibration
    head_weights: Floats  # Many results may share these. A CEM's depend on the photo.
    offsets: Floats
    activations: Floats
    features: Floats
    distance: float = 1  # From the training photos' mean, where theirs averages 1.
    blank: bool = False
    residuals: Floats | None = None  # For CEM and PCBM-h, the part of `offsets` from this photo.
    is_grounded: bool = False  # Then an activation of 0 means "not visible".
    # For each visible concept, a grid over the photo that peaks at its activation.
    places: Mapping[str, Floats] = field(default_factory=dict)
    look: float | None = None  # If `residuals` are the overall look: how much of it counts, 0 to 1.
    temperature: float = 1  # This photo's own. Its offsets and residuals are divided by it already.

    def __repr__(self) -> str:
        return f"Explanation({self.label!r}, probability={self.confidence:.2f})"

    def _repr_html_(self) -> str:
        reasons = self.top_concepts(REASONS_DRAWN)
        parts = list(reasons.items())
        if np.count_nonzero(self.weights[self.class_index]) > len(reasons):
            parts.append(
                ("All other concepts", float(self.contributions.sum()) - sum(reasons.values()))
            )
        if self.residual is not None:
            name = "Residual, outside the concepts" if self.look is None else "Overall look"
            parts.append((name, self.residual))
        parts.append(("Bias", self.bias - (self.residual or 0)))
        names, values = zip(*parts, strict=True)
        rivals = [f"{name} {share:.0%}" for name, share in self.top_classes(3).items()][1:]
        about = f"Then {', '.join(rivals)}. The contributions add up to the answer's logit."
        return display.panel(
            self.summary, about, display.bars("Concept", names, {"Contribution": values})
        )

    @property
    def summary(self) -> str:
        """The answer in a few words."""
        answer = f"{self.label}, {self.confidence:.0%}"
        return answer if self.fits else f"{answer}, but no class fits well"

    @property
    def weights(self) -> Floats:
        """Classes x concepts."""
        return self.head_weights if self.temperature == 1 else self.head_weights / self.temperature

    @cached_property
    def logits(self) -> Floats:
        # Summed as a caller sums contributions, since a matrix product would round differently.
        return np.asarray((self.weights * self.activations).sum(axis=1) + self.offsets)

    @cached_property
    def probabilities(self) -> Floats:
        return np.asarray(softmax(self.logits))

    @property
    def confidence(self) -> float:
        """The probability of `label`."""
        return float(self.probabilities.max())

    @property
    def class_index(self) -> int:
        return int(self.logits.argmax())

    @property
    def label(self) -> str:
        return self.classes[self.class_index]

    @property
    def contributions(self) -> Floats:
        """Each concept's weight times its activation, toward `label`."""
        return np.asarray(self.weights[self.class_index] * self.activations)

    @property
    def bias(self) -> float:
        return float(self.offsets[self.class_index])

    @property
    def residual(self) -> float | None:
        """What the photo adds toward `label` by a way that no concept explains."""
        if self.residuals is None:
            return None
        return float(self.residuals[self.class_index]) * (1 if self.look is None else self.look)

    @property
    def look_share(self) -> float:
        """The overall look's share of all that speaks for `label`. It is 0 where there is none."""
        look = 0 if self.look is None else max(0, self.residual or 0)
        return float(look and look / (look + self.contributions.clip(min=0).sum()))

    @property
    def not_visible(self) -> list[str]:
        """The concepts that `label` usually has and this photo does not show, heaviest first."""
        weights = self.weights[self.class_index]
        heaviest = top_indices(weights, int((weights > weights.max() / 3).sum()))
        return [self.concepts[n] for n in heaviest if self.is_grounded and not self.activations[n]]

    @property
    def fits(self) -> bool:
        """False when the photo seems to show none of the classes."""
        logits = self.logits * self.temperature
        evidence = self.head_weights, self.activations, logits, np.asarray(self.distance)
        return not self.blank and bool(self.calibration.fits(*evidence))

    @property
    def limits(self) -> tuple[Floats, Floats]:
        """The lowest and highest value that makes sense for each concept."""
        calibration = self.calibration
        if calibration.of_probabilities:
            return calibration.lowest, calibration.highest
        return (
            np.floor(np.minimum(calibration.lowest, self.activations)),
            np.ceil(np.maximum(calibration.highest + HEADROOM, self.activations)),
        )

    def top_classes(self, k: int = 5) -> dict[str, float]:
        """The k likeliest classes, with their probabilities."""
        best = top_indices(self.probabilities, k)
        return {self.classes[i]: float(self.probabilities[i]) for i in best}

    def ranked(self, k: int, by: Ranking = "contribution") -> Indices:
        """The top concepts' indices. One with no weight for `label` is never a reason, and one
        that is not visible is never listed."""
        if by not in ("contribution", "activation"):
            raise unknown("ranking", by, ["contribution", "activation"])
        values, counts = self.activations, (self.activations != 0) | (not self.is_grounded)
        if by == "contribution":
            values, counts = self.contributions, counts & (self.weights[self.class_index] != 0)
        return np.flatnonzero(counts)[top_indices(values[counts], k)]

    def top_concepts(self, k: int = 5, by: Ranking = "contribution") -> dict[str, float]:
        """The concepts that count most.

        Args:
            k: How many.
            by: "contribution" for the reasons behind `label`, or "activation" for what shows most.

        Returns:
            Each one's contribution or activation, the highest first.

        Example:
            >>> [result] = fvlc.load().explain(["assets/gallery/cat.jpg"])
            >>> len(result.top_concepts(3))
            3
        """
        values = self.activations if by == "activation" else self.contributions
        return {self.concepts[i]: float(values[i]) for i in self.ranked(k, by)}

    def activations_of(self, concepts: Iterable[str]) -> list[float]:
        def value(name: str) -> float:
            if name == OVERALL_LOOK and self.look is not None:
                return self.look
            return float(self.activations[index_of("concept", name, self.concepts)])

        return list(map(value, concepts))

    def levers(self, k: int = 8) -> list[str]:
        """The concepts that matter most: the top reasons, then the runner-up's strongest."""
        weights, runner_up = self.weights, top_indices(self.logits, 2)[-1]
        rival = top_indices(weights[runner_up] - weights[self.class_index], k // 4)
        own = [*self.top_concepts(k), *self.not_visible][: k - k // 4]
        return list(dict.fromkeys([*own, *(self.concepts[i] for i in rival)]))

    def intervene(self, values: Mapping[str, float]) -> Explanation:
        """Set some concepts by hand (Koh et al. 2020).

        Args:
            values: The activation that each named concept is to have. Where a model has an
                "overall look", that name takes how much of it is to count, from 0 to 1.

        Returns:
            A new result. This one stays as it is.

        Example:
            >>> [result] = fvlc.load().explain(["assets/gallery/cat.jpg"])
            >>> result.intervene({"whiskers": 0}).activations_of(["whiskers"])
            [0.0]
        """
        activations, offsets, look = self.activations.copy(), self.offsets, self.look
        for concept, value in values.items():
            if not isinstance(value, Real) or not abs(value) < 1e6:
                raise FvlcError(
                    f"The value for {concept!r} must be a number below a million, not {value!r}."
                )
            if self.calibration.of_probabilities and not 0 <= value <= 1:
                raise FvlcError(f"{concept!r} goes from 0 to 1, so not {value!r}.")
            if concept == OVERALL_LOOK and look is not None and self.residuals is not None:
                offsets, look = offsets + (value - look) * self.residuals, value
            else:
                activations[index_of("concept", concept, self.concepts)] = value
        return replace(self, activations=activations, offsets=offsets, look=look)

    def smallest_change(self, label: str) -> dict[str, float]:
        """A counterfactual: the intervention of least L1 norm that gives another answer.

        Args:
            label: The class that is to be the answer.

        Returns:
            The values for `intervene`, within `limits`, the largest move first.

        Example:
            >>> [result] = fvlc.load().explain(["assets/gallery/cat.jpg"])
            >>> result.intervene(result.smallest_change("dog")).label
            'dog'
        """
        target = index_of("class", label, self.classes)
        if target == self.class_index:
            return {}
        # A probability that is all but 0 is not worth listing as moved to 0.
        rooms = (limit - self.activations for limit in self.limits)
        low, high = (np.where(np.abs(room) < MIN_MOVE, 0, room) for room in rooms)
        move = _smallest_move(self.weights, self.logits, target, low, high)
        if move is None:
            raise FvlcError(f"No setting of the concepts within their range gives {label!r}.")
        moved = top_indices(np.abs(move), int(np.count_nonzero(move)))
        reached = (self.activations + move).clip(*self.limits)
        return {self.concepts[i]: float(reached[i]) for i in moved}


def _smallest_move(
    weights: Floats, logits: Floats, target: int, low: Floats, high: Floats
) -> Floats | None:
    """The move between `low` and `high` of least L1 norm, which also moves few concepts.

    It is a linear programme in the move's rising and falling parts. None if no move will do.
    """
    rivals = np.arange(len(logits)) != target
    rivals_gain = scipy.sparse.csr_array(weights[rivals] - weights[target])
    solution = scipy.optimize.linprog(
        np.ones(2 * len(low)),
        A_ub=scipy.sparse.hstack([rivals_gain, -rivals_gain]),
        b_ub=logits[target] - logits[rivals] - MARGIN,
        bounds=np.column_stack([np.zeros(2 * len(low)), np.concatenate([high, -low])]),
    )
    if not solution.success:
        return None
    rise, fall = np.split(solution.x, 2)
    return np.asarray((rise - fall).round(9))


@dataclass(frozen=True, eq=False)
class Calibration:
    """Where a variant's activations lay over its training photos, and when it rejects a photo."""

    # Each concept's 0th, 5th, 95th and 100th percentile. For a probability: 0, 0, 1 and 1.
    lowest: Floats
    absent: Floats
    present: Floats
    highest: Floats
    mean: Floats  # It is 0 unless the activations are probabilities.
    min_scores: Floats  # For each class, the in-distribution score under which it does not fit.
    score: Literal["concepts", "lead"] = "concepts"
    of_probabilities: bool = False

    def scores(
        self, weights: Floats, activations: Floats, logits: Floats, distances: Floats
    ) -> Floats:
        """The in-distribution score: low for a photo of none of the classes.

        A direction that was fitted to birds reads anything at all in a photo of a dam. So such a
        model goes by the best logit's lead over the mean, less the further off the photo is.
        """
        if self.score == "concepts":
            return concept_scores(weights, activations, logits)
        return np.asarray((logits.max(axis=-1) - logits.mean(axis=-1)) / (distances + 1e-12))

    def fits(self, weights: Floats, activations: Floats, logits: Floats, distances: Floats) -> Mask:
        scores = self.scores(weights, activations, logits, distances)
        high_enough = scores >= self.min_scores[logits.argmax(axis=-1)]
        return np.asarray(high_enough & (distances <= MAX_DISTANCE))


def rounded_down(min_scores: Floats) -> Floats:
    """By under 2%, so that none equals the score of the photo that set it."""
    mantissa, exponent = np.frexp(min_scores)
    return np.asarray(np.ldexp(np.floor(mantissa * 2**SCORE_BITS), exponent - SCORE_BITS))


def concept_scores(weights: Floats, activations: Floats, logits: Floats) -> Floats:
    """An in-distribution score from the concepts.

    Probability alone only ranks the classes, so it is joined by how far the best class's own
    concepts stand out: their weighted mean activation over the root mean square of all.
    """
    own = weights[logits.argmax(axis=-1)]
    scale = np.abs(own).sum(axis=-1) * np.sqrt(np.square(activations).mean(axis=-1))
    standing = (own * activations).sum(axis=-1) / scale.clip(min=1e-12)
    return np.asarray(standing * np.sqrt(softmax(logits, axis=-1).max(axis=-1)))
