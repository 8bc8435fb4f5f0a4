"""Editing a model's head (Yuksekgonul et al., ICLR 2023), and what that fixes and breaks."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from numbers import Real
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fvlc_core.arrays import Indices, Mask
from fvlc_core.concepts.cav import minimise
from fvlc_core.data.datasets import log_report
from fvlc_core.data.inputs import as_dataset
from fvlc_core.data.photos import Dataset, Example, Photo, fingerprints
from fvlc_core.data.splits import sample
from fvlc_core.data.text import Choices
from fvlc_core.encoders.encoder import Encoder
from fvlc_core.encoders.pretrained import MODULE
from fvlc_core.errors import FvlcError, index_of
from fvlc_core.evaluation.evaluate import AnyModel, hold_out, in_classes, opened, samples_of, usable
from fvlc_core.models.card import Measurement, read_card
from fvlc_core.models.checkpoint import Checkpoint, write_checkpoint
from fvlc_core.models.layers import Head
from fvlc_core.models.model import Bottleneck, Model, load, variants_of
from fvlc_core.models.records import (
    Validation,
    read_seen_photos,
    read_validation,
    write_seen_photos,
    write_validation,
)
from fvlc_core.models.registry import register
from fvlc_core.stability.metrics import Estimator, Scorer
from fvlc_core.training.pipeline import validation_of
from fvlc_core.training.solvers import targets_for

HEAVIEST = 1000
# How strongly fine-tuning is held to where it started, in photos' worth of loss.
ANCHOR = 1.0

MAX_EDITS, MAX_PHOTOS = 50, 2000
BEFORE = "before the edits"
GUIDED = "Validation photos, which also guided the edits"


def mend(model: AnyModel, photos: Any = None, **choices: Unpack[Choices]) -> Editor:
    """Start editing a model's head. Without `photos`, no encoder is loaded.

    Args:
        model: A name, a folder, or a `Model` as it is now. The edits never change it.
        photos: Labelled photos to preview the edits on, in any form that `train` takes. By default,
            the model's own validation photos.
        **choices: How to read them, as for `train`.

    Returns:
        An editor with no edits yet. Each edit gives a new one.

    Example:
        >>> pruned = fvlc.mend("shortcut").prune("dog", "a sunflower", normalize=True)
        >>> pruned.preview().accuracy_after > pruned.preview().accuracy_before
        True
    """
    checkpoint, encoder = opened(model)
    if photos is None:
        return Editor(checkpoint, read_validation(checkpoint.card), encoder)
    dataset = as_dataset(photos, **choices)
    base = variants_of(checkpoint, encoder=encoder)["base"]
    return Editor(checkpoint, encode(dataset, base), encoder)


def encode(dataset: Dataset, base: Model) -> Validation:
    """Those of a data set's photos that the model was not fitted on, as its base variant reads."""
    log_report(dataset)
    chosen = hold_out(in_classes(dataset.examples, base.classes), base.checkpoint).measured
    kept = set(sample((example.photo for example in chosen), MAX_PHOTOS, "mending"))
    examples = usable([example for example in chosen if example.photo in kept], dataset, base)
    return validation_of(samples_of(examples, dataset, base), base)


@dataclass(frozen=True, eq=False)
class Editor:
    """Each step gives a new one. Weights and answers are Base's; all variants share the head."""

    original: Checkpoint
    validation: Validation | None
    encoder: Encoder | None = None  # That of the model, if it was given loaded.
    edits: tuple[Edit, ...] = ()

    def prune(self, label: str, concept: str, normalize: bool = False) -> Editor:
        """Set a class's weight for a concept to zero. `normalize` restores the class's L1 norm."""
        return self._then(Prune(label, concept, normalize))

    def set_weight(self, label: str, concept: str, weight: float) -> Editor:
        """Give a class this weight for a concept."""
        return self._then(SetWeight(label, concept, weight))

    def fine_tune(self) -> Editor:
        """On half of the validation photos. From then on, the other half alone is previewed."""
        photos, half = self._halves()
        if len(set(photos.labels[half])) < 2:
            raise FvlcError("Fine-tuning takes labelled photos of at least two classes.")
        return self._then(FineTune(photos.where(half)))

    def undo(self) -> Editor:
        """Without the last edit."""
        return replace(self, edits=self.edits[:-1])

    def weights(self, label: str) -> dict[str, float]:
        """The concepts that a class uses, heaviest first."""
        row = self.bottleneck.head.weights[index_of("class", label, self._unedited.classes)]
        used = sorted(np.flatnonzero(row).tolist(), key=lambda index: -row[index])
        return {self._unedited.concepts[index]: float(row[index]) for index in used}

    @cached_property
    def bottleneck(self) -> Bottleneck:
        """The base variant, after the edits."""
        edited = self._unedited
        for edit in self.edits:
            edited = Bottleneck.of(self._with(edit(edited)), "base")
        return edited

    @cached_property
    def weakest_class(self) -> str:
        """The one with most mistakes before any edit."""
        if not (photos := self.validation):
            return self._unedited.classes[0]
        wrong = self._unedited.logits(photos.features).argmax(axis=1) != photos.labels
        return self._unedited.classes[int(np.bincount(photos.labels, wrong).argmax())]

    @cached_property
    def previewed(self) -> Validation:
        photos, half = self._halves()
        return photos.where(~half) if any(isinstance(e, FineTune) for e in self.edits) else photos

    def preview(self) -> Preview:
        """Which validation photos the edits fix, and which they break."""
        photos, (before, after), classes = self.previewed, self._answers, self._unedited.classes
        was, now = before == photos.labels, after == photos.labels

        def listed(chosen: Mask) -> list[Changed]:
            return [
                Changed(photos.photos[i], *(classes[n[i]] for n in (photos.labels, before, after)))
                for i in np.flatnonzero(chosen).tolist()
            ]

        shares = float(was.mean()), float(now.mean())
        return Preview(len(was), *shares, listed(now & ~was), listed(was & ~now))

    @cached_property
    def checkpoint(self) -> Checkpoint:
        """The original's figures no longer hold, so it has only those of the preview."""
        card = self.original.card
        edited = self._with(self.bottleneck.head).with_card(results=())
        if self.validation:
            accuracy, taught = self._measurement(), (e.photo for e in self._taught)
            edited = replace(
                edited.with_card(results=(accuracy,), caution=card.caution_after(accuracy)),
                fitted_on=np.union1d(edited.fitted_on, fingerprints(taught)),
                tuned_on=np.union1d(edited.tuned_on, fingerprints(self.previewed.photos)),
            )
        identity = card.weights_sha256.encode() + edited.head.weights.tobytes()
        return edited.with_card(
            edits=(*card.edits, *map(str, self.edits)), weights_sha256=sha256(identity).hexdigest()
        )

    def save(self, out: str | os.PathLike[str], overwrite: bool = False) -> Model:
        """Store the edited model, and list it.

        Args:
            out: A new or empty folder.
            overwrite: Whether a model that is in that folder may be replaced.

        Returns:
            The edited model, in its most stable variant.

        Example:
            >>> model = fvlc.mend("shortcut").prune("dog", "a sunflower").save("runs/mended")
        """
        encoder = self.encoder
        if encoder and encoder.network_has_changed:
            raise FvlcError("The encoder's own weights have changed, and no folder holds those.")
        write_checkpoint(self.checkpoint, folder := Path(out).expanduser(), overwrite)
        register(folder)
        if self.validation:
            write_validation(self.previewed, read_card(folder))
        if seen := read_seen_photos(self.original.card):
            latest = {example.photo: example for example in (*seen, *self._taught)}
            write_seen_photos(latest.values(), read_card(folder))
        if encoder is None:
            return load(folder)
        own = encoder if encoder.name.startswith(MODULE) else None
        return load(folder, device=encoder.device.type, encoder=own)

    @cached_property
    def _unedited(self) -> Bottleneck:
        return Bottleneck.of(self.original, "base")

    @property
    def _taught(self) -> list[Example]:
        """The photos that fine-tuning learned from."""
        return [
            Example(photo, self._unedited.classes[label], "train")
            for edit in self.edits
            if isinstance(edit, FineTune)
            for photo, label in zip(edit.photos.photos, edit.photos.labels, strict=True)
        ]

    @cached_property
    def _answers(self) -> tuple[Indices, Indices]:
        reading = self._unedited.read(self.previewed.features)
        before, after = (model.logits(*reading) for model in (self._unedited, self.bottleneck))
        return before.argmax(axis=1), after.argmax(axis=1)

    def _then(self, edit: Edit) -> Editor:
        if len(self.edits) >= MAX_EDITS:
            raise FvlcError(f"The limit is {MAX_EDITS} edits. Save the model, and mend that.")
        following = replace(self, edits=(*self.edits, edit))
        # Done now, so that a mistake is refused at once and the earlier edits are not repeated.
        vars(following)["bottleneck"] = Bottleneck.of(self._with(edit(self.bottleneck)), "base")
        return following

    def _with(self, head: Head) -> Checkpoint:
        """From a head at base's temperature."""
        temperature = self.original.variants["base"].temperature
        return replace(self.original, head=head.at_temperature(1 / temperature))

    def _halves(self) -> tuple[Validation, Mask]:
        """Whole groups, dealt out class by class, so that each half has every class that it can."""
        if not (photos := self.validation):
            raise FvlcError("This model came without validation photos. Give labelled photos.")
        groups = _groups(photos)
        order = np.lexsort((fingerprints(photos.photos), photos.labels))
        return photos, np.isin(groups, list(dict.fromkeys(groups[order]))[::2])

    def _measurement(self) -> Measurement:
        photos, (before, after) = self.previewed, self._answers
        scorer = Scorer(photos.labels, self._unedited.classes, Estimator(_groups(photos)))
        rows = {BEFORE: scorer.accuracies(before), "base": scorer.accuracies(after)}
        return scorer.measurement(GUIDED, "", rows, after, {BEFORE: "before"})


def _groups(photos: Validation) -> Indices:
    return np.arange(len(photos.labels)) if photos.groups is None else photos.groups


@dataclass(frozen=True)
class Prune:
    label: str
    concept: str
    normalize: bool = False  # Whether the class's other weights grow to restore its L1 norm.

    def __str__(self) -> str:
        verb = "PruneNormalize" if self.normalize else "Prune"
        return f"{verb} “{self.concept}” from “{self.label}”"

    def __call__(self, model: Bottleneck) -> Head:
        pruned = SetWeight(self.label, self.concept, 0)(model)
        before, after = (np.abs(head.weights).sum(axis=1) for head in (model.head, pruned))
        if (pruned.weights == model.head.weights).all():
            raise FvlcError(f"{self.label!r} gives {self.concept!r} no weight to prune.")
        growth = np.divide(before, after, out=np.ones(len(after)), where=after > 0)
        return Head(pruned.weights * growth[:, None], pruned.biases) if self.normalize else pruned


@dataclass(frozen=True)
class SetWeight:
    label: str
    concept: str
    weight: float

    def __str__(self) -> str:
        return f"Set the weight of “{self.concept}” for “{self.label}” to {self.weight:g}"

    def __call__(self, model: Bottleneck) -> Head:
        if not isinstance(self.weight, Real) or not abs(self.weight) <= HEAVIEST:
            raise FvlcError(f"A weight is from -{HEAVIEST} to {HEAVIEST}, not {self.weight!r}.")
        weights, row = model.head.weights.copy(), index_of("class", self.label, model.classes)
        weights[row, index_of("concept", self.concept, model.concepts)] = self.weight
        return Head(weights, model.head.biases)


@dataclass(frozen=True, eq=False)
class FineTune:
    """Rescales each weight and moves the biases, so signs stay and what is pruned stays so.

    Only the classes that the photos show compete, or the others would be trained away.
    """

    photos: Validation

    def __str__(self) -> str:
        return f"Fine-tune on {len(self.photos.labels):,} photos"

    def __call__(self, model: Bottleneck) -> Head:
        shown, labels = np.unique(self.photos.labels, return_inverse=True)
        head, used = model.head, np.flatnonzero(model.head.weights[shown].any(axis=0))
        block, features = np.ix_(shown, used), self.photos.features
        start, activations, logits, temperatures, targets = (
            torch.tensor(array, dtype=torch.float32)
            for array in (
                head.weights[block],
                model.activations(features)[:, used],
                model.logits(features)[:, shown],
                model.temperatures(features),
                targets_for(labels, len(shown), balanced=True),
            )
        )
        nonzero = tuple(start.nonzero().T)
        logs, shift = torch.zeros(len(nonzero[0])), torch.zeros(len(shown))

        def change() -> Tensor:
            return start * torch.zeros_like(start).index_put(nonzero, logs.expm1())

        def loss() -> Tensor:
            moved = logits + (activations @ change().T + shift) / temperatures
            anchor = ANCHOR / 2 * (logs.square().sum() + shift.square().sum())
            return cross_entropy(moved, targets) + anchor / len(targets)

        minimise(loss, [logs, shift])
        weights, bias = head.weights.copy(), head.biases
        weights[block] += change().numpy()
        bias[shown] += shift.numpy()
        return Head(weights, bias)


type Edit = Prune | SetWeight | FineTune


@dataclass(frozen=True)
class Changed:
    photo: Photo
    label: str
    before: str
    after: str


@dataclass(frozen=True)
class Preview:
    count: int
    accuracy_before: float
    accuracy_after: float
    fixed: list[Changed]
    broken: list[Changed]
