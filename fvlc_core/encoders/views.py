"""The views of a photo that an encoder can be shown, and how their outputs are joined."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from fvlc_core.arrays import Floats
from fvlc_core.imports import Lazy

transforms = Lazy("torchvision.transforms.functional")

Rows = TypeVar("Rows", Floats, Tensor)

# Stored models depend on these three, so other values need a view of their own.
BLUR = 1.5 / 224  # As a share of the width.
CLIPPED = 0.01  # The share of pixels that turns black, and the share that turns white.
FIRST_VIEW_SHARE = 0.6


def softened(pixels: Tensor) -> Tensor:
    """Mirrored, blurred and stretched to full contrast: it errs where the plain view does not.

    Takes photos x RGB x rows x columns. It is written in torch so that attacks pass through it.
    """
    sigma = BLUR * pixels.shape[-1]
    width = 2 * round(3 * sigma) + 1
    soft: Tensor = pixels.flip(-1)
    for kernel in ([width, 1], [1, width]):
        soft = transforms.gaussian_blur(soft, kernel, [sigma, sigma])
    grey = soft[..., ::2, ::2].mean(dim=1).flatten(1)
    ends = torch.quantile(grey, grey.new_tensor([CLIPPED, 1 - CLIPPED]), dim=1)
    low, high = ends[..., None, None, None]
    # The floor keeps a blank photo's rounding errors from being stretched into a picture.
    stretched: Tensor = 0.5 + (soft - (low + high) / 2) / (high - low).clamp(min=0.02)
    return stretched.clamp(0, 1)


VIEWS: tuple[Callable[[Tensor], Tensor], ...] = (lambda pixels: pixels, softened)


def join(outputs: Sequence[Rows], size: int) -> Rows:
    """One view gives its `size` features. Two give their weighted mean, with the inner layer."""
    if len(outputs) == 1:
        return outputs[0][..., :size]
    first, second = outputs
    return FIRST_VIEW_SHARE * first + (1 - FIRST_VIEW_SHARE) * second


def laid_over(maps: Tensor) -> Tensor:
    """The sum of one map a view, each the same way round as the photo."""
    return maps[0] + maps[1:].flip(-1).sum(dim=0)


def second_of(joined: Floats, first: Floats) -> Floats:
    """The second view's features, from those of both and of the first."""
    return (joined[..., : first.shape[-1]] - FIRST_VIEW_SHARE * first) / (1 - FIRST_VIEW_SHARE)
