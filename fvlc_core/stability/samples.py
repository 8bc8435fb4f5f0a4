"""Labelled photos, clean or perturbed. They are encoded when their features are first read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from fvlc_core.arrays import Floats, Indices, Mask
from fvlc_core.data.draws import sample, sample_classes
from fvlc_core.data.examples import Example
from fvlc_core.data.photos import Photo
from fvlc_core.encoders.backbone import Backbone
from fvlc_core.encoders.cache import encode_all
from fvlc_core.stability.perturbations import Perturbation


@dataclass(frozen=True, eq=False)
class Samples:
    backbone: Backbone
    photos: Sequence[Photo]
    labels: Indices
    edits: Sequence[Perturbation] = ()
    group_names: Sequence[str] = ()  # Each photo's `Example.group`, if they are known.
    _features: dict[int, Floats] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, backbone: Backbone, examples: Sequence[Example], classes: Sequence[str]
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
