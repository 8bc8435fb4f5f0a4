"""Seeded changes to a photo or a model, each with one strength from 0 (none) to 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from numbers import Integral, Real

import numpy as np

from fvlc_core.arrays import Floats
from fvlc_core.data.pixels import Preprocessing
from fvlc_core.errors import FvlcError, unknown
from fvlc_core.imports import modules_in
from fvlc_core.stability import kinds
from fvlc_core.stability.kinds import Kind, seen, unseen

SEEN, UNSEEN = seen.KINDS, unseen.KINDS
KINDS: dict[str, Kind] = {
    name: kind
    for module in modules_in(kinds.__path__, first=("seen", "unseen", "papers"))
    for name, kind in import_module(f"{kinds.__name__}.{module}").KINDS.items()
}


@dataclass(frozen=True)
class Perturbation:
    kind: str
    strength: float = 0.5
    seed: int = 0

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise unknown("perturbation", self.kind, KINDS)
        numbers = isinstance(self.strength, Real) and isinstance(self.seed, Integral)
        if not (numbers and 0 <= self.strength <= 1 and self.seed >= 0):
            raise FvlcError("A perturbation's strength is from 0 to 1, and its seed is 0 or more.")

    @property
    def amount(self) -> float:
        return KINDS[self.kind].amount(self.strength)

    @property
    def description(self) -> str:
        return KINDS[self.kind].wording.format(self.amount) if self.strength else "no change"

    def apply(self, pixels: Floats, preprocessing: Preprocessing) -> Floats:
        kind, rng = KINDS[self.kind], np.random.default_rng(self.seed)
        if self.strength == 0 or kind.change is None:
            return pixels
        if kind.on_normalised_input:
            std = np.array(preprocessing.std, np.float32)
            return kind.change(pixels / std, self.amount, rng) * std
        return kind.change(pixels, self.amount, rng).clip(0, 1)


# The conditions of the paper's tables.
CONDITIONS = {
    "WP1 5%": Perturbation("wp1", 0.5),
    "WP1 10%": Perturbation("wp1", 1),
    "WP2": Perturbation("wp2", 0.5),
    "IP": Perturbation("ip", 0.5),
}


def draw_for(digest: str, seed: int, among: Sequence[str] = tuple(SEEN)) -> Perturbation:
    """A perturbation that depends on the photo alone, so that its features stay cached."""
    rng = np.random.default_rng([int(digest, 16), seed])
    strength = round(rng.uniform(0.1, 0.9), 2)
    return Perturbation(str(rng.choice(among)), strength, int(rng.integers(2**31)))


def papers_noise_for(digest: str) -> Perturbation:
    """IP at the paper's strength, with noise of its own for each photo."""
    return Perturbation("ip", 0.5, int(digest[:7], 16))
