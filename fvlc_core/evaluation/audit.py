"""Are a model's concepts really in the photos? One yardstick, for every method."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from string import ascii_lowercase
from typing import Any, Unpack

import numpy as np
from scipy.stats import rankdata

from fvlc_core.arrays import Floats, Indices, Mask, top_indices
from fvlc_core.concepts.vocabulary import embed_concepts
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.datasets import log_report
from fvlc_core.data.inputs import as_dataset, as_photos
from fvlc_core.data.marks import Marks, read_masks, read_points
from fvlc_core.data.photos import Dataset, Example, fingerprints
from fvlc_core.data.text import Choices, File, plain_name
from fvlc_core.encoders.samples import Samples
from fvlc_core.errors import FvlcError, checked_path, some, unknown
from fvlc_core.evaluation.evaluate import (
    MIN_PHOTOS,
    AnyModel,
    check_count,
    hold_out,
    in_classes,
    opened,
)
from fvlc_core.evaluation.places import NEAR, REASONS, measure_covering, measure_marks
from fvlc_core.evaluation.report import Report
from fvlc_core.models.card import Measurement
from fvlc_core.models.explanation import OVERALL_LOOK, Explanation
from fvlc_core.models.grounding import Grounded
from fvlc_core.models.layers import FeatureStatistics, Projection, infer
from fvlc_core.models.model import Model, variants_of
from fvlc_core.palette import title_of
from fvlc_core.stability.metrics import Estimate, Estimator
from fvlc_core.training.interventions import HOW, corrected_answers
from fvlc_core.training.solvers import ElasticNet, fit_head, targets_for
from fvlc_core.training.splits import readable
from fvlc_core.training.supervision import read_concept_labels

MAX_PHOTOS, ALTERED_PHOTOS = 1500, 40
UNLABELLED = "Unlabelled photos that the model was not fitted or tuned on"
NEAR_A_MASK = 0.04

SPARSITIES = (30, 25, 20, 15, 10, 5)
MAX_STAND_INS = 300  # Random and nonsense concepts.
NET = ElasticNet(0.01, l1_ratio=0.1, max_steps=100)

log = logging.getLogger(__name__)


def audit(
    model: AnyModel,
    data: Any,
    *,
    variant: str | None = None,
    concept_labels: File | None = None,
    points: File | None = None,
    masks: File | None = None,
    photos: int = ALTERED_PHOTOS,
    seed: int = 0,
    device: str = "auto",
    **choices: Unpack[Choices],
) -> Report:
    """Test whether a model's concepts are in the photos, or only restate its answers.

    Args:
        model: A name, a folder, or a `Model`, which is measured as it is now.
        data: Photos in any form that `train` takes, or a folder or a list of unlabelled ones.
        variant: "base", "fvlc" or "fvlc-plus". By default a `Model`'s own, or the most stable.
        concept_labels: A table, or CUB's attribute files. It adds accuracy and true corrections.
        points: A table of image, part, x and y, or CUB's `parts` folder. It adds pointing.
        masks: In place of points, a folder with a subfolder of masks for each part or concept.
        photos: How many photos to cover and to crop. Each takes a few more passes.
        seed: Draws the photos, and the concepts that are tested in them.
        device: "cpu", "cuda" or "mps". By default, a GPU if there is one.
        **choices: How to read the data, as for `train`.

    Returns:
        Its tables, by keys such as "audit.reasons", "audit.covering" and "audit.anec".

    Example:
        >>> report = fvlc.audit("everyday", "photos/", photos=4)
        >>> own_place = report["audit.covering"].row("own")["falls_most"]
    """
    check_count("The number of photos", photos, 0)
    check_count("The seed", seed, 0)
    if points is not None and masks is not None:
        raise FvlcError("Give points or masks, not both.")
    checkpoint, encoder = opened(model)
    variants = variants_of(checkpoint, device, encoder)
    own = model.variant if isinstance(model, Model) and model.variant in variants else None
    if (variant := variant or own or list(variants)[-1]) not in variants:
        raise unknown("variant", variant, variants)

    examples, about = _new_photos(data, variants[variant], choices)
    files, encoding = [example.photo for example in examples], choices.get("encoding")
    labels, marks = None, None
    if concept_labels is not None:
        shown = sorted({example.label for example in examples} - {""}) or checkpoint.card.classes
        labels = read_concept_labels(concept_labels, Dataset(examples), None, encoding, shown)
    if points is not None:
        marks = read_points(checked_path("A table of points", points), files, encoding)
    if masks is not None:
        marks = read_masks(checked_path("A folder of masks", masks), files)

    subject = Audit.of(variants[variant], examples, about, seed)
    tables = subject.tables(photos, labels, marks, NEAR if masks is None else NEAR_A_MASK)
    card = checkpoint.card
    about = f"A {card.method} model on {card.encoder}, as {title_of(variant)}, with seed {seed}."
    return Report.captioned(about, tables, {"variant": variant, "photos": photos, "seed": seed})


def _new_photos(data: Any, model: Model, choices: Choices) -> tuple[list[Example], str]:
    """Those that it has not seen, and words for them. Their labels are kept if they are its own."""
    is_plain = isinstance(data, list) and all(isinstance(p, str | os.PathLike) for p in data)
    dataset = Dataset(()) if is_plain else as_dataset(data, **choices)
    if dataset.features is not None:
        raise FvlcError("An audit takes the photos themselves, not their features.")
    known = set(map(plain_name, model.classes))
    if dataset.examples:
        log_report(dataset)
    if any(plain_name(example.label) in known for example in dataset.examples):
        held_out = hold_out(in_classes(dataset.examples, model.classes), model.checkpoint)
        return held_out.measured, held_out.photos
    if dataset.examples:
        log.warning("No class of the data is one of the model's, so the labels are not used.")
    files = [example.photo for example in dataset.examples] or as_photos(data)
    seen = np.isin(fingerprints(files), [*model.checkpoint.fitted_on, *model.checkpoint.tuned_on])
    new = [Example(photo, "", "test") for photo, old in zip(files, seen, strict=True) if not old]
    if len(new) < MIN_PHOTOS:
        raise FvlcError(f"An audit takes {MIN_PHOTOS} or more photos that are new to the model.")
    return new, UNLABELLED


@dataclass(frozen=True, eq=False)
class Audit:
    model: Model
    samples: Samples
    labelled: bool  # If not, the model's own answers stand in for the labels.
    about: str
    seed: int

    @classmethod
    def of(cls, model: Model, examples: Sequence[Example], about: str, seed: int) -> Audit:
        labelled = all(example.label for example in examples)
        classes = model.classes if labelled else [""]
        drawn = Samples.of(model.encoder, examples, classes).mask(MAX_PHOTOS, f"audit {seed}")
        chosen = [example for example, kept in zip(examples, drawn, strict=True) if kept]
        if not (chosen := readable(chosen, model.encoder, model.reads)):
            raise FvlcError("None of these photos can be read.")
        return cls(model, Samples.of(model.encoder, chosen, classes), labelled, about, seed)

    def tables(
        self,
        altered: int,
        labels: ConceptLabels | None = None,
        marks: Marks | None = None,
        near: float = NEAR,
    ) -> Iterator[Measurement]:
        model, samples = self.model, self.samples
        yield self.reasons()
        if not (model.bottleneck.is_grounded or model.encoder.layers):
            log.warning("%s gives no maps, so no place can be tested.", model.encoder.name)
        elif altered:
            yield measure_covering(
                model, samples.drawn(altered, self.seed).photos, self.about, self.seed
            )
            if marks:
                marked = samples.where(np.array([p.digest in marks for p in samples.photos]))
                photos = marked.drawn(altered, self.seed).photos
                yield measure_marks(model, photos, marks, self.about, self.seed, near)
        if table := self.anec():
            yield table
        if labels:
            yield from self.against(labels)

    @cached_property
    def features(self) -> Floats:
        return self.samples.features_for(self.model)

    @cached_property
    def activations(self) -> Floats:
        return self.model.bottleneck.activations(self.features)

    @cached_property
    def labels(self) -> Indices:
        if self.labelled:
            return self.samples.labels
        return self.model.bottleneck.logits(self.features, self.activations).argmax(axis=1)

    def reasons(self) -> Measurement:
        bottleneck = self.model.bottleneck
        outcomes = [
            self._of_one(result, label)
            for features, label in zip(self.features, self.labels, strict=True)
            for result in bottleneck.explain(bottleneck.read(features[None]))
        ]
        estimator = Estimator(self.samples.groups)
        row: dict[str, Estimate | float] = {
            name: estimator.share([outcome[name] for outcome in outcomes]) for name in outcomes[0]
        }
        layer = self.model.concept_layer
        if isinstance(layer, Grounded):
            row["visible_concepts"] = float((self.activations > 0).sum(axis=1).mean())
        if isinstance(layer, Grounded) and len(layer.names) and self.labelled:
            logits = infer(self.model.head, infer(layer.without_names(), self.features))
            row["accuracy_without_names"] = estimator.share(logits.argmax(axis=1) == self.labels)
        how = (
            f"A top {REASONS} reason can be guessed from the class if it is among the answer's "
            f"{REASONS} heaviest weights."
        )
        rows = {self.model.variant: row}
        return estimator.measurement("audit.reasons", "Reasons", self.about, how, rows)

    def _of_one(self, result: Explanation, label: int) -> dict[str, float]:
        heaviest = top_indices(result.weights[result.class_index], REASONS)
        reasons = result.ranked(REASONS)
        outcome = {"guessed": float(np.isin(reasons, heaviest).mean()) if len(reasons) else 0}
        if self.labelled:
            outcome["accuracy"] = result.class_index == label
        if result.look is not None:
            outcome["look_share"] = result.look_share
            if self.labelled:
                alone = result.intervene({OVERALL_LOOK: 0})
                outcome["accuracy_without_look"] = alone.class_index == label
        return outcome

    def anec(self) -> Measurement | None:
        """Accuracy by the number of effective concepts (Srivastava et al., NeurIPS 2024)."""
        groups, estimator = self.samples.groups, Estimator(self.samples.groups)
        half = _alternate(groups, self.labels)
        if len(set(self.labels[half]) & set(self.labels[~half])) < 2:
            log.warning("Too few classes have two photos to refit a head on, so there is no ANEC.")
            return None
        encoder, rng = self.model.encoder, np.random.default_rng(self.seed)
        count = min(len(self.model.concepts), MAX_STAND_INS)
        directions: dict[str, Floats] = {
            "Random directions": rng.normal(size=(count, encoder.size))
        }
        if encoder.reads_text:
            words = ["".join(rng.choice(list(ascii_lowercase), 7)) for _ in range(count)]
            directions["Nonsense words"] = embed_concepts(encoder, words)
        pooled = self.samples.features
        statistics = FeatureStatistics.of(pooled)
        inputs = {"Its concepts": self.activations} | {
            name: infer(Projection.along(rows, statistics), pooled)
            for name, rows in directions.items()
        }
        rows = {}
        for name, activations in inputs.items():
            right = self._cross_fitted(activations, half)
            rows[name] = {str(n): estimator.share(right[n]) for n in sorted(right)}
            rows[name]["mean"] = estimator.share(np.mean(list(right.values()), axis=0))
        how = (
            f"{'Accuracy' if self.labelled else 'Agreement with its own answers'}, by concepts a "
            "class. A head is refitted on half of these photos and tried on the other, both ways. "
            f"The {count} random or nonsense concepts read the whole photo."
        )
        keys = dict(zip(inputs, ("concepts", "random", "nonsense"), strict=False))
        title = "Accuracy with few concepts (ANEC)"
        return estimator.measurement("audit.anec", title, self.about, how, rows, keys)

    def _cross_fitted(self, activations: Floats, half: Mask) -> dict[int, Mask]:
        """By the number of concepts a class, the photos that are answered rightly."""
        _, labels = np.unique(self.labels, return_inverse=True)
        centred = activations - activations.mean(axis=0)
        inputs = centred / (np.sqrt(centred.var(axis=0).max()) + 1e-12)
        right = {count: np.zeros(len(labels), bool) for count in SPARSITIES}
        for fitted in (half, ~half):
            targets = targets_for(labels[fitted], int(labels.max()) + 1)
            allowed = np.ones((targets.shape[1], inputs.shape[1]), bool)
            head = fit_head(inputs[fitted], targets, allowed, NET, self.model.encoder.device)
            for count in SPARSITIES:  # Each from the last, so that the survivors can make up.
                allowed = head.strongest(count)
                head = fit_head(inputs[fitted], targets, allowed, NET, self.model.encoder.device)
                answers = infer(head, inputs[~fitted]).argmax(axis=1)
                right[count][~fitted] = answers == labels[~fitted]
        return right

    def against(self, labels: ConceptLabels) -> Iterator[Measurement]:
        """How right the labelled concepts are, and what setting them to their labels does."""
        model, estimator = self.model, Estimator(self.samples.groups)
        columns = {name.casefold(): index for index, name in enumerate(model.concepts)}
        given = labels.of(self.samples.photos, (model.classes[n] for n in self.labels))
        truth = np.full(self.activations.shape, np.nan)
        for name, values in zip(labels.concepts, given.T, strict=True):
            if name.casefold() in columns:
                truth[:, columns[name.casefold()]] = values
        if np.isnan(truth).all():
            raise FvlcError(f"The model has none of these concepts: {some(labels.concepts)}.")

        classes = [self.labels == label for label in np.unique(self.labels)]
        row = {
            "auroc": mean_auroc(self.activations, truth, [np.ones(len(truth), bool)]),
            "auroc_within_class": mean_auroc(self.activations, truth, classes),
        }
        how = (
            "How often a photo that has a concept outscores one that lacks it. Chance is 0.5. "
            "Within a class, knowing the class is no help. That needs labels that vary in one."
        )
        rows = {model.variant: row}
        yield estimator.measurement("audit.concepts", "Labelled concepts", self.about, how, rows)
        if self.labelled:
            order = np.random.default_rng(self.seed).random(truth.shape)
            answers = corrected_answers(model.bottleneck, self.features, truth, order)
            curve = {str(n): estimator.share(each == self.labels) for n, each in answers.items()}
            key, keys = "interventions.audit", {"Random": "random"}
            yield estimator.measurement(
                key, "True corrections", self.about, HOW, {"Random": curve}, keys
            )


def _alternate(groups: Indices, labels: Indices) -> Mask:
    """Every other group of each class."""
    first = np.unique(groups, return_index=True)[1]
    order = np.argsort(labels[first], kind="stable")
    return np.isin(groups, groups[first[order[::2]]])


def mean_auroc(scores: Floats, truth: Floats, subsets: Sequence[Mask]) -> float:
    """Over each concept and subset of the photos that has both present and absent labels."""
    areas = []
    for rows in subsets:
        for values, labels in zip(scores[rows].T, truth[rows].T, strict=True):
            known = ~np.isnan(labels)
            present = labels[known] >= 0.5
            if 0 < (count := present.sum()) < len(present):
                wins = rankdata(values[known])[present].sum() - count * (count + 1) / 2
                areas.append(wins / count / (len(present) - count))
    return float(np.mean(areas)) if areas else np.nan
