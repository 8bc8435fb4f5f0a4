"""A model ready to explain photos: an encoder and one variant's bottleneck."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from PIL import Image

from fvlc_core.arrays import Floats
from fvlc_core.config import DEFAULT_MODEL, LISTED
from fvlc_core.data.images import Source, all_read, decode_each, is_blank, read_image
from fvlc_core.encoders.devices import choose_device
from fvlc_core.encoders.encoder import Encoder
from fvlc_core.encoders.pretrained import load_encoder
from fvlc_core.errors import FvlcError, ImageError, unknown
from fvlc_core.models.card import Card
from fvlc_core.models.checkpoint import Checkpoint, read_checkpoint
from fvlc_core.models.explanation import Explanation
from fvlc_core.models.registry import find_model

# Photos whose pixels are held at once.
BATCH = 64


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    checkpoint: Checkpoint
    variant: str
    device: str = "auto"
    loaded_encoder: Encoder | None = None

    def __post_init__(self) -> None:
        if self.variant not in self.checkpoint.variants:
            raise unknown("variant", self.variant, self.checkpoint.variants)

    def __repr__(self) -> str:
        return f"Model({self.variant}, {len(self.classes)} classes, {len(self.concepts)} concepts)"

    @property
    def card(self) -> Card:
        return self.checkpoint.card

    @property
    def classes(self) -> Sequence[str]:
        return self.card.classes

    @property
    def concepts(self) -> Sequence[str]:
        return self.card.concepts

    @cached_property
    def bottleneck(self) -> Bottleneck:
        return self.checkpoint.bottleneck(self.variant)

    @cached_property
    def encoder(self) -> Backbone:
        return self.loaded_encoder or load_encoder(self.card.encoder, self.device)

    def edited(self, checkpoint: Checkpoint) -> "Model":
        """With a checkpoint that differs in its head alone. They share the large concept map."""
        model = replace(self, checkpoint=checkpoint)
        vars(model)["bottleneck"] = checkpoint.bottleneck(self.variant, self.bottleneck.concept_map)
        return model

    def pixels(self, image: Source) -> Floats:
        """What the encoder sees of a photo."""
        return self.encoder.preprocessing.pixels(read_image(image))

    def explain(self, images: Iterable[Source]) -> list[Explanation]:
        """One result for each PIL image, path or file's bytes."""
        if isinstance(images, Image.Image | str | bytes | os.PathLike):
            raise FvlcError("explain takes a list of photos: write model.explain([photo]).")
        return all_read(self.explain_each(images))

    def explain_each(self, images: Iterable[Source]) -> Iterator[Explanation | ImageError]:
        """For each photo, its result or why it cannot be read."""
        crop = self.encoder.preprocessing.crop
        # An open image is cut down at once: it may be large, or be closed before the next comes.
        waiting = (crop(read_image(i)) if isinstance(i, Image.Image) else i for i in images)
        while batch := list(decode_each(self.pixels, list(islice(waiting, BATCH)))):
            readable = [pixels for pixels in batch if not isinstance(pixels, ImageError)]
            results = iter(self.explain_pixels(readable) if readable else ())
            yield from (p if isinstance(p, ImageError) else next(results) for p in batch)

    @property
    def views(self) -> int:
        """How many times the encoder looks at a photo."""
        return self.checkpoint.variants[self.variant].adjustment.views

    def features(self, images: Sequence[Floats]) -> Floats:
        return self.encoder.encode(images, self.views)

    def explain_pixels(self, images: Sequence[Floats]) -> list[Explanation]:
        readings = map(self.bottleneck.read, self.features(images))
        return [self.result(*read, pixels) for read, pixels in zip(readings, images, strict=True)]

    def result(
        self, features: Floats, activations: Floats, pixels: Floats | None = None
    ) -> Explanation:
        # An encoder reads something into a blank picture too, so only its pixels can tell.
        blank = pixels is not None and is_blank(pixels)
        familiar = not blank and bool(self.checkpoint.statistics.is_familiar(features))
        return Explanation(self.bottleneck, features, activations, familiar)


def load(
    model: str | os.PathLike[str] = LISTED + DEFAULT_MODEL,
    variant: str | None = None,
    device: str = "auto",
) -> Model:
    """Open a model by name or folder, by default in the most stable variant that it has."""
    choose_device(device)
    checkpoint = read_checkpoint(find_model(model))
    return Model(checkpoint, variant or checkpoint.card.variants[-1], device)


def load_variants(model: str | os.PathLike[str]) -> dict[str, Model]:
    return variants_of(read_checkpoint(find_model(model)))


def variants_of(
    checkpoint: Checkpoint, device: str = "auto", encoder: Encoder | None = None
) -> dict[str, Model]:
    """Every variant of a model, from the least stable to the most."""
    return {name: Model(checkpoint, name, device, encoder) for name in checkpoint.variants}
