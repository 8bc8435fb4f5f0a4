"""Many photos at once, as a table above the Explain page."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import streamlit as st

from fvlc_core.encoders.encoder import VIEWS
from fvlc_core.evaluation.tables import Answer, answers_csv
from fvlc_core.models.display import data_url
from fvlc_core.models.model import Model
from fvlc_core.progress import in_batches

from .. import figures, text
from ..pictures import Picture
from ..server.batcher import Results
from ..session.photos import MAX_HELD, Upload
from ..session.state import chosen

state = st.session_state

MAX_PHOTOS = MAX_HELD
REASONS, SHOWN = 5, 3  # Concepts for each photo in the CSV file, and in the table.
THUMBNAIL, ROW_HEIGHT = (80, 80), 52


@dataclass(frozen=True, eq=False)
class Album:
    photos: Sequence[Upload]
    thumbnails: Sequence[str]
    problems: Sequence[str]
    answers: Results[list[Answer]] = field(default_factory=lambda: Results(3))


def keep(photos: Sequence[Upload], problems: Sequence[str]) -> None:
    thumbnails = [data_url(photo.image.resize(THUMBNAIL)) for photo in photos]
    state.album, state["new-album"] = Album(photos, thumbnails, problems), True


def show(album: Album, model: Model) -> tuple[str, str]:
    if album.photos[0].cropped_by != model.encoder.preprocessing:
        text.notice("This model crops photos in another way. Drop them in again for exact answers.")
    key = model.card.weights_sha256, model.variant
    answers = album.answers.get(key, lambda: _answers(album.photos, model))
    table = f"album-{id(album)}"

    def open_row() -> None:
        for row in state[table].selection.rows:
            chosen()["picture"] = Picture(album.photos[row].image, is_cropped=True)

    st.dataframe(
        [_row(answer, url) for answer, url in zip(answers, album.thumbnails, strict=True)],
        height=ROW_HEIGHT * min(len(answers), 7) + 40,
        row_height=ROW_HEIGHT,
        column_config={
            "Photo": st.column_config.ImageColumn(width=70),
            "Probability": st.column_config.ProgressColumn(format="%.0f%%", max_value=100),
        },
        key=table,
        on_select=open_row,
        selection_mode="single-row",
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        data = figures.BOM + answers_csv(answers)
        st.download_button("Download as CSV", data, "answers.csv", "text/csv", on_click="ignore")
        st.button("Close the table", on_click=state.pop, args=["album"])
        st.caption("Click a heading to sort, and tick a row to explain its photo below.")
    if album.problems:
        with st.expander(f"{text.count(len(album.problems), 'file')} could not be read"):
            text.lines(album.problems)
    return summary(answers)


def summary(answers: Sequence[Answer]) -> tuple[str, str]:
    counts = Counter(answer.label for answer in answers)
    commonest = [f"“{label}” ({count})" for label, count in counts.most_common(3)]
    rejected = sum(not answer.fits for answer in answers)
    detail = f"The commonest: {text.listed(commonest)}."
    if rejected:
        detail += f" No class fits well for {rejected} of them."
    return f"{len(answers)} photos got {text.count(len(counts), 'different answer')}.", detail


def _answers(photos: Sequence[Upload], model: Model) -> list[Answer]:
    size = max(1, model.encoder.batch_size // len(VIEWS[model.reads]))
    preprocessing = replace(model.encoder.preprocessing, crop_ratio=1)  # They have no margin left.
    answers = []
    for batch in in_batches(photos, size, "Explaining photos", "photo"):
        results = model.explain_pixels([preprocessing.pixels(photo.image) for photo in batch])
        answers += [Answer.of(p.name, r, REASONS) for p, r in zip(batch, results, strict=True)]
    return answers


def _row(answer: Answer, thumbnail: str) -> dict[str, object]:
    reasons = [reason.concept for reason in answer.concepts[:SHOWN] if reason.contribution > 0]
    return {
        "Photo": thumbnail,
        "File": answer.image,
        "Answer": answer.label,
        "Probability": 100 * answer.probability,
        "Fits": answer.fits,
        "Top concepts": ", ".join(reasons),
    }
