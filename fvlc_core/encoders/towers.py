"""A network's inner layers: what each holds, and how an output follows from it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from math import isqrt
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import adaptive_avg_pool2d

from fvlc_core.encoders.devices import LINE

Result = TypeVar("Result")

# An early layer has up to a million numbers a photo.
MAX_SIDE = 14


class _Reached(Exception):
    """Saves running the layers above."""


@dataclass(frozen=True, eq=False)
class Layer:
    """It is read whole, as one row a photo. Only a large map is first averaged down."""

    module: Module
    channels_last: bool = False

    def activations(self, run: Callable[[], object]) -> Tensor:
        rows = []

        def stop(output: Tensor) -> None:
            rows.append(self._flat(output))
            raise _Reached

        def up_to_it() -> None:
            with torch.no_grad(), suppress(_Reached):
                run()

        self._tapped(stop, up_to_it)
        return rows[0]

    def gradients(self, run: Callable[[], Tensor]) -> Tensor:
        """Of each photo's value from `run`."""
        _, gradient = self._trace(run)
        return self._flat(gradient)

    def maps(self, run: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        """What it holds, and those gradients, as photos x channels x rows x columns."""
        held, gradient = self._trace(run)
        return self._grid(held), self._grid(gradient)

    def _trace(self, run: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        leaves = []

        def cut(output: Tensor) -> Tensor:
            leaves.append(output.detach().requires_grad_())
            return leaves[0].clone()  # The next layer may work in place.

        [gradient] = self._tapped(cut, lambda: torch.autograd.grad(run().sum(), leaves))
        return leaves[0].detach(), gradient

    def _flat(self, output: Tensor) -> Tensor:
        if output.ndim == 4:
            maps = self._grid(output)
            output = adaptive_avg_pool2d(maps, min(MAX_SIDE, maps.shape[-1]))
        return output.flatten(1)

    def _grid(self, output: Tensor) -> Tensor:
        if output.ndim == 4:
            return output.movedim(-1, 1) if self.channels_last else output
        side = isqrt(output.shape[1])  # A transformer's other tokens come before its patches.
        return output[:, -side * side :].movedim(-1, 1).reshape(len(output), -1, side, side)

    def _tapped(self, tap: Callable[[Tensor], Tensor | None], run: Callable[[], Result]) -> Result:
        def alone() -> Result:
            with self.module.register_forward_hook(lambda module, inputs, output: tap(output)):
                return run()

        return LINE.call(alone)


def numbered(kind: str, modules: Sequence[Module]) -> dict[str, Layer]:
    """All but the last: after that a network is linear, so every photo has the same gradient."""
    return {f"{kind}{n}": Layer(module) for n, module in enumerate(modules[:-1], 1)}


def timm_layers(network: Any, side: int) -> dict[str, Layer]:
    """Of the stages that it lists, those that a trial pass shows to run and to give one tensor."""
    modules, layers = dict(network.named_modules()), {}

    def note(stage: dict[str, Any], module: Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and output.ndim in (3, 4):
            channels_last = output.shape[-1] == stage["num_chs"] != output.shape[1]
            layers[stage["module"]] = Layer(module, channels_last)

    with ExitStack() as hooks, torch.no_grad():
        for stage in list(getattr(network, "feature_info", ()))[:-1]:
            if module := stage["module"] and modules.get(stage["module"]):
                hooks.enter_context(module.register_forward_hook(partial(note, stage)))
        network(next(network.parameters()).new_zeros(1, 3, side, side))
    return layers
