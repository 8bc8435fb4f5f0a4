"""Labelled photos as an encoder reads them, clean or perturbed. Some come as features alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Protocol

import numpy as np
import safetensors.numpy

from fvlc_core import storage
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
from fvlc_core.config import DEFAULT_ENCODER
from fvlc_core.data.images import Edit
from fvlc_core.data.photos import SPLITS, Example, Photo
from fvlc_core.data.splits import sample, sample_classes
from fvlc_core.encoders.cache import Summarise, encode_all
from fvlc_core.encoders.encoder import Encoder, Reads, reads_patches
from fvlc_core.errors import FvlcError

# How the file of shipped features names what is read.
SHIPPED_READS: dict[Reads, int] = {"pooled": 1, "two-view": 2}


class Summariser(Protocol):
    """A concept layer, as far as its input goes."""

    @property
    def reads(self) -> Reads: ...

    @property
    def checksum(self) -> str: ...

    def summaries(self, features: Floats) -> Floats: ...


class Reader(Protocol):
    """A model, as far as its features go."""

    @property
    def encoder(self) -> Encoder: ...

    @property
    def concept_layer(self) -> Summariser: ...


@dataclass(frozen=True, eq=False)
class Samples:
    """They are encoded when their features are first read."""

    encoder: Encoder
    photos: Sequence[Photo]
    labels: Indices
    edits: Sequence[Edit] = ()
    group_names: Sequence[str] = ()  # Each photo's `Example.group`, if they are known.
    _features: dict[tuple[object, ...], Floats] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, encoder: Encoder, examples: Sequence[Example], classes: Sequence[str]) -> Samples:
        numbers = {name: number for number, name in enumerate(classes)}
        labels = np.array([numbers[example.label] for example in examples], int)
        photos = [example.photo for example in examples]
        return cls(encoder, photos, labels, group_names=[example.group for example in examples])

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
    def can_be_perturbed(self) -> bool:
        return True

    @property
    def features(self) -> Floats:
        """The pooled ones."""
        return self.read("pooled")

    def features_for(self, model: Reader) -> Floats:
        """What a model's concept layer reads, through its own adapter if it has one."""
        return self.read_by(model.concept_layer, model.encoder)

    def read_by(self, layer: Summariser, encoder: Encoder | None = None) -> Floats:
        """The layer's summaries. No more than a batch of photos' patches is held at once."""
        if not reads_patches(layer.reads):
            return self.read(layer.reads, encoder)
        encoder = encoder or self.encoder
        if (key := (encoder.fingerprint, layer.reads, layer.checksum)) not in self._features:
            self._features[key] = self.read(layer.reads, encoder, layer.summaries)
        return self._features[key]

    def read(
        self, reads: Reads, encoder: Encoder | None = None, summarise: Summarise | None = None
    ) -> Floats:
        encoder = encoder or self.encoder
        if summarise:
            return encode_all(encoder, self.photos, self.edits, reads, summarise)
        if (key := (encoder.fingerprint, reads)) not in self._features:
            self._features[key] = encode_all(encoder, self.photos, self.edits, reads)
        return self._features[key]

    def where(self, chosen: Mask) -> Samples:
        """Some of the photos, unperturbed."""
        photos = list(compress(self.photos, chosen))
        names = list(compress(self.group_names, chosen))
        some = Samples(self.encoder, photos, self.labels[chosen], group_names=names)
        if photos and not self.edits:
            some._features.update((key, rows[chosen]) for key, rows in self._features.items())
        return some

    def mask(self, count: int, seed: int | str) -> Mask:
        """Marks a seeded draw of at most `count` of the photos."""
        chosen = set(sample(self.photos, count, seed))
        return np.array([photo in chosen for photo in self.photos], bool)

    def drawn(self, count: int, seed: int | str) -> Samples:
        return self.where(self.mask(count, seed))

    def evenly(self, count: int) -> Samples:
        """About `count` of the photos, spread over the classes."""
        labelled = zip(self.photos, self.labels, strict=True)
        examples = [Example(photo, str(label), "train") for photo, label in labelled]
        chosen = set(sample_classes(examples, count))
        return self.where(np.array([example in chosen for example in examples]))

    def perturbed(self, draw: Callable[[str], Edit]) -> Samples:
        """Each photo under the perturbation that `draw` gives for its digest."""
        return replace(self, edits=[draw(photo.digest) for photo in self.photos])


@dataclass(frozen=True, eq=False, kw_only=True)
class FeatureSamples(Samples):
    """Features without their photos. Those that ship have one perturbed copy, of a seen kind."""

    clean: Mapping[Reads, Floats]
    copies: Mapping[Reads, Floats] = field(default_factory=dict)

    @property
    def can_be_perturbed(self) -> bool:
        return bool(self.copies)

    def read(
        self, reads: Reads, encoder: Encoder | None = None, summarise: Summarise | None = None
    ) -> Floats:
        if (
            reads not in self.clean
            or (encoder or self.encoder).fingerprint != self.encoder.fingerprint
        ):
            raise FvlcError("This takes the photos themselves, and only their features are here.")
        return self.clean[reads]

    def where(self, chosen: Mask) -> FeatureSamples:
        some = super().where(chosen)
        clean, copies = (
            {reads: rows[chosen] for reads, rows in state.items()}
            for state in (self.clean, self.copies)
        )
        return FeatureSamples(self.encoder, some.photos, some.labels, clean=clean, copies=copies)

    def perturbed(self, draw: Callable[[str], Edit]) -> FeatureSamples:
        return replace(self, clean=self.copies)


def shipped_file(encoder: Encoder, kind: str) -> Path | None:
    """The numbers of this kind that ship for an encoder, while it is as it was loaded."""
    file = storage.shipped_for(encoder.name, kind)
    return file if file.is_file() and encoder.is_as_loaded else None


def shipped_samples(encoder: Encoder, name: str) -> tuple[Samples, Samples, Samples]:
    """To train, to validate and to test on: "stock" photos of all sorts, or the "demo"."""
    if not (file := shipped_file(encoder, "features")):
        raise FvlcError(
            f"Training with no photos needs the encoder {DEFAULT_ENCODER}, since only its features "
            "ship. Choose that one, or give photos."
        )
    tensors = safetensors.numpy.load_file(file)
    train, validation, test = (_unpack(encoder, part(f"{name}.{s}", tensors)) for s in SPLITS)
    return train, validation, test


def shipped_photos() -> list[Photo]:
    """Of all sorts of things. The gallery's are not among them, so it shows a model new photos."""
    return [Photo.at(path) for path in sorted(storage.assets().glob("photos/*.jpg"))]


def gallery(encoder: Encoder) -> Samples:
    photos = [Photo.at(path) for path in sorted(storage.assets().glob("gallery/*.jpg"))]
    return Samples(encoder, photos, np.zeros(len(photos), int))


def reference_samples(encoder: Encoder) -> Samples:
    """Photos of all sorts, to tell what is usual."""
    ships = shipped_file(encoder, "features")
    return shipped_samples(encoder, "stock")[0] if ships else gallery(encoder)


def ship_samples(sets: Mapping[str, Samples], draw: Callable[[str], Edit], encoder: str) -> None:
    tensors: Tensors = {}
    for name, samples in sets.items():
        digests = [np.frombuffer(bytes.fromhex(photo.digest), np.uint8) for photo in samples.photos]
        tensors |= under(name, {"digests": np.stack(digests), "labels": samples.labels})
        for state, shown in {"clean": samples, "perturbed": samples.perturbed(draw)}.items():
            for reads, views in SHIPPED_READS.items():
                tensors |= under(f"{name}.{state}{views}", to_levels(shown.read(reads)))
    storage.write_whole(storage.shipped_for(encoder, "features"), to_bytes(tensors))


def _unpack(encoder: Encoder, tensors: Tensors) -> FeatureSamples:
    photos = [Photo(Path(), row.tobytes().hex()) for row in tensors["digests"]]
    clean, copies = (
        {reads: from_levels(part(f"{state}{n}", tensors)) for reads, n in SHIPPED_READS.items()}
        for state in ("clean", "perturbed")
    )
    return FeatureSamples(encoder, photos, tensors["labels"], clean=clean, copies=copies)
