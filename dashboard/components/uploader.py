"""Asking the visitor for photos, and asking their tab for those that it has already."""

from collections.abc import Sequence

from fvlc_core.data.images import Preprocessing

from .. import text
from ..session.photos import MAX_BYTES, NotHereError, Square, name_of, tray
from ..session.state import Purpose, visitor
from ..session.tab import LIMITS
from .mounting import mount


def uploader(
    label: str, purpose: Purpose, crop: Preprocessing | None, shown: Sequence[Square] = ()
) -> None:
    """The squares that are `shown` can be removed with a touch."""
    uploads = getattr(visitor(), purpose)
    data = {
        "label": label,
        "purpose": purpose,
        "crop": name_of(crop),
        "room": max(1, LIMITS[purpose] - len(uploads)),
        "maxBytes": MAX_BYTES,
        "held": [
            {"id": upload.id, "name": upload.name, "url": square.thumbnail}
            for upload, square in zip(uploads, shown, strict=False)
        ],
    }
    mount("uploader", data, f"upload-{purpose}")


def problems(purpose: Purpose) -> None:
    """Every file of the last drop that could not be used."""
    match visitor().problems.get(purpose, []):
        case [only]:
            text.notice(only)
        case [_, *_] as several:
            text.notice(f"{len(several)} files could not be read.")
            text.lines(several)


def ask_for(missing: NotHereError, key: str = "wanted") -> None:
    files = [{"id": upload.id, "name": upload.name} for upload in missing.uploads]
    wanted = {"files": files, "crop": name_of(missing.crop), "whole": missing.crop is None}
    # With `heard`, the component asks again if its last answer was not enough.
    mount("wanted", {"wanted": wanted, "session": tray().id, "heard": visitor().heard}, key)
