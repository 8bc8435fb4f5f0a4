"""Text that may hold a user's words. Streamlit's own elements would read them as Markdown."""

import re
from collections.abc import Iterable, Mapping, Sequence
from html import escape

import streamlit as st

from fvlc_core.models.card import Measurement, caption, grid
from fvlc_core.models.explanation import Explanation

MAX_QUOTED = 40
OWN_CONCEPTS_ONLY = (
    "This model reads no text, so it can look only for the concepts that it learned."
)


def lead(headline: str, detail: str) -> None:
    st.html(
        f'<div class="lead" role="status"><h1>{escape(headline)}</h1><p>{escape(detail)}</p></div>'
    )


def heading(title: str, detail: str, colour: str | None = None, live: bool = False) -> None:
    """A screen reader speaks a `live` one whenever it changes."""
    dot = f'<span class="dot" style="background: {colour}"></span>' if colour else ""
    role = ' role="status"' if live else ""
    st.html(
        f'<div class="heading"{role}><h2>{dot}{escape(title)}</h2><p>{escape(detail)}</p></div>'
    )


def notice(message: str) -> None:
    st.html(f'<p class="notice" role="alert">{escape(message)}</p>')


def hint(message: str) -> None:
    st.html(f'<p class="notice hint">{escape(message)}</p>')


def facts(listed: Mapping[str, str]) -> None:
    st.html(facts_html(listed))


def facts_html(listed: Mapping[str, str]) -> str:
    items = (f"<dt>{escape(name)}</dt><dd>{escape(fact)}</dd>" for name, fact in listed.items())
    return f'<dl class="facts">{"".join(items)}</dl>'


def table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], caption: str = "", wrap: bool = False
) -> None:
    st.html(table_html(headings, rows, caption, wrap))


def table_html(
    headings: Sequence[str], rows: Iterable[Sequence[str]], caption: str = "", wrap: bool = False
) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    lines = line(headings, "th") + "".join(line(row, "td") for row in rows)
    scrolling = f'<div tabindex="0"><table>{lines}</table></div>'
    style = "figures wrap" if wrap else "figures"
    return f'<div class="{style}"><p>{escape(caption)}</p>{scrolling}</div>'


def folded(sections: Mapping[str, str], opened: int = 0) -> None:
    """HTML under each title, of which the first few are open. It is one element, so it is quick."""
    st.html(
        "".join(
            f'<details class="folded"{" open" * (number < opened)}>'
            f"<summary>{escape(title)}</summary>{html}</details>"
            for number, (title, html) in enumerate(sections.items())
        )
    )


def paragraphs_html(paragraphs: Iterable[str]) -> str:
    return "".join(f"<p>{escape(paragraph)}</p>" for paragraph in paragraphs)


def measurement_html(measurement: Measurement) -> str:
    return table_html(*grid(measurement), caption(measurement))


def lines(sentences: Iterable[str]) -> None:
    st.html(f'<div class="lines" tabindex="0">{escape(chr(10).join(sentences))}</div>')


def tiles(captioned: Iterable[tuple[str | None, str]], small: bool = False) -> None:
    """Pictures, as data URLs, each over its caption."""
    gone = "<span>Moved or deleted</span>"
    figures = (
        f"<figure>{f'<img src={url} alt=Photo>' if url else gone}"
        f"<figcaption>{escape(caption)}</figcaption></figure>"
        for url, caption in captioned
    )
    style = "tiles small" if small else "tiles"
    st.html(f'<div class="{style}">{"".join(figures)}</div>')


def literal(words: str) -> str:
    """For the labels that only take Markdown: every sign is escaped."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", " ".join(words.split()))


def quoted(words: str) -> str:
    if len(words) > MAX_QUOTED:
        return f"“{words[:MAX_QUOTED]}…”"
    return f"“{words}”"


def percent(share: float) -> str:
    """Rounded, but never to a certainty that the model does not have."""
    return ">99%" if share > 0.995 else "<1%" if share < 0.005 else f"{share:.0%}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return count(round(seconds), "second")
    return count(round(seconds / 60), "minute") if seconds < 5400 else f"{seconds / 3600:.1f} hours"


def answer(result: Explanation) -> str:
    return f"“{result.label}” ({percent(result.confidence)})"


def listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
