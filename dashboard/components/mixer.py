"""The concept mixer: sliders whose effect is computed in the browser, as they are dragged."""

from dataclasses import dataclass, field, replace
from typing import Any
from uuid import uuid4

import numpy as np
import streamlit as st

from fvlc_core.arrays import Floats
from fvlc_core.data.images import to_image
from fvlc_core.models.display import data_url
from fvlc_core.models.explanation import OVERALL_LOOK, Explanation
from fvlc_core.palette import VARIANTS

from ..charts.explanation import RESIDUAL, RESIDUAL_COLOUR
from .places import crop_of, sources


@dataclass
class Edits:
    """A visitor's sliders. The browser reports them whenever one is released."""

    subject: str
    rows: list[str]
    history: list[dict[str, float]] = field(default_factory=lambda: [{}])
    # A new id makes the browser start again from what is held here.
    id: str = field(default_factory=lambda: uuid4().hex)

    @property
    def values(self) -> dict[str, float]:
        return self.history[-1]

    def apply(self, change: dict[str, float]) -> None:
        self.rows = [name for name in change if name not in self.rows] + self.rows
        self.history = [*self.history, self.values | change]
        self.id = uuid4().hex


def edits_of(subject: str) -> dict[str, float]:
    edits: Edits | None = st.session_state.get("edits")
    return edits.values if edits and edits.subject == subject else {}


def edits_for(subject: str, result: Explanation, key: str = "edits") -> Edits:
    """The visitor's edits, which a new photo or model (the `subject`) clears."""
    if key not in st.session_state or st.session_state[key].subject != subject:
        look = [] if result.look is None else [OVERALL_LOOK]
        st.session_state[key] = Edits(subject, [*result.levers(), *look])
    edits: Edits = st.session_state[key]
    return edits


def mixer(result: Explanation, pixels: Floats, variant: str, edits: Edits) -> None:
    # The key never changes: under a new one, Streamlit would show the old mixer beside the new.
    key, shown = "mixer", f"{variant}-{edits.id}"
    if key not in st.session_state or st.session_state.get("mixer_data", {}).get("id") != shown:
        # The same data on every rerun is sent only once, so later edits stay out of it.
        st.session_state.mixer_data = {
            **model_data(result),
            "id": shown,
            "photo": data_url(to_image(pixels)),
            "colour": VARIANTS[variant].colour,
            "rows": edits.rows,
            "history": edits.history,
        }

    def remember() -> None:
        reported = st.session_state[key]["edits"]
        if reported["id"] == shown:
            edits.rows, edits.history = reported["rows"], reported["history"]

    files = sources("mixer")
    component = st.components.v2.component(
        "concept_mixer", html=files["html"], css=files["css"], js=files["js"]
    )
    component(key=key, data=st.session_state.mixer_data, on_edits_change=remember)


def look_as_concept(result: Explanation) -> Explanation:
    """The same answer, with any overall look as a last concept, so that it has a slider."""
    if result.look is None or result.residuals is None:
        return result
    old, ends = result.calibration, {"lowest": 0, "absent": 0, "present": 1, "highest": 1}
    longer: dict[str, Any] = {name: np.append(getattr(old, name), at) for name, at in ends.items()}
    return replace(
        result,
        concepts=(*result.concepts, OVERALL_LOOK),
        calibration=replace(old, **longer),
        weights=np.column_stack([result.weights, result.residuals]),
        offsets=result.offsets - result.look * result.residuals,
        activations=np.append(result.activations, result.look),
        residuals=None,
        look=None,
    )


def model_data(result: Explanation) -> dict[str, Any]:
    """All that the browser needs for logits = bias + weights @ activations."""
    has_look, result = result.look is not None, look_as_concept(result)
    calibration = result.calibration
    low, high = result.limits
    places = [result.places.get(name) for name in result.concepts]
    return {
        "look": len(result.concepts) - 1 if has_look else None,
        "grounded": result.is_grounded,
        "crops": [None if place is None else crop_of(place) for place in places],
        "classes": result.classes,
        "concepts": result.concepts,
        "bias": result.offsets.tolist(),
        "weights": [
            [(int(i), float(row[i])) for i in np.flatnonzero(row)] for row in result.weights
        ],
        "activations": result.activations.tolist(),
        "digits": 2 if calibration.of_probabilities else 1,
        "residuals": None if result.residuals is None else result.residuals.tolist(),
        "residual": {"name": RESIDUAL, "colour": RESIDUAL_COLOUR},
        "low": low.tolist(),
        "high": high.tolist(),
        "absent": calibration.absent.round(2).tolist(),
        "present": calibration.present.round(2).tolist(),
    }
