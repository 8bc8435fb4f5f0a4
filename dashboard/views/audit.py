"""Are this model's concepts really in the photos?"""

from collections.abc import Sequence

import streamlit as st

from fvlc_core.data.photos import Example
from fvlc_core.data.splits import sample_classes
from fvlc_core.encoders.samples import gallery
from fvlc_core.errors import FvlcError
from fvlc_core.evaluation.audit import Audit
from fvlc_core.evaluation.charts import curves
from fvlc_core.models.card import Measurement, caption, grid
from fvlc_core.models.model import Model
from fvlc_core.training.splits import TUNED

from .. import figures, text
from ..session import models as session_models
from ..waiting import progress_bar

state = st.session_state

PHOTOS, MAX_PHOTOS = 12, 100  # Few, since a whole class may ask at once.
TERMS = {
    "Guessed from the class": "Reasons that are just the class's heaviest concepts. If nearly all "
    "are, the explanation restates the answer.",
    "Falls most": "Covering a concept's own place should lower it more than the class's other "
    "concepts. Covering a place elsewhere should not.",
    "ANEC": "Accuracy when each class may use only a few concepts. Random concepts that do as well "
    "show that the head, not the words, does the work.",
    "Pointing": "How often a part's map peaks where people marked that part.",
    "Ghosts": "Parts that are still named after they were cut out of the photo.",
}


def show(name: str) -> tuple[str, str]:
    card = session_models.checkpoint_of(name).card
    stored = [m for m in card.results if "audit" in m.key.split(".")]
    with st.expander("Audit it on other photos" if stored else "Audit it", not stored):
        _offer(name, card.weights_sha256)
    weights, own = state.get("audit", ("", ()))
    if not (tables := own if weights == card.weights_sha256 else stored):
        return (
            f"“{name}” has not been audited.",
            "An audit tests whether its concepts are really in the photos.",
        )
    with st.expander("What the numbers mean"):
        st.markdown("  \n".join(f"**{term}**. {meaning}" for term, meaning in TERMS.items()))
    for number, table in enumerate(tables):
        text.heading(table.title, "")
        if table.key.startswith("interventions"):
            figures.show(curves(table), f"audit-{number}", "Accuracy by corrections")
        text.table(*grid(table), caption=caption(table))
    return summary(name, tables)


def _offer(name: str, weights: str) -> None:
    st.caption(
        f"It covers parts of {PHOTOS} photos, and takes up to a minute. For your own photos, or to "
        "test against labels and marked parts, run `fvlc audit`."
    )
    if not st.button("Run an audit", type="primary"):
        return
    try:
        *_, model = session_models.variants_of(name).values()
        examples, about = _photos(name, model)
        with progress_bar():
            state.audit = weights, tuple(Audit.of(model, examples, about, seed=0).tables(PHOTOS))
    except FvlcError as error:
        text.notice(str(error))


def _photos(name: str, model: Model) -> tuple[list[Example], str]:
    """Its validation photos if they are at hand, and otherwise the gallery's."""
    own = session_models.validation_of(name) if session_models.may_see_photos(name) else None
    if own and own.photos[0].path.is_file():
        labelled = zip(own.photos, own.labels, strict=True)
        examples = [Example(photo, model.classes[label], "test") for photo, label in labelled]
        return sample_classes(examples, MAX_PHOTOS), TUNED
    photos = gallery(model.encoder).photos
    return [Example(photo, "", "test") for photo in photos], "The gallery's photos, of all sorts"


def summary(name: str, tables: Sequence[Measurement]) -> tuple[str, str]:
    by_key = {table.key: table for table in reversed(tables)}
    [reasons] = by_key["audit.reasons"].figures.values()
    guessed = f"{reasons['guessed']:.0%} of its top reasons can be guessed from the class alone."
    if not (covering := by_key.get("audit.covering")) or not covering.rows("own"):
        return f"“{name}” names no place that could be covered.", guessed
    own, elsewhere = (covering.row(key)["falls_most"] for key in ("own", "elsewhere"))
    return (
        f"Cover a reason of “{name}”, and it is the one that falls most in {own:.0%} of photos.",
        f"With a place elsewhere covered, that happens in {elsewhere:.0%}. {guessed}",
    )
