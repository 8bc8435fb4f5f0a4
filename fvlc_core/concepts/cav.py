"""Concept activation vectors (Kim et al., ICML 2018), and the example photos that teach them."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
lazy import torch
lazy from torch import Tensor

from fvlc_core.arrays import Floats, unit_rows
from fvlc_core.data.concept_labels import MAX_CONCEPTS
from fvlc_core.data.datasets import as_folder
from fvlc_core.data.folders import folder_name, take_inventory
from fvlc_core.data.images import decode_each
from fvlc_core.data.photos import Photo, is_clutter
from fvlc_core.data.text import usual_spellings
from fvlc_core.errors import FvlcError, ImageError

RIDGE = 1e-3
MIN_EXAMPLES, MAX_EXAMPLES = 5, 500
# The names of the folders that hold a concept's examples, and those that count against it.
POSITIVE = re.compile("pos(itives?)?", re.IGNORECASE)
NEGATIVE = re.compile(r"neg(atives?)?|random[\d\W_]*", re.IGNORECASE)

log = logging.getLogger(__name__)


def fit_cavs(activations: Floats, labels: Floats) -> Floats:
    """A unit vector for each column of `labels`: 1 for an example, 0 against, NaN for neither.

    Each is a logistic regression in which both sides weigh the same. The activations are scaled
    to a mean square length of 1 about their mean, so the ridge means the same at any layer.
    """
    inputs, wanted = (torch.tensor(a, dtype=torch.float32) for a in (activations, labels))
    inputs -= inputs.mean(dim=0)
    inputs /= inputs.square().sum(dim=1).mean().sqrt().clamp(min=1e-12)
    balanced = (shares(wanted.nan_to_num()) + shares((1 - wanted).nan_to_num())) / 2
    weights, bias = torch.zeros(wanted.shape[1], inputs.shape[1]), torch.zeros(wanted.shape[1])

    def loss() -> Tensor:
        fit = concept_loss(inputs @ weights.T + bias, wanted, balanced)
        return fit + RIDGE / 2 * weights.square().sum()

    minimise(loss, [weights, bias])
    # With nothing on one side there is no boundary, and rounding errors would point anywhere.
    varies = np.fmax.reduce(labels) > np.fmin.reduce(labels)
    return unit_rows(weights.numpy() * varies[:, None])


def concept_loss(logits: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
    """The cross-entropy, summed over concepts and averaged over each one's known labels."""
    weights = shares(~labels.isnan()) if weights is None else weights
    return torch.nn.functional.binary_cross_entropy_with_logits(
        logits, labels.nan_to_num(), weights, reduction="sum"
    )


def shares(weights: Tensor) -> Tensor:
    """Scaled so that each column sums to 1."""
    return weights / weights.sum(dim=0).clamp(min=1e-6)


def minimise(loss: Callable[[], Tensor], parameters: Sequence[Tensor], steps: int = 100) -> None:
    """By L-BFGS on the full batch, in place."""
    optimiser = torch.optim.LBFGS(
        [parameter.requires_grad_() for parameter in parameters],
        max_iter=steps,
        history_size=10,
        tolerance_change=1e-6,
        line_search_fn="strong_wolfe",
    )

    def step() -> Tensor:
        optimiser.zero_grad()
        (value := loss()).backward()
        return value

    optimiser.step(step)
    for parameter in parameters:
        parameter.requires_grad_(False)


@dataclass(frozen=True)
class ConceptExamples:
    """By concept, the photos that show it and those that do not."""

    positives: Mapping[str, Sequence[Photo]]
    negatives: Mapping[str, Sequence[Photo]]  # Empty for a concept that came with none.

    @property
    def concepts(self) -> list[str]:
        return list(self.positives)


def read_examples(source: Path, zip_encoding: str | None = None) -> ConceptExamples:
    """One concept's photos, or a subfolder for each concept and perhaps some named "random".

    A concept's own folder may hold a "positive" and a "negative" one.
    """
    root = as_folder(source, zip_encoding)
    called = source.resolve().stem
    while len(inside := _subfolders(root)) == 1 and not _is_side(inside[0]):
        root, called = inside[0], folder_name(inside[0].name)
    inventory = take_inventory(root)
    for line in inventory.skipped:
        log.warning("Skipped: %s", line)
    under: dict[Path, list[Path]] = defaultdict(list)
    for path in inventory.photos:
        for folder in path.parents:
            under[folder].append(path)

    def photos(folders: Iterable[Path]) -> list[Photo]:
        return _readable([path for folder in folders for path in under[folder]])

    named = {folder: folder_name(folder.name) for folder in inside if not _is_side(folder)}
    usual = usual_spellings(named.values())
    concepts = defaultdict(list)
    for folder, name in named.items():
        concepts[usual[name]].append(folder)
    if len(concepts) > MAX_CONCEPTS:
        raise FvlcError(f"{source} is over the limit of {MAX_CONCEPTS:,} concepts.")
    shared = photos(_sides([root], NEGATIVE)) if named else []
    positives, negatives = {}, {}
    for name, folders in (concepts or {called: [root]}).items():
        against = photos(_sides(folders, NEGATIVE))
        own = photos(_sides(folders, POSITIVE) or folders)
        positives[name] = [photo for photo in own if photo not in against]
        negatives[name] = against or shared
        check_count(name, len(positives[name]))
    return ConceptExamples(positives, negatives)


def check_count(concept: str, count: int) -> None:
    if not MIN_EXAMPLES <= count <= MAX_EXAMPLES:
        raise FvlcError(
            f"A concept takes {MIN_EXAMPLES} to {MAX_EXAMPLES:,} different example photos, and "
            f"{concept!r} has {count:,}."
        )


def _is_side(folder: Path) -> bool:
    return bool(POSITIVE.fullmatch(folder.name) or NEGATIVE.fullmatch(folder.name))


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_clutter(path.name))


def _sides(folders: Sequence[Path], side: re.Pattern[str]) -> list[Path]:
    return [inside for own in folders for inside in _subfolders(own) if side.fullmatch(inside.name)]


def _readable(paths: Sequence[Path]) -> list[Photo]:
    """One of each that can be read, in an order that does not depend on their names."""

    def checked(path: Path) -> Photo:
        (photo := Photo.at(path)).read()
        return photo

    photos = {}
    for result in decode_each(checked, paths):
        if isinstance(result, ImageError):
            log.warning("Skipped: %s", result)
        else:
            photos[result.digest] = result
    return [photos[digest] for digest in sorted(photos)]
