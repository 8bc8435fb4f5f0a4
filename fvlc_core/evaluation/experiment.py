"""One seed of the paper's experiment: Label-free CBM and FVLC, clean and under each condition."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy

from fvlc_core import arrays as stored
from fvlc_core.arrays import Floats, Mask, Tensors, to_bytes
from fvlc_core.concepts.filters import peak
from fvlc_core.encoders.encoder import Encoder
from fvlc_core.encoders.samples import Samples
from fvlc_core.errors import FvlcError
from fvlc_core.evaluation.report import check_free
from fvlc_core.models import migration as stored
from fvlc_core.models.layers import ConceptMap, FeatureStatistics, Head
from fvlc_core.stability.perturbations import CONDITIONS, jitter, papers_noise_for, swap_words
from fvlc_core.stability.protocol import Outcome
from fvlc_core.storage import write_whole
from fvlc_core.training.fvlc import FvlcLosses, FvlcSettings, fit_change
from fvlc_core.training.methods import label_free
from fvlc_core.training.methods.label_free import Lessons, fit_projection
from fvlc_core.training.solvers import ElasticNet, fit_head, fit_probe, targets_for
from fvlc_core.training.splits import Splits

TEACHER = "ViT-B-16:openai"
INTERPRETABILITY_CUTOFF = 0.45
PUBLISHED_CONDITIONS = ("WP1 10%", "WP2", "IP")

Pairs = tuple[tuple[float, float], ...]  # Base and FVLC, under each published condition.

SETTINGS_FILE = "settings.json"

CLEAN, NEW_SEED = "clean", "new seed only"
# Retrained FVLC starts far from its target, so it trains longer and faster than by default.
STEPS, LEARNING_RATE = 600, 3e-3
RETRAINING_SEEDS = 1_000_000  # Where they start, clear of the runs' own.

Losses = tuple[int, ...]  # Which of FVLC's four are on. With none, the model is Label-free CBM.


@dataclass(frozen=True)
class Published:
    standard: float
    label_free: float
    accuracy: Pairs
    tcpc: Pairs
    topc: Pairs


@dataclass(frozen=True)
class Preset:
    backbone: str
    presence_cutoff: float
    strength: float  # The head's lambda.
    classes: int
    training_photos: int
    vocabulary: str  # Stands in for the paper's concept list, which has no licence.
    published: Published
    departure: str = ""


PRESETS = {
    "cifar10": Preset(
        backbone="RN50:openai",
        presence_cutoff=0.25,
        strength=0.0007,
        classes=10,
        training_photos=50_000,
        vocabulary="cifar10",
        published=Published(
            standard=88.80,
            label_free=86.32,
            accuracy=((86.25, 86.39), (86.41, 86.22), (86.62, 86.88)),
            tcpc=((0.199, 0.00119), (0.153, 0.0110), (0.168, 0.00802)),
            topc=((0.0836, 0.00740), (0.0499, 0.00872), (0.0628, 0.00829)),
        ),
    ),
    "cifar100": Preset(
        backbone="RN50:openai",
        presence_cutoff=0.25,
        strength=0.0007,
        classes=100,
        training_photos=50_000,
        vocabulary="cifar100",
        published=Published(
            standard=70.10,
            label_free=65.42,
            accuracy=((65.09, 64.90), (65.16, 65.34), (65.36, 65.29)),
            tcpc=((0.194, 0.00367), (0.136, 0.00335), (0.138, 0.00324)),
            topc=((0.131, 0.00455), (0.0667, 0.00455), (0.0881, 0.00456)),
        ),
    ),
    "cub": Preset(
        backbone="timm:resnet18.a1_in1k",
        presence_cutoff=0.26,
        strength=0.0002,
        classes=200,
        training_photos=5994,
        vocabulary="birds",
        published=Published(
            standard=76.70,
            label_free=74.23,
            accuracy=((73.97, 73.92), (73.96, 74.44), (74.39, 74.01)),
            tcpc=((0.232, 0.0119), (0.143, 0.0105), (0.171, 0.0104)),
            topc=((0.341, 0.00153), (0.173, 0.00153), (0.223, 0.00159)),
        ),
        departure="the paper's ResNet-18 was trained on CUB, and timm has no such weights",
    ),
    "places365": Preset(
        backbone="timm:resnet50.tv_in1k",
        presence_cutoff=0.28,
        strength=0.0003,
        classes=365,
        training_photos=1_803_460,
        vocabulary="scenes",
        published=Published(
            standard=48.56,
            label_free=43.63,
            accuracy=((43.67, 43.62), (43.54, 44.55), (43.64, 43.71)),
            tcpc=((0.226, 0.00139), (0.140, 0.00155), (0.173, 0.00150)),
            topc=((0.114, 0.00125), (0.0637, 0.00129), (0.0809, 0.00125)),
        ),
    ),
}


@dataclass(frozen=True)
class Steps:
    folder: Path

    @classmethod
    def begin(cls, out: Path, settings: Mapping[str, object]) -> "Steps":
        """Start in an empty folder, or go on in one that was started with the same settings."""
        steps = cls(out / "steps")
        started = steps.folder / SETTINGS_FILE
        check_free(out, overwrite=started.is_file())
        if started.is_file():
            earlier = json.loads(started.read_bytes())
            # Early runs recorded fewer settings.
            if differing := [name for name in earlier if earlier[name] != settings.get(name)]:
                raise FvlcError(
                    f"{out} holds a run with other {' and '.join(differing)}. Use a new folder."
                )
        write_whole(started, json.dumps(settings, indent=1).encode())
        return steps

    def once(self, name: str, fit: Callable[[], Tensors]) -> Tensors:
        file = f"{name}.safetensors"
        if not (self.folder / file).is_file():
            write_whole(self.folder / file, to_bytes(fit()))
        try:
            return safetensors.numpy.load_file(self.folder / file)
        except safetensors.SafetensorError as error:
            raise FvlcError(f"{self.folder / file} is damaged. Delete it and run again.") from error


@dataclass(frozen=True, eq=False)
class Fitted:
    directions: Floats
    head: Head


@dataclass(frozen=True, eq=False)
class Experiment:
    preset: Preset
    splits: Splits  # Through the backbone.
    teacher: Encoder
    concepts: Sequence[str]
    seed: int
    steps: Steps

    @property
    def projected(self) -> bool:
        return self.splits.train.encoder.name != self.teacher.name

    def same_model(self, losses: Losses, condition: str) -> Outcome:
        """One trained model meets the perturbation. A projection never reads the words again."""
        clean = moved = self.model(losses, CLEAN)
        if not self.projected:
            shift = self._texts(condition) - self._texts(CLEAN)
            moved = replace(clean, directions=clean.directions + shift[self.kept])
        return Outcome(clean.head, self._test(clean, CLEAN), self._test(moved, condition, CLEAN))

    def retrained(self, losses: Losses, condition: str) -> Outcome:
        """The model beside itself trained again, with a new seed, under the perturbation."""
        clean, again = self.model(losses, CLEAN), self.model(losses, condition)
        before, after = self._test(clean, CLEAN), self._test(again, condition, condition)
        return Outcome(clean.head, before, after, again.head)

    def probe(self) -> Head:
        splits = self.splits
        tensors = self.steps.once(
            f"{self.seed} probe",
            lambda: stored.from_head(
                fit_probe(splits.train, splits.validation, len(splits.classes))
            ),
        )
        return stored.to_head(tensors, splits.train.encoder.size)

    def model(self, losses: Losses, condition: str) -> Fitted:
        def fit() -> stored.Tensors:
            fitted = self._fit_fvlc(losses, condition) if losses else self._fit_base(condition)
            return {"directions": fitted.directions, **stored.from_head(fitted.head)}

        name = "".join(f"L{number}" for number in losses) or "base"
        tensors = self.steps.once(f"{self.seed} {name} {condition}", fit)
        return Fitted(tensors["directions"], stored.to_head(tensors, len(tensors["directions"])))

    @cached_property
    def kept(self) -> Mask:
        """The concepts that pass both filters on clean data. Every condition keeps to them."""
        return np.asarray(self._first_projection["kept"], bool)

    @cached_property
    def _first_projection(self) -> stored.Tensors:
        def fit() -> stored.Tensors:
            cutoff = self.preset.presence_cutoff
            kept = peak(self._lessons(self.splits.train, CLEAN).cosines) > cutoff
            _check_left(kept, f"presence filter, at {cutoff},")
            directions, scores = self._project(CLEAN, kept)
            kept[kept] = passed = scores > INTERPRETABILITY_CUTOFF
            _check_left(kept, f"interpretability filter, at {INTERPRETABILITY_CUTOFF},")
            return {"kept": kept, "directions": directions[passed]}

        return self.steps.once(f"{self.seed} concepts", fit)

    def _project(self, condition: str, kept: Mask) -> tuple[Floats, Floats]:
        if not self.projected:
            return self._texts(condition)[kept], np.ones(kept.sum())
        train, validation = (
            self._lessons(samples, condition, kept)
            for samples in (self.splits.train, self.splits.validation)
        )
        return fit_projection(train, validation, self._seed_for(condition), self.teacher.device)

    def _fit_base(self, condition: str) -> Fitted:
        directions = self._first_projection["directions"]
        if condition != CLEAN:
            directions, _ = self._project(condition, self.kept)
        features, classes = self._features(self.splits.train, condition), len(self.splits.classes)
        head = fit_head(
            features,
            ConceptMap.along(directions, self._statistics(condition)),
            targets_for(self.splits.train.labels, classes),
            np.ones((classes, len(directions)), bool),
            _elastic_net(self.preset),
            self.teacher.device,
        )
        return Fitted(directions, head)

    def _fit_fvlc(self, losses: Losses, condition: str) -> Fitted:
        """It starts from the condition's base model, and is held to the clean one and its head."""
        base, start = self.model((), CLEAN), self.model((), condition)
        features = self._features(self.splits.train, condition)
        statistics = self._statistics(condition)
        settings = _fvlc_settings(losses)
        change = fit_change(
            FvlcLosses(base.directions, statistics, base.head, settings, self.teacher.device),
            features - statistics.mean,
            self._seed_for(condition),
            start.directions - base.directions,
        )
        return Fitted(base.directions + change, base.head)

    def _test(self, model: Fitted, condition: str, trained_under: str = CLEAN) -> Floats:
        statistics = self._statistics(trained_under)
        return ConceptMap.along(model.directions, statistics)(
            self._features(self.splits.test, condition)
        )

    def _lessons(
        self, samples: Samples, condition: str, kept: Mask | slice = slice(None)
    ) -> Lessons:
        taught = replace(samples, backbone=self.teacher).features
        return Lessons(self._features(samples, condition), taught @ self._texts(condition)[kept].T)

    def _features(self, samples: Samples, condition: str) -> Floats:
        return self._noisy[samples].features if condition == "IP" else samples.features

    @cached_property
    def _noisy(self) -> dict[Samples, Samples]:
        splits = (self.splits.train, self.splits.validation, self.splits.test)
        return {samples: samples.perturbed(papers_noise_for) for samples in splits}

    def _statistics(self, condition: str) -> FeatureStatistics:
        return self._clean_and_noisy_statistics[condition == "IP"]

    @cached_property
    def _clean_and_noisy_statistics(self) -> list[FeatureStatistics]:
        return [FeatureStatistics.of(self._features(self.splits.train, c)) for c in (CLEAN, "IP")]

    def _texts(self, condition: str) -> Floats:
        return self._embeddings.get(condition, self._embeddings[CLEAN])

    @cached_property
    def _embeddings(self) -> dict[str, Floats]:
        embeddings = {CLEAN: self.teacher.text.encode(self.concepts)}
        for name, perturbation in CONDITIONS.items():
            if perturbation.kind == "wp1":
                reworded = swap_words(self.concepts, perturbation.amount, self.seed)
                embeddings[name] = self.teacher.text.encode(reworded)
            elif perturbation.kind == "wp2":
                embeddings[name] = jitter(embeddings[CLEAN], perturbation.amount, self.seed)
        return embeddings

    def _seed_for(self, condition: str) -> int:
        return self.seed + RETRAINING_SEEDS * (condition != CLEAN)


def fitting_settings(preset: Preset) -> dict[str, Any]:
    """What the fits depend on besides the data, as JSON holds it."""
    settings = {
        "presence_cutoff": preset.presence_cutoff,
        "interpretability_cutoff": INTERPRETABILITY_CUTOFF,
        "lambda": preset.strength,
        "head": _elastic_net(preset),
        "projection": {"steps": label_free.STEPS, "learning_rate": label_free.LEARNING_RATE},
        "fvlc": _fvlc_settings((1, 2, 3, 4)),
        "perturbations": {name: condition.description for name, condition in CONDITIONS.items()},
    }
    return msgspec.json.decode(msgspec.json.encode(settings), type=dict[str, Any])


def _elastic_net(preset: Preset) -> ElasticNet:
    return ElasticNet(preset.strength, non_negative=False)


def _fvlc_settings(losses: Losses) -> FvlcSettings:
    return replace(FvlcSettings.using(losses), steps=STEPS, learning_rate=LEARNING_RATE)


def _check_left(kept: Mask, stage: str) -> None:
    if kept.sum() < 2:
        raise FvlcError(
            f"The {stage} left {kept.sum()} concepts. Use more photos or other concepts."
        )
