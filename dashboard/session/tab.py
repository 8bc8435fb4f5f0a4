"""The visitor's browser tab keeps their state, and reports all that they do in a component.

It numbers each message, and repeats it until the state says that it was heard. So none is lost with
the connection, and none counts twice. components/tab.js is the other end.
"""

from contextlib import suppress
from time import monotonic, sleep
from typing import Any, Literal

import msgspec
import streamlit as st
from msgspec import Struct

from fvlc_core.data.images import MAX_MEGABYTES

from ..components.mounting import mount
from . import links
from .photos import MAX_BYTES, tray
from .state import MAX_EXAMPLES, MAX_PHOTOS, Purpose, Sliders, Upload, Visitor, say, visitor

KEY = "tab"
COOKIE = "studio-tab"  # tab.js sets it, so a browser without it has nothing to hand over.
PATIENCE = 10
LIMITS: dict[Purpose, int] = {
    "album": MAX_PHOTOS,
    "examples": MAX_EXAMPLES,
    "class_photos": MAX_EXAMPLES,
}


class Message(Struct, tag_field="kind", tag=str.lower):
    number: int


class File(Upload, frozen=True):
    size: int


class Dropped(Message):
    purpose: Purpose
    files: list[File]  # Only the first few, if they are too many.
    count: int
    unsent: list[str]  # The ids of those that could not be read or sent.

    def apply(self, state: Visitor) -> None:
        held: list[Upload] = getattr(state, self.purpose)
        tray().claim(self.files)
        is_explained, limit = self.purpose == "album", LIMITS[self.purpose]
        if len(held) + self.count > limit and not (is_explained and self.count == 1):
            beside = f", with the {len(held)} that are here," if held else ""
            over = f"{self.count:,} photos{beside} are over the limit of {limit}."
            state.problems = {self.purpose: [over]}
            return
        problems = [self._problem(file) for file in self.files]
        state.problems = {self.purpose: list(filter(None, problems))}
        new = [Upload(f.id, f.name) for f, no in zip(self.files, problems, strict=True) if not no]
        if held or len(new) > 1 or not is_explained:
            held += new[: limit - len(held)]
        if is_explained and new:
            state.show(new[0])
            if len(new) > 1 or state.page == "learn":
                st.session_state.next_page = state.page = "explain"

    def _problem(self, file: File) -> str:
        if file.size > MAX_BYTES:
            return f"{file.name} is over the limit of {MAX_MEGABYTES} MB."
        if file.id in self.unsent:
            return f"{file.name} could not be sent. Choose it again."
        return tray().problems.pop(file.id, "")


class Lost(Message):
    """The tab was asked for these photos again, and no longer has them."""

    ids: list[str]

    def apply(self, state: Visitor) -> None:
        for upload in dict.fromkeys(state.uploads):
            if upload.id in self.ids:
                state.forget(upload.id)
                say(f"{upload.name} is no longer on this device. Upload it again.")


class Removed(Message):
    id: str

    def apply(self, state: Visitor) -> None:
        state.forget(self.id)


class Opened(Message):
    id: str

    def apply(self, state: Visitor) -> None:
        for upload in state.album:
            if upload.id == self.id:
                state.show(upload)


class Touched(Message):
    concept: str

    def apply(self, state: Visitor) -> None:
        state.concept = "" if state.concept == self.concept else self.concept


class Moved(Message):
    field: Literal["sliders", "lesson_sliders"]
    sliders: Sliders

    def apply(self, state: Visitor) -> None:
        held: Sliders = getattr(state, self.field)
        if held.subject != self.sliders.subject or held.revision <= self.sliders.revision:
            setattr(state, self.field, self.sliders)


class Answered(Message):
    lesson: int
    choice: int

    def apply(self, state: Visitor) -> None:
        state.answers[self.lesson] = self.choice


type AnyMessage = Dropped | Lost | Removed | Opened | Touched | Moved | Answered


class Report(Struct):
    session: str = ""
    outbox: list[Any] = []
    kept: Any = None  # The state, if it was asked for.
    resumes: bool = False  # False if the visitor has opened another address in this tab.


def meet(page: str) -> bool:
    """Bring the state and the tab's copy of it up to date. False if the tab has yet to answer."""
    report = msgspec.convert(st.session_state.get(KEY, {}).get("report") or {}, Report)
    has_answered = report.session == tray().id
    if "met" not in st.session_state:
        if COOKIE in st.context.cookies and not has_answered:
            _draw(None)
            wait_for_answer()
            return False
        _adopt(report if has_answered else Report())
    state = visitor()
    if page not in (state.page, "join"):
        state.page, state.problems = page, {}
    for sent in report.outbox if has_answered else ():
        if sent["number"] > state.heard:
            state.heard = sent["number"]
            with suppress(msgspec.ValidationError):
                message: AnyMessage = msgspec.convert(sent, AnyMessage)
                message.apply(state)
    for upload in dict.fromkeys(state.uploads):
        if problem := tray().problems.get(upload.id):
            state.forget(upload.id)
            say(problem)
    if tray().follow(state):
        for name in ("mixed", "report"):  # Or they would hold on to the last photo.
            st.session_state.pop(name, None)
    _draw(state)
    return True


def _adopt(report: Report) -> None:
    try:
        st.session_state.visitor = msgspec.convert(report.kept or {}, Visitor, str_keys=True)
    except msgspec.ValidationError:
        say("This tab's earlier work cannot be read by this version of FVLC Studio.")
        report = Report()
    if not (report.kept is not None and report.resumes):
        links.follow()
    st.session_state.met = True


def _draw(state: Visitor | None) -> None:
    data = {"session": tray().id, "state": msgspec.to_builtins(state, str_keys=True)}
    mount("keeper", data, KEY, on_report_change=lambda: None)


def wait_for_answer() -> None:
    """The tab's answer starts a run that ends this one. Until then, the page stays as it is."""
    deadline = monotonic() + PATIENCE
    while monotonic() < deadline:
        st.session_state.get(KEY)  # A run can end wherever it reads its state.
        sleep(0.05)
