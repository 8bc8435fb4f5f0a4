"""The lessons, which are files under assets/lessons."""

from functools import cache

import msgspec

from fvlc_core import storage
from fvlc_core.evaluation.report import Report, shipped_study
from fvlc_core.models.card import Measurement, read_card
from fvlc_core.models.registry import listed_model
from fvlc_core.stability.perturbations import Perturbation

from .. import model_cache, pictures
from ..session.choice import Choice


class Example(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    step: str  # Which live step shows it.
    task: str
    picked: str  # Why this example, and no other.
    model: str
    photos: tuple[str, ...]
    variants: tuple[str, ...] = ("base",)
    label: str = ""
    concept: str = ""
    untrue: tuple[str, ...] = ()  # The concepts that the model sees, and the photo lacks.
    missed: tuple[str, ...] = ()  # Those that the photo has, and the model does not see.
    kind: str = "noise"
    strength: int = 50

    @property
    def choices(self) -> list[Choice]:
        variants = model_cache.variants_of(self.model)
        shown = {name: variants[name] for name in self.variants}
        return [Choice(pictures.shipped(photo), shown) for photo in self.photos]

    @property
    def choice(self) -> Choice:
        return self.choices[0]

    @property
    def perturbation(self) -> Perturbation:
        return Perturbation(self.kind, self.strength / 100)


class Average(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A sentence whose figures are filled in from a model's card, or from a shipped study."""

    table: str  # Its key, such as "stability.seen".
    text: str
    model: str = ""
    study: str = ""

    @property
    def measurement(self) -> Measurement:
        if self.study:
            return shipped_study(self.study)[self.table]
        return Report("", read_card(listed_model(self.model)).results)[self.table]

    @property
    def sentence(self) -> str:
        # A format reads an index that is all digits as a number.
        rows = {
            row: {int(name) if name.isdecimal() else name: value for name, value in cells.items()}
            for row, cells in self.measurement.figures.items()
        }
        by_key = {key: rows[row] for row, key in self.measurement.row_keys.items()}
        return self.text.format_map(rows | by_key)


class Question(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    text: str
    choices: tuple[str, ...]
    right: int  # Counted from 1.
    answer: str


class Lesson(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    title: str
    point: str
    text: str
    example: Example
    average: Average
    question: Question


@cache
def lessons() -> list[Lesson]:
    files = sorted((storage.assets() / "lessons").glob("*.toml"))
    return [msgspec.toml.decode(file.read_bytes(), type=Lesson) for file in files]
