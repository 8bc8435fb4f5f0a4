"""The model, and its forward pass: pixels -> features -> concept activations -> logits."""

import os
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
lazy from pandas import DataFrame

from fvlc_core.arrays import Floats, Mask
from fvlc_core.config import DEFAULT_MODEL, LISTED
from fvlc_core.data.images import Source, all_read, decode_each, is_blank, read_image
from fvlc_core.data.inputs import each_photo
from fvlc_core.encoders.devices import choose_device
from fvlc_core.encoders.encoder import Adapter, Encoder, Reads, checksum, pooled_part
from fvlc_core.encoders.pretrained import as_encoder, full_name, load_encoder, new_encoder
from fvlc_core.errors import CheckpointError, FvlcError, ImageError, checked_path, unknown
from fvlc_core.models.card import Card
from fvlc_core.models.checkpoint import Checkpoint, Variant, read_checkpoint, write_checkpoint
from fvlc_core.models.explanation import Calibration, Explanation
from fvlc_core.models.grounding import Grounded, OverallLook
from fvlc_core.models.layers import (
    ConceptLayer,
    FeatureStatistics,
    Head,
    Residual,
    as_array,
    infer,
    tensor_for,
)
from fvlc_core.models.registry import find_model, register

# Photos whose pixels are held at once.
BATCH = 64
FILE = str, os.PathLike, bytes
RETRAINED = "Trained further in Python"


class Reading(NamedTuple):
    """All that the head and the residual need of some photos."""

    features: Floats
    activations: Floats


@dataclass(frozen=True, eq=False)
class Bottleneck:
    """A variant without its encoder. Apart from `classify`, it works on rows of arrays."""

    classes: tuple[str, ...]
    concepts: tuple[str, ...]
    concept_layer: ConceptLayer
    head: Head
    residual: Residual | None
    calibration: Calibration
    statistics: FeatureStatistics

    @classmethod
    def of(cls, checkpoint: Checkpoint, name: str) -> Bottleneck:
        """Its head and residual are at the variant's temperature."""
        if name not in checkpoint.variants:
            raise unknown("variant", name, checkpoint.variants)
        card, variant, residual = checkpoint.card, checkpoint.variants[name], checkpoint.residual
        return cls(
            card.classes,
            card.concepts,
            variant.concept_layer,
            checkpoint.head.at_temperature(variant.temperature),
            residual.beside(checkpoint.head, variant.temperature) if residual else None,
            variant.calibration,
            checkpoint.statistics,
        )

    def classify(self, features: Tensor, activations: Tensor) -> Tensor:
        """The last step of the forward pass."""
        logits: Tensor = self.head(activations)
        if self.residual is not None:
            logits = logits + self.residual(self.concept_layer, features, activations)
            logits = logits / self.residual.temperatures(self.concept_layer, features)
        return logits

    @torch.no_grad()
    def temperatures(self, features: Floats) -> Floats:
        """A column of what each photo's logits were divided by."""
        if self.residual is None:
            return np.ones((len(features), 1))
        rows = tensor_for(self.head, features)
        return as_array(self.residual.temperatures(self.concept_layer, rows))

    @property
    def gives_probabilities(self) -> bool:
        return self.concept_layer.gives_probabilities

    @property
    def is_grounded(self) -> bool:
        return isinstance(self.concept_layer, Grounded)

    def activations(self, features: Floats) -> Floats:
        return infer(self.concept_layer, features)

    def read(self, features: Floats) -> Reading:
        return Reading(features, self.activations(features))

    @torch.no_grad()
    def logits(self, features: Floats, activations: Floats | None = None) -> Floats:
        """Given `activations` take the place of the photos' own."""
        reading = self.read(features) if activations is None else (features, activations)
        return as_array(self.classify(*(tensor_for(self.head, rows) for rows in reading)))

    def distances(self, features: Floats) -> Floats:
        """From the training photos' mean."""
        return self.statistics.distance(pooled_part(features, len(self.statistics.mean)))

    def fits(self, reading: Reading) -> Mask:
        """False for each photo that seems to show none of the classes."""
        return self.calibration.fits(
            self.head.weights,
            reading.activations,
            self.logits(*reading) * self.temperatures(reading.features),
            self.distances(reading.features),
        )

    @torch.no_grad()
    def explain(self, reading: Reading, images: Sequence[Floats] = ()) -> list[Explanation]:
        """The last step for each photo, as logits = offsets + weights @ activations."""
        weights, biases, results = self.head.weights, self.head.biases, []
        if len(weights) != len(self.classes):
            raise FvlcError(f"The head has {len(weights)} outputs for {len(self.classes)} classes.")
        rows = zip(*reading, self.distances(reading.features), strict=True)
        for index, (features, activations, distance) in enumerate(rows):
            result = Explanation(
                self.classes,
                self.concepts,
                self.calibration,
                weights,
                biases,
                activations,
                features,
                float(distance),
                # An encoder reads something into a blank picture too, so only its pixels can tell.
                blank=bool(images) and is_blank(images[index]),
                is_grounded=self.is_grounded,
                look=1.0 if isinstance(self.residual, OverallLook) else None,
            )
            results.append(result if self.residual is None else self._with_residual(result))
        return results

    def _with_residual(self, result: Explanation) -> Explanation:
        assert self.residual is not None
        features = tensor_for(self.head, result.features[None])
        absent = features.new_zeros(1, len(self.concepts))
        [residuals] = as_array(self.residual(self.concept_layer, features, absent))
        weights, temperature = result.head_weights, self.temperatures(result.features[None]).item()
        if (jacobian := self.residual.jacobian(self.concept_layer, features)) is not None:
            weights = weights + as_array(jacobian)
        return replace(
            result,
            head_weights=weights,
            offsets=(result.offsets + residuals) / temperature,
            residuals=residuals / temperature,
            temperature=temperature,
        )


class Model(nn.Module):
    """A concept bottleneck model: `encoder`, `concept_layer`, `head` and an optional `residual`.

    Calling it takes a batch from `preprocess`, and gives the logits, with gradients. The head, the
    residual and any adapter are trainable. The encoder and the concept layer are frozen.

    Example:
        >>> model = fvlc.load("everyday")
        >>> logits = model(model.preprocess("assets/gallery/cat.jpg")[None])
        >>> model.classes[logits.argmax()]
        'cat'
    """

    def __init__(self, checkpoint: Checkpoint, variant: str, encoder: Encoder) -> None:
        """It shares the encoder's network and the checkpoint's concept layer, which are large."""
        super().__init__()
        parts = Bottleneck.of(checkpoint, variant)
        if encoder.size != len(checkpoint.statistics.mean):
            raise CheckpointError(f"This model's weights do not fit the encoder {encoder.name}.")
        self.checkpoint = checkpoint
        self.variant = variant
        adapter = deepcopy(checkpoint.variants[variant].adapter)
        self.encoder = encoder.adapted(adapter, checkpoint.preprocessing)
        self.concept_layer = parts.concept_layer.requires_grad_(False)
        self.head = parts.head
        self.residual = deepcopy(parts.residual)
        self.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        features = self.encode(pixels)
        return self.bottleneck.classify(features, self.concept_layer(features))

    def encode(self, pixels: Tensor) -> Tensor:
        """The first step of the forward pass: what the concept layer reads."""
        size = self.encoder.preprocessing.size
        is_float = isinstance(pixels, Tensor) and pixels.is_floating_point()
        if not is_float or pixels.shape[1:] != (3, size, size):
            raise FvlcError(
                f"The model takes a tensor of photos x 3 x {size} x {size}, between 0 and 1. For "
                "one photo, write model(model.preprocess(photo)[None])."
            )
        features = self.encoder.read(pixels, self.reads).to(self.head.weight)
        return self.concept_layer.summarise(features)

    def preprocess(self, image: Source) -> Tensor:
        """A photo as the model takes it.

        Args:
            image: A path, a file's bytes, a PIL image, an array or a tensor.

        Returns:
            A tensor of 3 x H x W, between 0 and 1. The model normalises it.

        Example:
            >>> fvlc.load().preprocess("assets/gallery/cat.jpg").shape
            torch.Size([3, 224, 224])
        """
        return torch.from_numpy(self.pixels(image)).permute(2, 0, 1).contiguous()

    def explain(self, images: Iterable[Source]) -> list[Explanation]:
        """The answer for each photo, and the concepts behind it.

        Args:
            images: A list of anything that `preprocess` takes, a batch as one array or tensor, a
                torch Dataset, a DataFrame with a column of paths, or a Hugging Face data set.

        Returns:
            One result for each photo. The first that cannot be read raises an error.

        Example:
            >>> [result] = fvlc.load().explain(["assets/gallery/cat.jpg"])
            >>> result.label
            'cat'
        """
        return all_read(self.explain_each(images))

    def explain_each(self, images: Iterable[Source]) -> Iterator[Explanation | ImageError]:
        """Like `explain`, but it yields the error in an unreadable photo's place, and goes on."""
        are_files = isinstance(images, list) and all(isinstance(p, FILE) for p in images)
        photos = images if are_files else each_photo(images)
        # Pixels are cut down at once: they may be large, or be gone before the next photo comes.
        waiting = (p if isinstance(p, FILE) else self.preprocess(p) for p in photos)
        while batch := list(decode_each(self.pixels, list(islice(waiting, BATCH)))):
            readable = [pixels for pixels in batch if not isinstance(pixels, ImageError)]
            results = iter(self.explain_pixels(readable) if readable else ())
            yield from (p if isinstance(p, ImageError) else next(results) for p in batch)

    def activations(self, images: Iterable[Source]) -> DataFrame:
        """The concept matrix.

        Args:
            images: Anything that `explain` takes.

        Returns:
            A row for each photo, in order, and a column for each concept.

        Example:
            >>> table = fvlc.load().activations(["assets/gallery/cat.jpg"])
            >>> float(table["whiskers"].iloc[0]) > 0
            True
        """

        rows = []
        for result in self.explain_each(images):
            if isinstance(result, ImageError):
                raise result
            rows.append(result.activations)
        index = images.index if isinstance(images, DataFrame) else None
        return DataFrame(np.reshape(rows, (-1, len(self.concepts))), index, list(self.concepts))

    def add_adapter(self, rank: int = 4, targets: str | None = None) -> Adapter:
        """Give this model its own low-rank change to the encoder, which starts at zero.

        Args:
            rank: The rank of the change to each weight matrix.
            targets: A regular expression for the names of those matrices, as
                `model.encoder.tower.named_parameters()` has them. By default, the last quarter.

        Returns:
            The adapter, which is then among the model's trainable parameters.

        Example:
            >>> model = fvlc.load()
            >>> optimiser = torch.optim.Adam(model.add_adapter(rank=4).parameters())
        """
        if self.encoder.adapter is not None:
            raise FvlcError("This model has an adapter already: model.encoder.adapter.")
        adapter = Adapter.of(self.encoder.tower, rank, targets).to(self.encoder.device)
        self.encoder = self.encoder.adapted(adapter, self.encoder.preprocessing)
        return adapter

    def save(self, out: str | os.PathLike[str], overwrite: bool = False) -> str:
        """Store the model as it is now, and list it.

        Args:
            out: A new or empty folder.
            overwrite: Whether a model that is in that folder may be replaced.

        Returns:
            The name that it is listed under.

        Example:
            >>> fvlc.load().save("runs/mine")
            'mine'
        """
        if self.encoder.network_has_changed or not _was_trained_on(self.card, self.encoder):
            raise FvlcError(
                "The encoder's own weights have changed, and a model's folder holds only an "
                "adapter. Train one from model.add_adapter(), or keep this model with torch.save."
            )
        write_checkpoint(
            self.to_checkpoint(), folder := checked_path("A model's folder", out), overwrite
        )
        return register(folder)

    def to_checkpoint(self) -> Checkpoint:
        """The one that it came from, unless it was trained since.

        Then this variant is its only one, as "base", and the old figures no longer hold.
        """
        stored, parts = Bottleneck.of(self.checkpoint, self.variant), self.bottleneck
        variant = self.checkpoint.variants[self.variant]
        then: list[Any] = [stored.concept_layer, stored.head, stored.residual, variant.adapter]
        now: list[Any] = [parts.concept_layer, parts.head, parts.residual, self.encoder.adapter]
        if checksum(nn.ModuleList(then)) == checksum(nn.ModuleList(now)):
            return self.checkpoint
        layer, head, residual, adapter = (part and deepcopy(part).float().cpu() for part in now)
        return replace(
            self.checkpoint.with_card(
                variants=("base",),
                results=(),
                edits=(*self.card.edits, RETRAINED),
                weights_sha256="",
            ),
            head=head,
            residual=residual,
            variants={"base": Variant(layer, variant.calibration, adapter=adapter)},
        )

    @property
    def card(self) -> Card:
        return self.checkpoint.card

    @property
    def classes(self) -> Sequence[str]:
        return self.card.classes

    @property
    def concepts(self) -> Sequence[str]:
        return self.card.concepts

    @property
    def reads(self) -> Reads:
        return self.concept_layer.reads

    @property
    def bottleneck(self) -> Bottleneck:
        """A view of its parts as they are now."""
        if not isinstance(self.head, Head):  # A plain layer that the user has put in its place.
            self.head = Head.of(self.head)
        return Bottleneck(
            self.card.classes,
            self.card.concepts,
            self.concept_layer,
            self.head,
            self.residual,
            self.checkpoint.variants[self.variant].calibration,
            self.checkpoint.statistics,
        )

    def pixels(self, image: Source) -> Floats:
        """What the encoder sees of a photo: rows x columns x RGB."""
        preprocessing = self.encoder.preprocessing
        shape = 3, preprocessing.size, preprocessing.size
        is_ready = isinstance(image, Tensor) and image.shape == shape and image.is_floating_point()
        if isinstance(image, Tensor) and is_ready and image.min() >= 0 and image.max() <= 1:
            return image.detach().float().cpu().permute(1, 2, 0).contiguous().numpy()
        return preprocessing.pixels(read_image(image))

    def features(self, images: Sequence[Floats]) -> Floats:
        """`encode` for such pixels, through the cache."""
        return self.concept_layer.summaries(self.encoder.encode(images, self.reads))

    def explain_pixels(self, images: Sequence[Floats]) -> list[Explanation]:
        bottleneck, layer = self.bottleneck, self.concept_layer
        if not isinstance(layer, Grounded):
            return bottleneck.explain(bottleneck.read(self.features(images)), images)
        results = []
        for image, features in zip(images, self.encoder.encode(images, self.reads), strict=True):
            summary, [maps] = layer.maps(features[None])
            [result] = bottleneck.explain(bottleneck.read(summary), [image])
            named = zip(self.concepts, maps, result.activations, strict=True)
            places = {name: place.copy() for name, place, activation in named if activation}
            results.append(replace(result, places=places))
        return results

    def __repr__(self) -> str:
        return f"Model({self.variant}, {len(self.classes)} classes, {len(self.concepts)} concepts)"


@torch.inference_mode(False)  # Or its weights could never be trained.
def load(
    model: str | os.PathLike[str] = LISTED + DEFAULT_MODEL,
    variant: str | None = None,
    device: str = "auto",
    encoder: nn.Module | None = None,
) -> Model:
    """Open a model. It is yours to train or change: no other model is affected.

    Args:
        model: A name from `list_models`, or a model's folder.
        variant: "base", "fvlc" or "fvlc-plus". By default, the most stable one that it has.
        device: "cpu", "cuda" or "mps". By default, a GPU if there is one.
        encoder: The module that it was trained on, if that was your own.

    Returns:
        A `torch.nn.Module` in evaluation mode.

    Example:
        >>> fvlc.load("everyday", variant="base").variant
        'base'
    """
    checked_path("A model to load", model)
    target, checkpoint = choose_device(device), read_checkpoint(find_model(model))
    card = checkpoint.card
    variant = variant or card.variants[-1]
    if variant not in card.variants:
        raise unknown("variant", variant, card.variants)
    if encoder is None:
        own = new_encoder(card.encoder, target)
    else:
        own = as_encoder(encoder, checkpoint.preprocessing)
    loaded = Model(checkpoint, variant, _checked(own, card))
    loaded.concept_layer = deepcopy(loaded.concept_layer)
    return loaded.to(target)


def load_variants(model: str | os.PathLike[str]) -> dict[str, Model]:
    return variants_of(read_checkpoint(find_model(model)))


def variants_of(
    checkpoint: Checkpoint, device: str = "auto", encoder: Encoder | None = None
) -> dict[str, Model]:
    """Every variant, from the least stable to the most, on the encoder that the process shares.

    Only that encoder is on the device, so that the rest never waits for a turn.
    """
    encoder = encoder or _checked(load_encoder(checkpoint.card.encoder, device), checkpoint.card)
    return {name: Model(checkpoint, name, encoder) for name in checkpoint.variants}


def _checked(encoder: Encoder, card: Card) -> Encoder:
    if not _was_trained_on(card, encoder):
        raise CheckpointError(f"{encoder.name} has other weights than this model was trained on.")
    return encoder


def _was_trained_on(card: Card, encoder: Encoder) -> bool:
    if card.encoder_sha256:
        return card.encoder_sha256 == encoder.weights_sha256
    return full_name(card.encoder) == encoder.name
