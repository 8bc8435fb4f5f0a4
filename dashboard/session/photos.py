"""Uploaded photos are decoded as each arrives, so that their files never pile up in memory."""

from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Lock
from typing import Literal
from weakref import WeakValueDictionary

import streamlit as st
from anyio import CapacityLimiter, to_thread
from PIL import Image
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fvlc_core.data.images import DECODING_THREADS, MAX_MEGABYTES, Preprocessing, read_image
from fvlc_core.errors import ImageError

from .. import uploads
from ..server import internals

MAX_HELD = 200


@dataclass(frozen=True)
class Upload:
    name: str
    image: Image.Image
    cropped_by: Preprocessing | None = None  # None while it is whole.


@dataclass(eq=False)
class Tray:
    """One visitor's new photos. Of several, only the squares that a model sees are kept."""

    page: str = ""
    is_open: bool = True  # Shut while the owner uploads zips and training photos.
    preprocessing: Preprocessing = Preprocessing(224)
    held: dict[str, Upload | str] = field(default_factory=dict)  # Or what is wrong with the file.
    _lock: Lock = field(default_factory=Lock)

    def turn_to(self, page: str, is_open: bool) -> None:
        """What was on its way to another page's uploader will never be taken."""
        if page != self.page:
            self.page, self.is_open, self.held = page, is_open, {}

    def add(self, file_id: str, name: str, data: bytes) -> None:
        if len(self.held) >= MAX_HELD:
            return
        try:
            upload: Upload | str = Upload(name, read_image(data, name))
        except ImageError as error:
            upload = str(error)
        with self._lock:
            self.held[file_id] = self.cropped(upload) if self.held else upload

    def cropped(self, upload: Upload | str) -> Upload | str:
        if isinstance(upload, str) or upload.cropped_by:
            return upload
        return Upload(upload.name, self.preprocessing.crop(upload.image), self.preprocessing)


_trays: WeakValueDictionary[str, Tray] = WeakValueDictionary()


def tray() -> Tray:
    own: Tray = st.session_state.setdefault("tray", Tray())
    return _trays.setdefault(internals.visitor_id(), own)


def uploader(
    label: str,
    key: str,
    on_change: Callable[[], None],
    visibility: Literal["visible", "collapsed"] = "visible",
) -> None:
    # Any file is let in, because its content decides whether it is a photo.
    st.file_uploader(
        label,
        accept_multiple_files=True,
        key=key,
        on_change=on_change,
        label_visibility=visibility,
        max_upload_size=MAX_MEGABYTES,
    )


def take(key: str, max_photos: int) -> tuple[list[Upload], list[str]]:
    """A widget's photos, and what was wrong with its other files. The widget is left empty."""
    if not (given := st.session_state[key]):
        return [], []
    files = given if isinstance(given, list) else [given]
    own = tray()
    held, own.held = own.held, {}
    uploads.forget()
    if len(files) > max_photos:
        return [], [f"{len(files):,} photos are over the limit of {max_photos}."]
    results = [held.get(f.file_id, f"{f.name} did not arrive. Upload it again.") for f in files]
    if len(files) > 1:
        results = list(map(own.cropped, results))
    photos = [result for result in results if isinstance(result, Upload)]
    return photos, [result for result in results if isinstance(result, str)]


@dataclass(frozen=True)
class Intake:
    """Holds back the answer to an upload until its photo is in the visitor's tray."""

    app: ASGIApp
    decoders: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(DECODING_THREADS))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def decode_first(message: Message) -> None:
            if message.get("status") == 204:
                await to_thread.run_sync(
                    _receive, *scope["path"].split("/")[-2:], limiter=self.decoders
                )
            await send(message)

        await self.app(scope, receive, decode_first if scope.get("method") == "PUT" else send)


def _receive(visitor: str, file_id: str) -> None:
    own = _trays.get(visitor)
    if own and not own.is_open:
        return
    for name, data in internals.take_upload(visitor, file_id):
        if own:
            own.add(file_id, name, data)
