"""How far each labelled concept is present, by class or by photo."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fvlc_core.arrays import Floats
from fvlc_core.data.photos import Photo
from fvlc_core.errors import FvlcError, place_of, some

MOST_CONCEPTS = 1000


@dataclass(frozen=True, eq=False)
class ConceptLabels:
    concepts: Sequence[str]
    keys: Sequence[str]  # Class names, or photos' digests.
    values: Floats  # Keys x concepts, from 0 to 1, and NaN where it is not known.
    by_class: bool
    notices: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not 2 <= len(self.concepts) <= MOST_CONCEPTS:
            raise FvlcError(
                f"Concept labels take 2 to {MOST_CONCEPTS:,} concepts, not {len(self.concepts):,}."
            )

    def of(self, photos: Sequence[Photo], classes: Iterable[str]) -> Floats:
        """A row for each photo, given each one's class."""
        rows = {key: place for place, key in enumerate(self.keys)}
        keys = classes if self.by_class else (photo.digest for photo in photos)
        padded = np.vstack([self.values, np.full(len(self.concepts), np.nan)], dtype=np.float32)
        return padded[[rows.get(key, -1) for key in keys]]

    def tally(self) -> list[list[str]]:
        """Each concept, and in how many rows it is present, absent and unknown."""
        sides = self.values >= 0.5, self.values < 0.5, np.isnan(self.values)
        counts = zip(self.concepts, *(side.sum(axis=0) for side in sides), strict=True)
        return [list(map(str, row)) for row in counts]

    def only(self, concepts: Sequence[str]) -> "ConceptLabels":
        known = [name.casefold() for name in self.concepts]
        places = [place_of("labelled concept", name.casefold(), known) for name in concepts]
        chosen = [self.concepts[place] for place in places]
        return replace(self, concepts=chosen, values=self.values[:, places])

    def varying(self, table: object) -> "ConceptLabels":
        """Less the concepts that are the same in every row, which nothing could be learned of."""
        low, high = np.fmin.reduce(self.values), np.fmax.reduce(self.values)
        if not (constant := ~(low < high)).any():
            return self
        names = np.array(self.concepts, object)
        ticked = constant & (low == 1) & np.isnan(self.values).any(axis=0)
        if ticked.any():
            raise FvlcError(
                f"In {table}, these concepts are only ever present or unknown: "
                f"{some(list(map(repr, names[ticked])))}. Put 0 where each is absent."
            )
        said = (
            f"These concepts are the same in every row: {some(list(map(repr, names[constant])))}."
        )
        if (~constant).sum() < 2:
            raise FvlcError(f"{table} needs two or more concepts that vary. {said}")
        notices = [*self.notices, f"{said} They are left out."]
        return replace(self.only(list(names[~constant])), notices=notices)
