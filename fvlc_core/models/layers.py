"""The parts after the encoder: concept layers, the head and residuals, as torch modules."""

from collections.abc import Mapping
from dataclasses import dataclass
from inspect import signature
from typing import Any, ClassVar, Self

import numpy as np
import scipy
import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, linear

from fvlc_core.arrays import Floats, Indices, Mask, top_indices, top_mask, unit_rows
from fvlc_core.encoders.encoder import Reads, checksum
from fvlc_core.errors import FvlcError

type Values = Floats | Tensor

# Keeps a concept that never varied in training from dividing by zero.
MIN_VARIANCE = 1e-8
LEAK = 0.01

PART_TYPES: dict[str, type[Part]] = {}


def as_tensor(values: Values) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach()
    return torch.from_numpy(np.array(values, np.float32))


def as_array(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().double().numpy()


def infer(module: nn.Module, *arrays: Floats) -> Floats:
    """A module's output for arrays, without gradients."""
    with torch.no_grad():
        return as_array(module(*(tensor_for(module, array) for array in arrays)))


def tensor_for(module: nn.Module, array: Floats) -> Tensor:
    """On the module's device, and of its type."""
    like = next(module.parameters(), next(module.buffers(), torch.zeros(())))
    return as_tensor(array).to(like)


@dataclass(frozen=True, eq=False)
class FeatureStatistics:
    """Enough about the training photos to standardise any linear function of their features."""

    mean: Floats
    covariance: Floats

    @classmethod
    def of(cls, features: Floats) -> FeatureStatistics:
        covariance = np.atleast_2d(np.cov(features, rowvar=False, bias=True))
        return cls(features.mean(axis=0, dtype=float), covariance.astype(np.float32))

    def along(self, basis: Floats) -> FeatureStatistics:
        """Those of `features @ basis.T`."""
        basis = basis.astype(float)
        covariance = basis @ self.covariance @ basis.T
        return FeatureStatistics(basis @ self.mean, covariance.astype(np.float32))

    def distance(self, pooled: Floats) -> Floats:
        """The squared distance from the mean, where that of the training photos averages 1."""
        squared = np.square(pooled - self.mean).sum(axis=-1)
        return np.asarray(squared / (self.covariance.trace() + 1e-12))


def deviations(directions: Values, covariance: Values) -> Tensor:
    """The standard deviation of the features along each direction."""
    rows = as_tensor(directions)
    return (rows @ as_tensor(covariance).to(rows) * rows).sum(dim=-1).clamp(min=MIN_VARIANCE).sqrt()


class Part(nn.Module):
    """A module that a checkpoint can store: `class Mine(ConceptLayer, name="mine")`.

    It is stored as that name, its `settings` and its state. To rebuild it, its constructor gets the
    settings and any of the state's tensors that it names, and then the whole state is loaded.
    """

    type_name: ClassVar[str] = ""

    def __init_subclass__(cls, name: str = "") -> None:
        cls.type_name = name
        if name:
            PART_TYPES[name] = cls

    @property
    def settings(self) -> dict[str, Any]:
        """The constructor's other arguments, as JSON can hold them."""
        return {}

    @classmethod
    def restore(cls, state: Mapping[str, Tensor], settings: Mapping[str, Any]) -> Self:
        named = {name: state[name] for name in signature(cls).parameters if name in state}
        part = cls(**named, **settings)
        part.load_state_dict(state, assign=True)
        return part.eval()

    def replace(self, **tensors: Values) -> Self:
        """With these tensors changed. It shares the others."""
        state = self.state_dict()
        changed = {name: as_tensor(values).to(state[name]) for name, values in tensors.items()}
        return self.restore(state | changed, self.settings)

    def hold(self, parameters: Mapping[str, Values], **buffers: Values) -> None:
        for name, values in parameters.items():
            self.register_parameter(name, nn.Parameter(as_tensor(values)))
        for name, values in buffers.items():
            self.register_buffer(name, as_tensor(values))


class ConceptLayer(Part):
    """Any function from rows of the features that it `reads` to photos x concepts.

    A layer that reads patches can first `summarise` them, so that data sets fit in memory.
    """

    reads: Reads = "pooled"
    gives_probabilities = False  # If not, activations are in standard deviations from the mean.

    def summarise(self, features: Tensor) -> Tensor:
        """What `forward` takes. A summary that is one row begins with the pooled features."""
        return features

    @torch.no_grad()
    def summaries(self, features: Floats) -> Floats:
        return self.summarise(tensor_for(self, features)).float().cpu().numpy()

    @property
    def checksum(self) -> str:
        return f"{type(self).__name__} {self.settings} {checksum(self)}"

    def feature_spread(self, statistics: FeatureStatistics) -> Floats:
        """The standard deviation of each feature that it reads."""
        return np.asarray(np.sqrt(statistics.covariance.diagonal()))

    def for_directions(self, directions: Values, statistics: FeatureStatistics) -> ConceptLayer:
        """A layer for other concepts. Nothing that was learned for its own carries over."""
        return Projection.along(directions, statistics)


class Projection(ConceptLayer, name="projection"):
    """The features along each concept's direction, standardised over the training photos."""

    directions: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, directions: Values, mean: Values, scale: Values) -> None:
        super().__init__()
        self.hold({"directions": directions}, mean=mean, scale=scale)

    @staticmethod
    def along(directions: Values, statistics: FeatureStatistics) -> Projection:
        scale = 1 / deviations(directions, statistics.covariance)
        return Projection(directions, statistics.mean, scale)

    def forward(self, features: Tensor) -> Tensor:
        return linear(features - self.mean, self.directions) * self.scale

    def deviations(self, directions: Tensor, statistics: FeatureStatistics) -> Tensor:
        """What `scale` undoes."""
        return deviations(directions, statistics.covariance)

    def shifted(self, shift: Floats, statistics: FeatureStatistics) -> Self:
        """With each direction moved, and standardised anew."""
        moved = self.directions.detach() + tensor_for(self, shift)
        before, after = (self.deviations(rows, statistics) for rows in (self.directions, moved))
        return self.replace(directions=moved, scale=self.scale * before / after)

    def only(self, concepts: list[int]) -> Self:
        return self.replace(directions=self.directions[concepts], scale=self.scale[..., concepts])


class FilteredProjection(Projection):
    """FVLC+: a light filter for the concepts that stand out in a photo, a firm one for the rest.

    `scale` has a row for each filter.
    """

    threshold: Tensor
    spread: Tensor

    @property
    def settings(self) -> dict[str, Any]:
        return {"reads": self.reads}

    def filtered(self, features: Tensor) -> Tensor:
        """Both filters x photos x the pooled features, centred."""
        raise NotImplementedError

    def forward(self, features: Tensor) -> Tensor:
        light, firm = linear(self.filtered(features), self.directions) * self.scale[:, None]
        return blend(light, firm, self.threshold)

    def feature_spread(self, statistics: FeatureStatistics) -> Floats:
        return as_array(self.spread)

    def for_directions(self, directions: Values, statistics: FeatureStatistics) -> Self:
        rows = as_tensor(directions).to(self.directions)
        return self.replace(directions=rows, scale=1 / self.deviations(rows, statistics))


def blend(light: Tensor, firm: Tensor, threshold: Tensor) -> Tensor:
    """All `light` from the threshold up, and all `firm` from two standard deviations under it."""
    return firm.lerp(light, (1 + (light - threshold) / 2).clamp(0, 1))


class WienerProjection(FilteredProjection, name="wiener"):
    """Splits the features into components, and damps those that perturbations move.

    At shrinkage m, a component with noise-to-signal ratio r keeps 1 / (1 + m r) of itself.
    """

    basis: Tensor  # Components x the features read.
    loadings: Tensor  # Components x the pooled features.
    noise_to_signal: Tensor
    shrinkage: Tensor  # The light filter's, then the firm one's.
    covariance: Tensor  # Of the components, as is `mean`.

    def __init__(
        self,
        directions: Values,
        mean: Values,
        scale: Values,
        basis: Values,
        loadings: Values,
        noise_to_signal: Values,
        shrinkage: Values,
        covariance: Values,
        threshold: Values,
        spread: Values,
        reads: Reads,
    ) -> None:
        super().__init__(directions, mean, scale)
        self.reads = reads
        self.hold({}, basis=basis, loadings=loadings, noise_to_signal=noise_to_signal)
        self.hold(
            {}, shrinkage=shrinkage, covariance=covariance, threshold=threshold, spread=spread
        )

    @classmethod
    def unfiltered(
        cls,
        directions: Floats,
        basis: Floats,
        loadings: Floats,
        noise_to_signal: Floats,
        components: FeatureStatistics,
        spread: Floats,
        reads: Reads,
    ) -> WienerProjection:
        """Not yet standardised: `at_shrinkage` does that."""
        return cls(
            directions,
            components.mean,
            scale=torch.ones(2, len(directions)),
            basis=basis,
            loadings=loadings,
            noise_to_signal=noise_to_signal,
            shrinkage=torch.zeros(2),
            covariance=components.covariance,
            threshold=torch.zeros(()),
            spread=spread,
            reads=reads,
        )

    @property
    def gains(self) -> Tensor:
        return 1 / (1 + self.shrinkage[:, None] * self.noise_to_signal)

    def filtered(self, features: Tensor) -> Tensor:
        components = linear(features, self.basis) - self.mean
        return components * self.gains[:, None] @ self.loadings

    def deviations(self, directions: Tensor, statistics: FeatureStatistics | None) -> Tensor:
        loaded = linear(directions.detach(), self.loadings)
        return deviations(loaded * self.gains[:, None], self.covariance)

    def single(self, shrinkage: float) -> Projection:
        """One filter for every concept, as a projection of `features @ basis.T`."""
        loaded = linear(self.directions.detach(), self.loadings)
        damped = loaded / (1 + shrinkage * self.noise_to_signal)
        return Projection(damped, self.mean, 1 / deviations(damped, self.covariance))

    def at_shrinkage(self, light: float, firm: float) -> Self:
        layer = self.replace(shrinkage=torch.tensor([light, firm]))
        return layer.replace(scale=1 / layer.deviations(self.directions, None))


class FixedWienerProjection(FilteredProjection, name="fixed-wiener"):
    """FVLC+ in an export: only what its two filters do within the span of its directions.

    The part of a new word that lies outside that span is damped by each filter's average gain.
    """

    filters: Tensor  # Both filters x the pooled features x the features read.

    def __init__(
        self,
        directions: Values,
        mean: Values,
        scale: Values,
        filters: Values,
        threshold: Values,
        spread: Values,
        reads: Reads,
    ) -> None:
        super().__init__(directions, mean, scale)
        self.reads = reads
        self.hold({}, filters=filters, threshold=threshold, spread=spread)

    def filtered(self, features: Tensor) -> Tensor:
        return features @ self.filters.mT - self.mean[:, None]

    def deviations(self, directions: Tensor, statistics: FeatureStatistics) -> Tensor:
        return super().deviations(directions, statistics).expand(2, -1)


class PatchProjection(ConceptLayer, name="patch-projection"):
    """Scores every patch along each direction, and averages the best few."""

    reads: Reads = "patches"
    directions: Tensor
    mean: Tensor  # Of each concept's score.
    scale: Tensor

    def __init__(self, directions: Values, mean: Values, scale: Values, best: int = 3) -> None:
        super().__init__()
        self.hold({"directions": directions}, mean=mean, scale=scale)
        self.best = best

    @property
    def settings(self) -> dict[str, Any]:
        return {"best": self.best}

    @classmethod
    def standardised(cls, directions: Values, features: Floats, best: int = 3) -> PatchProjection:
        """Over these photos' features."""
        scores = infer(cls(directions, torch.zeros(()), torch.ones(()), best), features)
        variances = scores.var(axis=0).clip(min=MIN_VARIANCE)
        return cls(directions, scores.mean(axis=0), 1 / np.sqrt(variances), best)

    def forward(self, features: Tensor) -> Tensor:
        scores = linear(features[:, 1:], self.directions)
        best = scores.topk(min(self.best, scores.shape[1]), dim=1).values
        return (best.mean(dim=1) - self.mean) * self.scale


class Logistic(ConceptLayer, name="logistic"):
    """A supervised CBM's (Koh et al. 2020): a logistic regression for each concept."""

    gives_probabilities = True
    weight: Tensor
    bias: Tensor
    mean: Tensor

    def __init__(self, weight: Values, bias: Values, mean: Values) -> None:
        super().__init__()
        self.hold({"weight": weight, "bias": bias}, mean=mean)

    def logits(self, features: Tensor) -> Tensor:
        return linear(features - self.mean, self.weight, self.bias)

    def forward(self, features: Tensor) -> Tensor:
        return self.logits(features).sigmoid()


class ConceptEmbeddings(ConceptLayer, name="embeddings"):
    """A CEM's (Espinosa Zarlenga et al. 2022): a present and an absent embedding a concept."""

    gives_probabilities = True
    shared: Tensor  # A layer that all concepts share.
    generator: Tensor  # A row for each number of each embedding.
    generator_bias: Tensor  # Concepts x both embeddings, the present one first.
    scorer: Tensor  # One for all concepts.
    scorer_bias: Tensor
    mean: Tensor

    def __init__(
        self,
        shared: Values,
        generator: Values,
        generator_bias: Values,
        scorer: Values,
        scorer_bias: Values,
        mean: Values,
    ) -> None:
        super().__init__()
        self.hold({"shared": shared, "generator": generator, "generator_bias": generator_bias})
        self.hold({"scorer": scorer, "scorer_bias": scorer_bias}, mean=mean)

    def embeddings(self, features: Tensor) -> Tensor:
        flat = linear(linear(features - self.mean, self.shared), self.generator)
        return leaky_relu(flat.unflatten(-1, self.generator_bias.shape) + self.generator_bias, LEAK)

    def logits(self, embeddings: Tensor) -> Tensor:
        return embeddings @ self.scorer + self.scorer_bias

    def forward(self, features: Tensor) -> Tensor:
        return self.logits(self.embeddings(features)).sigmoid()


def mix(embeddings: Tensor, probabilities: Tensor) -> Tensor:
    """p x present + (1 - p) x absent, for each concept."""
    present, absent = embeddings.chunk(2, dim=-1)
    return absent + probabilities[..., None] * (present - absent)


def embedding_gains(readout: Tensor, embeddings: Tensor) -> Tensor:
    """Classes x concepts: how much a logit rises as a probability goes from 0 to 1."""
    present, absent = embeddings.chunk(2, dim=-1)
    return (readout * (present - absent)).sum(dim=-1)


class Head(nn.Linear):
    """From activations to logits. `weights` and `biases` are its parameters as read-only arrays."""

    def __init__(self, weight: Values, bias: Values) -> None:
        super().__init__(weight.shape[1], len(weight), device="meta")
        self.weight, self.bias = nn.Parameter(as_tensor(weight)), nn.Parameter(as_tensor(bias))
        self._weights: Floats = np.empty(0)

    @classmethod
    def of(cls, layer: nn.Module) -> Head:
        """With the very parameters of a linear layer, so that an optimiser still reaches them."""
        if not isinstance(layer, nn.Linear) or layer.bias is None:
            raise FvlcError("A head is a torch.nn.Linear with a bias, or no concept has a weight.")
        head = cls(layer.weight, layer.bias)
        head.weight, head.bias = layer.weight, layer.bias
        return head

    @property
    def weights(self) -> Floats:
        """Classes x concepts. Explanations share this copy, which later training leaves alone."""
        now = self.weight.detach().float().cpu().numpy()
        if not np.array_equal(now, self._weights):
            self._weights = now.copy()
            self._weights.flags.writeable = False
        return self._weights

    @property
    def biases(self) -> Floats:
        return as_array(self.bias).copy()

    @property
    def concepts_per_class(self) -> float:
        return float(np.count_nonzero(self.weights) / self.out_features)

    def at_temperature(self, temperature: float) -> Head:
        return Head(self.weight / temperature, self.bias / temperature)

    def strongest(self, count: int) -> Mask:
        """Marks each class's `count` largest weights."""
        return np.asarray(top_mask(np.abs(self.weights), count) & (self.weights != 0))

    def most_alike(self, count: int) -> Indices:
        """The classes, in order, that have most in common with the one that shares most."""
        rows = scipy.sparse.csr_array(unit_rows(self.weights))
        alike = (rows @ rows.T).toarray()
        nearest = top_indices(alike, count)
        shared = np.take_along_axis(alike, nearest, axis=1).sum(axis=1)
        return np.asarray(np.sort(nearest[shared.argmax()]))


class Residual(Part):
    """What the features add to the logits, beyond the head. It is linear in the activations."""

    weight: Tensor  # With a row for each class.

    def jacobian(self, layer: ConceptLayer, features: Tensor) -> Tensor | None:
        """For one photo, classes x concepts: what it adds to the head's weights, if anything."""
        return None

    def temperatures(self, layer: ConceptLayer, features: Tensor) -> Tensor:
        """A column of what each photo's logits are divided by, whatever is then corrected."""
        return features.new_ones(len(features), 1)

    def beside(self, head: Head, temperature: float) -> Self:
        """As it acts beside this head, at this temperature."""
        return self.replace(weight=self.weight / temperature)


class LinearResidual(Residual, name="linear-residual"):
    """PCBM-h's (Yuksekgonul et al. 2023): a second head, on the features themselves."""

    mean: Tensor

    def __init__(self, weight: Values, mean: Values) -> None:
        super().__init__()
        self.hold({"weight": weight}, mean=mean)

    def forward(self, layer: ConceptLayer, features: Tensor, activations: Tensor) -> Tensor:
        return linear(features - self.mean, self.weight)


class EmbeddingResidual(Residual, name="embedding-residual"):
    """What a photo's embeddings add to a CEM by differing from the mean ones, which the head holds.

    Its `weight` is classes x concepts x embedding size.
    """

    mean: Tensor

    def __init__(self, weight: Values, mean: Values) -> None:
        super().__init__()
        self.hold({"weight": weight}, mean=mean)

    def forward(self, layer: ConceptEmbeddings, features: Tensor, activations: Tensor) -> Tensor:
        mixed = mix(layer.embeddings(features) - self.mean, activations)
        return linear(mixed.flatten(-2), self.weight.flatten(1))

    def jacobian(self, layer: ConceptLayer, features: Tensor) -> Tensor:
        assert isinstance(layer, ConceptEmbeddings)
        return embedding_gains(self.weight, layer.embeddings(features) - self.mean)

    def beside(self, head: Head, temperature: float) -> Self:
        """A class stops reading a concept's embeddings once its weight is pruned."""
        return self.replace(weight=self.weight * (head.weight != 0)[..., None] / temperature)
