"""Mending a model: edits to its head, what they fix and break, and saving the result."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Unpack

import numpy as np

from fvlc_core.arrays import Indices, Mask
from fvlc_core.data.choices import Choices
from fvlc_core.data.datasets import log_report, read_dataset
from fvlc_core.data.draws import sample
from fvlc_core.data.examples import Dataset, Example
from fvlc_core.data.photos import Photo, fingerprints
from fvlc_core.errors import FvlcError, place_of
from fvlc_core.evaluation.held_out import hold_out, in_classes, in_halves
from fvlc_core.models.bottleneck import Bottleneck, Head
from fvlc_core.models.card import Measurement, read_card
from fvlc_core.models.checkpoint import Checkpoint, write_checkpoint
from fvlc_core.models.model import Model, load
from fvlc_core.models.registry import register
from fvlc_core.models.seen_photos import read_seen_photos, write_seen_photos
from fvlc_core.models.validation import Validation, read_validation, write_validation
from fvlc_core.stability.accuracy import Scorer
from fvlc_core.stability.intervals import Estimator
from fvlc_core.stability.samples import Samples
from fvlc_core.training.edits import Edit, FineTune, Prune, SetWeight
from fvlc_core.training.reviewing import validation_of
from fvlc_core.training.splits import readable

MOST_EDITS, MOST_PHOTOS = 50, 2000
BEFORE = "before the edits"
GUIDED = "Validation photos, which also guided the edits"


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
class Mending:
    """Each step gives a new one. Weights and answers are Base's; all variants share the head."""

    original: Model
    validation: Validation | None
    edits: tuple[Edit, ...] = ()

    def prune(self, label: str, concept: str, normalize: bool = False) -> "Mending":
        return self._then(Prune(label, concept, normalize))

    def set_weight(self, label: str, concept: str, weight: float) -> "Mending":
        return self._then(SetWeight(label, concept, weight))

    def fine_tune(self) -> "Mending":
        """On half of the validation photos. From then on, the other half alone is previewed."""
        photos, half = self._halves()
        if len(set(photos.labels[half])) < 2:
            raise FvlcError("Fine-tuning takes labelled photos of at least two classes.")
        return self._then(FineTune(photos.where(half)))

    def undo(self) -> "Mending":
        return replace(self, edits=self.edits[:-1])

    def weights(self, label: str) -> dict[str, float]:
        """The concepts that a class uses, heaviest first."""
        row = self.bottleneck.head.weights[place_of("class", label, self.original.classes)]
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

    def _then(self, edit: Edit) -> "Mending":
        if len(self.edits) >= MOST_EDITS:
            raise FvlcError(f"The limit is {MOST_EDITS} edits. Save the model, and mend that.")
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
) -> Mending:
    """Start editing a model. Labelled `photos` take the place of its own validation photos."""
    loaded = model if isinstance(model, Model) else load(model)
    base = replace(loaded, variant="base")
    if photos is None:
        return Mending(base, read_validation(base.card))
    return Mending(base, encode(read_dataset(photos, **choices), base))


def encode(dataset: Dataset, model: Model) -> Validation:
    """Those of a data set that the model was not fitted on."""
    log_report(dataset)
    chosen = hold_out(in_classes(dataset.examples, model.classes), model.checkpoint).measured
    kept = set(sample((example.photo for example in chosen), MOST_PHOTOS, "mending"))
    if not (examples := readable([e for e in chosen if e.photo in kept], model.encoder)):
        raise FvlcError("None of these photos can be read.")
    return validation_of(Samples.of(model.encoder, examples, model.classes))
