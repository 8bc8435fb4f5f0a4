"""Photos that ship as features alone: stock photos of all sorts, and the demonstration's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.numpy

from fvlc_core import settings
from fvlc_core.arrays import Floats, Mask
from fvlc_core.data.examples import SPLITS
from fvlc_core.data.photos import Photo
from fvlc_core.encoders.backbone import Backbone
from fvlc_core.errors import FvlcError
from fvlc_core.models.tensors import Tensors, from_levels, part, to_bytes, to_levels, under
from fvlc_core.stability.perturbations import Perturbation, draw_for
from fvlc_core.stability.samples import Samples
from fvlc_core.storage import write_whole

DEMO_CLASSES = (
    "airplane",
    "automobile",
    "bird",
    "cat",
    "deer",
    "dog",
    "frog",
    "horse",
    "ship",
    "truck",
)


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredSamples(Samples):
    """Each photo comes with one perturbed copy, of a seen kind, whatever is asked for."""

    stored: dict[str, Floats]
    state: str = "clean"

    def read(self, views: int) -> Floats:
        return self.stored[f"{self.state}{views}"]

    def where(self, chosen: Mask) -> "StoredSamples":
        some = super().where(chosen)
        stored = {name: rows[chosen] for name, rows in self.stored.items()}
        return StoredSamples(self.backbone, some.photos, some.labels, stored=stored)

    def perturbed(self, draw: Callable[[str], Perturbation]) -> "StoredSamples":
        return replace(self, state="perturbed")


def shipped_samples(backbone: Backbone, name: str) -> tuple[Samples, Samples, Samples]:
    """To train, to validate and to test on."""
    if not (file := settings.shipped_for(backbone.name, "features")).is_file():
        raise FvlcError(
            f"Training with no photos needs the encoder {settings.DEFAULT_ENCODER}, since only "
            "its features ship. Choose that one, or give photos."
        )
    tensors = safetensors.numpy.load_file(file)
    train, validation, test = (_unpack(backbone, part(f"{name}.{s}", tensors)) for s in SPLITS)
    return train, validation, test


def gallery(backbone: Backbone) -> Samples:
    photos = [Photo.at(path) for path in sorted(settings.assets().glob("gallery/*.jpg"))]
    return Samples(backbone, photos, np.zeros(len(photos), int))


def ordinary_photos(backbone: Backbone) -> Samples:
    ships = settings.shipped_for(backbone.name, "features").is_file()
    return shipped_samples(backbone, "stock")[0] if ships else gallery(backbone)


def ship_samples(sets: dict[str, Samples], encoder: str) -> None:
    tensors: Tensors = {}
    for name, samples in sets.items():
        tensors |= under(name, _pack(samples))
    write_whole(settings.shipped_for(encoder, "features"), to_bytes(tensors))


def _pack(samples: Samples) -> Tensors:
    digests = [np.frombuffer(bytes.fromhex(photo.digest), np.uint8) for photo in samples.photos]
    tensors: Tensors = {"digests": np.stack(digests), "labels": samples.labels}
    states = {"clean": samples, "perturbed": samples.perturbed(partial(draw_for, seed=0))}
    for state, shown in states.items():
        for views in (1, 2):
            tensors |= under(f"{state}{views}", to_levels(shown.read(views)))
    return tensors


def _unpack(backbone: Backbone, tensors: Tensors) -> StoredSamples:
    photos: Sequence[Photo] = [Photo(Path(), row.tobytes().hex()) for row in tensors["digests"]]
    stored = {
        name: from_levels(part(name, tensors))
        for name in ("clean1", "clean2", "perturbed1", "perturbed2")
    }
    return StoredSamples(backbone, photos, tensors["labels"], stored=stored)
