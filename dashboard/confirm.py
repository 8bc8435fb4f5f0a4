"""Actions that must happen once, and to the thing that was named, however often one clicks."""

from collections.abc import Callable
from threading import Lock
from typing import Any
from uuid import uuid4

import streamlit as st

from fvlc_core.errors import FvlcError

from . import text
from .waiting import progress_bar


class _Once[Result]:
    """A second click starts the script again, on a new thread, while the first may be acting."""

    def __init__(self) -> None:
        self.key = uuid4().hex  # A late click then reaches no button that is drawn afterwards.
        self.result: Result | None = None
        self._lock = Lock()

    def run(self, act: Callable[[], Result | None]) -> Result | None:
        with self._lock:
            if self.result is None:
                self.result = act()
            return self.result


def button[Result](
    label: str, key: str, act: Callable[[], Result | None], **looks: Any
) -> Result | None:
    """What `act` gave, if the button was clicked. Repeated clicks share that one result."""
    once: _Once[Result] = st.session_state.setdefault(f"once-{key}", _Once())
    if once.result is not None and not st.session_state.get(once.key):
        once = st.session_state[f"once-{key}"] = _Once()
    with st.container(key=key, width="content"):
        clicked = st.button(label, key=once.key, **looks)
    return once.run(act) if clicked else None


def ask(
    title: str, consequence: str, label: str, act: Callable[..., object], option: str = ""
) -> None:
    """Open a dialog that calls `act` when its button is clicked, and then closes.

    `consequence` names what will be lost, and may hold a user's words. With an `option`, a box is
    shown too, and `act` is told whether it was ticked.
    """
    once: _Once[object] = _Once()

    @st.dialog(title)
    def dialog() -> None:
        st.text(consequence)
        ticked = [st.checkbox(option, key=f"option-{once.key}")] if option else []
        if st.button(label, type="primary", key=once.key):
            try:
                with progress_bar():
                    once.run(lambda: [act(*ticked)])  # In a list, since None means not yet.
            except FvlcError as error:
                text.notice(str(error))
            else:
                st.rerun()

    dialog()
