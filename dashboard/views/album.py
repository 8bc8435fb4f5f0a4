"""Many photos at once, as a table on the Explain page."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import streamlit as st

from fvlc_core.encoders.encoder import VIEWS
from fvlc_core.evaluation.tables import Answer, answers_csv
from fvlc_core.models.model import Model
from fvlc_core.progress import in_batches

from .. import figures, text
from ..components.mounting import mount
from ..components.uploader import ask_for
from ..session.photos import NotHereError, Square, tray
from ..session.state import Upload, visitor

REASONS, SHOWN = 5, 3  # Concepts for each photo in the CSV file, and in the table.


def show(model: Model) -> tuple[str, str]:
    state = visitor()
    try:
        squares = tray().squares(state.album, model.encoder.preprocessing)
    except NotHereError as error:
        ask_for(error, "wanted-album")
        return f"Your {len(state.album)} photos are on their way.", "This device is sending them."
    answers = answers_for(state.album, squares, model)
    rows = list(map(row_for, state.album, squares, answers, strict=True))
    mount("album", {"photos": rows, "open": state.upload and state.upload.id})
    with st.container(horizontal=True, vertical_alignment="center"):
        data = figures.BOM + answers_csv(answers)
        st.download_button("Download as CSV", data, "answers.csv", "text/csv", on_click="ignore")
        st.button("Close the table", on_click=state.album.clear)
        st.caption("Touch a row to explain its photo, or a heading to sort.")
    return summary(answers)


def summary(answers: Sequence[Answer]) -> tuple[str, str]:
    counts = Counter(answer.label for answer in answers)
    commonest = [f"“{label}” ({count})" for label, count in counts.most_common(3)]
    rejected = sum(not answer.fits for answer in answers)
    detail = f"The commonest: {text.listed(commonest)}."
    if rejected:
        detail += f" No class fits well for {rejected} of them."
    return f"{len(answers)} photos got {text.count(len(counts), 'different answer')}.", detail


def answers_for(uploads: Sequence[Upload], squares: Sequence[Square], model: Model) -> list[Answer]:
    """Each square keeps its answers, so one more photo costs one more pass."""
    key = model.card.weights_sha256, model.variant
    size = max(1, model.encoder.batch_size // len(VIEWS[model.reads]))
    preprocessing = replace(model.encoder.preprocessing, crop_ratio=1)  # They have no margin left.
    new = [pair for pair in zip(uploads, squares, strict=True) if key not in pair[1].answers]
    for batch in in_batches(new, size, "Explaining photos", "photo"):
        results = model.explain_pixels([preprocessing.pixels(square.image) for _, square in batch])
        for (upload, square), result in zip(batch, results, strict=True):
            square.answers[key] = Answer.of(upload.name, result, REASONS)
    return [square.answers[key] for square in squares]


def row_for(upload: Upload, square: Square, answer: Answer) -> dict[str, object]:
    reasons = [reason.concept for reason in answer.concepts[:SHOWN] if reason.contribution > 0]
    return {
        "id": upload.id,
        "name": upload.name,
        "thumbnail": square.thumbnail,
        "label": answer.label if answer.fits else f"{answer.label} (fits poorly)",
        "probability": answer.probability,
        "percent": text.percent(answer.probability),
        "reasons": ", ".join(reasons),
    }
