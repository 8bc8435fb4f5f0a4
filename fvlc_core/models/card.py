"""A checkpoint's JSON file: everything about a model but its weights. Quick to import."""

from functools import lru_cache
from math import sqrt
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from fvlc_core.config import Supervision
from fvlc_core.errors import CheckpointError

Z = 1.959964  # For 95%.

FORMAT_VERSION = 2
CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
AT_CHANCE = "This model did no better than chance when it was measured. Do not rely on its answers."

# For `Measurement.restated`: the figures that count photos, and the means and their ratios.
_SHARES = {"accuracy", "perturbed_accuracy", "corrected_accuracy", "no_class_fits"}
_MEANS = {
    *("tcpc", "topc", "top10_overlap", "top10_overlap_with_base", "concept_accuracy"),
    *("times_steadier_than_base", "times_steadier_than_fvlc"),
    *("over_probe", "class_accuracy", "recovered"),
}
MIN_BOOTSTRAP_PHOTOS = 500


def wilson(share: float, count: int) -> tuple[float, float]:
    variance = share * (1 - share) / count
    return score_limit(share, variance, count, 0), score_limit(share, variance, count, 1)


def score_limit(mean: float, variance: float, count: float, bound: float) -> float:
    """How far toward `bound` the true mean may lie. `variance` is that of the measured mean.

    A few trials can miss a rare outcome altogether. So a share t of all outcomes is supposed to
    lie unseen at the bound, and t grows until the measured mean is Z standard errors away:
    (t d)^2 = Z^2 (1 - t) (variance + t d^2 / count), where d is the distance to the bound.
    For outcomes of 0 and 1, that is exactly Wilson's equation.
    """
    if (distance := bound - mean) == 0:
        return bound
    unseen, seen = Z**2 / count, Z**2 * variance / distance**2
    slack = unseen - seen
    share = (slack + sqrt(slack**2 + 4 * (1 + unseen) * seen)) / (2 * (1 + unseen))
    return mean + share * distance


class Measurement(msgspec.Struct, frozen=True):
    """Figures by variant or baseline and by name, with the photos and protocol that gave them."""

    title: str
    photos: str
    count: int
    protocol: str
    figures: dict[str, dict[str, float]]
    intervals: dict[str, dict[str, tuple[float, float]]] = {}  # 95%, where a figure has one.
    groups: int | None = None  # Among the photos. None where the intervals are all a bootstrap's.
    beats_chance: bool | None = None  # None if it was not tested, or the photos cannot tell.

    def restated(self) -> "Measurement":
        """With only intervals that hold, where all were from a percentile bootstrap.

        A share's follows from its count. A mean's stays if the photos were many. The rest go.
        """
        if self.groups is not None:
            return self
        intervals: dict[str, dict[str, tuple[float, float]]] = {row: {} for row in self.figures}
        for row, figures in self.figures.items():
            for name, value in figures.items():
                low, high = self.intervals.get(row, {}).get(name, (value, value))
                if name in self.intervals.get(row, {}) and (name in _SHARES or name.isdecimal()):
                    low, high = wilson(value, self.count)
                    intervals[row][name] = rounded(low), rounded(high)
                elif name in _MEANS and self.count >= MIN_BOOTSTRAP_PHOTOS and low < value < high:
                    intervals[row][name] = low, high
        return replace(self, intervals=intervals, groups=self.count)


class StoredPart(msgspec.Struct, frozen=True):
    type: str
    settings: dict[str, Any] = {}


class Card(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    description: str
    expects: str = ""  # The kind of photo that it is for, if that is not plain.
    caution: str = ""  # Shown beside every answer.
    gallery: tuple[str, ...] = ()  # The gallery's photos that suit it.
    method: str
    taught_by: Supervision = "words"  # Its concepts, that is.
    reads_words: bool = False  # Whether its concepts' directions are the encoder's for their words.
    teacher: str = ""  # The encoder whose reading of those words it learned, if that is another.
    score: Literal["concepts", "lead"] = msgspec.field(default="concepts", name="support")
    encoder: str
    encoder_sha256: str = ""  # Of its weights, where its name does not say which they are.
    preprocessing: dict[str, Any]
    parts: dict[str, StoredPart] = {}  # By the prefix of their tensors in the weights' file.
    variants: tuple[str, ...]  # The last is the default: the most stable.
    seed: int
    settings: dict[str, Any]
    edits: tuple[str, ...] = ()  # What was done to its head after training.
    credit: tuple[str, ...] = ()
    terms: str = ""
    results: tuple[Measurement, ...] = ()
    weights_sha256: str = ""
    classes: tuple[str, ...]
    concepts: tuple[str, ...]

    def caution_after(self, accuracy: Measurement) -> str:
        """Its caution, which says that it is at chance until a measurement shows otherwise."""
        if accuracy.beats_chance is None:
            return self.caution
        own = self.caution.removesuffix(AT_CHANCE).strip()
        return own if accuracy.beats_chance else f"{own} {AT_CHANCE}".strip()


class _Versioned(msgspec.Struct):
    format_version: int


def read_card(folder: Path) -> Card:
    try:
        return _decoded((folder / CARD_FILE).read_bytes(), folder)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise damaged(folder, CARD_FILE) from error


@lru_cache(maxsize=32)  # A page asks for the same cards at every click.
def _decoded(text: bytes, folder: Path) -> Card:
    if (version := msgspec.json.decode(text, type=_Versioned).format_version) > FORMAT_VERSION:
        raise CheckpointError(
            f"The model in {folder} has the newer format {version}: upgrade FVLC Studio."
        )
    card = msgspec.json.decode(text, type=Card)
    card = replace(card, results=tuple(measurement.restated() for measurement in card.results))
    if version == 1:
        card = _without_unfitted_plus(replace(card, reads_words=card.taught_by == "words"))
    return card


def _without_unfitted_plus(card: Card) -> Card:
    """Version 0.1.0 stored a failed FVLC+ fit as a copy of base, which has all of base's figures.

    Base takes its place as the default, so such a model answers as it always has.
    """
    stability = [m.figures for m in card.results if "tcpc" in m.figures.get("fvlc-plus", {})]
    if not stability or any(rows["fvlc-plus"] != rows.get("base") for rows in stability):
        return card
    results = tuple(_without_row("fvlc-plus", measurement) for measurement in card.results)
    return replace(card, variants=("fvlc", "base"), results=results)


def _without_row(unwanted: str, measurement: Measurement) -> Measurement:
    return replace(
        measurement,
        figures={row: cells for row, cells in measurement.figures.items() if row != unwanted},
        intervals={row: cells for row, cells in measurement.intervals.items() if row != unwanted},
    )


def rounded(value: float) -> float:
    return float(f"{value:.4g}")


def damaged(folder: Path, file: str) -> CheckpointError:
    return CheckpointError(f"The model in {folder} cannot be opened: {file} is missing or damaged.")
