"""Sets of photos to test with. Those that a visitor uploads are held small, in memory only."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import sha256

import streamlit as st
from cachetools import LRUCache
from PIL import ImageOps

from fvlc_core.arrays import Floats
from fvlc_core.data.concept_examples import LEAST_EXAMPLES
from fvlc_core.data.images import MAX_MEGABYTES, read_image
from fvlc_core.data.photos import Photo
from fvlc_core.data.pixels import decode_each
from fvlc_core.errors import ImageError
from fvlc_core.evaluation.inside import Pictures

from . import text, uploads

state = st.session_state

MOST_PHOTOS, SIDE = 100, 224


@dataclass(frozen=True, eq=False)
class PictureSet:
    pictures: Pictures
    about: str
    sources: Sequence[Photo] = ()  # The shipped photos that it was cut from.
    # What was measured of them goes when they do.
    measured: LRUCache[object, Floats] = field(default_factory=lambda: LRUCache(3))


def uploaded_set(label: str, purpose: str) -> PictureSet | None:
    """Each upload takes the place of the last."""
    key = uploads.key(purpose)
    st.file_uploader(
        f"{label}: {LEAST_EXAMPLES} to {MOST_PHOTOS} photos at once",
        accept_multiple_files=True,
        key=key,
        on_change=_take,
        args=[key, purpose],
        max_upload_size=MAX_MEGABYTES,
    )
    if problem := state.pop(f"{purpose}-problem", None):
        text.notice(problem)
    pictures: PictureSet | None = state.get(purpose)
    return pictures


def _take(key: str, purpose: str) -> None:
    if not state[key]:
        return
    # In order of content, so that the same photos give the same scores however they were picked.
    files = sorted({sha256(file.getvalue()).digest(): file for file in state[key]}.items())
    uploads.forget()
    if len(files) > MOST_PHOTOS:
        state[f"{purpose}-problem"] = f"{len(files):,} photos are over the limit of {MOST_PHOTOS}."
        return
    results = list(
        decode_each(
            lambda file: ImageOps.fit(read_image(file.getvalue(), file.name), (SIDE, SIDE)),
            (file for _, file in files),
        )
    )
    images = [result for result in results if not isinstance(result, ImageError)]
    problems = [str(result) for result in results if isinstance(result, ImageError)]
    if len(images) < LEAST_EXAMPLES:
        problems.insert(0, f"It takes {LEAST_EXAMPLES} different photos, not {len(images)}.")
    else:
        state[purpose] = PictureSet(images, f"{len(images)} of your photos")
    state[f"{purpose}-problem"] = " ".join(problems[:5])
