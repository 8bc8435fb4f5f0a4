"""Concept embedding models (Espinosa Zarlenga et al., NeurIPS 2022), on frozen features."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fvlc_core.arrays import Floats
from fvlc_core.config import Options
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.encoders.samples import Samples
from fvlc_core.models.checkpoint import Checkpoint
from fvlc_core.models.layers import ConceptMap, EmbeddingMap, Embeddings, Head, gains, mix
from fvlc_core.progress import track
from fvlc_core.training.calibration import MARKED_PHOTOS, Parts, package
from fvlc_core.training.methods import Method
from fvlc_core.training.splits import ConceptTargets, Splits, array_of

SHARED_SIZE, BATCH, LEARNING_RATE, DECAY = 128, 128, 3e-3, 1.0
MAX_NOISE = 2


class Network:
    def __init__(self, lessons: ConceptTargets, size: int, rng: torch.Generator) -> None:
        def drawn(*shape: int, inputs: int) -> Tensor:
            values: Tensor = (2 * torch.rand(shape, generator=rng) - 1) / inputs**0.5
            return values.to(lessons.inputs).requires_grad_()

        features, concepts, classes = (
            part.shape[1] for part in (lessons.inputs, lessons.concepts, lessons.targets)
        )
        self.shared = drawn(SHARED_SIZE, features, inputs=features)
        self.generator = drawn(concepts * 2 * size, SHARED_SIZE, inputs=SHARED_SIZE)
        self.generator_bias = drawn(concepts, 2 * size, inputs=SHARED_SIZE)
        self.scorer, self.scorer_bias = drawn(2 * size, inputs=2 * size), drawn(1, inputs=2 * size)
        self.readout = drawn(classes, concepts, size, inputs=concepts * size)
        self.bias = drawn(classes, inputs=concepts * size)

    @property
    def layers(self) -> tuple[Any, ...]:
        """Between the shared one and the readout, as `EmbeddingMap` takes them."""
        return self.generator, self.generator_bias, self.scorer, self.scorer_bias

    def __call__(self, inputs: Any, corrections: Tensor) -> tuple[Tensor, Tensor]:
        """The concepts' logits, and the classes' after the corrections that are not NaN."""
        shared: Any = self.shared
        concept_map: Any = EmbeddingMap(ConceptMap(shared, inputs.new_zeros(())), *self.layers)
        scores = concept_map.scores(embeddings := concept_map.embeddings(inputs))
        used: Any = torch.where(corrections.isnan(), scores.sigmoid(), corrections)
        mixed: Any = mix(embeddings, used)
        return scores, mixed.flatten(1) @ self.readout.flatten(1).T + self.bias


def train_cem(splits: Splits, labels: ConceptLabels, options: Options) -> Checkpoint:
    [checkpoint] = cem_after([options.cem_steps], splits, labels, options)
    return checkpoint


def cem_after(
    steps: Collection[int], splits: Splits, labels: ConceptLabels, options: Options
) -> Iterator[Checkpoint]:
    """The model as it is after each of these steps of one training."""
    train, rng = splits.train, torch.Generator().manual_seed(options.seed)
    whitening = _whitening(train)
    inputs = (train.features - train.features.mean(axis=0)) @ whitening
    lessons = ConceptTargets.of(train, inputs, labels, splits)
    network = Network(lessons, options.embedding_size, rng)
    optimiser = torch.optim.AdamW(vars(network).values(), weight_decay=DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, LEARNING_RATE, options.cem_steps, pct_start=0.1
    )
    # The network has far more weights than a small set has photos, and noise stands in for more.
    noise = min(MAX_NOISE, 3 * (inputs.shape[1] / len(inputs)) ** 0.5)
    device, weight = train.encoder.device, options.cem_alpha / len(labels.concepts)
    for step in track(range(1, options.cem_steps + 1), "Fitting the embeddings", "step"):
        rows = torch.randint(len(inputs), [BATCH], generator=rng)
        batch = ConceptTargets(*(part[rows] for part in vars(lessons).values()))
        noisy = batch.inputs + noise * torch.randn(batch.inputs.shape, generator=rng).to(device)
        corrected = torch.rand(batch.concepts.shape, generator=rng).to(device) < options.randint
        scores, logits = network(noisy, batch.concepts.masked_fill(~corrected, torch.nan))
        optimiser.zero_grad()
        (cross_entropy(logits, batch.targets) + weight * batch.loss(scores)).backward()
        optimiser.step()
        schedule.step()
        if step in steps:
            yield package(_parts(network, whitening, train, labels), splits, options)


def _whitening(train: Samples) -> Floats:
    """Damps the directions in which photos of one class differ, so that noise spares the rest."""
    scale = train.features.std(axis=0).clip(min=1e-6)
    scaled = (train.features - train.features.mean(axis=0)) / scale
    within = scaled.copy()
    for label in np.unique(train.labels):
        within[train.labels == label] -= scaled[train.labels == label].mean(axis=0)
    variances, axes = np.linalg.eigh(within.T @ within / len(within))
    damped = axes / np.sqrt(variances + variances.mean() + 1e-4) @ axes.T
    return np.asarray(damped / scale[:, None] / max((scaled @ damped).std(), 1e-6))


def _parts(network: Network, whitening: Floats, train: Samples, labels: ConceptLabels) -> Parts:
    """The head is what the network does with the training photos' mean embeddings."""
    shared, bias = array_of(network.shared), array_of(network.bias)
    generator, generator_bias, scorer, scorer_bias, readout = (
        array_of(part).astype(np.float16) for part in (*network.layers, network.readout)
    )
    layers = generator, generator_bias, scorer, scorer_bias
    directions = (shared @ whitening.T).astype(np.float32)
    shared_map = ConceptMap(directions, train.features.mean(axis=0))
    concept_map = EmbeddingMap(shared_map, *(layer.astype(float) for layer in layers))
    usual = concept_map.embeddings(train.drawn(MARKED_PHOTOS, "usual").features).mean(axis=0)
    offsets = (readout * mix(usual, np.zeros(len(usual)))).sum(axis=(1, 2))
    return Parts(
        labels.concepts,
        "labels",
        directions,
        Embeddings(*layers, usual, readout),
        Head(gains(readout, usual), bias + offsets),
        gives_probabilities=True,
    )


METHOD = Method(
    "CEM",
    "Each concept is an embedding, which carries more than its label does.",
    train_cem,
    learns_from=("labels",),
    groups=("CEM",),
)
