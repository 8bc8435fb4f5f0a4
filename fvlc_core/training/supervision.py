"""Photos with their classes and their concept labels, as tensors for CBM and CEM to fit."""

from dataclasses import dataclass
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from fvlc_core.arrays import Floats
from fvlc_core.concepts.logistic import concept_loss, shares
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.errors import FvlcError, some
from fvlc_core.stability.samples import Samples
from fvlc_core.training.sparse import targets_for
from fvlc_core.training.splits import Splits


@dataclass(frozen=True, eq=False)
class Supervision:
    inputs: Tensor
    concepts: Tensor  # NaN where a label is not known.
    targets: Tensor  # One-hot rows, in which every class weighs the same.

    @classmethod
    def of(
        cls, samples: Samples, inputs: Floats, labels: ConceptLabels, splits: Splits
    ) -> "Supervision":
        targets = targets_for(samples.labels, len(splits.classes), balanced=True)
        device, arrays = samples.backbone.device, (inputs, truth(labels, samples, splits), targets)
        return cls(*(torch.tensor(array, dtype=torch.float32, device=device) for array in arrays))

    def loss(self, logits: Tensor) -> Tensor:
        """Of the concepts. Classes weigh the same, or a rare one's would seldom be predicted."""
        weights = ~self.concepts.isnan() * self.targets.sum(dim=1, keepdim=True)
        return concept_loss(logits, self.concepts, shares(weights))


def truth(labels: ConceptLabels, samples: Samples, splits: Splits) -> Floats:
    return labels.of(samples.photos, (splits.classes[label] for label in samples.labels))


def check_taught(labels: ConceptLabels, splits: Splits) -> None:
    unknown = [np.isnan(column).all() for column in truth(labels, splits.train, splits).T]
    if names := list(map(repr, compress(labels.concepts, unknown))):
        raise FvlcError(f"No training photo has a label for these concepts: {some(names)}.")


def array_of(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().double().numpy()
