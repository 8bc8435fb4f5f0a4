"""One seed of the paper's experiment: Label-free CBM and FVLC, clean and under each condition."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy
import torch

from fvlc_core.arrays import Floats, Mask, Tensors, to_bytes
from fvlc_core.concepts.filters import peak
from fvlc_core.config import LAMBDA, Options
from fvlc_core.data.images import Preprocessing
from fvlc_core.encoders.encoder import Encoder
from fvlc_core.encoders.samples import Samples
from fvlc_core.errors import FvlcError
from fvlc_core.evaluation.report import check_free
from fvlc_core.models.layers import FeatureStatistics, Head, Projection, infer
from fvlc_core.stability.perturbations import CONDITIONS, jitter, papers_noise_for, swap_words
from fvlc_core.stability.protocol import Outcome
from fvlc_core.storage import write_whole
from fvlc_core.training.fvlc import FvlcLosses, fit_change
from fvlc_core.training.methods.label_free import (
    PROJECTION_LEARNING_RATE,
    PROJECTION_STEPS,
    Taught,
    fit_projection,
)
from fvlc_core.training.solvers import ElasticNet, activations_of, fit_head, fit_probe, targets_for
from fvlc_core.training.splits import Splits

TEACHER = "ViT-B-16:openai"
INTERPRETABILITY_CUTOFF = 0.45
PUBLISHED_CONDITIONS = ("WP1 10%", "WP2", "IP")

Pairs = tuple[tuple[float, float], ...]  # Base and FVLC, under each published condition.

SETTINGS_FILE = "settings.json"

CLEAN, NEW_SEED = "clean", "new seed only"
# Retrained FVLC starts far from its target, so it trains longer and faster than by default.
STEPS, LEARNING_RATE = 600, 3e-3
FVLC_SETTINGS = (
    *("lambdas", "k1", "k2", "delta_radius", "rho_radius"),
    *("attack_steps", "steps", "learning_rate"),
)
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
    """A run's finished fits, each in a file, and the settings that they were made with."""

    folder: Path

    @classmethod
    def of(cls, out: Path) -> Steps:
        return cls(out / "steps")

    @property
    def settings(self) -> dict[str, Any]:
        """Empty until the run has begun."""
        file = self.folder / SETTINGS_FILE
        try:
            return msgspec.json.decode(file.read_bytes(), type=dict) if file.is_file() else {}
        except msgspec.DecodeError as error:
            raise FvlcError(f"{file} is damaged. Use a new folder.") from error

    def as_begun(self, encoder: Encoder) -> Encoder:
        """With the preprocessing that the finished fits saw. Version 0.1.0 had only one crop."""
        if not self.settings:
            return encoder
        own = encoder.preprocessing
        plain = {"size": own.size, "mean": own.mean, "std": own.std}
        recorded = self.settings.get("preprocessing", {}).get(encoder.name, plain)
        return encoder.adapted(None, msgspec.convert(recorded, Preprocessing))

    def begin(self, settings: Mapping[str, object]) -> None:
        """Start in an empty folder, or go on in one that was started with the same settings."""
        out, earlier, text = self.folder.parent, self.settings, json.dumps(settings, indent=1)
        check_free(out, overwrite=bool(earlier))
        now = json.loads(text)  # Version 0.1.0 recorded fewer of them.
        if differing := [name for name in earlier if earlier[name] != now.get(name)]:
            raise FvlcError(
                f"{out} holds a run with other {' and '.join(differing)}. Use a new folder."
            )
        write_whole(self.folder / SETTINGS_FILE, text.encode())

    def once(self, name: str, fit: Callable[[], Tensors]) -> Tensors:
        file = f"{name}.safetensors"
        if not (self.folder / file).is_file():
            write_whole(self.folder / file, to_bytes(fit()))
        try:
            return safetensors.numpy.load_file(self.folder / file)
        except safetensors.SafetensorError as error:
            raise FvlcError(f"{self.folder / file} is damaged. Delete it and run again.") from error


@dataclass(frozen=True, eq=False)
class Trained:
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
        return Outcome.under(
            clean.head, self._test(clean, CLEAN), self._test(moved, condition, CLEAN)
        )

    def retrained(self, losses: Losses, condition: str) -> Outcome:
        """The model beside itself trained again, with a new seed, under the perturbation."""
        clean, again = self.model(losses, CLEAN), self.model(losses, condition)
        before, after = self._test(clean, CLEAN), self._test(again, condition, condition)
        return Outcome(before, after, (infer(clean.head, before), infer(again.head, after)))

    def probe(self) -> Head:
        splits = self.splits
        tensors = self.steps.once(
            f"{self.seed} probe",
            lambda: _packed(fit_probe(splits.train, splits.validation, len(splits.classes))),
        )
        return _unpacked(tensors, splits.train.encoder.size)

    def model(self, losses: Losses, condition: str) -> Trained:
        def fit() -> Tensors:
            fitted = self._fit_fvlc(losses, condition) if losses else self._fit_base(condition)
            return {"directions": fitted.directions, **_packed(fitted.head)}

        name = "".join(f"L{number}" for number in losses) or "base"
        tensors = self.steps.once(f"{self.seed} {name} {condition}", fit)
        return Trained(tensors["directions"], _unpacked(tensors, len(tensors["directions"])))

    @cached_property
    def kept(self) -> Mask:
        """The concepts that pass both filters on clean data. Every condition keeps to them."""
        return np.asarray(self._first_projection["kept"], bool)

    @cached_property
    def _first_projection(self) -> Tensors:
        def fit() -> Tensors:
            cutoff = self.preset.presence_cutoff
            kept = peak(self._taught(self.splits.train, CLEAN).cosines) > cutoff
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
            self._taught(samples, condition, kept)
            for samples in (self.splits.train, self.splits.validation)
        )
        size, rng = (
            train.features.shape[1],
            torch.Generator().manual_seed(self._seed_for(condition)),
        )
        start = (2 * torch.rand(int(kept.sum()), size, generator=rng) - 1) / size**0.5
        return fit_projection(train, validation, start.numpy(), self.teacher.device)

    def _fit_base(self, condition: str) -> Trained:
        directions = self._first_projection["directions"]
        if condition != CLEAN:
            directions, _ = self._project(condition, self.kept)
        features, classes = self._features(self.splits.train, condition), len(self.splits.classes)
        head = fit_head(
            activations_of(Projection.along(directions, self._statistics(condition)), features),
            targets_for(self.splits.train.labels, classes),
            np.ones((classes, len(directions)), bool),
            _elastic_net(self.preset),
            self.teacher.device,
        )
        return Trained(directions, head)

    def _fit_fvlc(self, losses: Losses, condition: str) -> Trained:
        """It starts from the condition's base model, and is held to the clean one and its head."""
        base, start = self.model((), CLEAN), self.model((), condition)
        features = self._features(self.splits.train, condition)
        statistics = self._statistics(condition)
        options = _fvlc_options(losses)
        change = fit_change(
            FvlcLosses(base.directions, statistics, base.head, options, self.teacher.device),
            features - statistics.mean,
            self._seed_for(condition),
            start.directions - base.directions,
        )
        return Trained(base.directions + change, base.head)

    def _test(self, model: Trained, condition: str, trained_under: str = CLEAN) -> Floats:
        layer = Projection.along(model.directions, self._statistics(trained_under))
        return infer(layer, self._features(self.splits.test, condition))

    def _taught(self, samples: Samples, condition: str, kept: Mask | slice = slice(None)) -> Taught:
        taught = samples.read("pooled", self.teacher)
        return Taught(self._features(samples, condition), taught @ self._texts(condition)[kept].T)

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
    """What the fits depend on besides the data."""
    options = _fvlc_options((1, 2, 3, 4))
    return {
        "presence_cutoff": preset.presence_cutoff,
        "interpretability_cutoff": INTERPRETABILITY_CUTOFF,
        "lambda": preset.strength,
        "head": asdict(_elastic_net(preset)),
        "projection": {"steps": PROJECTION_STEPS, "learning_rate": PROJECTION_LEARNING_RATE},
        "fvlc": {name: getattr(options, name) for name in FVLC_SETTINGS},
        "perturbations": {name: condition.description for name, condition in CONDITIONS.items()},
    }


def _elastic_net(preset: Preset) -> ElasticNet:
    return ElasticNet(preset.strength, non_negative=False)


def _fvlc_options(losses: Losses) -> Options:
    lambdas = {f"lambda{number}": LAMBDA if number in losses else 0.0 for number in (1, 2, 3, 4)}
    return msgspec.structs.replace(Options(steps=STEPS, learning_rate=LEARNING_RATE), **lambdas)


def _packed(head: Head) -> Tensors:
    used = head.weights != 0
    indices = np.argwhere(used).astype(np.int32)
    return {"indices": indices, "values": head.weights[used], "bias": head.biases}


def _unpacked(tensors: Tensors, inputs: int) -> Head:
    weights = np.zeros((len(tensors["bias"]), inputs))
    weights[tuple(tensors["indices"].T)] = tensors["values"]
    return Head(weights, tensors["bias"])


def _check_left(kept: Mask, stage: str) -> None:
    if kept.sum() < 2:
        raise FvlcError(
            f"The {stage} left {kept.sum()} of the {len(kept)} concepts. "
            "Use more photos or other concepts."
        )
