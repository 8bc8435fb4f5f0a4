"""All that one visitor has chosen and made. Widgets, the address and the report read only this.

Their browser tab keeps a copy, and hands it to the next session. So each field is checked as input.
"""

from typing import Annotated, Literal

import streamlit as st
from msgspec import Meta, Struct

from fvlc_core.config import DEFAULT_MODEL
from fvlc_core.evaluation.editing import MAX_EDITS
from fvlc_core.models.explanation import Ranking
from fvlc_core.stability.comparison import Thresholds
from fvlc_core.stability.metrics import TOP_K

MAX_SEED, MAX_K, MAX_SHOWN = 2**31, 20, 30
MAX_PHOTOS, MAX_EXAMPLES = 200, 100
MAX_MENDED, MAX_ROUNDS = 3, 10
# What `photo` is, where it names no shipped one: an upload, or one of the model's own kind.
OWN, EXAMPLE = "own", "example"

type Percent = Annotated[int, Meta(ge=0, le=100)]
type Count = Annotated[int, Meta(ge=0, le=100)]
type Panel = Literal["top", "ranks", "sweep", "properties", "figure"]
type Purpose = Literal["album", "examples", "class_photos"]


class Upload(Struct, frozen=True):
    """A photo whose file is in the visitor's tab."""

    id: Annotated[str, Meta(pattern="^[0-9a-f]{32}$")]
    name: str


class Sliders(Struct, frozen=True):
    """The corrections of one photo, for one model."""

    subject: str = ""
    rows: tuple[str, ...] = ()
    history: Annotated[tuple[dict[str, float], ...], Meta(min_length=1)] = ({},)
    revision: int = 0  # A new one makes the browser start again from what is held here.

    @property
    def values(self) -> dict[str, float]:
        return self.history[-1]

    def changed(self, change: dict[str, float]) -> Sliders:
        rows = (*(name for name in change if name not in self.rows), *self.rows)
        return Sliders(self.subject, rows, (*self.history, self.values | change), self.revision + 1)


class Edit(Struct, frozen=True):
    """A change to a model's head."""

    kind: Literal["prune", "prune-normalize", "set-weight", "fine-tune"]
    label: str = ""
    concept: str = ""
    weight: float = 0


type Edits = Annotated[tuple[Edit, ...], Meta(max_length=MAX_EDITS)]


class Mended(Struct, frozen=True):
    """How to make a visitor's own model again."""

    origin: str  # The listed model that it comes from.
    weights: str  # That one's digest.
    rounds: Annotated[tuple[Edits, ...], Meta(max_length=MAX_ROUNDS)]  # One for each saving.


class Linked(Struct, omit_defaults=True):
    """What an address holds, under these names."""

    model: str = ""
    variant: str = ""
    photo: str = ""
    # Explain
    concept: str = ""
    ranking: Ranking = "contribution"
    shown: Annotated[int, Meta(ge=1, le=MAX_SHOWN)] = 10
    whole_photo: bool = False
    steadiness: bool = False
    # Stability
    perturbation: str = "noise"
    strength: Percent = 70
    seed: Annotated[int, Meta(ge=0, le=MAX_SEED)] = 0
    k: Annotated[int, Meta(ge=1, le=MAX_K)] = TOP_K
    panel: Panel = "top"
    alpha: Annotated[float, Meta(ge=0, le=10)] = Thresholds.alpha
    beta: Annotated[float, Meta(ge=0, le=1)] = Thresholds.beta
    k1: Count = 0  # With 0, it is k.
    k2: Count = 0
    against: str = ""  # The variant in the paper's figure.
    # Intervene, Models and Concepts
    target: str = ""
    models_view: Literal["card", "audit", "mend", "methods", "import"] = "card"
    chart: str = ""  # Of the methods compared.
    concepts_view: Literal["look", "tcav"] = "look"
    lookup: str = ""
    texture: str = "striped"
    network: Literal["model", "plain"] = "model"
    layer: str = ""
    lesson: int = 1


class Visitor(Linked, omit_defaults=True):
    """With all that no address holds."""

    weights: str = ""  # The digest that the model had when it was chosen.
    page: str = "explain"  # The last one, apart from Join.
    joining: str = "first"
    joining_at: str = ""
    heard: int = 0  # The number of the last message from the tab.

    upload: Upload | None = None
    album: Annotated[list[Upload], Meta(max_length=MAX_PHOTOS)] = []
    problems: dict[Purpose, list[str]] = {}  # Of the last files that were dropped.
    sliders: Sliders = Sliders()

    examples: Annotated[list[Upload], Meta(max_length=MAX_EXAMPLES)] = []
    class_photos: Annotated[list[Upload], Meta(max_length=MAX_EXAMPLES)] = []
    own_class: str = ""
    tested: list[str] | None = None
    among: Literal["own", "pool"] = "own"

    flows: list[str] | None = None  # The classes whose weights are drawn.
    order: str = "random"  # In which an expert corrects concepts.
    methods: list[str] | None = None
    reviewed: str = ""  # The concept whose top photos are shown.
    mended_class: str = ""
    mended_concepts: dict[str, str] = {}  # By class.
    edits: dict[str, Edits] = {}  # Not yet saved, by the digest of their model.
    mended: Annotated[dict[str, Mended], Meta(max_length=MAX_MENDED)] = {}

    answers: dict[int, int] = {}  # By lesson, counted from 1.
    lesson_sliders: Sliders = Sliders()
    taken_away: Count = 0
    wobble_noise: Percent = 0
    properties_noise: Percent = 50
    pruned: str = ""
    cheating: bool = False
    lesson_whole_photo: bool = False

    @property
    def model_name(self) -> str:
        return self.model or DEFAULT_MODEL

    @property
    def uploads(self) -> list[Upload]:
        return [*filter(None, [self.upload]), *self.album, *self.examples, *self.class_photos]

    def show(self, photo: str | Upload) -> None:
        """What was asked of the last photo goes with it."""
        self.photo, self.upload = (OWN, photo) if isinstance(photo, Upload) else (photo, None)
        self.concept = ""

    def forget(self, upload_id: str) -> None:
        for photos in (self.album, self.examples, self.class_photos):
            photos[:] = [photo for photo in photos if photo.id != upload_id]
        if self.upload and self.upload.id == upload_id:
            self.show("")


def visitor() -> Visitor:
    state: Visitor = st.session_state.setdefault("visitor", Visitor())
    return state


def say(notice: str) -> None:
    """At the top of the next page that is drawn."""
    st.session_state.setdefault("notices_due", []).append(notice)
