"""Fitting heads: a sparse one on activations, by elastic net, and a linear probe on features."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, embedding_bag, linear

from fvlc_core.arrays import Floats, Indices, Mask
from fvlc_core.concepts.cav import minimise
from fvlc_core.encoders.devices import fast_kernels
from fvlc_core.encoders.samples import Samples
from fvlc_core.models.layers import ConceptLayer, Head, Projection, as_array, infer
from fvlc_core.progress import track
from fvlc_core.stability.metrics import balanced_accuracy

LEARNING_RATE, BETAS, EPSILON = 0.05, (0.9, 0.99), 1e-8  # Adam's.

RIDGES = np.geomspace(1, 1e-4, 9)


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Where a matrix is not zero. Of the millions of weights of 1,000 classes, thousands are."""

    rows: Tensor
    columns: Tensor
    starts: Tensor  # Of each row, in the two above.

    @classmethod
    def where(cls, matrix: Tensor) -> SparseRows:
        rows, columns = matrix.nonzero(as_tuple=True)
        sizes = matrix.count_nonzero(dim=1)
        return cls(rows, columns, sizes.cumsum(0) - sizes)

    def product(self, values: Tensor, dense: Tensor) -> Tensor:
        """The matrix that has `values` in these places, times `dense`."""
        return embedding_bag(
            self.columns, dense.contiguous(), self.starts, mode="sum", per_sample_weights=values
        )


@dataclass(frozen=True)
class ElasticNet:
    """Cross-entropy + strength * (l1_ratio * |W|_1 + (1 - l1_ratio) / 2 * |W|^2)."""

    strength: float = 0.0007
    l1_ratio: float = 0.99
    non_negative: bool = True
    max_steps: int = 2000
    tolerance: float = 1e-5
    # If given, it takes all its steps, and ends near the optimum with some more small weights.
    batch_size: int | None = None

    def penalty(self, weights: Tensor) -> float:
        mixed = self.l1_ratio * weights.abs() + (1 - self.l1_ratio) / 2 * weights.square()
        return self.strength * float(mixed.sum())

    def shrink(self, weights: Tensor, step: float | Tensor) -> Tensor:
        """The penalty's proximal operator."""
        size = weights if self.non_negative else weights.abs()
        kept = (size - step * self.strength * self.l1_ratio).clamp(min=0)
        return weights.sign() * kept / (1 + step * self.strength * (1 - self.l1_ratio))


def targets_for(labels: Indices, classes: int, balanced: bool = False) -> Floats:
    """One-hot rows. If balanced, they are scaled so that every class present weighs the same."""
    counts = np.bincount(labels, minlength=classes)
    weights = len(labels) / np.count_nonzero(counts) / counts[labels] if balanced else 1
    return np.asarray((np.eye(classes, dtype=np.float32)[labels].T * weights).T, np.float32)


class Factored(NamedTuple):
    """Activations that are `inputs @ weights.T`. A step's cost then hardly grows with concepts."""

    inputs: Floats
    weights: Floats


def activations_of(layer: ConceptLayer, features: Floats) -> Floats | Factored:
    """In whichever form the solver is faster on."""
    if type(layer) is not Projection or len(layer.directions) < features.shape[1]:
        return infer(layer, features)
    centred = features - as_array(layer.mean).astype(np.float32)
    return Factored(centred, as_array(layer.directions * layer.scale[:, None]))


def fit_head(
    activations: Floats | Factored,
    targets: Floats,
    allowed: Mask,
    net: ElasticNet,
    device: torch.device,
) -> Head:
    """Fit a head to `targets`: for each photo, a distribution over classes times its weight.

    A class may only use the concepts that `allowed` marks.
    """

    def tensor(array: Floats | Mask) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=device).contiguous()

    if isinstance(activations, Factored):
        inputs, projection = map(tensor, activations)
    else:
        inputs, projection = tensor(activations), None
    solve = _proximal_adam if net.batch_size else _fista
    fitted = solve(inputs, projection, tensor(targets), tensor(allowed), net).cpu()
    return Head(fitted[:, :-1].contiguous(), fitted[:, -1].contiguous())


def _times(rows: Tensor, others: Tensor | None) -> Tensor:
    return rows if others is None else linear(rows, others)


def _fista(
    inputs: Tensor, projection: Tensor | None, targets: Tensor, mask: Tensor, net: ElasticNet
) -> Tensor:
    """Steps backtrack (Beck and Teboulle 2009), and momentum restarts when it points uphill
    (O'Donoghue and Candes 2015)."""
    device, wanted = inputs.device, targets.T.contiguous()
    weights = wanted.sum(dim=0)
    columns = inputs.T.contiguous()
    projection_columns = None if projection is None else projection.T.contiguous()

    # The bias is the last column. Results are classes x photos.
    def logits_of(head: Tensor) -> Tensor:
        with fast_kernels(device):
            logits = linear(_times(head[:, :-1].contiguous(), projection_columns), inputs)
        return logits.add_(head[:, -1:])

    def cross_entropy(logs: Tensor) -> float:
        return -float((wanted * logs).sum()) / len(inputs)

    def gradient(logs: Tensor) -> Tensor:
        errors = logs.exp().mul_(weights).sub_(wanted)
        with fast_kernels(device):
            slope = _times(linear(errors, columns), projection) * mask
        return torch.column_stack([slope, errors.sum(dim=1)]) / len(inputs)

    head = ahead = torch.zeros(len(mask), mask.shape[1] + 1, device=device)
    step, age, objectives = 1.0, 0, []
    for _ in track(range(net.max_steps), "Fitting the head", "step"):
        logs = logits_of(ahead).log_softmax(dim=0)
        loss, slope = cross_entropy(logs), gradient(logs)
        step *= 1.1
        while True:
            new = ahead - step * slope
            new[:, :-1] = net.shrink(new[:, :-1], step)
            move, new_loss = new - ahead, cross_entropy(logits_of(new).log_softmax(dim=0))
            bound = loss + float((slope * move + move.square() / (2 * step)).sum())
            if new_loss <= bound + 1e-6 * loss:  # The slack is for float32's rounding.
                break
            step /= 2
        age = 0 if (move * (new - head)).sum() < 0 else age + 1
        head, ahead = new, new + age / (age + 3) * (new - head)
        objectives.append(new_loss + net.penalty(head[:, :-1]))
        recent = objectives[-20:]
        if len(recent) == 20 and max(recent) - min(recent) <= net.tolerance * recent[-1]:
            break
    return head


def _proximal_adam(
    inputs: Tensor, projection: Tensor | None, targets: Tensor, mask: Tensor, net: ElasticNet
) -> Tensor:
    """A step reads one batch and the allowed weights, where FISTA's reads all of both."""
    allowed, rng = SparseRows.where(mask), torch.Generator().manual_seed(0)
    weights = inputs.new_zeros(len(allowed.columns), requires_grad=True)
    bias = inputs.new_zeros(len(mask), requires_grad=True)
    optimiser = torch.optim.Adam([weights, bias], LEARNING_RATE, BETAS, EPSILON)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, net.max_steps)
    for step in track(range(1, net.max_steps + 1), "Fitting the head", "step"):
        batch = torch.randperm(len(inputs), generator=rng)[: net.batch_size]
        if projection is None:
            logits = allowed.product(weights, inputs[batch].T).T + bias
        else:
            logits = linear(inputs[batch], allowed.product(weights, projection), bias)
        loss = torch.nn.functional.cross_entropy(logits, targets[batch])
        weights.grad, bias.grad = torch.autograd.grad(loss, [weights, bias])
        optimiser.step()
        with torch.no_grad():
            # The penalty takes the step that Adam has just taken for each weight.
            moment = optimiser.state[weights]["exp_avg_sq"] / (1 - BETAS[1] ** step)
            steps = schedule.get_last_lr()[0] / (moment.sqrt() + EPSILON)
            weights.copy_(net.shrink(weights, steps))
        schedule.step()
    dense = torch.zeros_like(mask).index_put((allowed.rows, allowed.columns), weights)
    return torch.column_stack([dense, bias]).detach()


def fit_probe(
    train: Samples,
    validation: Samples,
    classes: int,
    balanced: bool = False,
    on_top_of: Callable[[Floats], Floats] = lambda features: np.zeros(()),
) -> Head:
    """Logistic regression on the features, with the ridge that does best on `validation`.

    Its logits are added to those that `on_top_of` gives for the same features.
    """
    features = train.features
    mean, std = features.mean(axis=0), features.std(axis=0).clip(min=1e-6)
    inputs, targets, offsets = (
        torch.tensor(array, dtype=torch.float32, device=train.encoder.device)
        for array in (
            (features - mean) / std,
            targets_for(train.labels, classes, balanced),
            on_top_of(features),
        )
    )
    weights, bias = inputs.new_zeros(classes, len(mean)), inputs.new_zeros(classes)

    def loss(ridge: float) -> Tensor:
        fit = cross_entropy(inputs @ weights.T + bias + offsets, targets)
        return fit + ridge / 2 * weights.square().sum()

    heads = []
    for ridge in track(list(RIDGES), "Fitting a linear probe", "fit"):
        minimise(partial(loss, ridge), [weights, bias])  # Each fit starts from the last.
        scaled = weights.cpu().numpy() / std
        heads.append(Head(scaled, bias.cpu().numpy() - scaled @ mean))

    def score(head: Head) -> float:
        features, labels = validation.features, validation.labels
        predicted = (infer(head, features) + on_top_of(features)).argmax(axis=1)
        return float(
            balanced_accuracy(predicted, labels) if balanced else (predicted == labels).mean()
        )

    return max(heads, key=score)
