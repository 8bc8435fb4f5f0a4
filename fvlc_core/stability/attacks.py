"""Projected gradient ascent in an L-infinity ball (Madry et al. 2018)."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Pgd:
    radius: float
    step_size: float
    steps: int = 10

    def maximise(
        self, loss: Callable[[Tensor], Tensor], like: Tensor, rng: torch.Generator
    ) -> Tensor:
        """The change, shaped `like` a tensor and within the radius, that raises `loss` the most."""
        # A distance from the unchanged input is flat at zero, so the search starts elsewhere.
        change = (self.radius * (2 * torch.rand(like.shape, generator=rng) - 1)).to(like)
        for _ in range(self.steps):
            [gradient] = torch.autograd.grad(loss(change.requires_grad_()), change)
            change = (change.detach() + self.step_size * gradient.sign()).clamp(
                -self.radius, self.radius
            )
        return change
