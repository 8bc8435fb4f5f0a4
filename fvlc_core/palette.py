"""Each variant's name and colour, the same on every page and in every figure."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Look:
    title: str
    colour: str
    about: str


# From Okabe and Ito's colour-blind-safe palette; each reads on light and on dark.
VARIANTS = {
    "base": Look("Base", "#e69f00", "The plain concept bottleneck model."),
    "fvlc": Look("FVLC", "#56b4e9", "Trained against tiny changes, as published."),
    "fvlc-plus": Look("FVLC+", "#009e73", "Fitted to ignore changes that photos really meet."),
}
# By title. Among other methods, Base goes by its method's name.
COLOURS = {look.title: look.colour for look in VARIANTS.values()}
COLOURS["Label-free CBM"] = COLOURS["Base"]
NEUTRAL = "#9a9aab"
# For the top five concepts and their outlines, then for any other. White text reads on each.
PLACE_COLOURS = ("#0072b2", "#cc2d6e", "#737314", "#7a55d1", "#b8500f", "#666677")


def title_of(name: str) -> str:
    return VARIANTS[name].title if name in VARIANTS else name
