"""The methods, as a form or a command needs to know them."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from fvlc_core.errors import FvlcError

Teacher: TypeAlias = Literal["words", "labels", "examples"]

HOW_TO_GIVE: dict[Teacher, str] = {
    "words": "words (--concepts FILE, or none to have them proposed)",
    "labels": "a table of concept labels (--concept-labels FILE)",
    "examples": "a folder of example photos for each concept (--concepts DIR)",
}


@dataclass(frozen=True)
class Method:
    title: str
    about: str
    trainer: str  # Under `fvlc_core.training`. It takes splits, concepts and options.
    learns_from: tuple[Teacher, ...]
    groups: tuple[str, ...] = ()  # Of the settings that only some methods have.
    needs_photos: bool = True

    def check_takes(self, teacher: Teacher) -> None:
        if teacher not in self.learns_from:
            ways = " or ".join(HOW_TO_GIVE[way] for way in self.learns_from)
            given = "" if teacher == "words" else f", and takes no concept {teacher}"
            raise FvlcError(f"{self.title} learns from {ways}{given}.")

    def check_needs_no_photos(self) -> None:
        if self.needs_photos:
            raise FvlcError(f"{self.title} needs labelled photos: class names are not enough.")


_ANY: tuple[Teacher, ...] = ("words", "labels", "examples")
METHODS = {
    "label-free": Method(
        "Label-free CBM",
        "Needs no concept labels, and fits FVLC and FVLC+ too.",
        "label_free:train_with",
        ("words",),
        ("Head", "Label-free", "FVLC", "Filters"),
        needs_photos=False,
    ),
    "cbm-independent": Method(
        "Independent CBM",
        "The classes are learned from the true concepts, so corrections work best.",
        "cbm:train_cbm",
        ("labels",),
    ),
    "cbm-sequential": Method(
        "Sequential CBM",
        "The classes are learned from the predicted concepts.",
        "cbm:train_cbm",
        ("labels",),
    ),
    "cbm-joint": Method(
        "Joint CBM",
        "Concepts and classes are learned together. Lambda trades one's accuracy for the other's.",
        "cbm:train_cbm",
        ("labels",),
        ("Joint CBM",),
    ),
    "cem": Method(
        "CEM",
        "Each concept is an embedding, which carries more than its label does.",
        "cem:train_cem",
        ("labels",),
        ("CEM",),
    ),
    "pcbm": Method(
        "Post-hoc CBM",
        "A sparse head on a bank of concept vectors, from words, labels or example photos.",
        "post_hoc:train_pcbm",
        _ANY,
        ("Head", "Filters"),
    ),
    "pcbm-h": Method(
        "PCBM-h",
        "A Post-hoc CBM, and a residual that no concept explains.",
        "post_hoc:train_hybrid",
        _ANY,
        ("Head", "Filters"),
    ),
}
