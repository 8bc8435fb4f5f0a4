"""The concept mixer: sliders whose effect is computed in the browser, as they are dragged."""

from dataclasses import replace
from typing import Any, Literal

import msgspec
import numpy as np
import streamlit as st

from fvlc_core.data.images import to_image
from fvlc_core.models.display import data_url
from fvlc_core.models.explanation import OVERALL_LOOK, Explanation
from fvlc_core.palette import VARIANTS

from ..charts.explanation import RESIDUAL, RESIDUAL_COLOUR
from ..session.choice import Choice
from ..session.state import Sliders, visitor
from .mounting import mount
from .places import crop_of

type Field = Literal["sliders", "lesson_sliders"]


def sliders_for(choice: Choice, held: Sliders) -> Sliders:
    """Those that are held, unless they are for another photo or model."""
    if held.subject == choice.subject:
        return held
    look = [] if choice.result.look is None else [OVERALL_LOOK]
    return Sliders(choice.subject, (*choice.result.levers(), *look))


def mixer_data(choice: Choice, field: Field, **more: object) -> dict[str, Any]:
    """It stays the same while the mixer is on the page, so it is sent only once."""
    sliders, variant = sliders_for(choice, getattr(visitor(), field)), choice.model.variant
    shown = f"{field} {sliders.subject} {variant} {sliders.revision}"
    if "mixer" not in st.session_state or st.session_state.get("mixed", {}).get("id") != shown:
        st.session_state.mixed = {
            **model_data(choice.result),
            "id": shown,
            "field": field,
            "sliders": msgspec.to_builtins(sliders),
            "photo": data_url(to_image(choice.pixels)),
            "colour": VARIANTS[variant].colour,
            **more,
        }
    data: dict[str, Any] = st.session_state.mixed
    return data


def mixer(data: dict[str, Any]) -> None:
    # The key never changes: under a new one, Streamlit would show the old mixer beside the new.
    mount("mixer", data)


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
        head_weights=np.column_stack([result.weights, result.residuals]),
        temperature=1,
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
