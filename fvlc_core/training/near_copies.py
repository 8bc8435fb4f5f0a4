"""Near copies: photos of one class that are one picture resized, re-saved, brightened, mirrored
or taken again a moment later. On two sides of a split, they would measure memory as skill.

An encoder's features cannot tell them: a re-saved photo of a mole lies further from its original
than other moles do. So thumbnails are laid over each other, and their fine detail is compared.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import scipy
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, normalize

from fvlc_core.arrays import Floats, Indices
from fvlc_core.data.photos import SPLITS, Example, Split
from fvlc_core.encoders.cache import SIDE, thumbnails
from fvlc_core.errors import some

type Thumbnails = NDArray[np.uint8]

# Copies correlate by the first. Where that chains much of a class together, as with handwritten
# ones or a fixed camera, looking alike is what the class does, and the next ones apply.
MIN_CORRELATIONS = (0.8, 0.9, 0.95, 0.99)
MAX_CHAIN, MAX_CHAIN_SHARE = 50, 0.2
CANDIDATES = 6  # For each photo, so that the costly comparison grows linearly.
MAX_MOVE = 0.25  # In half frames for a shift, in radians for a turn, and as a share for a zoom.
INSIDE = np.s_[..., SIDE // 8 : -SIDE // 8, SIDE // 8 : -SIDE // 8]  # What a move keeps in view.
BLOCK = 256


def group_near_copies(examples: Sequence[Example]) -> tuple[list[Example], list[str]]:
    """The examples with near copies in one group, and sentences that say so.

    Groups that they already have are merged with these. Each goes whole into the earliest split
    that it reaches, so a copy of a training photo never counts as a test photo.
    """
    sets = find_near_copies(examples)
    given: dict[str, list[int]] = defaultdict(list)
    for index, example in enumerate(examples):
        given[example.group or example.photo.digest].append(index)
    together = [*(members.tolist() for members in sets), *given.values()]
    links = [(members[0], other) for members in together for other in members[1:]]
    grouped, moved = list(examples), 0
    for members in _linked(len(examples), np.array(links, int).reshape(-1, 2)):
        name = min(examples[index].group or examples[index].photo.digest for index in members)
        split: Split = min((examples[index].split for index in members), key=SPLITS.index)
        for index in members:
            moved += examples[index].split != split
            grouped[index] = replace(examples[index], group=name, split=split)
    notices = []
    if sets:
        shown = [" = ".join(str(examples[i].photo.path) for i in sorted(s)[:3]) for s in sets]
        notices.append(
            f"{sum(map(len, sets)):,} photos are near copies of {len(sets):,}, and each set stays "
            f"on one side of the split: {some(shown)}."
        )
    if moved:
        notices.append(f"{moved:,} photos are moved to the split that their near copies are in.")
    return grouped, notices


def find_near_copies(examples: Sequence[Example]) -> list[Indices]:
    """The indices of each set of two or more."""
    small = thumbnails([example.photo for example in examples])
    classes: dict[str, list[int]] = defaultdict(list)
    # By content, so that no tie depends on the files' names.
    for index, example in sorted(enumerate(examples), key=lambda item: item[1].photo.digest):
        classes[example.label].append(index)
    return [
        members[found]
        for members in map(np.array, classes.values())
        for found in _sets_among(small[members])
    ]


def _sets_among(small: Thumbnails) -> Iterator[Indices]:
    pairs, mirrored = _candidates(small)
    scores = np.zeros(len(pairs))
    for start in range(0, len(pairs), BLOCK):
        block = slice(start, start + BLOCK)
        first, second = small[pairs[block].T]
        second[mirrored[block]] = second[mirrored[block], :, ::-1]
        scores[block] = _correlation(_as_tensor(first), _as_tensor(second))
    for bar in MIN_CORRELATIONS:
        for members in _linked(len(small), pairs[scores >= bar]):
            is_chain = len(members) > max(MAX_CHAIN, MAX_CHAIN_SHARE * len(small))
            if not is_chain or bar == MIN_CORRELATIONS[-1]:
                yield members
                scores[np.isin(pairs[:, 0], members)] = 0


def _candidates(small: Thumbnails) -> tuple[Indices, NDArray[np.bool_]]:
    """Each photo with those nearest in coarse layout, and whether the second is to be mirrored."""
    starts, count = range(0, len(small), BLOCK), len(small)
    layouts = torch.cat([_layout(_as_tensor(small[start : start + BLOCK])) for start in starts])
    both_ways = normalize(torch.cat([layouts, layouts.flip(-1)]).flatten(1))
    found = []
    for start in starts:
        own = torch.arange(start, min(start + BLOCK, count))
        nearness = both_ways[own] @ both_ways.T
        nearness[own - start, own] = nearness[own - start, own + count] = -torch.inf
        nearest = nearness.topk(min(CANDIDATES, 2 * count - 2)).indices.numpy()
        pairs = np.column_stack([own.numpy().repeat(nearest.shape[1]), nearest.ravel() % count])
        found.append(np.column_stack([np.sort(pairs), nearest.ravel() >= count]))
    distinct = np.unique(np.concatenate(found), axis=0)
    return distinct[:, :2], distinct[:, 2].astype(bool)


def _layout(images: Tensor) -> Tensor:
    return torch.nn.functional.avg_pool2d(_band(images.mean(dim=1, keepdim=True), SIDE / 16), 4)


def _correlation(first: Tensor, second: Tensor) -> Floats:
    """Of fine detail. Every region weighs the same, or one strong outline would decide."""

    def detail(images: Tensor) -> Tensor:
        fine = _band(images, 0.6)
        contrast = _blur(fine.square().mean(dim=1, keepdim=True), 2)
        # The floor is one grey level, under which detail is only rounding.
        return normalize((fine / (contrast + 1).sqrt())[INSIDE].flatten(1), eps=1)

    return (detail(first) * detail(_aligned(second, first))).sum(dim=1).numpy()


def _aligned(images: Tensor, targets: Tensor) -> Tensor:
    """Shifted, turned and zoomed onto the targets, coarse to fine (Lucas and Kanade 1981)."""
    move = torch.zeros(len(images), 4)
    axis = torch.linspace(-1, 1, SIDE)
    y, x = torch.meshgrid(axis, axis, indexing="ij")

    def warp(images: Tensor) -> Tensor:
        right, down, zoom, turn = move.T
        matrix = torch.stack([1 + zoom, -turn, right, turn, 1 + zoom, down], dim=1).view(-1, 2, 3)
        grid = affine_grid(matrix, list(images.shape), align_corners=True)
        return grid_sample(images, grid, padding_mode="border", align_corners=True)

    for sigma in (SIDE / 16, SIDE / 40):
        bands = (_band(both.mean(dim=1, keepdim=True), sigma) for both in (images, targets))
        source, target = (band / (band.std(dim=(2, 3), keepdim=True) + 0.01) for band in bands)
        dy, dx = torch.gradient(target, spacing=2 / (SIDE - 1), dim=(2, 3))
        jacobian = torch.cat([dx, dy, dx * x + dy * y, dy * x - dx * y], dim=1)[INSIDE].flatten(2)
        step = torch.linalg.solve(jacobian @ jacobian.mT + torch.eye(4), jacobian)
        for _ in range(4):
            error = (target - warp(source))[INSIDE].flatten(2)
            move = (move + (step * error).sum(dim=2)).clamp(-MAX_MOVE, MAX_MOVE)
    return warp(images)


def _band(images: Tensor, sigma: float) -> Tensor:
    """What varies at about this scale, in pixels."""
    return _blur(images, sigma) - _blur(images, 3 * sigma)


def _blur(images: Tensor, sigma: float) -> Tensor:
    kernel = scipy.ndimage.gaussian_filter1d(np.eye(SIDE, dtype=np.float32), sigma, axis=0)
    matrix = torch.from_numpy(kernel)
    return matrix @ images @ matrix.T


def _as_tensor(small: Thumbnails) -> Tensor:
    return torch.from_numpy(small).permute(0, 3, 1, 2).float().contiguous()


def _linked(count: int, links: Indices) -> list[Indices]:
    """The connected components that have two or more members."""
    graph = scipy.sparse.coo_array((np.ones(len(links)), tuple(links.T)), shape=(count, count))
    _, components = scipy.sparse.csgraph.connected_components(graph, directed=False)
    ends = np.bincount(components).cumsum()
    return [members for members in np.split(np.argsort(components), ends) if len(members) > 1]
