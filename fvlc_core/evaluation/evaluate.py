"""Measuring a model on labelled photos that are new to it, beside fair baselines."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import compress
from numbers import Integral
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from fvlc_core.arrays import Floats, Mask
from fvlc_core.concepts.vocabulary import CLASS_PROMPTS, SHORT_PROMPT, embed_classes
from fvlc_core.data.datasets import log_report
from fvlc_core.data.inputs import as_dataset
from fvlc_core.data.photos import SPLITS, Dataset, Example, fingerprints
from fvlc_core.data.splits import MAX_VALIDATION_PHOTOS, VALIDATION_SHARE
from fvlc_core.data.text import Choices, plain_name
from fvlc_core.encoders.cache import fill_cache
from fvlc_core.encoders.encoder import Encoder, reads_patches
from fvlc_core.encoders.samples import Samples
from fvlc_core.errors import FvlcError, some
from fvlc_core.evaluation.report import Report
from fvlc_core.models.card import Measurement
from fvlc_core.models.checkpoint import Checkpoint, read_checkpoint
from fvlc_core.models.layers import ConceptLayer, FeatureStatistics, Head, Projection, infer
from fvlc_core.models.model import RETRAINED, Model, Reading, variants_of
from fvlc_core.models.records import read_seen_photos
from fvlc_core.models.registry import find_model
from fvlc_core.progress import in_batches
from fvlc_core.stability import protocol
from fvlc_core.stability.metrics import Estimate, Figures
from fvlc_core.stability.perturbations import (
    CONDITIONS,
    Perturbation,
    kinds_for,
    papers_noise_for,
    perturb_model,
    perturb_pixels,
)
from fvlc_core.stability.protocol import Trial, summarise
from fvlc_core.training.near_copies import group_near_copies
from fvlc_core.training.solvers import (
    ElasticNet,
    activations_of,
    fit_head,
    fit_probe,
    targets_for,
)
from fvlc_core.training.splits import COPIES, TUNED, readable, with_features

type AnyModel = Model | str | os.PathLike[str]  # Loaded, or by its name or folder.

MIN_PHOTOS = 4
UNSEEN = "Photos that the model was not fitted or tuned on"
UNKNOWN = "Photos that this imported model may have been fitted on"
UNRECORDED = "Photos that this model's further training may have used"
NO_BASELINES = (
    "No baseline is fitted, since neither the model's training photos nor as many others are here."
)
BASELINE_NET = ElasticNet(max_steps=400)

IN_THE_PAPER = {**CONDITIONS, "delta": Perturbation("delta"), "rho": Perturbation("rho")}
# The paper's perturbations move every photo alike, so few photos pin their figures down.
PAPERS_PHOTOS = 200
ATTACK, ATTACK_BATCH = Perturbation("attack", 0.25), 4

log = logging.getLogger(__name__)


def evaluate(
    model: AnyModel,
    data: Any,
    *,
    stability_photos: int = protocol.STABILITY_PHOTOS,
    attack_photos: int = 0,
    concepts_per_class: int | None = None,
    own_classes: bool = False,
    seed: int = 0,
    device: str = "auto",
    **choices: Unpack[Choices],
) -> Report:
    """Measure the accuracy and stability of every variant of a model.

    Args:
        model: A name, a folder, or a `Model`, which is measured as it is now, on its own device.
        data: Labelled photos, in any form that `train` takes. Features give accuracy alone.
        stability_photos: The most photos to perturb. With 0, only accuracy is measured.
        attack_photos: How many photos to attack with PGD.
        concepts_per_class: Adds the head and a random one, both cut down to this many concepts.
        own_classes: Whether the model chooses among only the classes that the data has.
        seed: Draws the photos and their perturbations.
        device: "cpu", "cuda" or "mps". By default, a GPU if there is one.
        **choices: How to read the data, as for `train`.

    Returns:
        Its tables, by keys such as "accuracy" and "stability.unseen".

    Example:
        >>> report = fvlc.evaluate("cifar10", "photos/", stability_photos=0)
        >>> accuracy = report["accuracy"].figures["fvlc-plus"]["accuracy"]
    """
    effort = Effort(stability_photos, attack_photos, concepts_per_class)
    check_count("The seed", seed, 0)
    checkpoint, encoder = opened(model)
    log_report(dataset := as_dataset(data, **choices))
    examples = in_classes(dataset.examples, checkpoint.card.classes)
    variants = variants_of(checkpoint, device, encoder)
    examples = usable(examples, dataset, variants["base"])
    if own_classes:
        checkpoint = checkpoint.among(sorted({example.label for example in examples}))
        variants = variants_of(checkpoint, device, encoder)
    if dataset.features is not None:
        variants = {name: each for name, each in variants.items() if takes_features(each)}
        effort = replace(effort, stability_photos=0, attack_photos=0)
        log.warning("Features alone measure only the accuracy of %s.", " and ".join(variants))

    held_out = hold_out(examples, checkpoint)
    measured, others = (
        samples_of(part, dataset, variants["base"]) for part in (held_out.measured, held_out.others)
    )
    trial = Trial(variants, measured, held_out.photos, seed)
    accuracy = measure_beside_baselines(trial, fair_photos(trial, others), concepts_per_class)

    card = checkpoint.card
    name = "given" if isinstance(model, Model) else Path(model).resolve().name
    weights = f"weights {card.weights_sha256[:8]}" if card.weights_sha256 else "not saved"
    about = (
        f"The {card.method} model {name} ({weights}), on {card.encoder}, measured with seed {seed}."
    )
    settings = {**asdict(effort), "own_classes": bool(own_classes), "seed": seed}
    return Report.captioned(about, (accuracy, *measure_all_stability(trial, effort)), settings)


@dataclass(frozen=True)
class Effort:
    stability_photos: int = protocol.STABILITY_PHOTOS
    attack_photos: int = 0
    concepts_per_class: int | None = None

    def __post_init__(self) -> None:
        counts = {"stability": self.stability_photos, "attack": self.attack_photos}
        for what, count in counts.items():
            # TCPC is centred on the photos, so one photo alone has none.
            if not isinstance(count, Integral) or count < 0 or count == 1:
                raise FvlcError(f"The number of {what} photos is 0, or 2 or more, not {count!r}.")
        if self.concepts_per_class is not None:
            check_count("The number of concepts a class", self.concepts_per_class, 1)


def check_count(what: str, count: object, lowest: int) -> None:
    if not isinstance(count, Integral) or int(count) < lowest:
        raise FvlcError(f"{what} must be a whole number, {lowest} or more, not {count!r}.")


def opened(model: AnyModel) -> tuple[Checkpoint, Encoder | None]:
    """A model as it is now. Only one that is loaded brings an encoder."""
    if isinstance(model, str | os.PathLike):
        return read_checkpoint(find_model(model)), None
    if not isinstance(model, Model):
        raise FvlcError(f"A model is a name, a folder or a Model, not {type(model).__name__}.")
    checkpoint, encoder = model.to_checkpoint(), model.encoder
    if encoder.network_has_changed:  # All that was recorded of it is void.
        edits = (*model.card.edits, RETRAINED)
        checkpoint = checkpoint.with_card(results=(), edits=edits, weights_sha256="")
    return checkpoint, encoder


def in_classes(examples: Sequence[Example], classes: Sequence[str]) -> list[Example]:
    """The examples of these classes, under these names, where `plain_name` matches them."""
    known = {plain_name(name): name for name in classes}
    names = {
        e.label: e.label if e.label in classes else known.get(plain_name(e.label)) for e in examples
    }
    strangers = sorted(label for label, name in names.items() if name is None)
    if len(strangers) == len(names):
        raise FvlcError(
            f"No class of the data ({some(strangers) or 'it has none'}) is one of the model's "
            f"({some(classes)}). Name each subfolder of photos, or each label, after its class."
        )
    if strangers:
        log.warning("Skipped, as the model has no such class: %s.", some(strangers))
    return [replace(e, label=name) for e in examples if (name := names[e.label])]


def takes_features(model: Model) -> bool:
    """Whether the plain encoder's pooled features are all that it reads of a photo."""
    return model.reads == "pooled" and model.encoder.adapter is None


def usable(examples: list[Example], dataset: Dataset, model: Model) -> list[Example]:
    """Those that the model can read, of which there must be some."""
    if dataset.features is None:
        if not (examples := readable(examples, model.encoder, model.reads)):
            raise FvlcError("None of these photos can be read.")
    elif not takes_features(model):
        raise FvlcError("This model reads more than pooled features, so give it the photos.")
    elif (size := len(dataset.features[examples[0].photo.digest])) != model.encoder.size:
        raise FvlcError(
            f"These rows have {size} features, and the model reads {model.encoder.size}."
        )
    return examples


def samples_of(examples: Sequence[Example], dataset: Dataset, model: Model) -> Samples:
    samples = Samples.of(model.encoder, examples, model.classes)
    return samples if dataset.features is None else with_features(samples, dataset.features)


@dataclass(frozen=True)
class HeldOut:
    photos: str  # Says which they are.
    measured: list[Example]
    others: list[Example]


def hold_out(examples: Sequence[Example], checkpoint: Checkpoint) -> HeldOut:
    """From the last split that the data has, the photos that are newest to the model.

    A photo counts as seen if any of its group was: a near copy, or another of the same patient.
    """
    split = max((example.split for example in examples), key=SPLITS.index)
    given = {example.photo.digest for example in examples}
    seen = [e for e in read_seen_photos(checkpoint.card) if e.photo.digest not in given]
    pool, _ = group_near_copies([*examples, *seen])
    groups = np.array([example.group or example.photo.digest for example in pool])
    prints = fingerprints(example.photo for example in pool)
    fitted, tuned = np.isin(prints, checkpoint.fitted_on), np.isin(prints, checkpoint.tuned_on)
    candidates = np.array([example.split == split for example in examples] + [False] * len(seen))

    def apart_from(photos: Mask) -> Mask:
        return ~np.isin(groups, groups[photos])

    choices = {
        _newest(checkpoint): candidates & apart_from(fitted | tuned),
        TUNED: candidates & apart_from(fitted),
        COPIES: candidates & ~fitted,
    }
    photos = next((name for name, chosen in choices.items() if chosen.sum() >= MIN_PHOTOS), None)
    if photos is None:
        raise FvlcError(
            f"Measuring takes at least {MIN_PHOTOS} photos that the model was not fitted on. "
            f"Of these {candidates.sum()}, it was fitted on {(candidates & fitted).sum()}."
        )
    chosen = choices[photos]
    if left_out := int((candidates & ~chosen).sum()):
        log.warning("Left out %d of the photos, as seen or near copies of seen ones.", left_out)
    # A baseline may learn from a copy of a measured photo only where the model did.
    others = ~chosen & (apart_from(chosen) | fitted | tuned)
    grouped = [replace(e, group=other.group) for e, other in zip(examples, pool, strict=False)]
    return HeldOut(photos, list(compress(grouped, chosen)), list(compress(grouped, others)))


def _newest(checkpoint: Checkpoint) -> str:
    """What can be said of photos that a model has no record of."""
    if RETRAINED in checkpoint.card.edits:
        return UNRECORDED
    return UNSEEN if checkpoint.knows_photos else UNKNOWN


@dataclass(frozen=True, eq=False)
class BaselinePhotos:
    """The labelled photos that baselines learn from."""

    samples: Samples
    tuning: Mask  # Those that choose the probe's ridge.
    about: str

    @classmethod
    def on(cls, samples: Samples, seed: int) -> BaselinePhotos:
        count = min(MAX_VALIDATION_PHOTOS, max(1, round(VALIDATION_SHARE * len(samples))))
        tuning = samples.mask(count, f"baselines {seed}")
        return cls(samples, tuning, f"{len(samples):,} other photos")


def fair_photos(trial: Trial, others: Samples) -> BaselinePhotos | None:
    """The model's own photos if they can be had, or else at least as many others, or else none.

    A baseline that learned from fewer photos than the model did would flatter it.
    """
    model = trial.variants["base"]
    recorded = read_seen_photos(model.card)
    # A photo that was deleted or changed is still at hand while its features are cached.
    errors = fill_cache(model.encoder, [example.photo for example in recorded], model.reads)
    if recorded and not any(errors):
        own = [example for example in recorded if example.label in model.classes]
        tuning = np.array([example.split == "validation" for example in own])
        if tuning.any():
            samples = Samples.of(model.encoder, own, model.classes)
            return BaselinePhotos(samples, tuning, f"the model's own {len(own):,} photos")
    had = len(model.checkpoint.fitted_on) + len(model.checkpoint.tuned_on)
    enough = _newest(model.checkpoint) == UNSEEN and len(others) >= max(had, 2)
    if enough and set(trial.samples.labels) <= set(others.labels):
        return BaselinePhotos.on(others, trial.seed)
    return None


def measure_beside_baselines(
    trial: Trial, photos: BaselinePhotos | None, concepts_per_class: int | None = None
) -> Measurement:
    note = NO_BASELINES
    if photos:
        note = f"The baselines are fitted on {photos.about}."
        if (taught := len(set(photos.samples.labels))) < len(trial.variants["base"].classes):
            note += f" They choose among only {taught} classes, so theirs is an easier task."
    baselines = measure_baselines(trial, photos, concepts_per_class)
    return protocol.measure_accuracy(trial, baselines, note)


def measure_baselines(
    trial: Trial, photos: BaselinePhotos | None = None, concepts_per_class: int | None = None
) -> dict[str, Figures]:
    model, samples = trial.variants["base"], trial.samples
    rows: dict[str, Figures] = {}

    def scored(logits: Floats) -> Figures:
        return trial.scorer.accuracies(logits.argmax(axis=1))

    if model.encoder.reads_text:
        # An adapter may have moved the features away from the texts.
        plain = model.encoder.adapted(None, model.encoder.preprocessing)
        prompts = SHORT_PROMPT if reads_patches(model.reads) else CLASS_PROMPTS
        names = embed_classes(plain, model.classes, prompts)
        rows["zero-shot"] = scored(samples.read("pooled", plain) @ names.T)
    if photos:
        train, tuning = photos.samples.where(~photos.tuning), photos.samples.where(photos.tuning)
        probe = fit_probe(train, tuning, len(model.classes), _is_balanced(model))
        rows["linear probe"] = scored(infer(probe, samples.features))
        for name, layer, head in _sparse_baselines(trial, photos.samples, concepts_per_class):
            logits = infer(head, infer(layer, samples.read_by(layer)))
            rows[name] = {**scored(logits), "concepts_per_class": head.concepts_per_class}
    return rows


def _sparse_baselines(
    trial: Trial, samples: Samples, cut_to: int | None
) -> Iterator[tuple[str, ConceptLayer, Head]]:
    """Random directions can match real concepts in a dense head, so they get a head as sparse."""
    model = trial.variants["base"]
    if cut_to and (model.bottleneck.gives_probabilities or model.residual is not None):
        raise FvlcError(f"Only a linear model can be cut down, and {model.card.method} is none.")
    measured = set(trial.samples.photos)  # They may be the validation photos.
    samples = samples.where(np.array([photo not in measured for photo in samples.photos]))
    targets = targets_for(samples.labels, len(model.classes), _is_balanced(model))

    def refit(layer: ConceptLayer, allowed: Mask) -> Head:
        activations = activations_of(layer, samples.read_by(layer))
        return fit_head(activations, targets, allowed, BASELINE_NET, model.encoder.device)

    def thinned(layer: ConceptLayer, head: Head, count: int) -> Head:
        for kept in (2 * count, count):  # In two rounds, so that the survivors can make up.
            if np.count_nonzero(head.weights, axis=1).max() > kept:
                head = refit(layer, head.strongest(kept))
        return head

    rng = np.random.default_rng(trial.seed)
    directions = rng.normal(size=(len(model.concepts), model.encoder.size))
    layer = Projection.along(directions, FeatureStatistics.of(samples.features))
    dense = refit(layer, np.ones(model.head.weights.shape, bool))
    head = thinned(layer, dense, max(1, round(model.head.concepts_per_class)))
    yield "random concepts", layer, head
    if cut_to:
        real = model.concept_layer
        yield f"base, {cut_to} a class", real, thinned(real, model.checkpoint.head, cut_to)
        yield f"random, {cut_to} a class", layer, thinned(layer, head, cut_to)


def _is_balanced(model: Model) -> bool:
    """Whether every class weighed the same in its training. Format 1 says so outright."""
    settings = model.card.settings
    return bool(settings.get("balanced", settings.get("class_weights") != "natural"))


def measure_all_stability(trial: Trial, effort: Effort) -> Iterator[Measurement]:
    if effort.stability_photos:
        sample = trial.on_at_most(effort.stability_photos)
        for group in protocol.groups():
            yield protocol.measure_stability(sample, group)
        if (by_kind := protocol.measure_kinds(sample)).figures["base"]:
            yield by_kind
        yield protocol.measure_trade_off(sample)
        yield measure_papers_perturbations(sample.on_at_most(PAPERS_PHOTOS))
    if effort.attack_photos:
        yield measure_attack(trial.on_at_most(effort.attack_photos))


def measure_papers_perturbations(trial: Trial) -> Measurement:
    rows: dict[str, dict[str, Estimate]] = {name: {} for name in trial.variants}
    for condition, perturbation in IN_THE_PAPER.items():
        if perturbation.kind not in kinds_for(trial.variants["base"].card):
            continue
        samples = trial.samples
        if perturbation == CONDITIONS["IP"]:
            samples = samples.perturbed(papers_noise_for)
        seeded = replace(perturbation, seed=trial.seed)
        after = {
            name: perturb_model(model, partial(samples.read_by, encoder=model.encoder), seeded)
            for name, model in trial.variants.items()
        }
        for name, outcome in trial.outcomes(after).items():
            rows[name][f"TCPC, {condition}"] = trial.estimator.tcpc(outcome.tcpc)
            rows[name][f"TOPC, {condition}"] = trial.estimator.topc(outcome.topc)
    title = "The paper's perturbations"
    how = "Same model, at the paper's strengths. No variant is trained again."
    return trial.estimator.measurement("stability.paper", title, trial.photos, how, rows)


def measure_attack(trial: Trial) -> Measurement:
    attack = replace(ATTACK, seed=trial.seed)

    def attacked(model: Model) -> Reading:
        rows = []
        task = f"Attacking {model.variant}"
        for photos in in_batches(trial.samples.photos, ATTACK_BATCH, task, "photo"):
            clean = [model.pixels(photo.path) for photo in photos]
            rows.append(model.features(perturb_pixels(model, clean, attack)))
        return model.bottleneck.read(np.concatenate(rows))

    outcomes = trial.outcomes({name: attacked(model) for name, model in trial.variants.items()})
    how = (
        f"Same model. Ten steps of PGD, of up to {255 * attack.amount:g} in 255 on each pixel, "
        "aimed at each variant's own concepts through all its views."
    )
    return summarise(trial, "stability.attack", "Stability: pixel attack", how, outcomes)
