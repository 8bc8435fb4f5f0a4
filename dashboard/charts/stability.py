"""Charts of one photo before and after a perturbation."""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import altair as alt
import plotly.graph_objects as go

from fvlc_core.arrays import Floats
from fvlc_core.evaluation.charts import colour_by
from fvlc_core.palette import NEUTRAL, VARIANTS, title_of
from fvlc_core.stability.comparison import Comparison
from fvlc_core.stability.perturbations import Perturbation

from .explanation import activation_axis
from .layout import DASHED, LEGEND, bar_chart, numbered_ticks, span_of

type Sweep = Mapping[Perturbation, Mapping[str, Comparison]]

ROW_SHARE = 0.84  # Of a row's height, what its bars take.
# By whether a concept is in the top k before and after.
MARKS = {(True, False): "<b>▼ out</b>", (False, True): "<b>▲ in</b>"}


def rows_for(comparisons: Mapping[str, Comparison], k: int) -> list[str]:
    """The concepts that are in any variant's top k, those from before first."""
    tops = [comparison.top_concepts(k) for comparison in comparisons.values()]
    return list(dict.fromkeys(name for side in (0, 1) for top in tops for name in top[side]))


def before_and_after(comparisons: Mapping[str, Comparison], k: int) -> go.Figure:
    """Each concept's row has a bar for each variant, over a grey one for how it was before."""
    names, bars, moved = rows_for(comparisons, k), [], set()
    width = ROW_SHARE / len(comparisons)
    for number, (variant, comparison) in enumerate(comparisons.items()):
        look, top = VARIANTS[variant], comparison.top_concepts(k)
        marks = [MARKS.get((name in top[0], name in top[1]), "") for name in names]
        moved |= set(compress(names, marks))
        before, after = (
            side.activations_of(names) for side in (comparison.before, comparison.after)
        )
        # A mark goes on the longer bar, so that neither covers it.
        fell = [abs(was) > abs(now) for was, now in zip(before, after, strict=True)]
        start = number * width - ROW_SHARE / 2
        bars += [
            go.Bar(
                name=f"{look.title} before",
                x=before,
                text=[
                    mark if is_longer else "" for mark, is_longer in zip(marks, fell, strict=True)
                ],
                marker={"color": NEUTRAL, "opacity": 0.45},
                offset=start,
                width=0.92 * width,
                showlegend=False,
            ),
            go.Bar(
                name=look.title,
                x=after,
                text=[
                    "" if is_shorter else mark for mark, is_shorter in zip(marks, fell, strict=True)
                ],
                marker_color=look.colour,
                offset=start + 0.18 * width,
                width=0.56 * width,
            ),
        ]
    span = span_of([value for bar in bars for value in bar.x])
    axis, height = activation_axis(comparisons["base"].before), 12 + 10 * max(2, len(comparisons))
    figure = bar_chart(bars, names, axis, span, height, bold=moved, text_size=11)
    return figure.update_layout(barmode="overlay", showlegend=True, legend=LEGEND)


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


def sweep_points(sweep: Sweep, k: int) -> list[dict[str, Any]]:
    return [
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


def sweep_curves(sweep: Sweep, k: int, marked: float) -> dict[str, alt.LayerChart]:
    """For each metric, a curve a variant against the strength."""
    points = sweep_points(sweep, k)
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


def rank_changes(comparisons: Mapping[str, Comparison], k: int) -> alt.LayerChart:
    """Each concept's row has a line for each variant."""
    names = rows_for(comparisons, k)
    ranks = {variant: comparison.ranks(names) for variant, comparison in comparisons.items()}
    # Rows are numbered, since Vega would look a name such as "__proto__" up as a property.
    points = [
        {"_row": row, "name": name, "variant": title_of(variant), "before": before, "after": after}
        for variant, pairs in ranks.items()
        for row, (name, (before, after)) in enumerate(zip(names, pairs, strict=True))
    ]
    last = max([k + 1, *(max(pair) for pairs in ranks.values() for pair in pairs)])
    scale = alt.Scale(type="log", domain=[0.85, 1.1 * last], nice=False)
    ticks = [tick for tick in (1, 3, 10, 30, 100, 300, 1000, 3000) if tick <= last]
    labels = {"labelExpr": numbered_ticks(names), "labelLimit": 150, "labelFontSize": 13}
    rows = alt.Chart(alt.Data(values=points)).encode(
        alt.Y("_row:O", title=None, scale={"paddingInner": 0.3}, axis=labels),
        alt.YOffset("variant:N", sort=list(map(title_of, comparisons))),
        colour_by("variant", comparisons, legend=True),
    )
    before = alt.X("before:Q", scale=scale, title="Rank", axis={"values": ticks})
    return alt.LayerChart(
        layer=[
            rows.mark_rule(size=2).encode(before, x2="after:Q"),
            rows.mark_point(size=60).encode(before),
            rows.mark_point(size=35, filled=True, opacity=1).encode(x="after:Q"),
            DASHED.encode(x=alt.datum(k + 0.5)),
        ],
        height=(12 + 9 * len(comparisons)) * len(names) + 100,
    )
