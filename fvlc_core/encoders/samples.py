"""Photos that ship as features alone: stock photos of all sorts, and the demonstration's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
import safetensors.numpy

from fvlc_core import config, storage
from fvlc_core.arrays import (
    Floats,
    Indices,
    Mask,
    Tensors,
    from_levels,
    part,
    to_bytes,
    to_levels,
    under,
)
from fvlc_core.data.photos import SPLITS, Example, Photo
from fvlc_core.data.splits import sample, sample_classes
from fvlc_core.encoders.cache import encode_all
from fvlc_core.encoders.encoder import Encoder
from fvlc_core.errors import FvlcError
from fvlc_core.stability.perturbations import Perturbation, draw_for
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


@dataclass(frozen=True, eq=False)
class Samples:
    backbone: Encoder
    photos: Sequence[Photo]
    labels: Indices
    edits: Sequence[Perturbation] = ()
    group_names: Sequence[str] = ()  # Each photo's `Example.group`, if they are known.
    _features: dict[int, Floats] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, backbone: Encoder, examples: Sequence[Example], classes: Sequence[str]
    ) -> "Samples":
        numbers = {name: number for number, name in enumerate(classes)}
        labels = np.array([numbers[example.label] for example in examples], int)
        photos = [example.photo for example in examples]
        return cls(backbone, photos, labels, group_names=[example.group for example in examples])

    def __len__(self) -> int:
        return len(self.photos)

    @property
    def groups(self) -> Indices:
        """A number for each photo. Near copies, and the photos of one patient, share theirs."""
        first: dict[str, int] = {}
        numbers = np.arange(len(self))
        for index, name in enumerate(self.group_names):
            if name:
                numbers[index] = first.setdefault(name, index)
        return np.unique(numbers, return_inverse=True)[1]

    @property
    def features(self) -> Floats:
        return self.read(views=1)

    def read(self, views: int) -> Floats:
        if views not in self._features:
            self._features[views] = encode_all(self.backbone, self.photos, self.edits, views)
        return self._features[views]

    def where(self, chosen: Mask) -> "Samples":
        """Some of the photos, unperturbed."""
        photos = [photo for photo, keep in zip(self.photos, chosen, strict=True) if keep]
        names = list(compress(self.group_names, chosen))
        some = Samples(self.backbone, photos, self.labels[chosen], group_names=names)
        if photos and not self.edits:
            some._features.update((views, rows[chosen]) for views, rows in self._features.items())
        return some

    def mask(self, count: int, seed: int | str) -> Mask:
        """Marks a seeded draw of at most `count` of the photos."""
        chosen = set(sample(self.photos, count, seed))
        return np.array([photo in chosen for photo in self.photos])

    def drawn(self, count: int, seed: int | str) -> "Samples":
        return self.where(self.mask(count, seed))

    def evenly(self, count: int) -> "Samples":
        """About `count` of the photos, spread over the classes."""
        labelled = zip(self.photos, self.labels, strict=True)
        examples = [Example(photo, str(label), "train") for photo, label in labelled]
        chosen = set(sample_classes(examples, count))
        return self.where(np.array([example in chosen for example in examples]))

    def perturbed(self, draw: Callable[[str], Perturbation]) -> "Samples":
        """Each photo under the perturbation that `draw` gives for its digest."""
        return replace(self, edits=[draw(photo.digest) for photo in self.photos])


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


def shipped_samples(backbone: Encoder, name: str) -> tuple[Samples, Samples, Samples]:
    """To train, to validate and to test on."""
    if not (file := storage.shipped_for(backbone.name, "features")).is_file():
        raise FvlcError(
            f"Training with no photos needs the encoder {config.DEFAULT_ENCODER}, since only "
            "its features ship. Choose that one, or give photos."
        )
    tensors = safetensors.numpy.load_file(file)
    train, validation, test = (_unpack(backbone, part(f"{name}.{s}", tensors)) for s in SPLITS)
    return train, validation, test


def gallery(backbone: Encoder) -> Samples:
    photos = [Photo.at(path) for path in sorted(storage.assets().glob("gallery/*.jpg"))]
    return Samples(backbone, photos, np.zeros(len(photos), int))


def ordinary_photos(backbone: Encoder) -> Samples:
    ships = storage.shipped_for(backbone.name, "features").is_file()
    return shipped_samples(backbone, "stock")[0] if ships else gallery(backbone)


def ship_samples(sets: dict[str, Samples], encoder: str) -> None:
    tensors: Tensors = {}
    for name, samples in sets.items():
        tensors |= under(name, _pack(samples))
    write_whole(storage.shipped_for(encoder, "features"), to_bytes(tensors))


def _pack(samples: Samples) -> Tensors:
    digests = [np.frombuffer(bytes.fromhex(photo.digest), np.uint8) for photo in samples.photos]
    tensors: Tensors = {"digests": np.stack(digests), "labels": samples.labels}
    states = {"clean": samples, "perturbed": samples.perturbed(partial(draw_for, seed=0))}
    for state, shown in states.items():
        for views in (1, 2):
            tensors |= under(f"{state}{views}", to_levels(shown.read(views)))
    return tensors


def _unpack(backbone: Encoder, tensors: Tensors) -> StoredSamples:
    photos: Sequence[Photo] = [Photo(Path(), row.tobytes().hex()) for row in tensors["digests"]]
    stored = {
        name: from_levels(part(name, tensors))
        for name in ("clean1", "clean2", "perturbed1", "perturbed2")
    }
    return StoredSamples(backbone, photos, tensors["labels"], stored=stored)
