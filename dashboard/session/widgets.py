"""Widgets that show a field of the visitor's state, and write to it. None holds a value itself."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import streamlit as st

from .state import visitor

type Options = Sequence[Any] | Mapping[Any, str]  # A mapping gives each one's title.
type Take = Callable[[Any], None]  # What to do with a new value, in place of writing it.


def slider(
    label: str, field: str, low: int, high: int, take: Take | None = None, **looks: Any
) -> int:
    value: int = min(max(getattr(visitor(), field), low), high)
    st.slider(label, low, high, value, **bound(field, value, take), **looks)
    return value


def number(label: str, field: str, low: float, high: float, value: float, **looks: Any) -> None:
    st.number_input(label, low, high, value, **bound(field, value), **looks)


def toggle(label: str, field: str) -> bool:
    value: bool = getattr(visitor(), field)
    st.toggle(label, value, **bound(field, value))
    return value


def select(label: str, field: str, options: Options, otherwise: Any = None, **looks: Any) -> Any:
    """The field's value, or `otherwise` if that is no option."""
    value = _among(field, options, otherwise)
    pick(label, field, options, value, **looks)
    return value


def pick(
    label: str,
    field: str,
    options: Options,
    shown: Any,
    take: Take | None = None,
    draw: Callable[..., Any] = st.selectbox,
    clearable: bool = False,
    **looks: Any,
) -> None:
    # Only a box whose default is nothing can be cleared.
    index = None if shown is None or clearable else list(options).index(shown)
    draw(label, list(options), index, **_titles(options), **bound(field, shown, take), **looks)


def buttons(
    label: str,
    field: str,
    options: Options,
    otherwise: Any = None,
    draw: Callable[..., Any] = st.segmented_control,
    **looks: Any,
) -> Any:
    value = _among(field, options, next(iter(options)) if otherwise is None else otherwise)
    looks |= _titles(options) | bound(field, value)
    draw(label, list(options), default=value, required=True, **looks)
    return value


def several(
    label: str, field: str, options: Sequence[str], otherwise: Sequence[str], most: int
) -> list[str]:
    """With `otherwise` if nothing was picked yet, or if a pick is no longer an option."""
    picked = getattr(visitor(), field)
    values = list(otherwise if picked is None or set(picked) - set(options) else picked)[:most]
    st.multiselect(label, options, values, max_selections=most, **bound(field, values))
    return values


def _among(field: str, options: Options, otherwise: Any) -> Any:
    return value if (value := getattr(visitor(), field)) in options else otherwise


def _titles(options: Options) -> dict[str, Any]:
    return {"format_func": options.__getitem__} if isinstance(options, Mapping) else {}


def bound(field: str, shown: object, take: Take | None = None) -> dict[str, Any]:
    """The arguments that make a widget show a value, and write what is picked in it.

    Its default must be that value too, since one that is opened later starts from its default.
    """

    # Where the state has changed by other means, a new widget takes the old one's place. A browser
    # that missed the change goes on sending the old value, as if the visitor had picked it.
    replaced: Counter[str] = st.session_state.setdefault("replaced-widgets", Counter())

    def latest() -> str:
        return f"{field}--{replaced[field]}"

    def changed() -> None:
        if key != latest():
            return
        value = "" if st.session_state[key] is None else st.session_state[key]
        if take:
            take(value)
        else:
            setattr(visitor(), field, value)

    if st.session_state.get(latest(), shown) != shown:
        replaced[field] += 1
    st.session_state.setdefault(key := latest(), shown)
    return {"key": key, "on_change": changed}
