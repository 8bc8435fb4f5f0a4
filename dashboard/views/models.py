"""How good is each model, and what has it learned?"""

from collections.abc import Callable
from functools import partial

import streamlit as st

from fvlc_core.errors import FvlcError
from fvlc_core.evaluation.charts import curves, trade_off
from fvlc_core.evaluation.editing import GUIDED
from fvlc_core.models.card import Card, Measurement
from fvlc_core.models.checkpoint import Checkpoint
from fvlc_core.models.exchange import MAX_MEGABYTES, SUFFIX, export_model, import_model
from fvlc_core.models.records import delete_model
from fvlc_core.models.registry import (
    Sharing,
    is_shipped,
    listed_model,
    model_cards,
    share,
    sharing_of,
)
from fvlc_core.palette import title_of
from fvlc_core.training.splits import COPIES, TUNED

from .. import confirm, figures, review, source_bar, text, uploads
from ..charts.weights import COLOURS, concept_flows
from ..server import access
from ..session import models as session_models
from ..session import widgets
from ..session.state import visitor
from . import audit, mend, methods
from .stability_panels import METRICS

state = st.session_state

PER_CLASS = 6
SHARING = {
    Sharing.PRIVATE: "Private",
    Sharing.PUBLISHED: "Published",
    Sharing.WITH_PHOTOS: "Published with photos",
}
FEW_PHOTOS = 50
SET_ASIDE = "They were set aside, and it never learned from them."
PHOTOS = {
    TUNED: "They also helped to choose its settings, so that is a little hopeful.",
    GUIDED: "They also guided the edits, so that is a little hopeful.",
    COPIES: "They are near copies of its training photos, so that says nothing of new ones.",
}
GAIN = "times_steadier_than_base"
TERMS = {
    **METRICS,
    "Detail": "How well a variant keeps what tells one photo of a class from another. Base is 1.",
    "Balanced accuracy": "The accuracy if every class had equally many photos.",
    "Mean recall": "The same over only the classes that the photos show, where some are missing.",
    "95% interval": "Where the figure would lie on very many such photos, 19 times in 20.",
    "Concept accuracy": "How often a concept is on the same side of a half as its label.",
    "Calibration error": "How far its confidence is from how often it is right. Lower is better.",
    "Zero-shot": "The encoder choosing by the class names alone, with no concepts.",
    "Linear probe": "A plain classifier on the same features, with no concepts.",
    "Random concepts": "The same kind of model, with meaningless directions in place of words.",
}


def show() -> None:
    top = st.container()
    views: dict[str, tuple[str, Callable[[str], tuple[str, str]]]] = {
        "card": ("Card", _card),
        "audit": ("Audit", audit.show),
        "mend": ("Mend", mend.show),
        "methods": ("Compare methods", lambda _: methods.show()),
    }
    if access.is_owner():
        views["import"] = "Import", lambda _: _import()
    with st.container(horizontal=True, vertical_alignment="center"):
        name, titles = source_bar.choose_model(), {key: title for key, (title, _) in views.items()}
        view = widgets.buttons(
            "View", "models_view", titles, wrap=True, label_visibility="collapsed"
        )
    # A container of its own for each, so that one's charts never linger in another's place.
    with st.container(key=f"view-{view}"):
        lead = views[view][1](name)
    with top:
        text.lead(*lead)


def _card(name: str) -> tuple[str, str]:
    checkpoint = session_models.checkpoint_of(name)
    card = checkpoint.card
    with st.container(horizontal=True, vertical_alignment="center"):
        if session_models.is_own(name):
            st.button("Delete", icon=":material/delete:", on_click=session_models.drop, args=[name])
        elif access.is_owner():
            _owners_tools(name)
    if card.caution:
        text.notice(card.caution)

    left, right = st.columns(2, gap="large")
    with left:
        text.heading("Card", card.description)
        text.facts(facts(checkpoint))
        if measurement := card.result("trade-off"):
            about = (
                "Low and to the right is best. Left of the dashed line, a model no longer names "
                "what Base names. The cheat gives each photo its class's usual concepts, and loses "
                "its detail."
            )
            if measurement.rows("filter"):
                about += " The grey curve is FVLC+ with one filter strength for every concept."
            text.heading("Stability against similarity", about)
            figures.show(trade_off(measurement), "trade-off", "TCPC against similarity")
        corrections(card)
    with right:
        _what_it_learned(checkpoint)

    with st.container():
        review.show(name, card)
    text.heading("Measurements", "Brackets hold 95% intervals.")
    tables = {f"{m.title} · {m.photos}": text.measurement_html(m) for m in card.results}
    more = {"What the numbers mean": text.facts_html(TERMS), "All models": _all_models()}
    text.folded(tables | more, opened=min(2, len(tables)))
    result, detail = summary(card)
    return f"“{name}” {result}.", detail


def _all_models() -> str:
    visible = access.visible_models()
    rows = [
        [name, str(len(card.classes)), str(len(card.concepts)), card.description, summary(card)[0]]
        for name, card in model_cards().items()
        if name in visible
    ]
    return text.table_html(["Model", "Classes", "Concepts", "About", "It"], rows, wrap=True)


def corrections(card: Card) -> None:
    if measurement := card.result("interventions"):
        text.heading("Corrections", "By which concept an expert sets to its true value first.")
        figures.show(curves(measurement), "corrections", "Accuracy by corrections")


def _what_it_learned(checkpoint: Checkpoint) -> None:
    card = checkpoint.card
    about = f"Each class's {PER_CLASS} heaviest concepts. Wider is heavier."
    if (checkpoint.head.weights < 0).any():
        about += " Grey speaks against a class."
    text.heading("What it learned", about)
    alike = [card.classes[i] for i in checkpoint.head.most_alike(3)]
    classes = widgets.several("Classes", "flows", card.classes, alike, len(COLOURS))
    if classes:
        figure = concept_flows(checkpoint, classes, PER_CLASS)
        figures.show(figure, "sankey", "Weights from concepts to classes")


def facts(checkpoint: Checkpoint) -> dict[str, str]:
    card = checkpoint.card
    listed = {
        "Expects": card.expects[:1].upper() + card.expects[1:],
        "Size": f"{len(card.classes):,} classes and {len(card.concepts):,} concepts, of which a "
        f"class uses {checkpoint.head.concepts_per_class:.1f}",
        "Method": f"{card.method}, on {card.encoder}, with seed {card.seed}",
        "Teacher": card.teacher and f"{card.teacher}, which scored its photos for each concept",
        "Variants": text.listed([title_of(name) for name in card.variants]),
        "Edits": "; ".join(card.edits),
        "Credit": "; ".join(card.credit),
        "Terms": card.terms,
    }
    return {name: fact for name, fact in listed.items() if fact}


def summary(card: Card) -> tuple[str, str]:
    """How often its most stable variant is right, then on which photos and how steadily."""
    measured = [v for v in card.variants if any(v in m.figures for m in card.results)]
    best = (measured or card.variants)[-1]
    accuracy = card.result("accuracy")
    gain = next((m for m in card.results if GAIN in m.figures.get(best, {})), None)
    verdict, detail = "has no measured accuracy", "It has seen no labelled photos. "
    if accuracy:
        verdict, detail = _verdict(accuracy, best), _detail(accuracy, best)
        if best != card.variants[-1]:  # As a mended one is, whose original's headline was FVLC+'s.
            verdict += f" as {title_of(best)}"
    elif not gain:
        detail = ""
    if gain and best != "base":
        times = gain.figures[best][GAIN]
        less = f"{times:.1f} times less than" if times >= 1.05 else "no less than"
        detail += f"When a photo is disturbed, {title_of(best)}'s concepts move {less} Base's."
    return verdict, detail


def _verdict(accuracy: Measurement, variant: str) -> str:
    own = accuracy.figures[variant]
    share = "all" if own["accuracy"] == 1 else f"{min(own['accuracy'], 0.99):.0%} of"
    verdict = f"is right on {share} {accuracy.count:,} photos"
    if accuracy.beats_chance is False:
        return f"{verdict}, which is no better than chance"
    if "balanced_accuracy" not in own:
        return f"{verdict}, which show only some of its classes"
    return verdict


def _detail(accuracy: Measurement, variant: str) -> str:
    own, sentences = accuracy.figures[variant], [PHOTOS.get(accuracy.photos, SET_ASIDE)]
    if (interval := accuracy.intervals.get(variant, {}).get("accuracy")) and (
        accuracy.photos != COPIES
    ):
        few = "With so few, expect" if accuracy.count < FEW_PHOTOS else "Expect"
        sentences.append("{} {:.0%} to {:.0%} on new photos like them.".format(few, *interval))
    if abs((balanced := own.get("balanced_accuracy", own["accuracy"])) - own["accuracy"]) >= 0.03:
        sentences.append(f"If every class had as many photos, it would get {balanced:.0%}.")
    if accuracy.rows("before"):
        before = accuracy.row("before")["accuracy"]
        sentences.append(f"Before the edits, it was right on {before:.0%} of them.")
    return " ".join(sentences) + " "


def _owners_tools(name: str) -> None:
    """Publish, delete and export."""
    if not is_shipped(listed_model(name)):
        state.sharing = sharing_of(name)
        st.segmented_control(
            "Who sees it",
            list(SHARING),
            format_func=SHARING.__getitem__,
            required=True,
            key="sharing",
            on_change=lambda: share(name, state.sharing),
            label_visibility="collapsed",
        )
        if st.button("Delete", icon=":material/delete:"):
            confirm.ask(
                "Delete this model?",
                f"“{name}” will be gone from every page. If you saved it to a folder, that stays.",
                "Delete the model",
                partial(_delete, name),
            )
    st.download_button(
        "Export",
        partial(export_model, name),
        f"{name}{SUFFIX}",
        on_click="ignore",
        icon=":material/download:",
    )


def _delete(name: str) -> None:
    delete_model(name)
    source_bar.switch_to("")


def _import() -> tuple[str, str]:
    label, limit = f"A {SUFFIX} file, from Export on a model's card", sum(MAX_MEGABYTES.values())
    if file := st.file_uploader(label, key=uploads.key("model"), max_upload_size=limit):
        try:
            source_bar.switch_to(import_model(file, file.name))
        except FvlcError as error:
            text.notice(str(error))
        else:
            uploads.forget()
            visitor().models_view = "card"
            st.rerun()
    return "Import a model.", "It stays private until you publish it."
