"""A checkpoint's JSON file: everything about a model but its weights. Quick to import."""

import re
from functools import lru_cache
from html import escape
from math import sqrt
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import force_setattr, replace

from fvlc_core.config import Supervision
from fvlc_core.errors import CheckpointError, unknown
from fvlc_core.palette import title_of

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

# What each figure is called in a table.
FIGURES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "mean_recall": "Mean recall of the classes shown",
    "concept_accuracy": "Concept accuracy",
    "corrected_accuracy": "Accuracy, all corrected",
    "alignment": "Concept alignment score",
    "over_probe": "Less the probe's",
    "about_photo": "I(photo; bottleneck), bits",
    "about_class": "I(bottleneck; class), bits",
    "tcav": "TCAV score",
    "tcav_spread": "Its spread",
    "random": "Random CAVs",
    "random_spread": "Their spread",
    "p_value": "p, by permutation",
    "significant": "Significant",
    "t_test": "p, by the paper's t-test",
    "class_accuracy": "Accuracy of that class",
    "recovered": "Share of its loss recovered",
    "concepts": "Concepts kept",
    "concepts_per_class": "Concepts a class",
    "calibration_error": "Calibration error",
    "no_class_fits": "Said to fit no class",
    "tcpc": "TCPC",
    "times_steadier_than_base": "Times lower than base",
    "times_steadier_than_fvlc": "Times lower than FVLC",
    "topc": "TOPC",
    "top10_overlap": "Top-10 overlap, clean with perturbed",
    "perturbed_accuracy": "Accuracy when perturbed",
    "top10_overlap_with_base": "Top-10 overlap with base",
    "detail": "Detail",
    "guessed": "Reasons guessed from the class",
    "visible_concepts": "Concepts visible in a photo",
    "look_share": "Overall look's share",
    "accuracy_without_look": "Accuracy without the overall look",
    "accuracy_without_names": "And with no class names in the veto",
    "falls_most": "Covered, it falls most",
    "share_lost": "Share of its activation lost",
    "pointing": "Its map points at it",
    "ghosts": "Ghosts when cut off",
    "still_named": "Still named when left in",
    "auroc": "AUROC",
    "auroc_within_class": "AUROC within a class",
    "mean": "Mean",
}

# Version 0.1.0 stored no keys. These patterns of its titles, and of its rows' names, give them.
_KEYS_0_1 = {
    "Accuracy": "accuracy",
    "Concept accuracy": "concept-accuracy",
    "Corrections": "interventions",
    "Corrections: (?:most )?(.*) order": r"interventions.\1",
    "Stability: (.*) kinds": r"stability.\1",
    "Stability: pixel attack": "stability.attack",
    "TCPC by kind": "stability.kinds",
    "The paper's perturbations": "stability.paper",
    "Stability against similarity": "trade-off",
    "Doubt": "rejection",
    "Heat maps of (.*)": r"attribution.\1",
    "TCAV: (.*)": r"tcav.\1",
    "Task and concept accuracy": "methods.accuracy",
    "Joint training across lambda": "methods.lambda",
    "CEM with and without RandInt": "methods.randint",
    "Mutual information": "methods.information",
    "Mutual information, scale-free": "methods.information-scaled",
    "Stability of every method": "methods.stability.seen",
    "Table 1: accuracy": "paper.accuracy",
    "Table 2: TCPC": "paper.tcpc",
    "Table 2: TOPC": "paper.topc",
    "Table 3: the losses": "paper.ablation",
    "Post-hoc CBM": "shortcut.pcbm",
    "PCBM-h": "shortcut.pcbm-h",
    "Post-hoc CBM, with the cue in that class alone": "shortcut.pcbm.alone",
    "PCBM-h, with the cue in that class alone": "shortcut.pcbm-h.alone",
}
_ROW_KEYS_0_1 = {
    "[Ll]inear probe": "probe",
    "[Cc]ommonest label": "commonest",
    "random concepts": "random-concepts",
    "before the edits": "before",
    r"One filter, m = \d+": "filter",
    r"Class means \(a cheat\)": "cheat",
    "Random": "random",
    "Most (uncertain|influential)": r"\1",
    r"Size (\d+), step \d+": r"cem.\1",
    "Label-free CBM": "label-free",
    "FVLC": "label-free.fvlc",
    r"FVLC\+": "label-free.fvlc-plus",
    "Independent CBM": "cbm-independent",
    "Sequential CBM": "cbm-sequential",
    "Joint CBM": "cbm-joint",
    "CEM": "cem",
    "Post-hoc CBM": "pcbm",
    "Post-hoc CBM, text": "pcbm.words",
    "PCBM-h": "pcbm-h",
    "PCBM-h, text": "pcbm-h.words",
    "With RandInt": "with",
    "Without": "without",
    "Unedited": "before",
    "Prune": "prune",
    "PruneNormalize": "prune-normalize",
    "Fine-tune": "fine-tune",
    "Trained without the cue": "no-cue",
}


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
    """A table of figures, by row and by name, with the photos and protocol that gave them.

    Its title and its rows' names are for people. Code goes by `key` and `row_keys`.
    """

    title: str
    photos: str
    count: int
    protocol: str
    figures: dict[str, dict[str, float]]
    intervals: dict[str, dict[str, tuple[float, float]]] = {}  # 95%, where a figure has one.
    groups: int | None = None  # Among the photos. None where the intervals are all a bootstrap's.
    beats_chance: bool | None = None  # None if it was not tested, or the photos cannot tell.
    key: str = ""  # Such as "accuracy" or "stability.seen".
    row_keys: dict[str, str] = {}  # By name, where that is not its key. A curve's rows share one.

    def __post_init__(self) -> None:
        if not self.key:
            force_setattr(self, "key", _looked_up(self.title, _KEYS_0_1) or self.title)
            if not self.key.startswith("tcav."):  # Its rows are the user's classes.
                keys = {row: _looked_up(row, _ROW_KEYS_0_1) for row in self.figures}
                force_setattr(self, "row_keys", {row: key for row, key in keys.items() if key})

    def rows(self, key: str) -> list[str]:
        """The names of the rows that have this key."""
        return [row for row in self.figures if self.row_keys.get(row, row) == key]

    def row(self, key: str) -> dict[str, float]:
        """The figures of the first of them."""
        if not (names := self.rows(key)):
            raise unknown("row", key, (self.row_keys.get(row, row) for row in self.figures))
        return self.figures[names[0]]

    def _repr_html_(self) -> str:
        def line(tag: str, cells: list[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        headings, rows = grid(self)
        about = caption(self) + (" Brackets hold 95% intervals." if self.intervals else "")
        # The classes keep a notebook from reading the text between two dollar signs as TeX.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(self.title)}</b></p><table>'
            f"<thead>{line('th', headings)}</thead>"
            f"<tbody>{''.join(line('td', row) for row in rows)}</tbody>"
            f"</table><p><small>{escape(about)}</small></p></div>"
        )

    def restated(self) -> Measurement:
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


def grid(measurement: Measurement) -> tuple[list[str], list[list[str]]]:
    """Headings, then rows of each value with its interval. The longer side runs down the page."""

    def cell(subject: str, name: str) -> str:
        if (value := measurement.figures[subject].get(name)) is None:
            return ""
        if name == "significant":
            return "yes" if value else "no"
        low, high = measurement.intervals.get(subject, {}).get(name, (value, value))
        return _number(value) + (f" ({_number(low)} to {_number(high)})" if low < high else "")

    subjects = measurement.figures
    names = dict.fromkeys(name for figures in subjects.values() for name in figures)
    table = [["", *map(title_of, subjects)]]
    table += [[FIGURES.get(name, name), *(cell(s, name) for s in subjects)] for name in names]
    if len(subjects) >= len(names):
        table = [list(column) for column in zip(*table, strict=True)]
    return table[0], table[1:]


def caption(measurement: Measurement) -> str:
    return f"{measurement.photos} ({measurement.count:,}). {measurement.protocol}"


def _number(value: float) -> str:
    return f"{value:#.3g}".rstrip(".") if value else "0"


def _looked_up(name: str, keys: dict[str, str]) -> str | None:
    matches = ((re.fullmatch(pattern, name, re.DOTALL), key) for pattern, key in keys.items())
    return next((match.expand(key) for match, key in matches if match), None)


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

    def result(self, key: str) -> Measurement | None:
        """The first of its measurements with this key, if it has one."""
        return next((measurement for measurement in self.results if measurement.key == key), None)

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
