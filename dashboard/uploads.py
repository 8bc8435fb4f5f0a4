"""Upload widgets that hold a file only until it is taken, and the picker for how to read it."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import get_ident
from typing import cast

import streamlit as st
from streamlit.typing import UploadedFile

from fvlc_core.data import archives
from fvlc_core.data.text import ChoiceError, Choices
from fvlc_core.evaluation.tables import printable
from fvlc_core.jobs.drafts import Answer

from . import text
from .server import internals
from .waiting import progress_bar

type Answers = tuple[Answer, ...]

state = st.session_state

OPTIONS_STYLE = '[class*="st-key-option-"] code { all: unset; overflow-wrap: anywhere; }'


def key(purpose: str) -> str:
    return f"{purpose}-{state.get('uploads', 0)}"


def forget() -> None:
    state.uploads = state.get("uploads", 0) + 1  # A new key empties each widget.
    internals.forget_uploads()


def typed_path(typed: str | None) -> Path | None:
    # Windows copies a path with quotes around it.
    path = (typed or "").strip().strip("\"'")
    return Path(path).expanduser() if path else None


def unpacked(file: UploadedFile, choices: Choices) -> Path:
    return archives.unpack(file, file.name, choices.get("zip_encoding"))


@contextmanager
def notices() -> Iterator[list[str]]:
    """The core's warnings in this thread, which would otherwise reach only the terminal."""
    thread, heard = get_ident(), list[str]()

    class Listener(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.thread == thread:
                heard.append(_readable(record.getMessage()))

    logger, listener = logging.getLogger("fvlc_core"), Listener(logging.WARNING)
    logger.addHandler(listener)
    try:
        yield heard
    finally:
        logger.removeHandler(listener)


def asking[Read](source: str, read: Callable[[Choices], Read]) -> Read | None:
    """`picker`, for a source whose answers need only last as long as this tab."""
    name = f"answers-{source}"
    return picker(source, read, state.get(name, ()), lambda new: state.update({name: new}))


def picker[Read](
    source: str, read: Callable[[Choices], Read], answers: Answers, keep: Callable[[Answers], None]
) -> Read | None:
    """What `read` gives with these answers, or None while it has a further question.

    `keep` is given all the answers whenever one is added or taken back.
    """
    # With keys of its own for each step, a second click reaches none of the next step's buttons.
    step = f"{source}-{len(answers)}"
    if answers:
        text.table(
            ["Question", "Your answer"],
            ([answer.question, answer.chosen] for answer in answers),
            wrap=True,
        )
        st.button(
            "Undo the last answer",
            key=f"undo-{step}",
            icon=":material/undo:",
            on_click=keep,
            args=[answers[:-1]],
        )
    choices = {name: value for answer in answers for name, value in answer.choices.items()}
    try:
        with progress_bar():
            return read(cast(Choices, choices))
    except ChoiceError as error:
        _ask(error, step, lambda answer: keep((*answers, answer)))
        return None


def _ask(error: ChoiceError, step: str, add: Callable[[Answer], None]) -> None:
    question, key = _readable(error.question), f"option-{step}"
    offered = {_readable(gives): choices for gives, choices in error.options.items()}

    def submit() -> None:
        if (chosen := state[key]) in offered:
            add(Answer(question, chosen, dict(offered[chosen])))

    with st.form(f"question-{step}"):
        text.notice(question)
        st.html(f"<style>{OPTIONS_STYLE}</style>")
        st.radio(
            "Your answer",
            list(offered),
            index=None,
            format_func=_verbatim,
            key=key,
            label_visibility="collapsed",
        )
        if st.form_submit_button("Read it this way", type="primary", on_click=submit):
            text.hint("Choose an option first.")  # An answer would have replaced this form.


def _readable(words: str) -> str:
    """A file in an upload is named as the owner knows it, without the server's folder."""
    for folder in archives.stored_folders():
        words = words.replace(f"{folder}{os.sep}", "")
    return printable(words)


def _verbatim(words: str) -> str:
    """An option is Markdown, where only a code span keeps an address or ":smile:" as it is."""
    fence = "`" + max(re.findall("`+", words), key=len, default="")
    return f"{fence} {' '.join(words.split())} {fence}"
