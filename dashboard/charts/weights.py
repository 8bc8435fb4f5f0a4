"""Charts of a head's weights."""

from collections.abc import Mapping, Sequence

import numpy as np
import plotly.graph_objects as go

from fvlc_core.models.checkpoint import Checkpoint
from fvlc_core.models.layers import Head
from fvlc_core.palette import NEUTRAL, VARIANTS

from .layout import LEGEND, bar_chart, signed_bars, span_of, tick

# Okabe and Ito's colours that no variant has, and a violet.
COLOURS = ("#0072b2", "#d55e00", "#cc79a7", "#7d6ff0", "#b8a900")
ROW_HEIGHT = 30


def weight_changes(
    concepts: Sequence[str], before: Mapping[str, float], after: Mapping[str, float]
) -> go.Figure:
    if before == after:
        return signed_bars({name: after[name] for name in concepts}, "Weight", "base")
    sides = {"Before": (before, NEUTRAL), "After": (after, VARIANTS["base"].colour)}
    bars = [
        go.Bar(name=title, x=values, text=[f"{v:+.2f}" for v in values], marker_color=colour)
        for title, (weights, colour) in sides.items()
        for values in [[weights.get(name, 0) for name in concepts]]
    ]
    span = span_of([*before.values(), *after.values()])
    figure = bar_chart(bars, concepts, "Weight", span, row_height=40)
    return figure.update_layout(showlegend=True, legend=LEGEND)


def concept_flows(checkpoint: Checkpoint, classes: Sequence[str], per_class: int) -> go.Figure:
    """A band's width is the size of its weight. A weight that speaks against a class is grey."""
    card = checkpoint.card
    rows = [card.classes.index(name) for name in classes]
    head = Head(checkpoint.head.weights[rows], checkpoint.head.biases[rows])
    weights = head.weights * head.strongest(per_class)
    targets, used = np.nonzero(weights)
    concepts = list(dict.fromkeys(used))
    colours = [COLOURS[index % len(COLOURS)] for index in range(len(classes))]
    values = weights[targets, used]
    sankey = go.Sankey(
        arrangement="fixed",
        node={
            "label": [tick(name) for name in (*(card.concepts[i] for i in concepts), *classes)],
            "color": [NEUTRAL] * len(concepts) + colours,
            "pad": 12,
            "thickness": 14,
            "line": {"width": 0},
        },
        link={
            "source": [concepts.index(concept) for concept in used],
            "target": len(concepts) + targets,
            "value": np.abs(values),
            "color": [
                _faint(colours[t] if v > 0 else NEUTRAL)
                for t, v in zip(targets, values, strict=True)
            ],
        },
        textfont={"size": 14, "shadow": "none"},
    )
    margin = {"l": 0, "r": 0, "t": 10, "b": 10}
    numbers = [
        {"Class": classes[target], "Concept": card.concepts[concept], "Weight": float(value)}
        for target, concept, value in zip(targets.tolist(), used.tolist(), values, strict=True)
    ]
    height = ROW_HEIGHT * len(concepts) + 40
    return go.Figure(sankey, {"height": height, "margin": margin, "meta": {"rows": numbers}})


def _faint(colour: str) -> str:
    return "rgba({}, {}, {}, 0.3)".format(*bytes.fromhex(colour[1:]))
