"""FVLC (Lai et al., ICLR 2024): min-max training of the concept map under a frozen head."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import kl_div, linear

from fvlc_core.arrays import Floats
from fvlc_core.models.bottleneck import SMALLEST_VARIANCE, FeatureStatistics, Head
from fvlc_core.progress import track
from fvlc_core.stability.attacks import Pgd

Objective = Literal["full", "projection-only"]


@dataclass(frozen=True)
class FvlcSettings:
    objective: Objective = "full"
    lambdas: tuple[float, float, float, float] = (0.01, 0.01, 0.01, 0.01)
    k1: int = 10
    k2: int = 10
    delta: Pgd = Pgd(radius=0.1, step_size=0.02)  # On activations.
    rho: Pgd = Pgd(radius=0.05, step_size=0.01)  # On features, in their standard deviations.
    steps: int = 200
    batch_size: int = 128
    learning_rate: float = 3e-4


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
        self.directions, self.covariance, self.weights, self.bias = (
            torch.tensor(array, dtype=torch.float32, device=device)
            for array in (directions, statistics.covariance, head.weights, head.bias)
        )
        self.feature_std = self.covariance.diagonal().sqrt()
        self.base_map = self.standardise(self.directions)

    def standardise(self, directions: Tensor) -> Tensor:
        # Inside the gradient, or the map could look stable just by shrinking.
        variance = (directions @ self.covariance * directions).sum(dim=1, keepdim=True)
        return directions / variance.clamp(min=SMALLEST_VARIANCE).sqrt()

    def logits(self, concepts: Tensor) -> Tensor:
        return linear(concepts, self.weights, self.bias)

    def __call__(self, change: Tensor, centred: Tensor, rng: torch.Generator) -> Tensor:
        """L1 to L4 on a batch of centred features, with `change` added to the base directions."""
        settings, new_map = self.settings, self.standardise(self.directions + change)
        base, concepts = centred @ self.base_map.T, centred @ new_map.T

        def explanation_shift(rho: Tensor) -> Tensor:
            return top_k_distance(
                concepts, concepts + rho * self.feature_std @ new_map.T, settings.k2
            )

        similarity = top_k_distance(concepts, base, settings.k1)
        explanation_stability = explanation_shift(
            settings.rho.maximise(explanation_shift, centred, rng)
        )
        closeness = prediction_stability = torch.zeros_like(similarity)
        if settings.objective == "full":
            logits = self.logits(concepts)

            def prediction_shift(delta: Tensor) -> Tensor:
                return divergence(logits, self.logits(concepts + delta))

            closeness = divergence(self.logits(base), logits)
            prediction_stability = prediction_shift(
                settings.delta.maximise(prediction_shift, concepts, rng)
            )
        return torch.stack([closeness, similarity, prediction_stability, explanation_stability])


def fit_change(losses: FvlcLosses, centred: Floats, seed: int) -> Floats:
    """What FVLC adds to the base model's concept directions."""
    settings, rng = losses.settings, torch.Generator().manual_seed(seed)
    change = torch.zeros_like(losses.directions, requires_grad=True)
    inputs, lambdas = change.new_tensor(centred), change.new_tensor(settings.lambdas)
    optimiser = torch.optim.Adam([change], settings.learning_rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, settings.steps)
    for _ in track(range(settings.steps), "Training FVLC", "step"):
        batch = inputs[torch.randperm(len(inputs), generator=rng)[: settings.batch_size]]
        [change.grad] = torch.autograd.grad(lambdas @ losses(change, batch, rng), change)
        optimiser.step()
        schedule.step()
    return change.detach().cpu().numpy()
