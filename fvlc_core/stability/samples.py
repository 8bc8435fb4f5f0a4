"""Labelled photos as features, clean or perturbed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fvlc_core.arrays import Floats, Indices, Mask
from fvlc_core.data.datasets import sample
from fvlc_core.data.photos import Photo
from fvlc_core.encoders.cache import encode_all
from fvlc_core.encoders.clip import Encoder
from fvlc_core.stability.perturbations import draw_for


@dataclass(frozen=True, eq=False)
class Samples:
    photos: Sequence[Photo]
    features: Floats
    labels: Indices

    def __len__(self) -> int:
        return len(self.photos)

    def where(self, chosen: Mask) -> "Samples":
        photos = [photo for photo, keep in zip(self.photos, chosen, strict=True) if keep]
        return Samples(photos, self.features[chosen], self.labels[chosen])

    def drawn(self, count: int, seed: int | str) -> Mask:
        """A mask of at most `count` of the photos."""
        chosen = set(sample(self.photos, count, seed))
        return np.array([photo in chosen for photo in self.photos])

    def perturbed(self, encoder: Encoder, seed: int) -> "Samples":
        edits = [draw_for(photo.digest, seed) for photo in self.photos]
        return replace(
            self, features=encode_all(encoder, self.photos, edits, "Encoding perturbed photos")
        )
