"""A network's inner layers: what each holds, and how an output follows from it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from threading import get_ident
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module


class _Reached(Exception):
    """Saves running the layers above."""


@dataclass(frozen=True, eq=False)
class Layer:
    """It is read as one number a channel: the mean over all places in the photo."""

    module: Module
    channels_last: bool = (
        False  # In a map of rows and columns. In a list of tokens they always are.
    )

    def activations(self, run: Callable[[], object]) -> Tensor:
        means = []

        def stop(output: Tensor) -> None:
            means.append(self._pooled(output))
            raise _Reached

        with torch.no_grad(), self._tapped(stop), suppress(_Reached):
            run()
        return means[0]

    def gradients(self, run: Callable[[], Tensor]) -> Tensor:
        """For each photo, how its value from `run` rises as a channel is raised at every place."""
        leaves = []

        def cut(output: Tensor) -> Tensor:
            leaves.append(output.detach().requires_grad_())
            return leaves[0].clone()  # The next layer may work in place.

        with self._tapped(cut):
            [gradient] = torch.autograd.grad(run().sum(), leaves)
        return self._pooled(gradient, torch.sum)

    def _pooled(self, output: Tensor, pool: Callable[..., Tensor] = torch.mean) -> Tensor:
        channels_first = output.movedim(-1, 1) if self.channels_last or output.ndim == 3 else output
        return pool(channels_first.flatten(2), dim=2)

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
