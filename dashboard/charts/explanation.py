"""Charts of one answer."""

from collections.abc import Mapping, Sequence

import plotly.graph_objects as go

from fvlc_core.models.explanation import OVERALL_LOOK, Explanation, Ranking
from fvlc_core.models.model import Bottleneck
from fvlc_core.palette import NEUTRAL, PLACE_COLOURS, VARIANTS

from ..text import percent
from .layout import bar_chart, signed_bars

RESIDUAL, RESIDUAL_COLOUR = "Explained by no concept", "#cc79a7"


def activation_axis(source: Explanation | Bottleneck) -> str:
    if source.is_grounded:
        return "Activation (0 is not visible)"
    return f"Activation ({'probability' if source.calibration.of_probabilities else 's.d.'})"


def residual_name(result: Explanation) -> str:
    """It ends in a space, as no concept's name does."""
    return f"{RESIDUAL if result.look is None else OVERALL_LOOK.capitalize()} "


def activation_bars(result: Explanation, concepts: Sequence[str], variant: str) -> go.Figure:
    named = dict(zip(concepts, result.activations_of(concepts), strict=True))
    return signed_bars(named, activation_axis(result), variant)


def concept_bars(result: Explanation, k: int, by: Ranking, variant: str) -> go.Figure:
    """A grounded concept's bar has the colour of its outline on the photo."""
    top, residual = result.top_concepts(k, by), result.residual if by == "contribution" else None
    axis = "Contribution to the score" if by == "contribution" else activation_axis(result)
    apart = {} if residual is None else {residual_name(result): residual}
    figure = signed_bars(top | apart, axis, variant)
    colours = list(figure.data[0].marker.color[: len(top)])
    if result.is_grounded:
        colours = [PLACE_COLOURS[min(row, len(PLACE_COLOURS) - 1)] for row in range(len(top))]
    if apart and top:
        figure.add_hline(len(top) - 0.5, line={"dash": "dot", "color": NEUTRAL, "width": 1})
    figure.layout.meta |= {"concepts": list(top)}  # For page.js, when a bar is touched.
    return figure.update_traces(
        marker_color=colours + [RESIDUAL_COLOUR] * len(apart),
        marker_pattern_shape=[""] * len(top) + ["/"] * len(apart),
    )


def whole_photo_bars(scores: Mapping[str, float], result: Explanation) -> go.Figure:
    """Each says whether the grounded model finds a place for it."""
    bars = go.Bar(
        x=list(scores.values()),
        text=["has a place" if name in result.places else "no place" for name in scores],
        marker_color=[PLACE_COLOURS[0] if name in result.places else NEUTRAL for name in scores],
    )
    span = 0, 1.6 * max(scores.values())
    return bar_chart([bars], list(scores), "Whole-photo score (s.d.)", span)


def class_bars(result: Explanation, variant: str) -> go.Figure:
    top = result.top_classes()
    colours = [VARIANTS[variant].colour if name == result.label else NEUTRAL for name in top]
    bars = go.Bar(
        name="Probability",
        x=list(top.values()),
        text=[percent(p) for p in top.values()],
        marker_color=colours,
    )
    return bar_chart([bars], list(top), "", (0, 1.2))
