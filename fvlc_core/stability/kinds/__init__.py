"""The kinds of perturbation. Each module here lists some by name, in its `KINDS`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from numpy.random import Generator

from fvlc_core.arrays import Floats
from fvlc_core.models.bottleneck import Reading
from fvlc_core.models.model import Model


@dataclass(frozen=True)
class Kind:
    """It has one of `change`, `attack` and `inside`. Each is given the amount, then a seed."""

    title: str
    amount: Callable[[float], float]  # From a strength to the kind's own unit.
    wording: str  # A format for that amount.
    # Of one photo's pixels, alike for every model.
    change: Callable[[Floats, float, Generator], Floats] | None = None
    # Of some photos' pixels, aimed at one variant.
    attack: Callable[[Model, Sequence[Floats], float, int], Floats] | None = None
    # Of how a variant reads rows of features.
    inside: Callable[[Model, Floats, float, int], Reading] | None = None
    note: str = ""  # What a reader must know to judge its results.
    on_normalised_input: bool = False
    needs_words: bool = False  # If so, it cannot reach concepts that were learned otherwise.
    reword: Callable[[Sequence[str], float, int], list[str]] | None = None  # For a page to list.
