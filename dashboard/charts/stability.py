"""Each variant's top concepts before and after a perturbation."""

from collections.abc import Mapping, Sequence

import plotly.graph_objects as go

from fvlc_core.arrays import Floats
from fvlc_core.palette import NEUTRAL, VARIANTS
from fvlc_core.stability.comparison import Comparison

from .explanation import activation_axis
from .layout import LEGEND, bar_chart, span_of

# By whether a concept is in the top k before and after.
MARKS = {(True, False): "<b>▼ out</b>", (False, True): "<b>▲ in</b>"}


def before_and_after(comparisons: Mapping[str, Comparison], k: int) -> dict[str, go.Figure]:
    """One chart a variant, all with the same rows and the same scale."""
    tops = {variant: comparison.top_concepts(k) for variant, comparison in comparisons.items()}
    names = list(
        dict.fromkeys(name for side in (0, 1) for top in tops.values() for name in top[side])
    )
    values = {
        variant: [side.activations_of(names) for side in (comparison.before, comparison.after)]
        for variant, comparison in comparisons.items()
    }
    span = span_of([value for sides in values.values() for side in sides for value in side])
    axis = activation_axis(comparisons["base"].before.bottleneck)
    return {
        variant: _chart(variant, names, values[variant], tops[variant], span, axis)
        for variant in comparisons
    }


def papers_figure(base: Comparison, other: Comparison, variant: str, k: int) -> list[go.Figure]:
    """c, perturbed c, perturbed c~ and the final layer's weights, on the rows of Base's reasons."""
    rows, bottleneck = base.before.ranked(k), base.before.bottleneck
    activations = [side.activations[rows] for side in (base.before, base.after, other.after)]
    weights = base.before.head.weights[base.before.class_index, rows]
    shared = span_of([value for values in activations for value in values])
    colours = NEUTRAL, VARIANTS["base"].colour, VARIANTS[variant].colour

    def chart(values: Floats, colour: str, axis: str, span: tuple[float, float]) -> go.Figure:
        bars = go.Bar(x=values, text=[f"{value:+.2f}" for value in values], marker_color=colour)
        return bar_chart([bars], [bottleneck.concepts[i] for i in rows], axis, span)

    charts = [chart(*pair, "Activation", shared) for pair in zip(activations, colours, strict=True)]
    return [*charts, chart(weights, NEUTRAL, "Weight", span_of(weights.tolist()))]


def _chart(
    variant: str,
    names: Sequence[str],
    values: Sequence[Sequence[float]],
    top: tuple[list[str], list[str]],
    span: tuple[float, float],
    axis: str,
) -> go.Figure:
    places = [(name in top[0], name in top[1]) for name in names]
    opacity = [1 if any(place) else 0.2 for place in places]
    bars = [
        go.Bar(name=name, x=side, marker={"color": colour, "opacity": opacity})
        for name, side, colour in zip(
            ("Before", "After"), values, (NEUTRAL, VARIANTS[variant].colour), strict=True
        )
    ]
    moved = [name for name, place in zip(names, places, strict=True) if place in MARKS]
    marks = [
        {"x": max(0, *ends), "y": row, "text": MARKS[place], "xanchor": "left", "showarrow": False}
        for row, (place, *ends) in enumerate(zip(places, *values, strict=True))
        if place in MARKS
    ]
    figure = bar_chart(bars, names, axis, span, row_height=27, bold=moved)
    return figure.update_layout(
        annotations=marks, showlegend=True, legend=LEGEND, yaxis_tickfont_size=13
    )
