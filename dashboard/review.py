"""What a trained model made of its own photos, for the Train page and the Models page."""

from collections.abc import Iterable
from functools import lru_cache

import streamlit as st
from PIL import ImageOps

from fvlc_core.data.photos import Photo
from fvlc_core.errors import ImageError
from fvlc_core.evaluation.tables import printable
from fvlc_core.models.card import Card
from fvlc_core.models.display import data_url
from fvlc_core.models.records import Review, read_review
from fvlc_core.palette import title_of

from . import figures, text
from .charts.training import MAX_CLASSES, confusion_matrix
from .server import access
from .session import models as session_models
from .session import widgets

THUMBNAIL = (160, 160)


def show(name: str, card: Card) -> None:
    if not (review := read_review(card)):
        return
    with_photos = session_models.may_see_photos(name)
    if review.confusion:
        left, right = st.columns(2, gap="large")
        with left:
            about = f"{title_of(card.variants[-1])}. {review.measured_on}."
            if len(card.classes) > MAX_CLASSES:
                about += f" These are the {MAX_CLASSES} most confused classes."
            text.heading("Confusion matrix", about)
            chart = confusion_matrix(review.confusion, card.classes, card.variants[-1])
            figures.show(chart, "confusion", "True classes against answers")
        with right:
            _mistakes(review, with_photos)
    if with_photos:
        _top_photos(review, card)
    else:
        text.hint("Its owner keeps the training photos private.")


def photos(captioned: Iterable[tuple[Photo | None, str]]) -> None:
    text.tiles((_thumbnail(photo) if photo else None, caption) for photo, caption in captioned)


def is_on_show(photo: Photo) -> bool:
    """Whether its file is still there, and unchanged."""
    return _thumbnail(photo) is not None


def forget_thumbnails() -> None:
    _drawn.cache_clear()


def _mistakes(review: Review, with_photos: bool) -> None:
    about = "The wrong answers that it was surest of. A wrong label often turns up here."
    text.heading("Worst mistakes", about if review.mistakes else "It made none on these photos.")
    shown = [m.shown.photo if with_photos and m.shown.path else None for m in review.mistakes]
    rows = [
        [m.label, f"{m.answer} ({text.percent(m.probability)})", ", ".join(m.reasons)]
        for m in review.mistakes
    ]
    if any(shown):
        photos(
            (photo, f"{label} → {answer}\n{reasons}{_file_of(photo)}")
            for photo, (label, answer, reasons) in zip(shown, rows, strict=True)
        )
    elif rows:
        text.table(["True class", "Answer", "Because of"], rows[:8], wrap=True)


def _file_of(photo: Photo | None) -> str:
    """So that the owner can find it, and mend its label. A name may say more than a photo does."""
    if not (photo and access.is_owner()):
        return ""
    return "\n" + printable(f"{photo.path.parent.name}/{photo.path.name}")


def _top_photos(review: Review, card: Card) -> None:
    text.heading("Each concept's top photos", f"Where it is highest, among {review.ranked_among}.")
    clearest = card.concepts[review.clearest]
    concept = widgets.select("Concept", "reviewed", card.concepts, clearest, width=360)
    indices = review.top_photos[card.concepts.index(concept)]
    photos((review.photos[index].photo, "") for index in indices)


def _thumbnail(photo: Photo) -> str | None:
    """The file is asked each time, so one that is deleted or changed is never shown again."""
    try:
        file = photo.path.stat()
    except OSError:
        return None
    return _drawn(photo, (file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns))


@lru_cache(maxsize=512)
def _drawn(photo: Photo, version: tuple[int, ...]) -> str | None:
    """Inline, so that it has no address at which anyone else could fetch it."""
    try:
        return data_url(ImageOps.fit(photo.read(), THUMBNAIL))
    except ImageError:
        return None
