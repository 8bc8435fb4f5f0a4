"""Concepts as they are offered for editing: where each came from, and what a filter said of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from fvlc_core.concepts.lists import ANY_CLASS, Vocabulary, read_concepts
from fvlc_core.data.names import tidy

TYPED, BUILT_IN = "You", "Built in"


@dataclass(frozen=True)
class Candidate:
    text: str
    classes: tuple[str, ...] = ()  # With none, any class may take it up.
    source: str = TYPED
    kept: bool = True
    filter: str = ""  # The first that objects to it.
    reason: str = ""
    edited: bool = False  # The user has dropped or restored it, or changed its classes.

    def also_for(self, classes: Iterable[str]) -> "Candidate":
        return replace(self, classes=tuple(dict.fromkeys([*self.classes, *classes])))


@dataclass(frozen=True)
class Shortlist:
    """The candidates as the user has edited them. No later proposal undoes an edit."""

    candidates: tuple[Candidate, ...] = ()
    classes: tuple[str, ...] = ()  # What they were last proposed for.
    typed: tuple[str, ...] = ()  # The part of the user's own list that has been taken in.
    renamed: tuple[str, ...] = ()  # The words that the user has replaced or erased.

    def offered(self) -> list[Candidate]:
        """Those that were proposed for other classes stay out of sight, in case those return."""
        present, offered = set(self.classes), []
        for candidate in self.candidates:
            classes = tuple(name for name in candidate.classes if name in present)
            if classes or not candidate.classes or candidate.source == TYPED:
                offered.append(replace(candidate, classes=classes))
        return offered

    def with_edit(self, before: Candidate, after: Candidate) -> "Shortlist":
        """Only what differs between the two is changed. A row with no text stands for none."""
        rows, renamed = list(self.candidates), self.renamed
        named = [place for place, row in enumerate(rows) if row.text == before.text]
        if not named:
            named.append(len(rows))
            rows.append(before)
        place = next((place for place in named if rows[place].kept == before.kept), named[0])
        row = replace(rows[place], edited=True)
        if after.kept != before.kept:
            row = replace(row, kept=after.kept)
        if set(after.classes) != set(before.classes):
            row = replace(row, classes=after.classes)
        if after.text != before.text:
            row = Candidate(after.text, row.classes, kept=row.kept, edited=True)
            renamed = tuple(filter(None, dict.fromkeys([*renamed, before.text])))
        rows[place : place + 1] = [row] if tidy(row.text) else []
        return replace(self, candidates=tuple(rows), renamed=renamed)

    def with_proposal(
        self,
        found: Sequence[Candidate],
        classes: Sequence[str],
        typed: Sequence[str],
        replacing: Callable[[str], bool],
    ) -> "Shortlist":
        """`found` takes the place of the unedited rows of each source that it is `replacing`."""
        gone = set(self.typed) - set(typed)
        fresh = {
            _identity(c.text): c for c in found if c.source == TYPED and c.text not in self.typed
        }
        rows = []
        for row in self.candidates:
            if row.source == TYPED and row.text in gone:
                continue
            if retyped := fresh.pop(_identity(row.text), None):
                rows.append(replace(retyped, classes=row.classes, edited=row.edited))
            elif row.source == TYPED or row.edited or not replacing(row.source):
                rows.append(row)
        rows += fresh.values()
        places = {_identity(row.text): place for place, row in enumerate(rows)}
        renamed = set(map(_identity, self.renamed))
        for candidate in found:
            if (place := places.get(_identity(candidate.text))) is not None:
                # The user's choice of classes stands, as far as they could have made it.
                settled = self.classes if rows[place].edited else ()
                rows[place] = rows[place].also_for(c for c in candidate.classes if c not in settled)
            elif _identity(candidate.text) not in renamed:
                rows.append(candidate)
        rows.sort(key=lambda row: row.source != TYPED)
        return Shortlist(tuple(rows), tuple(classes), tuple(typed), self.renamed)


def from_sources(sources: Mapping[str, Vocabulary]) -> list[Candidate]:
    return merged(
        Candidate(concept, (name,) if name != ANY_CLASS else (), source)
        for source, vocabulary in sources.items()
        for name, concepts in vocabulary.items()
        for concept in concepts
    )


def merged(candidates: Iterable[Candidate]) -> list[Candidate]:
    """One for each tidy text, in any letter case, with the classes of all its copies."""
    by_text: dict[str, Candidate] = {}
    for candidate in candidates:
        if text := tidy(candidate.text):
            first = by_text.get(text.casefold(), replace(candidate, text=text))
            by_text[text.casefold()] = first.also_for(candidate.classes)
    return list(by_text.values())


def kept_vocabulary(candidates: Sequence[Candidate]) -> dict[str, list[str]]:
    kept = merged(candidate for candidate in candidates if candidate.kept)
    read_concepts(candidate.text for candidate in kept)  # Too few or too many are refused.
    vocabulary: dict[str, list[str]] = {}
    for candidate in kept:
        for name in candidate.classes or [ANY_CLASS]:
            vocabulary.setdefault(name, []).append(candidate.text)
    return vocabulary


def _identity(text: str) -> str:
    return tidy(text).casefold()
