"""A network's inner layers: what each holds, and how an output follows from it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from threading import get_ident
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import adaptive_avg_pool2d

# An early layer has up to a million numbers a photo.
MOST_SIDE = 14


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

        with torch.no_grad(), self._tapped(stop), suppress(_Reached):
            run()
        return rows[0]

    def gradients(self, run: Callable[[], Tensor]) -> Tensor:
        """Of each photo's value from `run`."""
        leaves = []

        def cut(output: Tensor) -> Tensor:
            leaves.append(output.detach().requires_grad_())
            return leaves[0].clone()  # The next layer may work in place.

        with self._tapped(cut):
            [gradient] = torch.autograd.grad(run().sum(), leaves)
        return self._flat(gradient)

    def _flat(self, output: Tensor) -> Tensor:
        if output.ndim == 4:
            maps = output.movedim(-1, 1) if self.channels_last else output
            output = adaptive_avg_pool2d(maps, min(MOST_SIDE, maps.shape[-1]))
        return output.flatten(1)

    @contextmanager
    def _tapped(self, tap: Callable[[Tensor], Tensor | None]) -> Iterator[None]:
        thread = get_ident()

        def hook(module: Module, inputs: object, output: Tensor) -> Tensor | None:
            # The network is shared, and other visitors' photos may be passing through it.
            return tap(output) if get_ident() == thread else None

        with self.module.register_forward_hook(hook):
            yield


def numbered(kind: str, modules: Sequence[Module]) -> dict[str, Layer]:
    """All but the last: after that a network is linear, so every photo has the same gradient."""
    return {f"{kind}{n}": Layer(module) for n, module in enumerate(modules[:-1], 1)}


def timm_layers(network: Any) -> dict[str, Layer]:
    last = getattr(network, "output_fmt", "") == "NHWC"
    modules = dict(network.named_modules())
    names = [stage["module"] for stage in getattr(network, "feature_info", ())]
    return {name: Layer(modules[name], last) for name in names[:-1] if name and name in modules}
