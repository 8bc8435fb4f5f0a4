"""FVLC (Lai et al., ICLR 2024): min-max training of the concept map under a frozen head."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding, linear

from fvlc_core.arrays import Floats
from fvlc_core.config import DELTA_RADIUS, LAMBDA, RHO_RADIUS
from fvlc_core.encoders.devices import fast_kernels
from fvlc_core.models.layers import SMALLEST_VARIANCE, FeatureStatistics, Head
from fvlc_core.progress import plot, track
from fvlc_core.stability.attacks import Pgd, divergence, top_k_distance
from fvlc_core.training.solvers import SparseRows


@dataclass(frozen=True)
class FvlcSettings:
    lambdas: tuple[float, ...] = (LAMBDA,) * 4
    k1: int = 10
    k2: int = 10
    delta: Pgd = Pgd(DELTA_RADIUS)  # On activations.
    rho: Pgd = Pgd(RHO_RADIUS)  # On features, in their standard deviations.
    steps: int = 200
    batch_size: int = 128
    learning_rate: float = 3e-4

    @classmethod
    def using(cls, losses: Collection[int]) -> "FvlcSettings":
        return cls(tuple(LAMBDA * (number in losses) for number in (1, 2, 3, 4)))


class FvlcLosses:
    """The four losses of a concept map, measured against the base map."""

    def __init__(
        self,
        directions: Floats,
        statistics: FeatureStatistics,
        head: Head,
        settings: FvlcSettings,
        device: torch.device,
    ) -> None:
        self.settings = settings
        self.directions, self.covariance, weights, self.bias = (
            torch.tensor(array, dtype=torch.float32, device=device)
            for array in (directions, statistics.covariance, head.weights, head.bias)
        )
        self.used = SparseRows.where(weights)
        self.weights = weights[self.used.rows, self.used.columns]
        self.feature_std = self.covariance.diagonal().sqrt()
        self.base_map = self.standardise(self.directions)

    def standardise(self, directions: Tensor) -> Tensor:
        """Inside the gradient, or the map could look stable just by shrinking."""
        spread = _product(directions, self.covariance)
        # The value is `spread * directions`. The covariance is symmetric, so the gradient is
        # twice `spread`, and written this way it costs no second matrix product.
        variance = (spread * (2 * directions - directions.detach())).sum(dim=1, keepdim=True)
        return directions * variance.clamp(min=SMALLEST_VARIANCE).rsqrt()

    def logits(self, concepts: Tensor) -> Tensor:
        return self.used.product(self.weights, concepts.T).T + self.bias

    def __call__(self, change: Tensor, centred: Tensor, rng: torch.Generator) -> Tensor:
        """L1 to L4 on a batch of centred features, with `change` added to the base directions.

        A loss whose lambda is zero is not computed, and reads as zero.
        """
        settings, new_map = self.settings, self.standardise(self.directions + change)
        base, concepts = _product(centred, self.base_map), centred @ new_map.T
        logits, k2 = self.logits(concepts), min(settings.k2, len(new_map))
        own = concepts.topk(k2).indices

        def prediction_shift(delta: Tensor) -> Tensor:
            return divergence(logits, self.logits(concepts + delta))

        def explanation_shift(rho: Tensor) -> Tensor:
            """`top_k_distance`, with a gradient through only the concepts that it reads."""
            move = rho * self.feature_std
            moved = concepts.detach() + _product(move, new_map)
            top = torch.cat([own, moved.topk(k2).indices], dim=1)
            return (move[:, None] @ embedding(top, new_map).mT).abs().mean()

        losses: tuple[Callable[[], Tensor], ...] = (
            lambda: divergence(self.logits(base), logits),
            lambda: top_k_distance(concepts, base, settings.k1),
            lambda: prediction_shift(settings.delta.maximise(prediction_shift, concepts, rng)),
            lambda: explanation_shift(settings.rho.maximise(explanation_shift, centred, rng)),
        )
        used = zip(losses, settings.lambdas, strict=True)
        return torch.stack([loss() if weight else logits.new_zeros(()) for loss, weight in used])


def _product(rows: Tensor, others: Tensor) -> Tensor:
    """`rows @ others.T`, outside the gradient, where the faster kernels can take it."""
    with fast_kernels(rows.device):
        return linear(rows.detach(), others.detach())


def fit_change(
    losses: FvlcLosses, centred: Floats, seed: int, start: Floats | None = None
) -> Floats:
    """What FVLC adds to the base model's concept directions, starting from nothing or `start`."""
    settings, rng = losses.settings, torch.Generator().manual_seed(seed)
    change = torch.zeros_like(losses.directions)
    change = (change if start is None else change.new_tensor(start)).requires_grad_()
    inputs, lambdas = change.new_tensor(centred), change.new_tensor(settings.lambdas)
    optimiser = torch.optim.Adam([change], settings.learning_rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, settings.steps)
    for step in track(range(settings.steps), "Training FVLC", "step"):
        batch = inputs[torch.randperm(len(inputs), generator=rng)[: settings.batch_size]]
        values = losses(change, batch, rng)
        plot(step, values.tolist())
        if values.requires_grad:  # Not if every lambda is zero.
            [change.grad] = torch.autograd.grad(lambdas @ values, change)
        optimiser.step()
        schedule.step()
    return change.detach().cpu().numpy()
