"""One photo's answer and the concepts behind it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Literal

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.special import softmax

from fvlc_core.arrays import Floats, Indices, top_indices
from fvlc_core.errors import FvlcError, index_of, unknown
from fvlc_core.models.layers import Head
from fvlc_core.models.model import Bottleneck, Reading

# The new class's lead, in logits: enough to show in rounded percentages.
MARGIN = 0.25

Ranking = Literal["contribution", "activation"]

# How far a slider goes past the values seen in training, in standard deviations.
HEADROOM = 2.0
MIN_MOVE = 0.01


def smallest_move(
    weights: Floats, logits: Floats, target: int, low: Floats, high: Floats
) -> Floats | None:
    """The move between `low` and `high` of least L1 norm, which also moves few concepts.

    It is a linear programme in the move's rising and falling parts. None if no move will do.
    """
    rivals = np.arange(len(logits)) != target
    rivals_gain = sparse.csr_array(weights[rivals] - weights[target])
    solution = linprog(
        np.ones(2 * len(low)),
        A_ub=sparse.hstack([rivals_gain, -rivals_gain]),
        b_ub=logits[target] - logits[rivals] - MARGIN,
        bounds=np.column_stack([np.zeros(2 * len(low)), np.concatenate([high, -low])]),
    )
    if not solution.success:
        return None
    rise, fall = np.split(solution.x, 2)
    return np.asarray((rise - fall).round(9))


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """For each class, its logit is exactly its bias plus its contributions."""

    bottleneck: Bottleneck
    features: Floats
    activations: Floats
    familiar: bool = True  # Whether the photo is at all like the training photos.

    def __repr__(self) -> str:
        return f"Explanation({self.label!r}, probability={self.probabilities.max():.2f})"

    @cached_property
    def head(self) -> Head:
        return self.bottleneck.head_for(self.features)

    @cached_property
    def logits(self) -> Floats:
        # Summed as a caller sums contributions, since a matrix product would round differently.
        return np.asarray((self.head.weights * self.activations).sum(axis=1) + self.head.bias)

    @cached_property
    def probabilities(self) -> Floats:
        return np.asarray(softmax(self.logits))

    @property
    def class_index(self) -> int:
        return int(self.logits.argmax())

    @property
    def label(self) -> str:
        return self.bottleneck.classes[self.class_index]

    @property
    def contributions(self) -> Floats:
        """Each concept's weight times its activation, toward `label`."""
        return np.asarray(self.head.weights[self.class_index] * self.activations)

    @property
    def bias(self) -> float:
        return float(self.head.bias[self.class_index])

    @property
    def residuals(self) -> Floats | None:
        """For CEM and PCBM-h, the part of each class's bias that comes from this photo."""
        return self.head.bias - self.bottleneck.head.bias if self.bottleneck.residual else None

    @property
    def residual(self) -> float | None:
        """What the photo adds toward `label` by a way that no concept explains."""
        return None if self.residuals is None else float(self.residuals[self.class_index])

    @property
    def fits(self) -> bool:
        """False when the photo seems to show none of the classes."""
        reading = Reading(self.features, self.activations)
        return self.familiar and bool(self.bottleneck.fits(reading, self.logits))

    @property
    def limits(self) -> tuple[Floats, Floats]:
        """The lowest and highest value that makes sense for each concept."""
        marks = self.bottleneck.calibration
        if self.bottleneck.gives_probabilities:
            return marks.lowest, marks.highest
        return (
            np.floor(np.minimum(marks.lowest, self.activations)),
            np.ceil(np.maximum(marks.highest + HEADROOM, self.activations)),
        )

    def top_classes(self, k: int = 5) -> dict[str, float]:
        best = top_indices(self.probabilities, k)
        return {self.bottleneck.classes[i]: float(self.probabilities[i]) for i in best}

    def ranked(self, k: int, by: Ranking = "contribution") -> Indices:
        """The top concepts' indices. A concept with no weight for `label` is never a reason."""
        if by == "activation":
            return top_indices(self.activations, k)
        if by != "contribution":
            raise unknown("ranking", by, ["contribution", "activation"])
        used = np.flatnonzero(self.head.weights[self.class_index])
        return used[top_indices(self.contributions[used], k)]

    def top_concepts(self, k: int = 5, by: Ranking = "contribution") -> dict[str, float]:
        values = self.activations if by == "activation" else self.contributions
        return {self.bottleneck.concepts[i]: float(values[i]) for i in self.ranked(k, by)}

    def activations_of(self, concepts: Iterable[str]) -> list[float]:
        return [
            float(self.activations[index_of("concept", name, self.bottleneck.concepts)])
            for name in concepts
        ]

    def levers(self, k: int = 8) -> list[str]:
        """The concepts that matter most: the top reasons, then the runner-up's strongest."""
        weights, runner_up = self.head.weights, top_indices(self.logits, 2)[-1]
        rival = top_indices(weights[runner_up] - weights[self.class_index], k // 4)
        chosen = dict.fromkeys([*self.ranked(k - k // 4), *rival])
        return [self.bottleneck.concepts[i] for i in chosen]

    def intervene(self, values: Mapping[str, float]) -> "Explanation":
        """A new result with the named concepts set to these activations."""
        activations = self.activations.copy()
        for concept, value in values.items():
            if not isinstance(value, Real) or not abs(value) < 1e6:
                raise FvlcError(
                    f"The value for {concept!r} must be a number below a million, not {value!r}."
                )
            if self.bottleneck.gives_probabilities and not 0 <= value <= 1:
                raise FvlcError(f"{concept!r} is a probability, from 0 to 1, so not {value!r}.")
            activations[index_of("concept", concept, self.bottleneck.concepts)] = value
        return replace(self, activations=activations)

    def smallest_change(self, label: str) -> dict[str, float]:
        """The intervention that makes `label` the answer with the least movement in all."""
        target = index_of("class", label, self.bottleneck.classes)
        if target == self.class_index:
            return {}
        # A probability that is all but 0 is not worth listing as moved to 0.
        rooms = (limit - self.activations for limit in self.limits)
        low, high = (room * (np.abs(room) >= MIN_MOVE) for room in rooms)
        move = smallest_move(self.head.weights, self.logits, target, low, high)
        if move is None:
            raise FvlcError(f"No setting of the concepts within their range gives {label!r}.")
        moved = top_indices(np.abs(move), int(np.count_nonzero(move)))
        reached = (self.activations + move).clip(*self.limits)
        return {self.bottleneck.concepts[i]: float(reached[i]) for i in moved}
