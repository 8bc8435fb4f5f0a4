"""Differentiable distances between two batches, for attacks to raise and for FVLC to lower."""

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
    k = min(k, first.shape[1])
    top = torch.cat([first.topk(k).indices, second.topk(k).indices], dim=1)
    return (first.gather(1, top) - second.gather(1, top)).abs().mean()
