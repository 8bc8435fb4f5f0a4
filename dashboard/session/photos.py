"""The pixels of a visitor's uploads. Their files stay in the tab, which can send any again."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from secrets import token_hex
from threading import Lock
from weakref import WeakValueDictionary

import streamlit as st
from anyio import CapacityLimiter, to_thread
from PIL import Image
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from fvlc_core.data.images import DECODING_THREADS, MAX_MEGABYTES, Preprocessing, read_image
from fvlc_core.errors import FvlcError, ImageError
from fvlc_core.evaluation.tables import Answer
from fvlc_core.models.display import data_url

from ..pictures import Picture
from .state import MAX_EXAMPLES, MAX_PHOTOS, Upload, Visitor

MAX_BYTES = MAX_MEGABYTES * 2**20
MAX_HELD = 2 * (MAX_PHOTOS + MAX_EXAMPLES)
THUMBNAIL = (80, 80)

_trays: WeakValueDictionary[str, Tray] = WeakValueDictionary()
_crops: dict[str, Preprocessing] = {}
_decoders = CapacityLimiter(DECODING_THREADS)


class NotHereError(FvlcError):
    """The tab has to send these photos: whole, or else to be cut to this crop."""

    def __init__(self, uploads: Sequence[Upload], crop: Preprocessing | None = None) -> None:
        super().__init__("Your photo is on its way from this device.")
        self.uploads, self.crop = uploads, crop


@dataclass(frozen=True, eq=False)
class Square:
    """What a model sees of a photo. Of many photos, no more is held."""

    image: Image.Image
    crop: Preprocessing
    answers: dict[Hashable, Answer] = field(default_factory=dict)

    @cached_property
    def thumbnail(self) -> str:
        return data_url(self.image.resize(THUMBNAIL))

    @cached_property
    def digest(self) -> str:
        return sha256(self.image.tobytes()).hexdigest()


class Tray:
    """One session's photos, by their ids."""

    def __init__(self) -> None:
        self.id = token_hex()  # Only the visitor's tab is told it.
        self.problems: dict[str, str] = {}
        self._wholes: dict[str, Picture] = {}
        self._squares: dict[str, Square] = {}
        self._claimed: set[str] = set()
        self._shown = ""
        self._lock = Lock()
        _trays[self.id] = self

    def add(self, upload: Upload, data: bytes, crop: Preprocessing | None, whole: bool) -> None:
        try:
            image = read_image(data, upload.name)
        except ImageError as error:
            self.problems[upload.id] = str(error)
            return
        square = crop and Square(crop.crop(image), crop)
        with self._lock:
            if square:
                self._squares[upload.id] = square
            if whole:
                self._wholes = {id: p for id, p in self._wholes.items() if id == self._shown}
                self._wholes[upload.id] = Picture(image, upload.id)

    def is_full(self) -> bool:
        return len(self._squares) + len(self.problems) >= MAX_HELD

    def picture(self, upload: Upload) -> Picture:
        if not (picture := self._wholes.get(upload.id)):
            raise NotHereError([upload])
        return picture

    def squares(self, uploads: Sequence[Upload], crop: Preprocessing) -> list[Square]:
        with self._lock:
            held = {id: square for id, square in self._squares.items() if square.crop == crop}
        if missing := [upload for upload in uploads if upload.id not in held]:
            raise NotHereError(missing, crop)
        return [held[upload.id] for upload in uploads]

    def claim(self, uploads: Sequence[Upload]) -> None:
        """From now on, these are held only while the visitor's state names them."""
        self._claimed |= {upload.id for upload in uploads}

    def follow(self, state: Visitor) -> bool:
        """Let go of what the state no longer names. Says whether the upload on show has changed."""
        self.claim(state.uploads)
        gone = self._claimed - {upload.id for upload in state.uploads}
        with self._lock:
            shown = state.upload.id if state.upload else ""
            if has_changed := shown != self._shown:
                self._wholes.pop(self._shown, None)
            for held in (self._squares, self._wholes, self.problems):
                for upload_id in gone:
                    held.pop(upload_id, None)
            self._claimed, self._shown = self._claimed - gone, shown
        return has_changed


def tray() -> Tray:
    if "tray" not in st.session_state:
        st.session_state.tray = Tray()
    own: Tray = st.session_state.tray
    return own


def name_of(crop: Preprocessing | None) -> str:
    """What the tab calls a crop. It can ask for no other than a page has named."""
    if crop is None:
        return ""
    _crops[name := sha256(repr(crop).encode()).hexdigest()[:16]] = crop
    return name


async def _receive(request: Request) -> Response:
    """The file is decoded at once, so that files never pile up in memory."""
    query, length = request.query_params, request.headers.get("content-length", "")
    if not (own := _trays.get(request.path_params["tray"])):
        return Response(status_code=404)
    if not length.isdecimal() or int(length) > MAX_BYTES or own.is_full():
        return Response(status_code=413)
    upload = Upload(request.path_params["id"], query.get("name", ""))
    try:
        given = upload, await request.body(), _crops.get(query.get("crop", "")), "whole" in query
    except ClientDisconnect:
        return Response(status_code=400)
    await to_thread.run_sync(own.add, *given, limiter=_decoders)
    return Response(status_code=204)


ROUTE = Route("/photos/{tray}/{id}", _receive, methods=["PUT"])
