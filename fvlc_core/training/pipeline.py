"""The one pipeline: read, split, choose concepts, encode, fit, calibrate, measure and save.

Python, the command, the page's jobs and the recipes all come through `train_and_save`.
"""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import msgspec
import numpy as np
from scipy.special import softmax
from torch import nn

from fvlc_core.arrays import top_indices
from fvlc_core.concepts.vocabulary import Sources
from fvlc_core.config import DEFAULT_METHOD, GROUNDED_ENCODER, Options
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.datasets import log_report
from fvlc_core.data.images import decode_each
from fvlc_core.data.inputs import as_dataset, as_photos
from fvlc_core.data.marks import read_points
from fvlc_core.data.photos import ClassNames, Dataset, Demo, Example, Photo, Split, TrainingSet
from fvlc_core.data.splits import sample
from fvlc_core.data.text import Choices, File, english_only, taken_from
from fvlc_core.encoders.devices import choose_device
from fvlc_core.encoders.encoder import Encoder
from fvlc_core.encoders.pretrained import as_encoder, load_encoder
from fvlc_core.encoders.samples import FeatureSamples, Samples, gallery
from fvlc_core.errors import FvlcError, ImageError, checked_path, plain_errors, some
from fvlc_core.models.card import Measurement, read_card
from fvlc_core.models.checkpoint import Checkpoint, check_destination, write_checkpoint
from fvlc_core.models.layers import ConceptLayer, Head
from fvlc_core.models.model import Model, Reading, load, variants_of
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
from fvlc_core.stability.protocol import (
    Trial,
    measure_accuracy,
    measure_stability,
    measure_trade_off,
)
from fvlc_core.training.calibration import Fitted, calibrate
from fvlc_core.training.interventions import measure_concepts
from fvlc_core.training.methods import method_named, options_for
from fvlc_core.training.splits import Splits, classes_of, splits_of
from fvlc_core.training.supervision import (
    Concepts,
    Words,
    ask_sources,
    check_taught,
    choose_words,
    read_supervision,
    supervision_of,
    teacher_for,
)

MISTAKES, TOP_PHOTOS, RANKED_PHOTOS = 12, 6, 3000
SIZED_PHOTOS, MIN_SIDE = 15, 100

STOCK_CREDIT = "Features of Caltech-101 (CC BY 4.0), Grocery Store (MIT), 15 Scenes and CIFAR"
DEMO_CREDIT = "CIFAR-10 (Krizhevsky 2009)"
DEMO_GALLERY = ("cat", "dog", "horses", "sports-car", "parrot", "moose")

log = logging.getLogger(__name__)


def train(
    data: Any = None,
    out: File | None = None,
    method: str | None = None,
    concepts: Words | None = None,
    *,
    concept_labels: File | None = None,
    points: File | None = None,
    classes: Iterable[str] | None = None,
    unlabelled: Any = None,
    demo: bool = False,
    llm_url: str | None = None,
    llm_model: str | None = None,
    conceptnet: File | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Model:
    """Train a model, measure it on held-out photos, save it and list it.

    Args:
        data: Labelled photos: a folder or an archive, a torch Dataset, a DataFrame of paths and
            labels, a Hugging Face data set, or a tuple of (photos, labels). A tuple of (features,
            labels) trains on the pooled features of the `encoder` that you name.
        out: A new or empty folder for the model.
        method: "grounded", "label-free", "cbm-independent", "cbm-sequential", "cbm-joint", "cem",
            "pcbm", "pcbm-h", or a registered one. By default it is grounded, or label-free for
            tiny images, features, another encoder, or a setting that only label-free has.
        concepts: A list, a dict of lists by class, a text file with one a line, a table by
            class, or a folder with a subfolder of example photos for each. With no source at all,
            they are proposed.
        concept_labels: A table, or CUB's attribute files. `concepts` then chooses among them.
        points: For grounded concepts, a table of where parts lie in some photos, or CUB's own.
        classes: Names to train from, in place of `data`.
        unlabelled: With `classes`, photos to use in place of the features that ship.
        demo: Whether to train on the demonstration's features, in place of `data`.
        llm_url: An OpenAI-compatible server that proposes concepts.
        llm_model: The model to ask there.
        conceptnet: A ConceptNet dump that proposes concepts.
        overwrite: Whether a model that is in `out` may be replaced.
        **settings: A `preset`; any field of `Options`, such as `seed` or `device`; and any of
            `Choices`, such as `labels`. `encoder` is a name or your own torch module.

    Returns:
        The model, in its most stable variant. `model.card.results` holds its measurements.

    Example:
        >>> model = fvlc.train("photos/", out="runs/zoo", concepts=["fur", "feathers", "a beak"])
    """
    choices = taken_from(settings)
    is_chosen, method = method is not None, method or method_taking(settings)
    module = settings.pop("encoder") if isinstance(settings.get("encoder"), nn.Module) else None
    options = options_for(method, **settings)
    if out is None:
        raise FvlcError("Name a folder for the model with --out (in Python, out=).")
    device = choose_device(options.device)
    check_destination(folder := checked_path("A model's folder", out), overwrite)
    with plain_errors():
        given = read_training_set(data, classes, demo, choices, unlabelled)
        if not is_chosen and not shows_places(given):
            options = options_for("label-free", **settings)
        given = with_points(given, points, options, choices)
        supervision = read_supervision(
            given, options, choices, concepts, concept_labels, llm_url, llm_model, conceptnet
        )
        if isinstance(given, Dataset):
            log_report(given)
        classes_of(given)  # Stops on a wrong layout before the slow part.
        if module is None:
            encoder = load_encoder(options.encoder, options.device)
        else:
            encoder = as_encoder(module).to(device)
        train_and_save(given, supervision, encoder, options, folder, overwrite)
    return load(folder, device=options.device, encoder=None if module is None else encoder)


def read_training_set(
    data: Any, classes: Iterable[str] | None, demo: bool, choices: Choices, unlabelled: Any = None
) -> TrainingSet:
    if (data is not None) + (classes is not None) + demo != 1:
        raise FvlcError("Give one of these: photos, --classes or --demo.")
    if classes is not None:
        photos = () if unlabelled is None else tuple(as_photos(unlabelled))
        return replace(ClassNames.of(classes), photos=photos)
    if unlabelled is not None:
        raise FvlcError("Unlabelled photos are for training from class names.")
    return Demo() if demo else as_dataset(data, **choices)


def method_taking(settings: Mapping[str, Any]) -> str:
    """The default, unless a setting is one that was meant for a Label-free CBM."""
    own = {"preset", *(setting.name for setting in method_named(DEFAULT_METHOD).settings)}
    is_own = settings.keys() <= own and settings.get("encoder") in (None, GROUNDED_ENCODER)
    return DEFAULT_METHOD if is_own else "label-free"


def shows_places(data: TrainingSet) -> bool:
    """Whether there are photos to read, most of them large enough for their parts to show."""
    if not isinstance(data, Dataset):
        return isinstance(data, ClassNames)
    if data.features is not None:
        return False
    photos = sample((example.photo for example in data.examples), SIZED_PHOTOS, "sizes")
    images = decode_each(Photo.read, photos)
    sides = [max(image.size) for image in images if not isinstance(image, ImageError)]
    return not sides or median(sides) >= MIN_SIDE


def with_points(
    data: TrainingSet, points: File | None, options: Options, choices: Choices
) -> TrainingSet:
    if points is None:
        return data
    if options.method != "grounded" or not isinstance(data, Dataset):
        raise FvlcError("Points are for the grounded method, on labelled photos.")
    photos = [example.photo for example in data.examples]
    table = checked_path("A table of points", points)
    return replace(data, marks=read_points(table, photos, choices.get("encoding")))


def train_and_save(
    data: TrainingSet,
    concepts: Concepts | Sources,
    encoder: Encoder,
    options: Options,
    folder: Path,
    overwrite: bool,
) -> str:
    """Returns the name that the model is listed under."""
    splits, concepts = prepare(data, concepts, encoder, options)
    sizes = len(splits.classes), len(splits.train), len(splits.validation)
    log.info("%d classes, %d photos to train on and %d to validate on.", *sizes)
    checkpoint = _credited(fit(splits, concepts, options), data)

    held_out, photos = splits.held_out
    trial = Trial(variants_of(checkpoint, encoder=encoder), held_out, photos, options.seed)
    results = tuple(_measure(trial, splits, concepts, options))
    caution = checkpoint.card.caution_after(results[0])
    review = _error_analysis(trial, splits)

    write_checkpoint(checkpoint.with_card(results=results, caution=caution), folder, overwrite)
    name, card = register(folder), read_card(folder)
    write_review(review, card)
    if splits.labelled:
        write_validation(validation_of(splits.validation, trial.variants["base"]), card)
        write_seen_photos(_seen(splits), card)
        if unmeasured := trial.scorer.unmeasured:
            log.warning("No photo was left to measure these classes on: %s.", some(unmeasured))
    if caution:
        log.warning("%s", caution)
    return name


def prepare(
    data: TrainingSet, concepts: Concepts | Sources, encoder: Encoder, options: Options
) -> tuple[Splits, Concepts]:
    """Split and encode the photos, and choose concepts if only their sources are given."""
    if not isinstance(concepts, Sources):
        return splits_of(data, encoder, options), concepts
    typed = [*concepts.typed, *(text for texts in concepts.by_class.values() for text in texts)]
    teacher_for(encoder, options).text.check(typed)
    if unread := english_only([*classes_of(data), *typed]):
        log.warning("%s", unread)
    # Asked first, so that a wrong address does not cost a wait for the photos.
    asked = ask_sources(concepts, classes_of(data))
    splits = splits_of(data, encoder, options)
    return splits, choose_words(splits, asked, concepts.built_in, options)


def fit(splits: Splits, concepts: Concepts, options: Options) -> Checkpoint:
    """Fit and calibrate."""
    if isinstance(concepts, ConceptLabels):
        check_taught(concepts, splits)
    fitted = method_named(options.method).fit(splits, concepts, options)
    if not isinstance(fitted, Fitted):
        raise FvlcError(f"A method gives a Fitted, and {options.method} gave {fitted!r:.60}.")
    for layer in (fitted.concept_layer, *fitted.variants.values()):
        if not isinstance(layer, ConceptLayer):
            raise FvlcError(f"A method's layers derive from ConceptLayer, unlike {type(layer)}.")
        layer.eval()
    fitted = replace(fitted, head=Head.of(fitted.head))
    return calibrate(fitted, splits, supervision_of(concepts), options)


def _credited(checkpoint: Checkpoint, data: TrainingSet) -> Checkpoint:
    if isinstance(data, ClassNames):
        about = f"{len(data.names)} classes, from their names alone."
        is_stock = not data.photos and checkpoint.card.method != "grounded"
        return checkpoint.with_card(description=about, credit=(STOCK_CREDIT,) if is_stock else ())
    if isinstance(data, Demo):
        return checkpoint.with_card(credit=(DEMO_CREDIT,), gallery=DEMO_GALLERY)
    return checkpoint


def _measure(
    trial: Trial, splits: Splits, concepts: Concepts, options: Options
) -> Iterator[Measurement]:
    if splits.labelled:
        note = "The model was neither fitted nor tuned on them." if splits.test else ""
        yield measure_accuracy(trial, note=note)
    if trial.samples.can_be_perturbed:
        sample = trial.on_at_most(options.perturbed_among(len(trial.samples)))
        tables = [measure_stability(sample, "seen")]
        if len(trial.variants) > 1:
            tables.append(measure_trade_off(sample))
        yield from tables if splits.labelled else map(_without_accuracy, tables)
    if isinstance(concepts, ConceptLabels):
        yield from measure_concepts(trial, concepts, splits)


def _error_analysis(trial: Trial, splits: Splits) -> Review:
    """Answers are the most stable variant's. Concepts are base's, which need one view."""
    base, (*_, model) = trial.variants["base"], trial.variants.values()
    ranked, among = splits.train.drawn(RANKED_PHOTOS, "review"), "its training photos"
    if isinstance(ranked, FeatureSamples):
        ranked, among = gallery(base.encoder), "the gallery, since it has no photos of its own"
    activations = base.bottleneck.activations(ranked.features_for(base))
    top = top_indices(activations.T, TOP_PHOTOS)
    used, indices = np.unique(top, return_inverse=True)
    confusion, mistakes = _answers(trial, model) if splits.labelled else ([], [])
    return Review(
        measured_on=trial.photos,
        confusion=confusion,
        mistakes=mistakes,
        ranked_among=among,
        clearest=int((activations.max(axis=0) * base.head.weights.max(axis=0)).argmax()),
        photos=[Shown.of(ranked.photos[index]) for index in used.tolist()],
        top_photos=[row.tolist() for row in np.reshape(indices, (len(top), -1))],
    )


def validation_of(samples: Samples, base: Model) -> Validation:
    return Validation(samples.features_for(base), samples.labels, samples.photos, samples.groups)


def _answers(trial: Trial, model: Model) -> tuple[list[tuple[int, int, int]], list[Mistake]]:
    labels, activations = trial.samples.labels, trial.clean[model.variant]
    probabilities = softmax(trial.logits[model.variant], axis=1)
    answers, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    features = trial.samples.features_for(model)

    def reasons(index: int) -> tuple[str, ...]:
        [result] = model.bottleneck.explain(Reading(features[[index]], activations[[index]]))
        return tuple(result.top_concepts(3))

    counts = Counter(zip(labels.tolist(), answers.tolist(), strict=True))
    mistakes = [
        Mistake(
            Shown.of(trial.samples.photos[index]),
            model.classes[labels[index]],
            model.classes[answers[index]],
            float(confidence[index]),
            reasons(index),
        )
        for index in [i for i in np.argsort(-confidence) if answers[i] != labels[i]][:MISTAKES]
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


def _seen(splits: Splits) -> Iterator[Example]:
    parts: dict[Split, Samples] = {"train": splits.train, "validation": splits.validation}
    for split, samples in parts.items():
        for photo, label in zip(samples.photos, samples.labels, strict=True):
            yield Example(photo, splits.classes[label], split)
