"""Altair charts of one photo's stability."""

from collections.abc import Mapping

import altair as alt

from fvlc_core.evaluation.charts import colour_by
from fvlc_core.palette import NEUTRAL, VARIANTS, title_of
from fvlc_core.stability.comparison import Comparison
from fvlc_core.stability.perturbations import Perturbation

ROW_HEIGHT = 24
DASHED = alt.Chart(alt.Data(values=[{}])).mark_rule(strokeDash=[4, 4], color=NEUTRAL, aria=False)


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
    last = max(k + 1, *(max(pair) for pairs in ranks.values() for pair in pairs))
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
            height=ROW_HEIGHT * len(names) + 50,
        )

    return {variant: chart(variant) for variant in comparisons}
