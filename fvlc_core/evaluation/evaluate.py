"""Evaluation as users call it: a model and labelled photos in, a report out."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Unpack

import numpy as np

from fvlc_core.arrays import Floats, Indices, Mask
from fvlc_core.concepts.vocabulary import embed_classes
from fvlc_core.data.datasets import log_report, read_dataset
from fvlc_core.data.photos import SPLITS, Example, Photo, fingerprints
from fvlc_core.data.splits import MAX_VALIDATION_PHOTOS, VALIDATION_SHARE
from fvlc_core.data.text import Choices, plain_name
from fvlc_core.encoders.cache import encode_photos
from fvlc_core.encoders.encoder import Encoder
from fvlc_core.encoders.pretrained import load_encoder
from fvlc_core.encoders.samples import Samples
from fvlc_core.errors import FvlcError, ImageError, some
from fvlc_core.evaluation.report import Report
from fvlc_core.models.card import Measurement
from fvlc_core.models.checkpoint import Checkpoint, read_checkpoint
from fvlc_core.models.layers import ConceptMap, FeatureStatistics, Head
from fvlc_core.models.model import Model, Reading, variants_of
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
from fvlc_core.training.solvers import ElasticNet, fit_head, fit_probe, targets_for
from fvlc_core.training.splits import COPIES, TUNED, readable

MIN_PHOTOS = 4
UNSEEN = "Photos that the model was not fitted or tuned on"
UNKNOWN = "Photos that this imported model may have been fitted on"

NET = ElasticNet(most_steps=400)

IN_THE_PAPER = {**CONDITIONS, "delta": Perturbation("delta"), "rho": Perturbation("rho")}
ATTACK = Perturbation("attack", 0.25)
ATTACK_BATCH = 4

# The paper's perturbations move every photo alike, so few photos pin their figures down.
PAPERS_PHOTOS = 200
NO_BASELINES = (
    "No baseline is fitted, since neither the model's training photos nor as many others are here."
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HeldOut:
    photos: str  # Says which they are.
    measured: list[Example]
    others: list[Example]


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
            f"({some(classes)}). Name each subfolder of photos after its class."
        )
    if strangers:
        log.warning("Skipped, as the model has no such class: %s.", some(strangers))
    return [replace(e, label=name) for e in examples if (name := names[e.label])]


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
        UNSEEN if checkpoint.knows_photos else UNKNOWN: candidates & apart_from(fitted | tuned),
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
        log.warning("Left out %d photos: the model has seen them or their near copies.", left_out)
    # A baseline may learn from a copy of a measured photo only where the model did.
    others = ~chosen & (apart_from(chosen) | fitted | tuned)
    grouped = [replace(e, group=other.group) for e, other in zip(examples, pool, strict=False)]
    return HeldOut(photos, list(compress(grouped, chosen)), list(compress(grouped, others)))


def in_halves(photos: Sequence[Photo], labels: Indices, groups: Indices) -> Mask:
    """Whole groups, dealt out class by class, so that each half has every class that it can."""
    order = np.lexsort((fingerprints(photos), labels))
    return np.isin(groups, list(dict.fromkeys(groups[order]))[::2])


@dataclass(frozen=True, eq=False)
class Baseline:
    name: str
    head: Head
    concept_map: ConceptMap | None = None

    def answers(self, features: Floats) -> Indices:
        inputs = self.concept_map(features) if self.concept_map else features
        return np.asarray(self.head(inputs).argmax(axis=1))


@dataclass(frozen=True, eq=False)
class Teaching:
    """The labelled photos that baselines learn from."""

    samples: Samples
    tuning: Mask  # Those that choose the probe's ridge.
    about: str

    @classmethod
    def on(cls, samples: Samples, seed: int) -> "Teaching":
        count = min(MAX_VALIDATION_PHOTOS, max(1, round(VALIDATION_SHARE * len(samples))))
        return cls(
            samples, samples.mask(count, f"baselines {seed}"), f"{len(samples):,} other photos"
        )


def fair_teaching(trial: Trial, others: Sequence[Example]) -> Teaching | None:
    """The model's own photos if they can be had, or else at least as many others, or else none.

    A baseline that learned from fewer photos than the model did would flatter it.
    """
    model = trial.variants["base"]
    checkpoint, measured = model.checkpoint, set(trial.samples.labels)
    had = len(checkpoint.fitted_on) + len(checkpoint.tuned_on)
    recorded = read_seen_photos(model.card)
    # A photo that was deleted or changed is still at hand while its features are cached.
    outputs = encode_photos(model.encoder, [example.photo for example in recorded])
    if recorded and not any(isinstance(output, ImageError) for output in outputs):
        own = [example for example in recorded if example.label in model.classes]
        tuning = np.array([example.split == "validation" for example in own])
        if tuning.any():
            samples = Samples.of(model.encoder, own, model.classes)
            return Teaching(samples, tuning, f"the model's own {len(own):,} photos")
    samples = Samples.of(model.encoder, others, model.classes)
    if checkpoint.knows_photos and len(samples) >= max(had, 2) and measured <= set(samples.labels):
        return Teaching.on(samples, trial.seed)
    return None


def measure_baselines(
    trial: Trial, teaching: Teaching | None = None, concepts_per_class: int | None = None
) -> dict[str, Figures]:
    model, features = trial.variants["base"], trial.samples.features
    rows: dict[str, Figures] = {}
    if isinstance(encoder := model.encoder, Encoder):
        answers = (features @ embed_classes(encoder, model.classes).T).argmax(axis=1)
        rows["zero-shot"] = trial.scorer.accuracies(answers)
    for baseline in fit_baselines(trial, teaching, concepts_per_class) if teaching else ():
        rows[baseline.name] = figures = dict(trial.scorer.accuracies(baseline.answers(features)))
        if baseline.concept_map:
            figures["concepts_per_class"] = baseline.head.concepts_per_class
    return rows


def fit_baselines(
    trial: Trial, teaching: Teaching, concepts_per_class: int | None
) -> Iterator[Baseline]:
    """Random directions can match real concepts in a dense head, so they get a head as sparse."""
    model, samples, tuning = trial.variants["base"], teaching.samples, teaching.tuning
    classes, balanced = len(model.classes), bool(model.card.settings.get("balanced"))
    probe = fit_probe(samples.where(~tuning), samples.where(tuning), classes, balanced)
    yield Baseline("linear probe", probe)

    measured = set(trial.samples.photos)  # They may be the validation photos.
    samples = samples.where(np.array([photo not in measured for photo in samples.photos]))
    targets = targets_for(samples.labels, classes, balanced)

    def refit(concept_map: ConceptMap, allowed: Mask) -> Head:
        return fit_head(samples.features, concept_map, targets, allowed, NET, model.encoder.device)

    def thinned(baseline: Baseline, concept_map: ConceptMap, count: int) -> Baseline:
        head = baseline.head
        for kept in (2 * count, count):  # In two rounds, so that the survivors can make up.
            if np.count_nonzero(head.weights, axis=1).max() > kept:
                head = refit(concept_map, head.strongest(kept))
        return replace(baseline, head=head)

    checkpoint, statistics = model.checkpoint, FeatureStatistics.of(samples.features)
    rng = np.random.default_rng(trial.seed)
    directions = rng.normal(size=(len(model.concepts), model.encoder.size))
    chance = ConceptMap.along(directions, statistics)
    dense = refit(chance, np.ones(checkpoint.head.weights.shape, bool))
    as_sparse = max(1, round(checkpoint.head.concepts_per_class))
    random = thinned(Baseline("random concepts", dense, chance), chance, as_sparse)
    yield random
    if concepts_per_class:
        if model.bottleneck.gives_probabilities or model.bottleneck.residual:
            raise FvlcError(
                f"Only a linear model can be cut down, and {model.card.method} is none."
            )
        real, cut = ConceptMap.along(checkpoint.directions, statistics), concepts_per_class
        yield thinned(Baseline(f"base, {cut} a class", checkpoint.head, real), real, cut)
        yield thinned(replace(random, name=f"random, {cut} a class"), chance, cut)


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
            name: perturb_model(model, samples.features_for(model), seeded)
            for name, model in trial.variants.items()
        }
        for name, outcome in trial.outcomes(after).items():
            rows[name][f"TCPC, {condition}"] = trial.estimator.tcpc(outcome.tcpc)
            rows[name][f"TOPC, {condition}"] = trial.estimator.topc(outcome.topc)
    protocol = "Same model, at the paper's strengths. No variant is trained again."
    return trial.estimator.measurement("The paper's perturbations", trial.photos, protocol, rows)


def measure_attack(trial: Trial) -> Measurement:
    attack = replace(ATTACK, seed=trial.seed)

    def attacked(model: Model) -> Reading:
        rows = []
        task = f"Attacking {model.variant}"
        for photos in in_batches(trial.samples.photos, ATTACK_BATCH, task, "photo"):
            clean = [model.pixels(photo.path) for photo in photos]
            rows.append(model.features(perturb_pixels(model, clean, attack)))
        return model.bottleneck.read(np.concatenate(rows))

    after = {name: attacked(model) for name, model in trial.variants.items()}
    protocol = (
        f"Same model. Ten steps of PGD, of up to {255 * attack.amount:g} in 255 on each pixel, "
        "aimed at each variant's own concepts through all its views."
    )
    return summarise(trial, "Stability: pixel attack", protocol, trial.outcomes(after))


@dataclass(frozen=True)
class Effort:
    stability_photos: int = protocol.STABILITY_PHOTOS
    attack_photos: int = 0
    concepts_per_class: int | None = None

    def __post_init__(self) -> None:
        # TCPC is centred on the photos, so one photo alone has none.
        for what, count in {
            "stability": self.stability_photos,
            "attack": self.attack_photos,
        }.items():
            if count < 0 or count == 1:
                raise FvlcError(f"The number of {what} photos is 0, or 2 or more, not {count}.")
        if self.concepts_per_class is not None and self.concepts_per_class < 1:
            raise FvlcError("A class needs at least one concept.")


def evaluate(
    model: Model | str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    stability_photos: int = protocol.STABILITY_PHOTOS,
    attack_photos: int = 0,
    concepts_per_class: int | None = None,
    own_classes: bool = False,
    seed: int = 0,
    device: str = "auto",
    **choices: Unpack[Choices],
) -> Report:
    """Measure every variant of a model on a folder that has a subfolder for each class.

    With `own_classes`, the model chooses among only the classes that the data has.
    """
    effort = Effort(stability_photos, attack_photos, concepts_per_class)
    if seed < 0:
        raise FvlcError(f"The seed must be 0 or more, not {seed}.")
    checkpoint = (
        model.checkpoint if isinstance(model, Model) else read_checkpoint(find_model(model))
    )
    dataset = read_dataset(data, **choices)
    log_report(dataset)
    examples = in_classes(dataset.examples, checkpoint.card.classes)
    encoder = load_encoder(checkpoint.card.encoder, device)
    if not (examples := readable(examples, encoder)):
        raise FvlcError(f"None of the photos in {data} can be read.")
    if own_classes:
        checkpoint = checkpoint.among(sorted({example.label for example in examples}))
    held_out = hold_out(examples, checkpoint)
    measured = Samples.of(encoder, held_out.measured, checkpoint.card.classes)
    trial = protocol.Trial(variants_of(checkpoint, device), measured, held_out.photos, seed)
    teaching = fair_teaching(trial, held_out.others)
    accuracy = measure_beside_baselines(trial, teaching, effort.concepts_per_class)
    card, name = checkpoint.card, "" if isinstance(model, Model) else Path(model).resolve().name
    about = (
        f"The {card.method} model {name or 'given'} (weights {card.weights_sha256[:8]}), on "
        f"{card.encoder}, measured with seed {seed}."
    )
    settings = {**asdict(effort), "own_classes": own_classes, "seed": seed}
    return Report.captioned(about, (accuracy, *measure_all_stability(trial, effort)), settings)


def measure_beside_baselines(
    trial: protocol.Trial, teaching: Teaching | None, concepts_per_class: int | None = None
) -> Measurement:
    note = NO_BASELINES
    if teaching:
        note = f"The baselines are fitted on {teaching.about}."
        if (taught := len(set(teaching.samples.labels))) < len(trial.variants["base"].classes):
            note += f" They choose among only {taught} classes, so theirs is an easier task."
    baselines = measure_baselines(trial, teaching, concepts_per_class)
    return protocol.measure_accuracy(trial, baselines, note)


def measure_all_stability(trial: protocol.Trial, effort: Effort) -> Iterator[Measurement]:
    if effort.stability_photos:
        some = trial.on_at_most(effort.stability_photos)
        for group in protocol.GROUPS:
            yield protocol.measure_stability(some, group)
        if (by_kind := protocol.measure_kinds(some)).figures["base"]:
            yield by_kind
        yield protocol.measure_trade_off(some)
        yield measure_papers_perturbations(some.on_at_most(PAPERS_PHOTOS))
    if effort.attack_photos:
        yield measure_attack(trial.on_at_most(effort.attack_photos))
