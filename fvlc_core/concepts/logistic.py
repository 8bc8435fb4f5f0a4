"""Many logistic regressions at once, for concept predictors and for CAVs."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits


def minimise(loss: Callable[[], Tensor], parameters: Sequence[Tensor], steps: int = 100) -> None:
    """By L-BFGS on the full batch, in place."""
    optimiser = torch.optim.LBFGS(
        [parameter.requires_grad_() for parameter in parameters],
        max_iter=steps,
        history_size=10,
        tolerance_change=1e-6,
        line_search_fn="strong_wolfe",
    )

    def step() -> Tensor:
        optimiser.zero_grad()
        (value := loss()).backward()
        return value

    optimiser.step(step)
    for parameter in parameters:
        parameter.requires_grad_(False)


def concept_loss(logits: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
    """The cross-entropy, summed over concepts and averaged over each one's known labels."""
    weights = shares(~labels.isnan()) if weights is None else weights
    return binary_cross_entropy_with_logits(logits, labels.nan_to_num(), weights, reduction="sum")


def shares(weights: Tensor) -> Tensor:
    """Scaled so that each column sums to 1."""
    return weights / weights.sum(dim=0).clamp(min=1e-6)
