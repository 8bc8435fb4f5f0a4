"""Differentiable distances between two batches, for attacks to raise and for FVLC to lower."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import kl_div


def divergence(reference: Tensor, other: Tensor) -> Tensor:
    """KL(reference || other) between the class distributions of two batches of logits."""
    return kl_div(
        other.log_softmax(1), reference.log_softmax(1), reduction="batchmean", log_target=True
    )


def top_k_distance(first: Tensor, second: Tensor, k: int) -> Tensor:
    """The mean absolute difference over both vectors' top k: a surrogate of -V_k."""
    return top_k_distance_from(first, k)(second)


def top_k_distance_from(first: Tensor, k: int) -> Callable[[Tensor], Tensor]:
    """For a search, in which the first batch stays the same."""
    own = first.topk(k := min(k, first.shape[1])).indices

    def distance(second: Tensor) -> Tensor:
        top = torch.cat([own, second.topk(k).indices], dim=1)
        return (first.gather(1, top) - second.gather(1, top)).abs().mean()

    return distance
