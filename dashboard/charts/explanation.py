"""Charts of one answer."""

from collections.abc import Sequence

import plotly.graph_objects as go

from fvlc_core.models.explanation import Calibration, Explanation, Ranking
from fvlc_core.palette import NEUTRAL, VARIANTS

from ..text import percent
from .layout import bar_chart, signed_bars

RESIDUAL, RESIDUAL_COLOUR = "Explained by no concept", "#cc79a7"


def activation_axis(calibration: Calibration) -> str:
    return f"Activation ({'probability' if calibration.of_probabilities else 's.d.'})"


def activation_bars(result: Explanation, concepts: Sequence[str], variant: str) -> go.Figure:
    named = dict(zip(concepts, result.activations_of(concepts), strict=True))
    return signed_bars(named, activation_axis(result.calibration), variant)


def concept_bars(result: Explanation, k: int, by: Ranking, variant: str) -> go.Figure:
    top = result.top_concepts(k, by)
    if by == "activation":
        return activation_bars(result, list(top), variant)
    if result.residual is None:
        return signed_bars(top, "Contribution to the score", variant)
    # No concept's name ends in a space.
    figure = signed_bars(
        {**top, f"{RESIDUAL} ": result.residual}, "Contribution to the score", variant
    )
    return figure.update_traces(
        marker_color=[*figure.data[0].marker.color[:-1], RESIDUAL_COLOUR],
        marker_pattern_shape=[*[""] * len(top), "/"],
    )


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
