"""FVLC (Lai et al., ICLR 2024): min-max training of the concept layer under a frozen head.

With g the base layer, h the new one and W the head, it minimises the lambda-weighted sum of
    L1 = KL(W g(x) || W h(x))                   L2 = top-k distance(h(x), g(x))
    L3 = max over delta of KL(W h(x) || W (h(x) + delta))
    L4 = max over rho of top-k distance(h(x), h(x + rho))
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import embedding, linear

from fvlc_core.arrays import Floats
from fvlc_core.config import Options
from fvlc_core.encoders.devices import fast_kernels
from fvlc_core.models.layers import MIN_VARIANCE, FeatureStatistics, Head
from fvlc_core.progress import plot, track
from fvlc_core.stability.attacks import Pgd, divergence, top_k_distance
from fvlc_core.training.solvers import SparseRows

BATCH = 128


class FvlcLosses:
    """The four losses of a concept layer, measured against the base layer."""

    def __init__(
        self,
        directions: Floats,
        statistics: FeatureStatistics,
        head: Head,
        options: Options,
        device: torch.device,
    ) -> None:
        self.options = options
        self.directions, self.covariance, weights, self.bias = (
            torch.tensor(array, dtype=torch.float32, device=device)
            for array in (directions, statistics.covariance, head.weights, head.biases)
        )
        self.used = SparseRows.where(weights)
        self.weights = weights[self.used.rows, self.used.columns]
        self.feature_std = self.covariance.diagonal().sqrt()
        self.base_weights = self.standardise(self.directions)

    def standardise(self, directions: Tensor) -> Tensor:
        """Inside the gradient, or the layer could look stable just by shrinking."""
        spread = _product(directions, self.covariance)
        # The value is `spread * directions`. The covariance is symmetric, so the gradient is
        # twice `spread`, and written this way it costs no second matrix product.
        variance = (spread * (2 * directions - directions.detach())).sum(dim=1, keepdim=True)
        return directions * variance.clamp(min=MIN_VARIANCE).rsqrt()

    def logits(self, concepts: Tensor) -> Tensor:
        return self.used.product(self.weights, concepts.T).T + self.bias

    def __call__(self, change: Tensor, centred: Tensor, rng: torch.Generator) -> Tensor:
        """L1 to L4 on a batch of centred features, with `change` added to the base directions.

        A loss whose lambda is zero is not computed, and reads as zero.
        """
        options, new_weights = self.options, self.standardise(self.directions + change)
        base, concepts = _product(centred, self.base_weights), centred @ new_weights.T
        logits, k2 = self.logits(concepts), min(options.k2, len(new_weights))
        own = concepts.topk(k2).indices
        delta_search = Pgd(options.delta_radius, options.attack_steps)  # On activations.
        rho_search = Pgd(options.rho_radius, options.attack_steps)  # In the features' deviations.

        def prediction_shift(delta: Tensor) -> Tensor:
            return divergence(logits, self.logits(concepts + delta))

        def explanation_shift(rho: Tensor) -> Tensor:
            """`top_k_distance`, with a gradient through only the concepts that it reads."""
            move = rho * self.feature_std
            moved = concepts.detach() + _product(move, new_weights)
            top = torch.cat([own, moved.topk(k2).indices], dim=1)
            return (move[:, None] @ embedding(top, new_weights).mT).abs().mean()

        losses: tuple[Callable[[], Tensor], ...] = (
            lambda: divergence(self.logits(base), logits),
            lambda: top_k_distance(concepts, base, options.k1),
            lambda: prediction_shift(delta_search.maximise(prediction_shift, concepts, rng)),
            lambda: explanation_shift(rho_search.maximise(explanation_shift, centred, rng)),
        )
        used = zip(losses, options.lambdas, strict=True)
        return torch.stack([loss() if weight else logits.new_zeros(()) for loss, weight in used])


def _product(rows: Tensor, others: Tensor) -> Tensor:
    """`rows @ others.T`, outside the gradient, where the faster kernels can take it."""
    with fast_kernels(rows.device):
        return linear(rows.detach(), others.detach())


def fit_change(
    losses: FvlcLosses, centred: Floats, seed: int, start: Floats | None = None
) -> Floats:
    """What FVLC adds to the base model's concept directions, starting from nothing or `start`."""
    options, rng = losses.options, torch.Generator().manual_seed(seed)
    change = torch.zeros_like(losses.directions)
    change = (change if start is None else change.new_tensor(start)).requires_grad_()
    inputs, lambdas = change.new_tensor(centred), change.new_tensor(options.lambdas)
    optimiser = torch.optim.Adam([change], options.learning_rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, options.steps)
    for step in track(range(options.steps), "Training FVLC", "step"):
        batch = inputs[torch.randperm(len(inputs), generator=rng)[:BATCH]]
        values = losses(change, batch, rng)
        plot(step, values.tolist())
        if values.requires_grad:  # Not if every lambda is zero.
            [change.grad] = torch.autograd.grad(lambdas @ values, change)
        optimiser.step()
        schedule.step()
    return change.detach().cpu().numpy()
