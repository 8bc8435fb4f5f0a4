"""Worst-case changes, found by projected gradient ascent in an L-infinity ball (Madry et al.)."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import kl_div

from fvlc_core.arrays import Floats
from fvlc_core.encoders.devices import on_device
from fvlc_core.models.layers import as_array, as_tensor, tensor_for
from fvlc_core.models.model import Bottleneck, Model, Reading
from fvlc_core.palette import title_of
from fvlc_core.progress import track
from fvlc_core.stability.metrics import TOP_K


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


@dataclass(frozen=True)
class Pgd:
    radius: float
    steps: int = 10

    def maximise(
        self, loss: Callable[[Tensor], Tensor], like: Tensor, rng: torch.Generator
    ) -> Tensor:
        """The change, shaped `like` a tensor and within the radius, that raises `loss` the most."""
        return self.ascend(partial(_gradient, loss), like, rng, range(self.steps))

    def ascend(
        self,
        gradient: Callable[[Tensor], Tensor],
        like: Tensor,
        rng: torch.Generator,
        steps: Iterable[int],
    ) -> Tensor:
        # A distance from the unchanged input is flat at zero, so the search starts elsewhere.
        change = (self.radius * (2 * torch.rand(like.shape, generator=rng) - 1)).to(like)
        step = 2 * self.radius / self.steps  # Enough to cross the ball.
        for _ in steps:
            change = (change + step * gradient(change).sign()).clamp(-self.radius, self.radius)
        return change


@torch.enable_grad()
def _gradient(loss: Callable[[Tensor], Tensor], change: Tensor) -> Tensor:
    at = change.detach().requires_grad_()
    return torch.autograd.grad(loss(at), at)[0]


def attack_pixels(model: Model, images: Sequence[Floats], radius: float, seed: int) -> Floats:
    """The images that move this variant's concepts the furthest, through its own forward pass."""
    clean, before = (
        as_tensor(np.stack(images)),
        model.bottleneck.activations(model.features(images)),
    )

    def distance(change: Tensor) -> Tensor:
        activations: Tensor = model.concept_layer(
            model.encode((clean + change).clamp(0, 1).movedim(-1, 1))
        )
        return (activations - activations.new_tensor(before)).square().sum()

    def gradient(change: Tensor) -> Tensor:
        # A turn for each step, so that others can pass. In between, the search is on the CPU.
        return on_device(model.encoder.device, partial(_gradient, distance, change))

    pgd = Pgd(radius)
    steps = track(range(pgd.steps), f"Attacking {title_of(model.variant)}", "step")
    change = pgd.ascend(gradient, clean, torch.Generator().manual_seed(seed), steps)
    return np.asarray((clean + change).clamp(0, 1))


def attack_features(
    model: Model, features: Floats, radius: float, seed: int, k: int = TOP_K
) -> Floats:
    """The paper's rho: the features after the change that most upsets the top k."""
    layer = model.concept_layer
    spread = layer.feature_spread(model.checkpoint.statistics)
    clean, unit = tensor_for(layer, features), tensor_for(layer, spread)
    before = layer(clean).detach()
    rho = Pgd(radius).maximise(
        lambda rho: top_k_distance(before, layer(clean + rho * unit), k),
        clean,
        torch.Generator().manual_seed(seed),
    )
    return np.asarray(features + as_array(rho) * spread)


def attack_concepts(bottleneck: Bottleneck, reading: Reading, radius: float, seed: int) -> Floats:
    """The paper's delta: the activations after the change that most moves the answer."""
    features, clean = (tensor_for(bottleneck.head, rows) for rows in reading)

    def logits(activations: Tensor) -> Tensor:
        # In float32, the gradient for a sure answer would be lost in rounding.
        return bottleneck.classify(features, activations).cpu().double()

    # The paper's activations are in standard deviations, and a grounded one is 0 in most photos.
    mean = bottleneck.calibration.mean
    spread = np.sqrt(mean * (1 - mean)) if bottleneck.is_grounded else np.ones(())
    before, unit = logits(clean).detach(), tensor_for(bottleneck.head, spread)
    delta = Pgd(radius).maximise(
        lambda delta: divergence(before, logits(clean + delta * unit)),
        clean,
        torch.Generator().manual_seed(seed),
    )
    return np.asarray(reading.activations + as_array(delta) * spread)
