"""Sets of photos to test with. Those that a visitor uploads are held small, in memory only."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from uuid import uuid4

import streamlit as st

from fvlc_core.arrays import Floats
from fvlc_core.concepts.cav import MIN_EXAMPLES
from fvlc_core.data.photos import Photo
from fvlc_core.evaluation.tcav import Pictures, Scores

from . import photo_uploads, text, uploads
from .waiting import Results

state = st.session_state

MAX_PHOTOS = 100


@dataclass(frozen=True, eq=False)
class PictureSet:
    pictures: Pictures
    about: str
    sources: Sequence[Photo] = ()  # The shipped photos that it was cut from.
    # What was measured of them goes when they do.
    measured: Results[Floats] = field(default_factory=lambda: Results(3))
    scores: Results[dict[str, Scores]] = field(default_factory=lambda: Results(8))
    id: str = field(default_factory=lambda: uuid4().hex)


def uploaded_set(label: str, purpose: str) -> PictureSet | None:
    """Each upload takes the place of the last."""
    key = uploads.key(purpose)
    label = f"{label}: {MIN_EXAMPLES} to {MAX_PHOTOS} photos at once"
    photo_uploads.uploader(label, key, lambda: _take(key, purpose))
    if problem := state.pop(f"{purpose}-problem", None):
        text.notice(problem)
    pictures: PictureSet | None = state.get(purpose)
    return pictures


def _take(key: str, purpose: str) -> None:
    photos, problems = photo_uploads.take(key, MAX_PHOTOS)
    # In order of content, so that the same photos give the same scores however they were picked.
    distinct = {sha256(photo.image.tobytes()).digest(): photo.image for photo in photos}
    if len(distinct) >= MIN_EXAMPLES:
        images = [distinct[digest] for digest in sorted(distinct)]
        state[purpose] = PictureSet(images, f"{len(images)} of your photos")
    elif distinct:
        problems.insert(0, f"It takes {MIN_EXAMPLES} different photos, not {len(distinct)}.")
    state[f"{purpose}-problem"] = " ".join(problems[:5])
