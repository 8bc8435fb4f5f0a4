"""Concept embedding models (Espinosa Zarlenga et al., NeurIPS 2022), on frozen features."""

from collections.abc import Collection, Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fvlc_core.arrays import Floats
from fvlc_core.config import Options
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.encoders.samples import Samples
from fvlc_core.models.layers import (
    ConceptEmbeddings,
    EmbeddingResidual,
    Head,
    as_array,
    as_tensor,
    embedding_gains,
    mix,
)
from fvlc_core.progress import track
from fvlc_core.training.calibration import REFERENCE_PHOTOS, Fitted
from fvlc_core.training.methods import Method
from fvlc_core.training.splits import Splits
from fvlc_core.training.supervision import ConceptTargets

SHARED_SIZE, BATCH, LEARNING_RATE, DECAY = 128, 128, 3e-3, 1.0
MAX_NOISE = 2


def fit_cem(splits: Splits, labels: ConceptLabels, options: Options) -> Fitted:
    """CEM (Espinosa Zarlenga et al., NeurIPS 2022).

    Each concept has embeddings c+ and c-, and the probability p = sigmoid(s . [c+, c-] + b). The
    head reads p c+ + (1 - p) c-. RandInt sets a share of the p to their labels during training.
    With `swapped=0` that is all, as published.
    """
    [fitted] = cem_after([options.cem_steps], splits, labels, options)
    return fitted


def cem_after(
    steps: Collection[int], splits: Splits, labels: ConceptLabels, options: Options
) -> Iterator[Fitted]:
    """The model as it is after each of these steps of one training."""
    train, rng = splits.train, torch.Generator().manual_seed(options.seed)
    device, whitening = train.encoder.device, _whitening(train)
    inputs = (train.features - train.features.mean(axis=0)) @ whitening
    whole = ConceptTargets.of(train, inputs, labels, splits)
    layer, readout = (part.to(device) for part in _drawn(whole, options.embedding_size, rng))
    assert isinstance(layer, ConceptEmbeddings) and isinstance(readout, nn.Linear)
    parameters = [*layer.parameters(), *readout.parameters()]
    optimiser = torch.optim.AdamW(parameters, weight_decay=DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, LEARNING_RATE, options.cem_steps, pct_start=0.1
    )
    # The network has far more weights than a small set has photos, and noise stands in for more.
    noise = min(MAX_NOISE, 3 * (inputs.shape[1] / len(inputs)) ** 0.5)
    weight = options.cem_alpha / len(labels.concepts)
    for step in track(range(1, options.cem_steps + 1), "Fitting the embeddings", "step"):
        rows = torch.randint(len(inputs), [BATCH], generator=rng)
        batch = ConceptTargets(*(part[rows] for part in vars(whole).values()))
        noisy = batch.inputs + noise * torch.randn(batch.inputs.shape, generator=rng).to(device)
        intervened = torch.rand(batch.concepts.shape, generator=rng).to(device) < options.randint
        concept_logits = layer.logits(embeddings := layer.embeddings(noisy))
        known = intervened & ~batch.concepts.isnan()
        probabilities = torch.where(known, batch.concepts, concept_logits.sigmoid())
        logits = readout(mix(embeddings, probabilities).flatten(1))
        loss = cross_entropy(logits, batch.targets) + weight * batch.loss(concept_logits)
        if options.swapped:
            loss = loss + options.swapped * _swapped_loss(readout, embeddings, batch)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step in steps:
            yield _fitted(layer, readout, whitening, train, labels)


def _swapped_loss(readout: nn.Linear, embeddings: Tensor, batch: ConceptTargets) -> Tensor:
    """Each photo, with the next one's concepts in place of its own, is to get that one's class.

    RandInt only ever agrees with a photo's embeddings. So on few photos the head learns to read
    the class from them, and then no correction moves it.
    """
    concepts, targets = batch.concepts.roll(1, 0), batch.targets.roll(1, 0)
    differs = ((concepts - batch.concepts).abs() >= 0.5).any(dim=1, keepdim=True)
    logits = readout(mix(embeddings, concepts.nan_to_num(0.5)).flatten(1))
    return cross_entropy(logits, targets * differs)


def _drawn(
    photos: ConceptTargets, size: int, rng: torch.Generator
) -> tuple[ConceptEmbeddings, nn.Linear]:
    """Initial weights as torch draws them, but from the run's own generator."""

    def drawn(*shape: int, inputs: int) -> Tensor:
        values: Tensor = (2 * torch.rand(shape, generator=rng) - 1) / inputs**0.5
        return values

    features, concepts, classes = (part.shape[1] for part in vars(photos).values())
    layer = ConceptEmbeddings(
        shared=drawn(SHARED_SIZE, features, inputs=features),
        generator=drawn(concepts * 2 * size, SHARED_SIZE, inputs=SHARED_SIZE),
        generator_bias=drawn(concepts, 2 * size, inputs=SHARED_SIZE),
        scorer=drawn(2 * size, inputs=2 * size),
        scorer_bias=drawn(1, inputs=2 * size),
        mean=torch.zeros(features),
    )
    width = concepts * size
    return layer, Head(drawn(classes, width, inputs=width), drawn(classes, inputs=width))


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


@torch.no_grad()
def _fitted(
    trained: ConceptEmbeddings,
    readout: nn.Linear,
    whitening: Floats,
    train: Samples,
    labels: ConceptLabels,
) -> Fitted:
    """The head is what the readout does with the training photos' mean embeddings."""
    # In half precision, which is all that is stored.
    state = {name: values.cpu().half().float() for name, values in trained.state_dict().items()}
    weight = readout.weight.cpu().half().float().unflatten(1, (len(labels.concepts), -1))
    layer = ConceptEmbeddings(**state).replace(
        shared=as_array(trained.shared) @ whitening.T, mean=train.features.mean(axis=0)
    )
    mean = layer.embeddings(as_tensor(train.drawn(REFERENCE_PHOTOS, "usual").features)).mean(dim=0)
    offsets = (weight * mix(mean, torch.zeros(len(mean)))).sum(dim=(1, 2))
    head = Head(embedding_gains(weight, mean), readout.bias.cpu() + offsets)
    return Fitted(labels.concepts, layer, head, EmbeddingResidual(weight, mean))


METHODS = {
    "cem": Method(
        "CEM",
        "Each concept is an embedding, which carries more than its label does.",
        fit_cem,
        learns_from=("labels",),
        groups=("CEM",),
    )
}
