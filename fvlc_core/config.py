"""Every default and every setting. Python's keywords, the flags and the form come from here."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, cast

import msgspec
from msgspec import Meta, inspect

from fvlc_core.errors import FvlcError, unknown

LOOPBACK = ("localhost", "127.0.0.1", "::1")
DEFAULT_MODEL = "everyday"
# Before a model's name, it means the listed model, whatever the current folder holds.
LISTED = "listed:"
DEFAULT_METHOD = "grounded"
DEFAULT_ENCODER, GROUNDED_ENCODER = "ViT-B-32:openai", "ViT-B-16-SigLIP:webli"
# Where a method departs from `Options`.
METHOD_DEFAULTS: dict[str, dict[str, Any]] = {
    "grounded": {
        "encoder": GROUNDED_ENCODER,
        "sparsity": 0.0004,  # Its activations are smaller, so its weights are larger.
        "most_photos": 10_000,  # Their patches take 3 GB of the cache.
        # Words that sound alike can differ in place: antlers and a deer, a belly and a breast.
        "class_similarity": 0.85,
        "concept_similarity": 1.0,
    }
}
# A network with no concepts, which the Concepts page offers for TCAV.
PLAIN_CLASSIFIER = "timm:resnet18.a1_in1k"

type Supervision = Literal["words", "labels", "examples"]  # What concepts are learned from.

# FVLC's published values.
LAMBDA, DELTA_RADIUS, RHO_RADIUS = 0.01, 0.1, 0.05
# Which of the four losses each of the paper's trainers uses.
OBJECTIVES = {"full": (1, 2, 3, 4), "projection-only": (2, 4)}
MIN_PAIRS = 100
LOSSES = (
    "Prediction closeness",
    "Explanation similarity",
    "Prediction stability",
    "Explanation stability",
)


def _about(
    group: str, description: str, low: float | None = None, high: float | None = None
) -> Meta:
    return Meta(title=group, description=description, ge=low, le=high)


class Options(msgspec.Struct, frozen=True, kw_only=True):
    method: str = "label-free"
    encoder: Annotated[
        str, _about("Model", "Encoder: architecture:tag, hf-hub:REPO or timm:NAME")
    ] = DEFAULT_ENCODER
    device: Annotated[str, _about("Model", "Device")] = "auto"
    seed: Annotated[int, _about("Model", "Seed", 0, 2**32 - 1)] = 0
    sparsity: Annotated[float, _about("Head", "Penalty on the head's weights", 0, 1)] = 0.001
    teacher: Annotated[str, _about("Label-free", "Teacher, if not the encoder itself or CLIP")] = ""
    l1_ratio: Annotated[float, _about("Label-free", "Share of that penalty that is L1", 0, 1)] = 0.5
    head_steps: Annotated[int, _about("Label-free", "Most steps for the head", 1, 100_000)] = 500
    head_solver: Annotated[
        Literal["auto", "exact"], _about("Label-free", "Solver for over 100 class names")
    ] = "auto"
    class_weights: Annotated[
        Literal["balanced", "natural"], _about("Label-free", "Weight of each class")
    ] = "balanced"
    borrowing: Annotated[
        Literal["as-needed", "always"], _about("Label-free", "When a class borrows concepts")
    ] = "as-needed"
    most_borrowed: Annotated[
        int, _about("Label-free", "Most concepts that a class may borrow from others", 0, 1000)
    ] = 60
    most_pairs: Annotated[
        int, _about("Label-free", "Most photos to perturb for FVLC+", 10, 10_000)
    ] = 500
    pair_share: Annotated[float, _about("Label-free", "Share to perturb for FVLC+", 0, 1)] = 0.25
    pair_copies: Annotated[int, _about("Label-free", "Perturbed copies of each", 1, 10)] = 1
    pair_prior: Annotated[
        int, _about("Label-free", "Photos that FVLC+'s shipped statistics count as", 0, 100_000)
    ] = 300

    objective: Annotated[Literal["full", "projection-only"], _about("FVLC", "Objective")] = "full"
    lambda1: Annotated[float, _about("FVLC", f"Lambda 1: {LOSSES[0].lower()}", 0, 1000)] = LAMBDA
    lambda2: Annotated[float, _about("FVLC", f"Lambda 2: {LOSSES[1].lower()}", 0, 1000)] = LAMBDA
    lambda3: Annotated[float, _about("FVLC", f"Lambda 3: {LOSSES[2].lower()}", 0, 1000)] = LAMBDA
    lambda4: Annotated[float, _about("FVLC", f"Lambda 4: {LOSSES[3].lower()}", 0, 1000)] = LAMBDA
    delta_radius: Annotated[float, _about("FVLC", "Radius of delta", 0, 10)] = DELTA_RADIUS
    rho_radius: Annotated[float, _about("FVLC", "Radius of rho", 0, 10)] = RHO_RADIUS
    k1: Annotated[int, _about("FVLC", "k1: top concepts kept like base's", 1, 1000)] = 10
    k2: Annotated[int, _about("FVLC", "k2: top concepts kept steady", 1, 1000)] = 10
    steps: Annotated[int, _about("FVLC", "Steps", 1, 100_000)] = 200
    attack_steps: Annotated[int, _about("FVLC", "Steps of each inner attack", 1, 100)] = 10
    learning_rate: Annotated[float, _about("FVLC", "Learning rate", 0, 1)] = 3e-4
    min_overlap: Annotated[float, _about("FVLC", "Least overlap of FVLC+ with base", 0, 1)] = 0.75
    joint_lambda: Annotated[
        float, _about("Joint CBM", "Lambda: weight of the concept loss", 0, 1000)
    ] = 1.0

    embedding_size: Annotated[int, _about("CEM", "Embedding size", 1, 64)] = 16
    randint: Annotated[float, _about("CEM", "RandInt: share of concepts corrected", 0, 1)] = 0.25
    swapped: Annotated[
        float, _about("CEM", "Weight of answering by another photo's concepts", 0, 10)
    ] = 1.0
    cem_alpha: Annotated[float, _about("CEM", "Alpha: weight of the concept loss", 0, 1000)] = 5.0
    cem_steps: Annotated[int, _about("CEM", "Steps", 20, 100_000)] = 1000

    most_photos: Annotated[int, _about("Photos", "Most to train on", 10, 200_000)] = 100_000
    most_measured: Annotated[
        int, _about("Photos", "Most to validate on, and to test on", 10, 10_000)
    ] = 1000

    rejected_share: Annotated[
        float, _about("Photos", "Share of validation photos said to fit no class", 0, 0.9)
    ] = 0.05
    most_characters: Annotated[int, _about("Filters", "Longest concept", 1, 1000)] = 30
    class_similarity: Annotated[float, _about("Filters", "Most likeness to a class", 0, 1)] = 0.6
    concept_similarity: Annotated[
        float, _about("Filters", "Most likeness to another concept", 0, 1)
    ] = 0.8
    least_presence: Annotated[
        float, _about("Filters", "Share of random concepts to outscore in the photos", 0, 1)
    ] = 0.2
    least_reliability: Annotated[float, _about("Filters", "Least reliability", -1, 1)] = 0.45

    @property
    def lambdas(self) -> tuple[float, ...]:
        """The weight of each of FVLC's four losses under the objective."""
        given = enumerate((self.lambda1, self.lambda2, self.lambda3, self.lambda4), 1)
        return tuple(weight if n in OBJECTIVES[self.objective] else 0 for n, weight in given)

    def pairs_among(self, photos: int) -> int:
        """How many of the training photos FVLC+ perturbs. Each costs three more encodings."""
        return min(self.most_pairs, max(MIN_PAIRS, round(self.pair_share * photos)))

    def perturbed_among(self, photos: int) -> int:
        """How many of the held-out photos measure stability. Each costs two more."""
        return min(photos, max(MIN_PAIRS, self.most_measured // 4))

    @classmethod
    def of(cls, method: str = "label-free", preset: str = "standard", **changes: object) -> Options:
        if preset not in PRESETS:
            raise unknown("preset", preset, PRESETS)
        known = {setting.name: setting for setting in SETTINGS}
        for name, value in changes.items():
            if name not in known:
                raise unknown("setting", name, known)
            if known[name].choices and value not in known[name].choices:
                raise unknown(name, value, known[name].choices)
        # NumPy's numbers are welcome too.
        plain = {name: getattr(v, "item", lambda v=v: v)() for name, v in changes.items()}
        defaults = METHOD_DEFAULTS.get(method, {}) | PRESETS[preset].changes
        try:
            return msgspec.convert(defaults | plain | {"method": method}, cls)
        except msgspec.ValidationError as error:
            fault, _, name = str(error).replace("`", "").partition(" - at $.")
            raise FvlcError(f"The setting {name} cannot be {plain[name]!r}. {fault}.") from None


@dataclass(frozen=True)
class Preset:
    about: str
    changes: dict[str, object]


PRESETS = {
    "quick": Preset(
        "A first look, from at most 2,000 photos.",
        {"most_photos": 2000, "most_measured": 300, "most_pairs": 100, "steps": 50},
    ),
    "standard": Preset("Every photo, and a sample of them perturbed.", {}),
    "thorough": Preset(
        "More perturbed photos and longer training of FVLC and CEM.",
        {
            "most_measured": 2000,
            "most_pairs": 2000,
            "pair_share": 1.0,
            "steps": 1000,
            "cem_steps": 4000,
        },
    ),
}


@dataclass(frozen=True)
class Setting:
    name: str
    group: str
    about: str
    default: Any
    choices: tuple[str, ...]
    low: Any
    high: Any

    @classmethod
    def of(cls, field: inspect.Field) -> Setting:
        assert isinstance(field.type, inspect.Metadata) and field.type.extra_json_schema
        kind, told = field.type.type, field.type.extra_json_schema
        choices, low, high = (getattr(kind, name, ()) for name in ("values", "ge", "le"))
        return cls(
            field.name, told["title"], told["description"], field.default, choices, low, high
        )


SETTINGS = [
    Setting.of(field)
    for field in cast(inspect.StructType, inspect.type_info(Options)).fields
    if isinstance(field.type, inspect.Metadata)
]
