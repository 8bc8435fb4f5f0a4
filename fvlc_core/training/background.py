"""What grounded concepts know of an encoder before they meet any data set.

That is where ordinary photos lie, how perturbations move them, and where animals' parts are. It
ships for the default encoder. For any other, all but the parts comes from the photos that ship.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import safetensors.numpy

from fvlc_core import storage
from fvlc_core.arrays import Floats, Tensors, part, to_bytes, under, unit_rows
from fvlc_core.concepts.vocabulary import SHORT_PROMPT, embed_classes, shipped_vocabulary
from fvlc_core.data.photos import Photo
from fvlc_core.encoders.cache import encode_all
from fvlc_core.encoders.encoder import Encoder
from fvlc_core.encoders.samples import shipped_file, shipped_photos
from fvlc_core.models.grounding import Locator, Ordinary
from fvlc_core.stability.perturbations import draw_for
from fvlc_core.training.fvlc_plus import PairStatistics

# The seen kinds that leave every place as it is. A concept should change when its part is moved,
# covered or drained of colour.
IN_PLACE = (
    "noise",
    "blur",
    "jpeg",
    "brightness",
    "contrast",
    "posterising",
    "sharpening",
    "shadow",
)
PATCHES_A_PHOTO = 40
TYPICAL_NAMES = 64


@dataclass(frozen=True, eq=False)
class Background:
    ordinary: Ordinary
    typical_name: Floats
    pairs: tuple[PairStatistics, PairStatistics]  # Of patches and of pooled features, in two views.
    locator: Locator

    @classmethod
    def of(cls, encoder: Encoder) -> Background:
        if not (file := shipped_file(encoder, "grounding")):
            return cls.measured(encoder, shipped_photos(), shipped_photos())
        stored = safetensors.numpy.load_file(file)
        patches, pooled = (PairStatistics.unpacked(part(k, stored)) for k in ("patches", "pooled"))
        locator = part("locator", stored)
        parts = tuple(locator.pop("parts").tobytes().decode().split())
        ordinary = Ordinary(**part("ordinary", stored))
        return cls(ordinary, stored["typical_name"], (patches, pooled), Locator(parts, **locator))

    @classmethod
    def measured(
        cls, encoder: Encoder, photos: Sequence[Photo], paired: Sequence[Photo]
    ) -> Background:
        """From these photos, and perturbed copies of the `paired` ones. It locates no part."""
        plain = _kinds(encode_all(encoder, photos, None, "patches", some_patches))
        ordinary = Ordinary(
            np.array([rows.mean(axis=0) for rows in plain]),
            np.sqrt([rows.var(axis=0).mean() + 1e-12 for rows in plain]),
        )
        edits = [draw_for(photo.digest, 0, IN_PLACE) for photo in paired]
        read = partial(
            encode_all, encoder, paired, reads="two-view-patches", summarise=some_patches
        )
        patches, pooled = (
            PairStatistics.of(clean, [copies])
            for clean, copies in zip(_kinds(read()), _kinds(read(edits)), strict=True)
        )
        classes = list(shipped_vocabulary("everyday"))
        names = embed_classes(encoder, classes[:: len(classes) // TYPICAL_NAMES], SHORT_PROMPT)
        return cls(
            ordinary, names.mean(axis=0), (patches, pooled), Locator.of_nothing(encoder.size)
        )

    def ship(self, encoder: Encoder) -> None:
        locator: Tensors = self.locator._asdict()
        locator["parts"] = np.frombuffer(" ".join(self.locator.parts).encode(), np.uint8)
        locator["hidden"] = self.locator.hidden.astype(np.float16)
        tensors = under("ordinary", self.ordinary._asdict()) | under("locator", locator)
        for kind, pairs in zip(("patches", "pooled"), self.pairs, strict=True):
            tensors |= under(kind, pairs.packed())
        tensors["typical_name"] = self.typical_name
        storage.write_whole(storage.shipped_for(encoder.name, "grounding"), to_bytes(tensors))


def some_patches(features: Floats) -> Floats:
    """Each photo's pooled features, and an even spread of its patches."""
    return np.asarray(unit_rows(features[:, :: 1 + features.shape[1] // PATCHES_A_PHOTO]))


def _kinds(features: Floats) -> tuple[Floats, Floats]:
    """All their patches as rows, and their pooled features."""
    return features[:, 1:].reshape(-1, features.shape[-1]), features[:, 0]
