"""Training as users call it: photos or class names in, a saved model out."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import numpy as np
from scipy.special import softmax

from fvlc_core.arrays import top_indices
from fvlc_core.concepts.cav import ConceptExamples, read_examples
from fvlc_core.concepts.conceptnet import related_concepts
from fvlc_core.concepts.filters import Glimpse, check_enough, filtered
from fvlc_core.concepts.proposal import TYPED, Candidate, from_sources, kept_vocabulary, propose
from fvlc_core.concepts.vocabulary import ANY_CLASS, Endpoint, Sources, Vocabulary, read_concepts
from fvlc_core.config import DEFAULT_METHOD, Options
from fvlc_core.data.archives import SUFFIX
from fvlc_core.data.concept_labels import (
    ConceptLabels,
    attribute_file,
    read_attributes,
    read_concept_table,
)
from fvlc_core.data.datasets import log_report, read_dataset
from fvlc_core.data.photos import (
    ClassNames,
    Dataset,
    Demo,
    Example,
    Split,
    TrainingSet,
    training_classes,
)
from fvlc_core.data.splits import capped
from fvlc_core.data.text import Choices, File, english_only, taken_from
from fvlc_core.encoders.devices import choose_device
from fvlc_core.encoders.encoder import Encoder, second_of
from fvlc_core.encoders.pretrained import load_encoder
from fvlc_core.encoders.samples import (
    DEMO_CLASSES,
    Samples,
    StoredSamples,
    gallery,
    ordinary_photos,
    shipped_samples,
)
from fvlc_core.errors import FvlcError, plain_errors, some
from fvlc_core.models.card import Measurement, read_card
from fvlc_core.models.checkpoint import Checkpoint, check_destination, write_checkpoint
from fvlc_core.models.model import Model, load, variants_of
from fvlc_core.models.records import (
    Mistake,
    Review,
    Shown,
    Validation,
    write_review,
    write_seen_photos,
    write_validation,
)
from fvlc_core.models.registry import register
from fvlc_core.stability import protocol
from fvlc_core.stability.protocol import Trial
from fvlc_core.training.interventions import measure_concepts
from fvlc_core.training.methods import method_named, options_for
from fvlc_core.training.methods.label_free import taught_splits
from fvlc_core.training.splits import Splits, assign_splits, check_taught, readable

Concepts: TypeAlias = Vocabulary | ConceptLabels | ConceptExamples

GLIMPSED_PHOTOS, MIN_PER_CLASS = 200, 4

MISTAKES, TOP_PHOTOS, RANKED_PHOTOS = 12, 6, 3000

STOCK_CREDIT = "Features of Caltech-101 (CC BY 4.0), Grocery Store (MIT), 15 Scenes and CIFAR"
DEMO_GALLERY = ("cat", "dog", "horses", "sports-car", "parrot", "moose")

log = logging.getLogger(__name__)


def read_concept_labels(
    source: File,
    material: TrainingSet,
    chosen: File | Iterable[str] | None = None,
    encoding: str | None = None,
) -> ConceptLabels:
    """From a table or from CUB's attribute files; only the `chosen` concepts, if any are."""
    path, classes = Path(source).expanduser(), classes_of(material)
    examples = material.examples if isinstance(material, Dataset) else ()
    names: Sequence[str] = () if chosen is None else read_concepts(chosen, encoding)
    if file := attribute_file(path):
        return read_attributes(file, classes, examples, names)
    if path.is_dir():
        raise FvlcError(f"{path} holds none of CUB's attribute files. Name the table itself.")
    labels = read_concept_table(path, classes, examples, encoding)
    return (labels.only(names) if names else labels).varying(path)


def holds_examples(concepts: object) -> bool:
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


def classes_of(material: TrainingSet) -> Sequence[str]:
    if isinstance(material, Dataset):
        return training_classes(material.examples)
    return DEMO_CLASSES if isinstance(material, Demo) else material.names


def splits_of(
    material: TrainingSet, encoder: Encoder, options: Options, checked: bool = False
) -> Splits:
    """Unless the photos are `checked`, all are encoded now, and their faults are reported."""
    if isinstance(material, Dataset):
        if checked:
            return assign_splits(material.examples, options).splits(encoder)
        # Capped first, so that no photo is encoded in vain.
        used = capped(material.examples, options.most_photos, options.most_measured)
        assignment = assign_splits(readable(used, encoder), options)
        for notice in assignment.notices:
            log.warning("%s", notice)
        return assignment.splits(encoder)
    if isinstance(material, Demo):
        return Splits(DEMO_CLASSES, *shipped_samples(encoder, "demo"))
    return taught_splits(material.names, encoder, *shipped_samples(encoder, "stock"))


def ask_sources(sources: Sources, classes: Sequence[str]) -> dict[str, Vocabulary]:
    """By source, the concepts that follow from the class names alone."""
    asked: dict[str, Vocabulary] = {TYPED: {ANY_CLASS: sources.typed}}
    if sources.endpoint:
        from fvlc_core.concepts.llm import ask_for_concepts  # Slow to import.

        asked["Language model"] = ask_for_concepts(sources.endpoint, classes)
    if sources.conceptnet:
        asked["ConceptNet"] = related_concepts(sources.conceptnet, classes)
    return asked


def suggest(
    splits: Splits,
    asked: Mapping[str, Vocabulary],
    built_in: bool,
    encoder: Encoder,
    options: Options,
) -> list[Candidate]:
    """Only a sample of the training photos is looked at, so this is quick for any data set."""
    classes, found = splits.classes, dict(asked)
    glimpse = means = None
    if splits.labelled:
        some = splits.train.evenly(max(GLIMPSED_PHOTOS, MIN_PER_CLASS * len(classes)))
        features, ordinary = some.features, ordinary_photos(encoder).features
        means = np.stack([features[some.labels == n].mean(axis=0) for n in range(len(classes))])
        means -= ordinary.mean(axis=0)
        # FVLC+ will read these through both views anyway.
        paired = splits.train.drawn(options.pairs_among(0), options.seed)
        glimpse = Glimpse(
            features, ordinary, paired.features, second_of(paired.read(2), paired.features)
        )
    if built_in:
        found["Built in"] = propose(classes, encoder, means)
    if not (candidates := from_sources(found)):
        return []
    return filtered(candidates, classes, encoder, glimpse, options)


def measure(trial: protocol.Trial, splits: Splits, perturbed: int) -> tuple[Measurement, ...]:
    some = trial.on_at_most(perturbed)
    stability = [protocol.measure_stability(some, "seen")]
    if len(trial.variants) > 1:
        stability.append(protocol.measure_trade_off(some))
    if splits.labelled:
        note = "The model was neither fitted nor tuned on them." if splits.test else ""
        return protocol.measure_accuracy(trial, note=note), *stability
    return tuple(map(_without_accuracy, stability))


def review(trial: protocol.Trial, splits: Splits) -> Review:
    """Answers are the most stable variant's. Concepts are base's, which need one view."""
    base, (*_, model) = trial.variants["base"], trial.variants.values()
    ranked, among = splits.train.drawn(RANKED_PHOTOS, "review"), "its training photos"
    if isinstance(ranked, StoredSamples):
        ranked, among = gallery(base.encoder), "the gallery, since it has no photos of its own"
    activations = base.bottleneck.activations(ranked.features)
    top = top_indices(activations.T, TOP_PHOTOS)
    used, places = np.unique(top, return_inverse=True)
    confusion, mistakes = _answers(trial, model) if splits.labelled else ([], [])
    return Review(
        measured_on=trial.photos,
        confusion=confusion,
        mistakes=mistakes,
        ranked_among=among,
        clearest=int((activations.max(axis=0) * base.bottleneck.head.weights.max(axis=0)).argmax()),
        photos=[Shown.of(ranked.photos[index]) for index in used],
        top_photos=[row.tolist() for row in np.reshape(places, (len(top), -1))],
    )


def validation_of(samples: Samples) -> Validation:
    return Validation(samples.features, samples.labels, samples.photos, samples.groups)


def _answers(
    trial: protocol.Trial, model: Model
) -> tuple[list[tuple[int, int, int]], list[Mistake]]:
    labels, activations = trial.samples.labels, trial.clean[model.variant]
    probabilities = softmax(trial.logits[model.variant], axis=1)
    answers, sureness = probabilities.argmax(axis=1), probabilities.max(axis=1)
    features = trial.samples.features_for(model)
    counts = Counter(zip(labels.tolist(), answers.tolist(), strict=True))
    mistakes = [
        Mistake(
            Shown.of(trial.samples.photos[index]),
            model.classes[labels[index]],
            model.classes[answers[index]],
            float(sureness[index]),
            tuple(model.result(features[index], activations[index]).top_concepts(3)),
        )
        for index in [i for i in np.argsort(-sureness) if answers[i] != labels[i]][:MISTAKES]
    ]
    return [(label, answer, count) for (label, answer), count in counts.items()], mistakes


def _without_accuracy(measurement: Measurement) -> Measurement:
    """With no labels, it would only be agreement with zero-shot CLIP."""
    changes = {
        field: {
            subject: {name: value for name, value in figures.items() if "accuracy" not in name}
            for subject, figures in getattr(measurement, field).items()
        }
        for field in ("figures", "intervals")
    }
    return msgspec.structs.replace(measurement, **changes)


def fit(splits: Splits, concepts: Concepts, options: Options) -> Checkpoint:
    if isinstance(concepts, ConceptLabels):
        check_taught(concepts, splits)
    return _described(method_named(options.method).train(splits, concepts, options), splits)


def fit_and_save(
    splits: Splits, concepts: Concepts, options: Options, folder: Path, overwrite: bool
) -> str:
    """Returns the name that the model is listed under."""
    sizes = len(splits.classes), len(splits.train), len(splits.validation)
    log.info("%d classes, %d photos to train on and %d to validate on.", *sizes)
    checkpoint = fit(splits, concepts, options)
    held_out, photos = splits.held_out
    trial = Trial(variants_of(checkpoint, encoder=held_out.encoder), held_out, photos, options.seed)
    results = measure(trial, splits, options.perturbed_among(len(held_out)))
    if isinstance(concepts, ConceptLabels):
        results = (*results, *measure_concepts(trial, concepts, splits))
    looked_at = review(trial, splits)
    caution = checkpoint.card.caution_after(results[0])
    write_checkpoint(checkpoint.with_card(results=results, caution=caution), folder, overwrite)
    name, card = register(folder), read_card(folder)
    write_review(looked_at, card)
    if splits.labelled:
        write_validation(validation_of(splits.validation), card)
        write_seen_photos(_seen(splits), card)
        if unmeasured := trial.scorer.unmeasured:
            log.warning("No photo was left to measure these classes on: %s.", some(unmeasured))
    if caution:
        log.warning("%s", caution)
    return name


def _seen(splits: Splits) -> Iterator[Example]:
    parts: dict[Split, Samples] = {"train": splits.train, "validation": splits.validation}
    for split, samples in parts.items():
        for photo, label in zip(samples.photos, samples.labels, strict=True):
            yield Example(photo, splits.classes[label], split)


def _described(checkpoint: Checkpoint, splits: Splits) -> Checkpoint:
    if not splits.labelled:
        about = f"{len(splits.classes)} classes, from their names alone."
        return checkpoint.with_card(description=about, credit=(STOCK_CREDIT,))
    if isinstance(splits.train, StoredSamples):
        return checkpoint.with_card(credit=("CIFAR-10 (Krizhevsky 2009)",), gallery=DEMO_GALLERY)
    return checkpoint


def train(
    data: File | None = None,
    out: File | None = None,
    method: str = DEFAULT_METHOD,
    concepts: File | Iterable[str] | None = None,
    *,
    concept_labels: File | None = None,
    classes: Iterable[str] | None = None,
    demo: bool = False,
    llm_url: str | None = None,
    llm_model: str | None = None,
    conceptnet: File | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Model:
    """Train on a folder or a zip of photos, or on `classes` alone; save in `out`, and list it.

    `concepts` is a list, a text file with one a line, or a folder with a subfolder of example
    photos for each; without any source, they are proposed. `concept_labels` is a table, or CUB's
    attribute files; `concepts` then chooses among its columns.
    `settings` are a `preset`; any field of `Options`, such as `seed`, `encoder` or `device`; and
    any of `Choices`, such as `labels` or `encoding`, for data that can be read in several ways.
    """
    choices = taken_from(settings)
    options = options_for(method, **settings)
    if out is None:
        raise FvlcError("Name a folder for the model with --out (in Python, out=).")
    choose_device(options.device)
    check_destination(folder := Path(out).expanduser(), overwrite)
    with plain_errors():
        material = material_of(data, classes, demo, choices)
        given = concepts_for(
            material, options, choices, concepts, concept_labels, llm_url, llm_model, conceptnet
        )
        if isinstance(material, Dataset):
            log_report(material)
        names = classes_of(material)  # Stops on a wrong layout before the slow part.
        backbone = load_encoder(options.encoder, options.device)
        if isinstance(given, Sources):
            (encoder := backbone).text.check(given.typed)
            if unread := english_only([*names, *given.typed]):
                log.warning("%s", unread)
            # Asked first, so that a wrong address does not cost a wait for the photos.
            asked = ask_sources(given, names)
            splits = splits_of(material, encoder, options)
            candidates = suggest(splits, asked, given.built_in, encoder, options)
            _log_verdicts(candidates)
            check_enough(candidates, options)
            fit_and_save(splits, kept_vocabulary(candidates), options, folder, overwrite)
        else:
            fit_and_save(splits_of(material, backbone, options), given, options, folder, overwrite)
    return load(folder, device=options.device)


def material_of(
    data: File | None, classes: Iterable[str] | None, demo: bool, choices: Choices
) -> TrainingSet:
    if (data is not None) + (classes is not None) + demo != 1:
        raise FvlcError("Give one of these: photos, --classes or --demo.")
    if data is not None:
        return read_dataset(data, **choices)
    return Demo() if classes is None else ClassNames.of(classes)


def concepts_for(
    material: TrainingSet,
    options: Options,
    choices: Choices,
    concepts: File | Iterable[str] | None = None,
    concept_labels: File | None = None,
    llm_url: str | None = None,
    llm_model: str | None = None,
    conceptnet: File | None = None,
) -> Sources | ConceptLabels | ConceptExamples:
    """What the method is to learn its concepts from, once it is clear that it can."""
    method, examples = method_named(options.method), holds_examples(concepts)
    if isinstance(material, ClassNames):
        method.check_needs_no_photos()
    method.check_takes(
        "labels" if concept_labels is not None else "examples" if examples else "words"
    )
    if concept_labels is None and not examples:
        return sources_of(concepts, llm_url, llm_model, conceptnet, choices.get("encoding"))
    if llm_url or conceptnet or (examples and concept_labels is not None):
        raise FvlcError("Concepts come from one of these: words, labels or example photos.")
    if concept_labels is None:
        return read_bank(str(concepts), choices.get("zip_encoding"))
    labels = read_concept_labels(concept_labels, material, concepts, choices.get("encoding"))
    for notice in labels.notices:
        log.warning("%s", notice)
    return labels


def sources_of(
    concepts: File | Iterable[str] | None = None,
    llm_url: str | None = None,
    llm_model: str | None = None,
    conceptnet: File | None = None,
    encoding: str | None = None,
) -> Sources:
    if bool(llm_url) != bool(llm_model):
        raise FvlcError("A language model takes both --llm-url and --llm-model.")
    key = os.environ.get("FVLC_LLM_KEY", "")
    return Sources(
        built_in=concepts is None and not llm_url and conceptnet is None,
        typed=() if concepts is None else read_concepts(concepts, encoding),
        endpoint=Endpoint(llm_url, llm_model, key) if llm_url and llm_model else None,
        conceptnet=None if conceptnet is None else Path(conceptnet).expanduser(),
    )


def _log_verdicts(candidates: Sequence[Candidate]) -> None:
    for name, kept in Counter((c.filter, c.kept) for c in candidates if c.filter):
        texts = [repr(c.text) for c in candidates if (c.filter, c.kept) == (name, kept)]
        verdict = "Kept, as they are your own" if kept else "Dropped"
        log.warning("%s (%s, %d): %s", verdict, name.lower(), len(texts), some(texts))
