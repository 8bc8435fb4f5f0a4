"""Image networks behind one interface: pooled features, patch features and inner layers."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from math import isqrt, sqrt
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import adaptive_avg_pool2d, layer_norm, linear

from fvlc_core.encoders import devices
from fvlc_core.errors import FvlcError

# An early layer has up to a million numbers a photo.
MAX_SIDE = 14


class Features(NamedTuple):
    """What one pass gives for a batch of photos."""

    pooled: Tensor  # Photos x features.
    patches: Tensor | None  # Photos x patches, row by row, x the same features.
    hidden: Tensor  # The mean of the last layer but one, for FVLC+. It may have no columns.


class Tower(Module):
    """A network that takes normalised images, and whose `forward` gives `Features`."""

    def __init__(self, network: Any, size: int) -> None:
        super().__init__()
        self.network: Any = network
        self.size = size

    def inner_layers(self, side: int) -> dict[str, Layer]:
        """By name, for TCAV and heat maps."""
        return {}


class ClipTower(Tower):
    """CLIP's own vision transformer or ResNet."""

    def forward(self, images: Tensor, patches: bool) -> Features:
        is_resnet = hasattr(self.network, "attnpool")
        wanted = [-2, -1] if is_resnet else [-2]
        outputs = self.network.forward_intermediates(images, indices=wanted)
        maps = outputs["image_intermediates"]
        values = self._values(_as_tokens(maps[-1]), is_resnet) if patches else None
        return Features(outputs["image_features"], values, _summary(maps[0]))

    def _values(self, tokens: Tensor, is_resnet: bool) -> Any:
        """Each patch through the last attention's values alone (MaskCLIP, Zhou et al. 2022)."""
        network = self.network
        if is_resnet:
            return network.attnpool.c_proj(network.attnpool.v_proj(tokens))
        if network.attn_pool is not None:  # Its patches never reach the space of its features.
            return None
        block, width = network.transformer.resblocks[-1], tokens.shape[-1]
        weight, bias = block.attn.in_proj_weight[-width:], block.attn.in_proj_bias[-width:]
        values = block.attn.out_proj(linear(block.ln_1(tokens), weight, bias))
        return network.ln_post(values) @ network.proj

    def inner_layers(self, side: int) -> dict[str, Layer]:
        if hasattr(self.network, "attnpool"):
            return _numbered("stage", [getattr(self.network, f"layer{n}") for n in (1, 2, 3, 4)])
        return _numbered("block", list(self.network.transformer.resblocks))


class TimmTower(Tower):
    """A timm network without its classifier. Under open_clip, a projection follows it."""

    def __init__(self, network: Any, size: int, projection: Module | None = None) -> None:
        super().__init__(network, size)
        self.projection = projection

    def forward(self, images: Tensor, patches: bool) -> Features:
        if self.projection is None:  # Not every timm network gives its intermediates.
            last, hidden = self.network.forward_features(images), images.new_empty(len(images), 0)
        else:
            last, [inner] = self.network.forward_intermediates(images, indices=[-2])
            hidden = _summary(inner)
        return Features(self._pool(last), self._pool_each(last) if patches else None, hidden)

    def _pool(self, last: Tensor) -> Any:
        pooled = self.network.forward_head(last)
        return pooled if self.projection is None else self.projection(pooled)

    def _pool_each(self, last: Tensor) -> Any:
        """Each patch through the pooling head, as if it were all of a photo."""
        if last.ndim == 3:
            extra = getattr(self.network, "num_prefix_tokens", 0)
            alone = last[:, extra:].flatten(0, 1)[:, None].expand(-1, extra + 1, -1)
        elif getattr(self.network, "output_fmt", "NCHW") == "NHWC":
            alone = last.flatten(0, 2)[:, None, None]
        else:
            alone = _as_tokens(last).flatten(0, 1)[..., None, None]
        return self._pool(alone).unflatten(0, (len(last), -1))

    def inner_layers(self, side: int) -> dict[str, Layer]:
        layers = _timm_layers(self.network, side)
        if self.projection is None:
            return layers
        return {f"block{n}": layer for n, layer in enumerate(layers.values(), 1)}  # As CLIP's are.


class ModuleTower(Tower):
    """A user's own module. It gives vectors, tokens or a feature map, or (vectors, tokens)."""

    def __init__(self, network: Module, side: int) -> None:
        super().__init__(network.eval(), 0)
        like = next(network.parameters(), torch.zeros(()))
        ramp = torch.linspace(0, 1, 6 * side**2).view(2, 3, side, side).to(like)
        try:
            with torch.no_grad():
                pooled = self(ramp, patches=False).pooled
        except (RuntimeError, TypeError, AttributeError, IndexError) as error:
            cause = str(error).partition("\n")[0]
            raise FvlcError(
                f"An encoder takes a tensor of photos x 3 x {side} x {side}, and gives a tensor "
                f"with a row for each. {type(network).__name__} does not ({cause})."
            ) from error
        self.size = pooled.shape[1]
        self._trial = pooled[:, :8].tolist()

    def extra_repr(self) -> str:
        """Cache keys hold this, since its code may change while its weights stay."""
        return f"trial={self._trial}"

    def forward(self, images: Tensor, patches: bool) -> Features:
        output, hidden = self.network(images), images.new_empty(len(images), 0)
        if isinstance(output, tuple):
            return Features(output[0], output[1], hidden)
        if output.ndim == 2:
            return Features(output, None, hidden)
        tokens = _as_tokens(output) if output.ndim == 4 else output
        return Features(tokens.mean(dim=1), tokens, hidden)

    def inner_layers(self, side: int) -> dict[str, Layer]:
        children = [{"module": name} for name, _ in self.network.named_children()]
        return _traced_layers(self.network, children, side)


def _as_tokens(maps: Tensor) -> Tensor:
    return maps.flatten(2).transpose(1, 2)


def _summary(maps: Tensor) -> Tensor:
    channels: int = maps.shape[1]
    return layer_norm(_as_tokens(maps), [channels]).mean(dim=1) / sqrt(channels)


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

    def _tapped[Result](
        self, tap: Callable[[Tensor], Tensor | None], run: Callable[[], Result]
    ) -> Result:
        def alone() -> Result:
            with self.module.register_forward_hook(lambda module, inputs, output: tap(output)):
                return run()

        return devices.scheduler.call(alone)


def _numbered(kind: str, modules: Sequence[Module]) -> dict[str, Layer]:
    """All but the last: after that a network is linear, so every photo has the same gradient."""
    return {f"{kind}{n}": Layer(module) for n, module in enumerate(modules[:-1], 1)}


def _timm_layers(network: Any, side: int) -> dict[str, Layer]:
    return _traced_layers(network, list(getattr(network, "feature_info", ()))[:-1], side)


def _traced_layers(network: Module, stages: Sequence[Any], side: int) -> dict[str, Layer]:
    """Of these stages, those that a trial pass shows to run and to give one map or sequence."""
    modules, layers = dict(network.named_modules()), {}

    def note(stage: dict[str, Any], module: Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and output.ndim in (3, 4):
            channels_last = output.shape[-1] == stage.get("num_chs") != output.shape[1]
            layers[stage["module"]] = Layer(module, channels_last)

    with ExitStack() as hooks, torch.no_grad():
        for stage in stages:
            if stage["module"] and (module := modules.get(stage["module"])) is not None:
                hooks.enter_context(module.register_forward_hook(partial(note, stage)))
        network(next(network.parameters(), torch.zeros(())).new_zeros(1, 3, side, side))
    return layers
