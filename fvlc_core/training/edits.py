"""Global edits of a model's head (Yuksekgonul et al., ICLR 2023)."""

from dataclasses import dataclass
from numbers import Real
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fvlc_core.concepts.logistic import minimise
from fvlc_core.errors import FvlcError, place_of
from fvlc_core.models.bottleneck import Bottleneck, Head
from fvlc_core.models.validation import Validation
from fvlc_core.training.sparse import targets_for

HEAVIEST = 1000
# How strongly fine-tuning is held to where it started, in photos' worth of loss.
ANCHOR = 1.0


@dataclass(frozen=True)
class Prune:
    label: str
    concept: str
    normalize: bool = False  # Whether the class's other weights grow to restore its L1 norm.

    def __str__(self) -> str:
        verb = "PruneNormalize" if self.normalize else "Prune"
        return f"{verb} “{self.concept}” from “{self.label}”"

    def __call__(self, model: Bottleneck) -> Head:
        pruned = SetWeight(self.label, self.concept, 0)(model)
        before, after = (np.abs(head.weights).sum(axis=1) for head in (model.head, pruned))
        if (pruned.weights == model.head.weights).all():
            raise FvlcError(f"{self.label!r} gives {self.concept!r} no weight to prune.")
        growth = np.divide(before, after, out=np.ones(len(after)), where=after > 0)
        return Head(pruned.weights * growth[:, None], pruned.bias) if self.normalize else pruned


@dataclass(frozen=True)
class SetWeight:
    label: str
    concept: str
    weight: float

    def __str__(self) -> str:
        return f"Set the weight of “{self.concept}” for “{self.label}” to {self.weight:g}"

    def __call__(self, model: Bottleneck) -> Head:
        if not isinstance(self.weight, Real) or not abs(self.weight) <= HEAVIEST:
            raise FvlcError(f"A weight is from -{HEAVIEST} to {HEAVIEST}, not {self.weight!r}.")
        weights, row = model.head.weights.copy(), place_of("class", self.label, model.classes)
        weights[row, place_of("concept", self.concept, model.concepts)] = self.weight
        return Head(weights, model.head.bias)


@dataclass(frozen=True, eq=False)
class FineTune:
    """Rescales each weight and moves the biases, so signs stay and what is pruned stays so.

    Only the classes that the photos show compete, or the others would be trained away.
    """

    photos: Validation

    def __str__(self) -> str:
        return f"Fine-tune on {len(self.photos.labels):,} photos"

    def __call__(self, model: Bottleneck) -> Head:
        shown, labels = np.unique(self.photos.labels, return_inverse=True)
        head, used = model.head, np.flatnonzero(model.head.weights[shown].any(axis=0))
        block, features = np.ix_(shown, used), self.photos.features
        start, activations, logits, targets = (
            torch.tensor(array, dtype=torch.float32)
            for array in (
                head.weights[block],
                model.concept_map(features)[:, used],
                model.logits(features)[:, shown],
                targets_for(labels, len(shown), balanced=True),
            )
        )
        places = tuple(start.nonzero().T)
        logs, shift = torch.zeros(len(places[0])), torch.zeros(len(shown))

        def change() -> Tensor:
            return start * torch.zeros_like(start).index_put(places, logs.expm1())

        def loss() -> Tensor:
            moved = logits + activations @ change().T + shift
            anchor = ANCHOR / 2 * (logs.square().sum() + shift.square().sum())
            return cross_entropy(moved, targets) + anchor / len(targets)

        minimise(loss, [logs, shift])
        weights, bias = head.weights.copy(), head.bias.copy()
        weights[block] += change().numpy()
        bias[shown] += shift.numpy()
        return Head(weights, bias)


Edit: TypeAlias = Prune | SetWeight | FineTune
