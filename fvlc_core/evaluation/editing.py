"""Mending a model: edits to its head, what they fix and break, and saving the result."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from numbers import Real
from pathlib import Path
from typing import TypeAlias, Unpack

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fvlc_core.arrays import Indices, Mask
from fvlc_core.concepts.cav import minimise
from fvlc_core.data.datasets import log_report, read_dataset
from fvlc_core.data.photos import Dataset, Example, Photo, fingerprints
from fvlc_core.data.splits import sample
from fvlc_core.data.text import Choices
from fvlc_core.encoders.samples import Samples
from fvlc_core.errors import FvlcError, index_of
from fvlc_core.evaluation.evaluate import hold_out, in_classes, in_halves
from fvlc_core.models.card import Measurement, read_card
from fvlc_core.models.checkpoint import Checkpoint, write_checkpoint
from fvlc_core.models.layers import Head
from fvlc_core.models.model import Bottleneck, Model, load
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
from fvlc_core.training.splits import readable

HEAVIEST = 1000
# How strongly fine-tuning is held to where it started, in photos' worth of loss.
ANCHOR = 1.0

MAX_EDITS, MAX_PHOTOS = 50, 2000
BEFORE = "before the edits"
GUIDED = "Validation photos, which also guided the edits"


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
        return Head(pruned.weights * growth[:, None], pruned.bias) if self.normalize else pruned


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
        return Head(weights, model.head.bias)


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
        start, activations, logits, targets = (
            torch.tensor(array, dtype=torch.float32)
            for array in (
                head.weights[block],
                model.concept_map(features)[:, used],
                model.logits(features)[:, shown],
                targets_for(labels, len(shown), balanced=True),
            )
        )
        places = tuple(start.nonzero().T)
        logs, shift = torch.zeros(len(places[0])), torch.zeros(len(shown))

        def change() -> Tensor:
            return start * torch.zeros_like(start).index_put(places, logs.expm1())

        def loss() -> Tensor:
            moved = logits + activations @ change().T + shift
            anchor = ANCHOR / 2 * (logs.square().sum() + shift.square().sum())
            return cross_entropy(moved, targets) + anchor / len(targets)

        minimise(loss, [logs, shift])
        weights, bias = head.weights.copy(), head.bias.copy()
        weights[block] += change().numpy()
        bias[shown] += shift.numpy()
        return Head(weights, bias)


Edit: TypeAlias = Prune | SetWeight | FineTune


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


@dataclass(frozen=True, eq=False)
class Editor:
    """Each step gives a new one. Weights and answers are Base's; all variants share the head."""

    original: Model
    validation: Validation | None
    edits: tuple[Edit, ...] = ()

    def prune(self, label: str, concept: str, normalize: bool = False) -> "Editor":
        return self._then(Prune(label, concept, normalize))

    def set_weight(self, label: str, concept: str, weight: float) -> "Editor":
        return self._then(SetWeight(label, concept, weight))

    def fine_tune(self) -> "Editor":
        """On half of the validation photos. From then on, the other half alone is previewed."""
        photos, half = self._halves()
        if len(set(photos.labels[half])) < 2:
            raise FvlcError("Fine-tuning takes labelled photos of at least two classes.")
        return self._then(FineTune(photos.where(half)))

    def undo(self) -> "Editor":
        return replace(self, edits=self.edits[:-1])

    def weights(self, label: str) -> dict[str, float]:
        """The concepts that a class uses, heaviest first."""
        row = self.bottleneck.head.weights[index_of("class", label, self.original.classes)]
        used = sorted(np.flatnonzero(row).tolist(), key=lambda place: -row[place])
        return {self.original.concepts[place]: float(row[place]) for place in used}

    @cached_property
    def bottleneck(self) -> Bottleneck:
        edited = self.original.bottleneck
        for edit in self.edits:
            edited = self._with(edit(edited)).bottleneck
        return edited

    @cached_property
    def weakest_class(self) -> str:
        """The one with most mistakes before any edit."""
        if not (photos := self.validation):
            return self.original.classes[0]
        wrong = self.original.bottleneck.logits(photos.features).argmax(axis=1) != photos.labels
        return self.original.classes[int(np.bincount(photos.labels, wrong).argmax())]

    @cached_property
    def previewed(self) -> Validation:
        photos, half = self._halves()
        return photos.where(~half) if any(isinstance(e, FineTune) for e in self.edits) else photos

    def preview(self) -> Preview:
        """Which validation photos the edits fix, and which they break."""
        photos, (before, after), classes = self.previewed, self._answers, self.original.classes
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
        edited, card = self._with(self.bottleneck.head).checkpoint, self.original.card
        edited = edited.with_card(results=())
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
        """As a new model in the folder `out`, which is then listed."""
        write_checkpoint(self.checkpoint, folder := Path(out).expanduser(), overwrite)
        register(folder)
        if self.validation:
            write_validation(self.previewed, read_card(folder))
        if seen := read_seen_photos(self.original.card):
            latest = {example.photo: example for example in (*seen, *self._taught)}
            write_seen_photos(latest.values(), read_card(folder))
        return load(folder, device=self.original.device)

    @property
    def _taught(self) -> list[Example]:
        """The photos that fine-tuning learned from."""
        return [
            Example(photo, self.original.classes[label], "train")
            for edit in self.edits
            if isinstance(edit, FineTune)
            for photo, label in zip(edit.photos.photos, edit.photos.labels, strict=True)
        ]

    @cached_property
    def _answers(self) -> tuple[Indices, Indices]:
        reading = self.original.bottleneck.read(self.previewed.features)
        before, after = (
            model.decider(reading.features)(reading.activations).argmax(axis=1)
            for model in (self.original.bottleneck, self.bottleneck)
        )
        return before, after

    def _then(self, edit: Edit) -> "Editor":
        if len(self.edits) >= MAX_EDITS:
            raise FvlcError(f"The limit is {MAX_EDITS} edits. Save the model, and mend that.")
        following = replace(self, edits=(*self.edits, edit))
        # Done now, so that a mistake is refused at once and the earlier edits are not repeated.
        vars(following)["bottleneck"] = self._with(edit(self.bottleneck)).bottleneck
        return following

    def _with(self, head: Head) -> Model:
        checkpoint = self.original.checkpoint
        stored = head.at_temperature(1 / checkpoint.variants["base"].temperature)
        return self.original.edited(replace(checkpoint, head=stored))

    def _halves(self) -> tuple[Validation, Mask]:
        if not (photos := self.validation):
            raise FvlcError("This model came without validation photos. Give labelled photos.")
        return photos, in_halves(photos.photos, photos.labels, _groups(photos))

    def _measurement(self) -> Measurement:
        photos, (before, after) = self.previewed, self._answers
        scorer = Scorer(photos.labels, self.original.classes, Estimator(_groups(photos)))
        rows = {BEFORE: scorer.accuracies(before), "base": scorer.accuracies(after)}
        return scorer.measurement(GUIDED, "", rows, after)


def _groups(photos: Validation) -> Indices:
    return np.arange(len(photos.labels)) if photos.groups is None else photos.groups


def mend(
    model: Model | str | os.PathLike[str],
    photos: str | os.PathLike[str] | None = None,
    **choices: Unpack[Choices],
) -> Editor:
    """Start editing a model. Labelled `photos` take the place of its own validation photos."""
    loaded = model if isinstance(model, Model) else load(model)
    base = replace(loaded, variant="base")
    if photos is None:
        return Editor(base, read_validation(base.card))
    return Editor(base, encode(read_dataset(photos, **choices), base))


def encode(dataset: Dataset, model: Model) -> Validation:
    """Those of a data set that the model was not fitted on."""
    log_report(dataset)
    chosen = hold_out(in_classes(dataset.examples, model.classes), model.checkpoint).measured
    kept = set(sample((example.photo for example in chosen), MAX_PHOTOS, "mending"))
    if not (examples := readable([e for e in chosen if e.photo in kept], model.encoder)):
        raise FvlcError("None of these photos can be read.")
    return validation_of(Samples.of(model.encoder, examples, model.classes))
