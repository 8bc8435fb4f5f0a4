"""Charts of one photo before and after a perturbation."""

from collections.abc import Mapping, Sequence

import altair as alt
import plotly.graph_objects as go

from fvlc_core.arrays import Floats
from fvlc_core.evaluation.charts import colour_by
from fvlc_core.palette import NEUTRAL, VARIANTS, title_of
from fvlc_core.stability.comparison import Comparison
from fvlc_core.stability.perturbations import Perturbation

from .explanation import activation_axis
from .layout import DASHED, LEGEND, bar_chart, span_of

RANK_ROW_HEIGHT = 24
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
    axis = activation_axis(comparisons["base"].before)
    return {
        variant: _paired_bars(variant, names, values[variant], tops[variant], span, axis)
        for variant in comparisons
    }


def papers_figure(base: Comparison, other: Comparison, variant: str, k: int) -> list[go.Figure]:
    """c, perturbed c, perturbed c~ and the final layer's weights, on the rows of Base's reasons."""
    rows = base.before.ranked(k)
    activations = [side.activations[rows] for side in (base.before, base.after, other.after)]
    weights = base.before.weights[base.before.class_index, rows]
    shared = span_of([value for values in activations for value in values])
    colours = NEUTRAL, VARIANTS["base"].colour, VARIANTS[variant].colour

    def chart(values: Floats, colour: str, axis: str, span: tuple[float, float]) -> go.Figure:
        bars = go.Bar(x=values, text=[f"{value:+.2f}" for value in values], marker_color=colour)
        return bar_chart([bars], [base.before.concepts[i] for i in rows], axis, span)

    charts = [chart(*pair, "Activation", shared) for pair in zip(activations, colours, strict=True)]
    return [*charts, chart(weights, NEUTRAL, "Weight", span_of(weights.tolist()))]


def _paired_bars(
    variant: str,
    names: Sequence[str],
    values: Sequence[Sequence[float]],
    top: tuple[list[str], list[str]],
    span: tuple[float, float],
    axis: str,
) -> go.Figure:
    on_top = [(name in top[0], name in top[1]) for name in names]
    opacity = [1 if any(pair) else 0.2 for pair in on_top]
    bars = [
        go.Bar(name=name, x=side, marker={"color": colour, "opacity": opacity})
        for name, side, colour in zip(
            ("Before", "After"), values, (NEUTRAL, VARIANTS[variant].colour), strict=True
        )
    ]
    moved = [name for name, pair in zip(names, on_top, strict=True) if pair in MARKS]
    marks = [
        {"x": max(0, *ends), "y": row, "text": MARKS[pair], "xanchor": "left", "showarrow": False}
        for row, (pair, *ends) in enumerate(zip(on_top, *values, strict=True))
        if pair in MARKS
    ]
    figure = bar_chart(bars, names, axis, span, row_height=27, bold=moved)
    return figure.update_layout(
        annotations=marks, showlegend=True, legend=LEGEND, yaxis_tickfont_size=13
    )


def sweep_curves(
    sweep: Mapping[Perturbation, Mapping[str, Comparison]], k: int, marked: float
) -> dict[str, alt.LayerChart]:
    """For each metric, a curve a variant against the strength."""
    points = [
        {
            "strength": perturbation.strength,
            "variant": title_of(name),
            "TCPC": comparison.tcpc,
            "TOPC": comparison.topc,
            "Overlap": comparison.overlap(k),
        }
        for perturbation, comparisons in sweep.items()
        for name, comparison in comparisons.items()
    ]
    curves = (
        alt.Chart(alt.Data(values=points))
        .mark_line(strokeCap="round")
        .encode(
            alt.X("strength:Q", title="Strength", axis={"format": "%", "tickCount": 5}),
            colour_by("variant", next(iter(sweep.values())), legend=True),
            # FVLC often lies exactly on Base, which must still show under it.
            strokeWidth=alt.when(variant=title_of("base"))
            .then(alt.value(8))
            .otherwise(alt.value(3)),
        )
    )
    return {
        metric: alt.LayerChart(
            layer=[
                DASHED.encode(x=alt.datum(marked)),
                curves.encode(alt.Y(f"{metric}:Q", title=None)),
            ],
            height=300,
        )
        for metric in ("TCPC", "TOPC", "Overlap")
    }


def rank_changes(comparisons: Mapping[str, Comparison], k: int) -> dict[str, alt.LayerChart]:
    """One chart a variant, all with the same rows and the same scale."""
    tops = [comparison.top_concepts(k) for comparison in comparisons.values()]
    names = list(dict.fromkeys(name for side in (0, 1) for top in tops for name in top[side]))
    ranks = {variant: comparison.ranks(names) for variant, comparison in comparisons.items()}
    last = max([k + 1, *(max(pair) for pairs in ranks.values() for pair in pairs)])
    scale = alt.Scale(type="log", domain=[0.85, 1.1 * last], nice=False)
    ticks = [tick for tick in (1, 3, 10, 30, 100, 300, 1000, 3000) if tick <= last]

    def chart(variant: str) -> alt.LayerChart:
        # Rows are numbered, since Vega would look a name such as "__proto__" up as a property.
        points = [
            {
                "_row": row,
                "name": name,
                "before": before,
                "after": after,
                "_on_top": min(before, after) <= k,
            }
            for row, (name, (before, after)) in enumerate(zip(names, ranks[variant], strict=True))
        ]
        rows = alt.Chart(alt.Data(values=points)).encode(
            alt.Y("_row:O", axis=None),
            opacity=alt.when("datum._on_top").then(alt.value(1)).otherwise(alt.value(0.35)),
            tooltip=["name:N", "before:Q", "after:Q"],
        )
        before = alt.X("before:Q", scale=scale, title="Rank", axis={"values": ticks})
        colour = VARIANTS[variant].colour
        labels = rows.mark_text(align="right", dx=-8, fontSize=13, limit=170, color="currentColor")
        return alt.LayerChart(
            layer=[
                rows.mark_rule(size=3, color=colour).encode(before, x2="after:Q"),
                rows.mark_point(size=90, color=NEUTRAL).encode(before),
                rows.mark_point(size=60, color=colour, filled=True).encode(x="after:Q"),
                labels.encode(x=alt.value(0), text="name:N"),
                DASHED.encode(x=alt.datum(k + 0.5)),
            ],
            height=RANK_ROW_HEIGHT * len(names) + 50,
        )

    return {variant: chart(variant) for variant in comparisons}
