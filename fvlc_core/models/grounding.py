"""The grounded concept layer: each concept is read at a place in the photo, or is not visible.

Three things decide a concept's activation:
    what   how well the patches at its place match its words, less a rival's lead there;
    where  for an animal's part, how sure a locator is that the part shows at all;
    veto   whether the photo as a whole makes it plausible. This can only lower it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from math import isqrt
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, linear, normalize

from fvlc_core.arrays import Floats, Mask, unit_rows
from fvlc_core.concepts.parts import parse
from fvlc_core.concepts.vocabulary import embed_concepts, embed_in_context
from fvlc_core.encoders.encoder import Encoder, Reads
from fvlc_core.models.layers import (
    ConceptLayer,
    FeatureStatistics,
    LinearResidual,
    Values,
    as_array,
    tensor_for,
)

NO_PART = -1
UNREACHABLE = 30  # As a score.


class Locator(NamedTuple):
    """One hidden layer, from a patch's features to a logit for each part that may lie there."""

    parts: tuple[str, ...]
    hidden: Floats
    hidden_bias: Floats
    output: Floats
    output_bias: Floats

    @classmethod
    def of_nothing(cls, size: int) -> Locator:
        return cls((), np.zeros((1, size)), np.zeros(1), np.zeros((0, 1)), np.zeros(0))


class Ordinary(NamedTuple):
    """Where photos of all sorts lie. A concept's score means the same in any data set."""

    means: Floats  # Of their patches, then of their pooled features.
    spreads: Floats  # For each of those, the standard deviation along an average direction.


@dataclass(frozen=True)
class Thresholds:
    """Chosen on validation photos. Scores are in standard deviations over ordinary photos."""

    thing: float = 3.25  # The score from which a thing, material or setting shows.
    patches: int = 3  # How many of its best patches that score is the mean of.
    part: float = 0.5  # The same for a part's property, whose place is known already.
    locator: float = 0.0  # The locator's logit from which a part shows.
    locator_gain: float = 5.0
    rivalry: float = 1.0  # What a concept loses for each unit by which a rival leads it.
    width: float = 2.5  # The evidence that gives an activation of about three quarters.
    floor: float = 0.15  # A weaker activation is wrong too often, and counts as not visible.
    # The whole photo's score at which the veto halves a concept: for a class that lists it, for
    # its own words, and for its own words where no class lists it and no locator finds it.
    veto_by_class: float = 7.0
    veto_by_words: float = 8.0
    veto_unlisted: float = 0.0
    veto_softness: float = 1.3


class Grounded(ConceptLayer, name="grounded"):
    """Its summary of a photo is the pooled features, then each concept's evidence at its place."""

    gives_probabilities = True
    directions: Tensor  # The concepts' words, then any rivals that are no concept.
    groups: Tensor  # A number for each direction, which rivals share.
    located: Tensor  # For each concept, its part's index in `parts`.
    names: Tensor  # The directions of the classes' names, if the veto reads them.
    listed: Tensor  # Those classes x concepts.
    means: Tensor
    spreads: Tensor
    hidden: Tensor
    hidden_bias: Tensor
    output: Tensor
    output_bias: Tensor

    def __init__(
        self,
        directions: Values,
        groups: Tensor,
        located: Tensor,
        names: Values,
        listed: Tensor,
        means: Values,
        spreads: Values,
        hidden: Values,
        hidden_bias: Values,
        output: Values,
        output_bias: Values,
        parts: Sequence[str],
        thresholds: dict[str, Any],
        reads: Reads = "patches",
    ) -> None:
        super().__init__()
        self.parts, self.thresholds, self.reads = tuple(parts), Thresholds(**thresholds), reads
        self.hold({"directions": directions}, groups=groups, located=located)
        self.hold({}, names=names, listed=listed, means=means, spreads=spreads)
        self.hold({"hidden": hidden, "hidden_bias": hidden_bias})
        self.hold({"output": output, "output_bias": output_bias})

    @classmethod
    def of(
        cls,
        encoder: Encoder,
        concepts: Mapping[str, Sequence[str]],
        ordinary: Ordinary,
        locator: Locator,
        classes: tuple[Floats, Mask] | None = None,
        reads: Reads = "patches",
    ) -> Grounded:
        """`concepts` gives each with the classes that it is read in the context of.

        `classes`, for the veto: their names' directions, and the concepts that each lists.
        """
        phrases = [parse(concept, locator.parts) for concept in concepts]
        rows = [(phrase.text, phrase.group or str(n)) for n, phrase in enumerate(phrases)]
        rivals = dict.fromkeys((text, p.group) for p in phrases for text in p.rivals)
        rows += [row for row in rivals if row not in rows]
        texts, groups = zip(*rows, strict=True)
        located = [locator.parts.index(p.part) if p.part else NO_PART for p in phrases]
        names, listed = classes or (np.zeros((0, encoder.size)), np.zeros((0, len(concepts))))
        directions = unit_rows(embed_concepts(encoder, texts).astype(np.float32))
        # A part's property is read against its rivals instead.
        if plain := [row for row, phrase in enumerate(phrases) if not phrase.rivals]:
            contexts = {texts[row]: concepts[texts[row]] for row in plain}
            directions[plain] = embed_in_context(encoder, contexts)
        for group in {phrase.group for phrase in phrases if phrase.rivals}:
            # What is left of "pointed ears" without "ears" is what tells them from floppy ones.
            own = np.array(groups) == group
            directions[own] -= np.unique(directions[own], axis=0).mean(axis=0)
        return cls(
            unit_rows(directions).astype(np.float16),
            torch.tensor(np.unique(groups, return_inverse=True)[1]),
            torch.tensor(located),
            unit_rows(names).astype(np.float16),
            torch.tensor(listed, dtype=torch.bool),
            *ordinary,
            *locator[1:],
            locator.parts,
            asdict(Thresholds()),
            reads,
        )

    def for_concepts(self, encoder: Encoder, concepts: Sequence[str]) -> Grounded:
        """A layer for other concepts. They are read by their own words, and unfiltered."""
        ordinary = Ordinary(as_array(self.means), as_array(self.spreads))
        weights = self.hidden, self.hidden_bias, self.output, self.output_bias
        locator = Locator(self.parts, *map(as_array, weights))
        return self.of(encoder, dict.fromkeys(concepts, ()), ordinary, locator, reads=self.reads)

    def shifted(self, shift: Floats, statistics: FeatureStatistics) -> Grounded:
        """With each concept's direction moved."""
        directions = self.directions.detach().clone()
        directions[: len(shift)] += tensor_for(self, shift)
        return self.replace(directions=directions)

    def with_thresholds(self, **changes: Any) -> Grounded:
        thresholds = asdict(self.thresholds) | changes
        return self.restore(self.state_dict(), self.settings | {"thresholds": thresholds})

    def without_names(self) -> Grounded:
        """With a veto that reads only each concept's own words."""
        return self.replace(listed=torch.zeros_like(self.listed))

    @property
    def settings(self) -> dict[str, Any]:
        return {"parts": self.parts, "thresholds": asdict(self.thresholds), "reads": self.reads}

    def summarise(self, features: Tensor) -> Tensor:
        evidence, _ = self._ground(features[:, 1:])
        return torch.cat([features[:, 0], evidence], dim=1)

    def forward(self, summary: Tensor) -> Tensor:
        limits = self.thresholds
        pooled, evidence = summary.tensor_split([self.means.shape[1]], dim=1)
        strength = (evidence.relu() / limits.width).tanh() * self.plausibility(pooled)
        return (strength - limits.floor).relu() / (1 - limits.floor)

    @torch.no_grad()
    def maps(self, features: Floats) -> tuple[Floats, Floats]:
        """The summaries, and photos x concepts x rows x columns. A map peaks at the activation."""
        read = tensor_for(self, features)
        evidence, heat = self._ground(read[:, 1:])
        summary = torch.cat([read[:, 0], evidence], dim=1)
        heat = heat / heat.amax(dim=-1, keepdim=True).clamp(min=1e-6) * self(summary)[..., None]
        maps = heat.unflatten(-1, (isqrt(heat.shape[-1]), -1))
        return summary.float().cpu().numpy(), maps.float().cpu().numpy()

    def whole_photo(self, pooled: Tensor, directions: Tensor) -> Tensor:
        """The pooled features' score along each direction, as a Label-free CBM reads them."""
        return linear(normalize(pooled) - self.means[1], directions) / self.spreads[1]

    def plausibility(self, pooled: Tensor) -> Tensor:
        """From 0 to 1: the odds add up over a concept's own words and the classes that list it."""
        limits = self.thresholds
        is_thing = self.located == NO_PART
        # A part's direction may be a bare colour, which would find a "black muzzle" on a person.
        needed = torch.where(
            self.listed.any(dim=0),
            torch.where(is_thing, limits.veto_by_words, UNREACHABLE),
            torch.where(is_thing, limits.veto_unlisted, -UNREACHABLE),
        )
        by_words, by_class = (
            (scores / limits.veto_softness).clamp(max=30).exp()
            for scores in (
                self.whole_photo(pooled, self.directions[: len(self.located)]) - needed,
                self.whole_photo(pooled, self.names) - limits.veto_by_class,
            )
        )
        odds = (by_words + by_class @ self.listed.to(pooled)).square()
        return odds / (1 + odds)

    def _ground(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Photos x concepts of evidence, and photos x concepts x patches of where it lies."""
        limits, patches = self.thresholds, normalize(patches, dim=-1)
        scores = linear(patches - self.means[0], self.directions).mT / self.spreads[0]
        groups = self.groups[:, None].expand_as(scores)
        best = scores.scatter_reduce(1, groups, scores, "amax", include_self=False)
        scores = scores - limits.rivalry * (best.gather(1, groups) - scores)
        scores = scores[:, : len(self.located)]

        over = _smoothed(scores) - limits.thing
        evidence, heat = over.topk(min(limits.patches, over.shape[-1])).values.mean(-1), over.relu()
        if not len(parts := (self.located != NO_PART).nonzero()[:, 0]):
            return evidence, heat
        hidden = linear(patches, self.hidden, self.hidden_bias).relu()
        logits = linear(hidden, self.output, self.output_bias).mT[:, self.located[parts]]
        what = (logits.softmax(dim=-1) * scores[:, parts]).sum(dim=-1) - limits.part
        where = limits.locator_gain * (logits.amax(dim=-1) - limits.locator)
        evidence = evidence.index_copy(1, parts, torch.minimum(what, where))
        return evidence, heat.index_copy(1, parts, logits.sigmoid())

    def feature_spread(self, statistics: FeatureStatistics) -> Floats:
        """Evidence is in standard deviations already."""
        return np.concatenate([super().feature_spread(statistics), np.ones(len(self.located))])


def _smoothed(scores: Tensor) -> Tensor:
    """Half a patch's own and half its neighbourhood's, so that no stray patch makes a place."""
    grid = scores.unflatten(-1, (isqrt(scores.shape[-1]), -1))
    around = avg_pool2d(grid, 3, 1, 1, count_include_pad=False)
    return torch.add(grid, around).flatten(-2) / 2


class OverallLook(LinearResidual, name="overall-look"):
    """The zero-shot score: how like each class's name the whole photo is, less the mean class's."""

    def __init__(self, weight: Values, mean: Values, min_temperature: float | None = None) -> None:
        super().__init__(weight, mean)
        self.min_temperature = min_temperature

    @property
    def settings(self) -> dict[str, Any]:
        return {"min_temperature": self.min_temperature}

    def temperatures(self, layer: ConceptLayer, features: Tensor) -> Tensor:
        """A head that no photo taught gives small logits where few concepts show, and is right
        there almost as often. So each photo's are divided by the length of its activations."""
        if self.min_temperature is None:
            return super().temperatures(layer, features)
        lengths: Tensor = torch.linalg.vector_norm(layer(features), dim=1, keepdim=True)
        return self.min_temperature + lengths

    def forward(self, layer: ConceptLayer, features: Tensor, activations: Tensor) -> Tensor:
        return super().forward(layer, features[:, : len(self.mean)], activations)
