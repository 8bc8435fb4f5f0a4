"""What a model learns its concepts from: words, labels or example photos."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fvlc_core.arrays import Floats
from fvlc_core.concepts.cav import ConceptExamples, concept_loss, read_examples, shares
from fvlc_core.concepts.conceptnet import related_concepts
from fvlc_core.concepts.filters import Glimpse, check_enough, filtered
from fvlc_core.concepts.proposal import (
    BUILT_IN,
    TYPED,
    Candidate,
    from_sources,
    kept_vocabulary,
    propose,
)
from fvlc_core.concepts.tables import read_by_class
from fvlc_core.concepts.vocabulary import (
    ANY_CLASS,
    Endpoint,
    Sources,
    Vocabulary,
    read_concepts,
    read_vocabulary,
)
from fvlc_core.config import DEFAULT_ENCODER, Options, Supervision
from fvlc_core.data.archives import SUFFIX
from fvlc_core.data.concept_labels import (
    ConceptLabels,
    attribute_file,
    read_attributes,
    read_concept_table,
)
from fvlc_core.data.photos import ClassNames, Dataset, TrainingSet
from fvlc_core.data.text import Choices, File
from fvlc_core.encoders.cache import fill_cache
from fvlc_core.encoders.encoder import Encoder, reads_patches, softened_part
from fvlc_core.encoders.pretrained import load_encoder
from fvlc_core.encoders.samples import Samples, reference_samples
from fvlc_core.errors import FvlcError, checked_path, some
from fvlc_core.training.methods import method_named, settings_used
from fvlc_core.training.solvers import targets_for
from fvlc_core.training.splits import Splits, classes_of
lazy from fvlc_core.concepts.llm import ask_for_concepts

type Concepts = Vocabulary | ConceptLabels | ConceptExamples
type Words = File | Iterable[str] | Vocabulary

GLIMPSED_PHOTOS, MIN_PER_CLASS = 200, 4

log = logging.getLogger(__name__)


def supervision_of(concepts: Concepts | Sources) -> Supervision:
    if isinstance(concepts, ConceptLabels):
        return "labels"
    return "examples" if isinstance(concepts, ConceptExamples) else "words"


def read_supervision(
    data: TrainingSet,
    options: Options,
    choices: Choices,
    concepts: Words | None = None,
    concept_labels: File | None = None,
    llm_url: str | None = None,
    llm_model: str | None = None,
    conceptnet: File | None = None,
) -> Sources | ConceptLabels | ConceptExamples:
    """What the method is to learn its concepts from, once it is clear that it can."""
    method, examples = method_named(options.method), _holds_examples(concepts)
    if isinstance(data, ClassNames):
        method.check_needs_no_photos()
    if concept_labels is None and not examples:
        method.check_takes("words")
        typed, by_class = _typed(concepts, data, choices.get("encoding"))
        return Sources(
            built_in=concepts is None and not llm_url and conceptnet is None,
            typed=typed,
            by_class=by_class,
            endpoint=_endpoint(llm_url, llm_model),
            conceptnet=None if conceptnet is None else checked_path("ConceptNet", conceptnet),
        )
    method.check_takes("examples" if concept_labels is None else "labels")
    if llm_url or conceptnet or (examples and concept_labels is not None):
        raise FvlcError("Concepts come from one of these: words, labels or example photos.")
    if concept_labels is None:
        return read_bank(str(concepts), choices.get("zip_encoding"))
    labels = read_concept_labels(concept_labels, data, concepts, choices.get("encoding"))
    for notice in labels.notices:
        log.warning("%s", notice)
    return labels


def _typed(
    concepts: Words | None, data: TrainingSet, encoding: str | None
) -> tuple[Sequence[str], Vocabulary]:
    """Those for any class, and those for one."""
    if isinstance(concepts, Mapping):
        return (), read_vocabulary(concepts, classes_of(data))
    if isinstance(concepts, str | os.PathLike):
        path = Path(concepts).expanduser()
        if by_class := read_by_class(path, classes_of(data), encoding):
            return (), by_class
    return (() if concepts is None else read_concepts(concepts, encoding)), {}


def _endpoint(url: str | None, model: str | None) -> Endpoint | None:
    if bool(url) != bool(model):
        raise FvlcError("A language model takes both --llm-url and --llm-model.")
    return Endpoint(url, model, os.environ.get("FVLC_LLM_KEY", "")) if url and model else None


def read_concept_labels(
    source: File,
    data: TrainingSet,
    chosen: File | Iterable[str] | None = None,
    encoding: str | None = None,
    classes: Sequence[str] = (),
) -> ConceptLabels:
    """From a table or from CUB's attribute files; only the `chosen` concepts, if any are.

    It must cover `classes`, which are by default those that `data` would train.
    """
    path, classes = checked_path("A table of concept labels", source), classes or classes_of(data)
    examples = data.examples if isinstance(data, Dataset) else ()
    names: Sequence[str] = () if chosen is None else read_concepts(chosen, encoding)
    if file := attribute_file(path):
        return read_attributes(file, classes, examples, names)
    if path.is_dir():
        raise FvlcError(f"{path} holds none of CUB's attribute files. Name the table itself.")
    labels = read_concept_table(path, classes, examples, encoding)
    return (labels.only(names) if names else labels).varying(path)


def _holds_examples(concepts: object) -> bool:
    """Whether this names a folder or an archive of photos, and not a list of words."""
    if not isinstance(concepts, str | os.PathLike):
        return False
    path = Path(concepts).expanduser()
    return path.is_dir() or bool(SUFFIX.search(path.name))


def read_bank(source: File, zip_encoding: str | None = None) -> ConceptExamples:
    examples = read_examples(Path(source).expanduser(), zip_encoding)
    if len(examples.positives) < 2:
        raise FvlcError(f"{source} needs a subfolder of photos for each of 2 or more concepts.")
    return examples


def teacher_for(encoder: Encoder, options: Options) -> Encoder:
    """What reads the concepts' words: the encoder itself if it can, and otherwise CLIP."""
    if options.teacher:
        teacher = load_encoder(options.teacher, str(encoder.device))
        return encoder if teacher.name == encoder.name else teacher
    if encoder.reads_text or "teacher" not in settings_used(options):
        return encoder
    return load_encoder(DEFAULT_ENCODER, str(encoder.device))


def ask_sources(sources: Sources, classes: Sequence[str]) -> dict[str, Vocabulary]:
    """By source, the concepts that follow from the class names alone."""
    asked: dict[str, Vocabulary] = {TYPED: {ANY_CLASS: sources.typed, **sources.by_class}}
    if sources.endpoint:
        asked["Language model"] = ask_for_concepts(sources.endpoint, classes)
    if sources.conceptnet:
        asked["ConceptNet"] = related_concepts(sources.conceptnet, classes)
    return asked


def suggest(
    splits: Splits, asked: Mapping[str, Vocabulary], built_in: bool, options: Options
) -> list[Candidate]:
    """Only a sample of the training photos is looked at, so this is quick for any data set."""
    classes, found = splits.classes, dict(asked)
    grounded = reads_patches(method_named(options.method).reads)
    teacher, glimpse, means = teacher_for(splits.train.encoder, options), None, None
    if splits.labelled:
        shown = splits.train.evenly(max(GLIMPSED_PHOTOS, MIN_PER_CLASS * len(classes)))
        if grounded:  # Or the photos would go through the encoder twice.
            fill_cache(teacher, shown.photos, "patches")
        features, ordinary = shown.read("pooled", teacher), reference_samples(teacher).features
        means = np.stack([features[shown.labels == n].mean(axis=0) for n in range(len(classes))])
        means -= ordinary.mean(axis=0)
        plain = softened = features[:0]
        if not grounded and teacher is splits.train.encoder and splits.train.can_be_perturbed:
            # FVLC+ will read these through both views anyway.
            paired = splits.train.drawn(options.pairs_among(0), options.seed)
            plain, softened = (
                paired.features,
                softened_part(paired.read("two-view"), paired.features),
            )
        glimpse = Glimpse(features, ordinary, plain, softened)
    if built_in:
        found[BUILT_IN] = propose(classes, teacher, means, grounded)
    if not (candidates := from_sources(found)):
        return []
    return filtered(candidates, classes, teacher, glimpse, options)


def choose_words(
    splits: Splits, asked: Mapping[str, Vocabulary], built_in: bool, options: Options
) -> Vocabulary:
    """The suggestions that pass the filters. What the filters said is reported."""
    candidates = suggest(splits, asked, built_in, options)
    for name, kept in Counter((c.filter, c.kept) for c in candidates if c.filter):
        texts = [repr(c.text) for c in candidates if (c.filter, c.kept) == (name, kept)]
        verdict = "Kept, as they are your own" if kept else "Dropped"
        log.warning("%s (%s, %d): %s", verdict, name.lower(), len(texts), some(texts))
    check_enough(candidates, options)
    return kept_vocabulary(candidates)


@dataclass(frozen=True, eq=False)
class ConceptTargets:
    inputs: Tensor
    concepts: Tensor  # NaN where a label is not known.
    targets: Tensor  # One-hot rows, in which every class weighs the same.

    @classmethod
    def of(
        cls, samples: Samples, inputs: Floats, labels: ConceptLabels, splits: Splits
    ) -> ConceptTargets:
        targets = targets_for(samples.labels, len(splits.classes), balanced=True)
        device, arrays = samples.encoder.device, (inputs, truth(labels, samples, splits), targets)
        return cls(*(torch.tensor(array, dtype=torch.float32, device=device) for array in arrays))

    def loss(self, logits: Tensor) -> Tensor:
        """Of the concepts. Classes weigh the same, or a rare one's would seldom be predicted."""
        weights = ~self.concepts.isnan() * self.targets.sum(dim=1, keepdim=True)
        return concept_loss(logits, self.concepts, shares(weights))


def truth(labels: ConceptLabels, samples: Samples, splits: Splits) -> Floats:
    return labels.of(samples.photos, (splits.classes[label] for label in samples.labels))


def check_taught(labels: ConceptLabels, splits: Splits) -> None:
    unknown = [np.isnan(column).all() for column in truth(labels, splits.train, splits).T]
    if names := list(map(repr, compress(labels.concepts, unknown))):
        raise FvlcError(f"No training photo has a label for these concepts: {some(names)}.")
