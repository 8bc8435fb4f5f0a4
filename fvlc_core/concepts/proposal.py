"""Proposing concepts offline, and the shortlist of candidates that a user then edits."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from fvlc_core.arrays import Floats, top_indices, top_mask, unit_rows
from fvlc_core.concepts.vocabulary import (
    ANY_CLASS,
    CLASS_PROMPTS,
    SHORT_PROMPT,
    Vocabulary,
    built_in,
    concepts_of,
    embed_classes,
    embed_concepts,
    own_concepts,
    read_concepts,
    typical_concept,
)
from fvlc_core.data.text import plain_name, tidy
from fvlc_core.encoders.encoder import Encoder

# Two of the sources that a candidate can have.
TYPED = "You"
BUILT_IN = "Built in"

PER_CLASS = 20
# How much a class's name, its photos, and their difference from other classes' photos count.
NAME, PHOTOS, CONTRAST = 0.25, 0.6, 0.15
# Scores are in standard deviations. Past this, a concept mostly shares a word with the name.
MAX_OWN_SCORE = 4
# The weights of a concept's list being near, of its being plain, and of its renaming a class.
KINSHIP, PLAIN, PARAPHRASE = 1.5, 1.0, 3.0
# A list under the class's own name must be among this share of lists nearest to its photos.
BORNE_OUT = 0.1


def propose(
    classes: Sequence[str], encoder: Encoder, means: Floats | None = None, grounded: bool = False
) -> Vocabulary:
    """Concepts for any classes, picked from the built-in vocabulary.

    The nearest concepts alone are word association: a golden retriever would get "a golden feline".
    So a concept also counts by how near its whole list is, and plain ones are preferred.

    `means`, where there are photos: each class's mean features, less an ordinary photo's.
    """
    known, topics = built_in(plain=grounded)
    lists = {**known, **topics}
    concepts = concepts_of(lists)
    listed = own_concepts(lists, list(lists))
    directions, titles = (
        unit_rows(embed_concepts(encoder, texts).astype(float)) for texts in (concepts, list(lists))
    )
    centres = unit_rows(titles + unit_rows(listed @ directions))
    indices = {name: index for index, name in enumerate(known)}
    own = [indices.get(plain_name(name)) for name in classes]

    prompts = SHORT_PROMPT if grounded else CLASS_PROMPTS
    names = embed_classes(encoder, classes, prompts) - typical_concept(encoder)
    clues: list[tuple[Floats | float, Floats]] = [(1, names)]
    if means is not None:
        # A "mouse" may be no rodent, and then its name only misleads.
        near = top_mask(means @ centres.T, round(BORNE_OUT * len(lists)))
        misled = [
            index is not None and not row[index] for index, row in zip(own, near, strict=True)
        ]
        own = [None if wrong else index for index, wrong in zip(own, misled, strict=True)]
        weights = np.where(misled, 0, NAME)[:, None]
        clues = [(weights, names), (PHOTOS, means), (CONTRAST, means - means.mean(axis=0))]
    direct, kinship = (
        np.sum(
            [w * np.nan_to_num(scipy.stats.zscore(clue @ targets.T, axis=1)) for w, clue in clues],
            axis=0,
        )
        for targets in (directions, centres)
    )

    of_classes, of_topics = listed[: len(known)], listed[len(known) :]
    plain = of_topics.any(axis=0) | (of_classes.sum(axis=0) > 2)
    # How nearly a concept just renames each class that lists it, as "a pachyderm" does.
    renames = np.where(of_classes, titles[: len(known)] @ directions.T, np.inf).min(axis=0)
    merit = PLAIN * plain - PARAPHRASE * np.nan_to_num(renames, posinf=0).clip(min=0)
    owners, members = np.nonzero(listed)

    def best(direct: Floats, kinship: Floats) -> list[str]:
        nearest_list = np.full(len(concepts), -np.inf)
        np.maximum.at(nearest_list, members, kinship[owners])
        scores = direct.clip(max=MAX_OWN_SCORE) + KINSHIP * nearest_list + merit
        return [concepts[index] for index in top_indices(scores, PER_CLASS)]

    return {
        name: best(*scores) if index is None else known[plain_name(name)]
        for name, index, *scores in zip(classes, own, direct, kinship, strict=True)
    }


@dataclass(frozen=True)
class Candidate:
    """A concept that a source offers, with the filters' verdict on it."""

    text: str
    classes: tuple[str, ...] = ()  # With none, any class may take it up.
    source: str = TYPED
    kept: bool = True
    filter: str = ""  # The first that objects to it.
    reason: str = ""
    edited: bool = False  # The user has dropped or restored it, or changed its classes.

    def also_for(self, classes: Iterable[str]) -> Candidate:
        return replace(self, classes=tuple(dict.fromkeys([*self.classes, *classes])))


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


@dataclass(frozen=True)
class Shortlist:
    """The candidates as the user has edited them. No later proposal undoes an edit."""

    candidates: tuple[Candidate, ...] = ()
    classes: tuple[str, ...] = ()  # What they were last proposed for.
    typed: tuple[str, ...] = ()  # The part of the user's own list that has been taken in.
    renamed: tuple[str, ...] = ()  # The words that the user has replaced or erased.

    def offered(self) -> list[Candidate]:
        """Those that were proposed for other classes stay out of sight, in case those return."""
        present = set(self.classes)
        offered = []
        for candidate in self.candidates:
            classes = tuple(name for name in candidate.classes if name in present)
            if classes or not candidate.classes or candidate.source == TYPED:
                offered.append(replace(candidate, classes=classes))
        return offered

    def with_edit(self, before: Candidate, after: Candidate) -> Shortlist:
        """Only what differs between the two is changed. A row with no text stands for none."""
        rows = list(self.candidates)
        renamed = self.renamed
        named = [index for index, row in enumerate(rows) if row.text == before.text]
        if not named:
            named.append(len(rows))
            rows.append(before)
        index = next((index for index in named if rows[index].kept == before.kept), named[0])
        row = replace(rows[index], edited=True)
        if after.kept != before.kept:
            row = replace(row, kept=after.kept)
        if set(after.classes) != set(before.classes):
            row = replace(row, classes=after.classes)
        if after.text != before.text:
            row = Candidate(after.text, row.classes, kept=row.kept, edited=True)
            renamed = tuple(filter(None, dict.fromkeys([*renamed, before.text])))
        rows[index : index + 1] = [row] if tidy(row.text) else []
        return replace(self, candidates=tuple(rows), renamed=renamed)

    def with_proposal(
        self,
        found: Sequence[Candidate],
        classes: Sequence[str],
        typed: Sequence[str],
        replacing: Callable[[str], bool],
    ) -> Shortlist:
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
        indices = {_identity(row.text): index for index, row in enumerate(rows)}
        renamed = set(map(_identity, self.renamed))
        for candidate in found:
            if (index := indices.get(_identity(candidate.text))) is not None:
                # The user's choice of classes stands, as far as they could have made it.
                settled = self.classes if rows[index].edited else ()
                rows[index] = rows[index].also_for(c for c in candidate.classes if c not in settled)
            elif _identity(candidate.text) not in renamed:
                rows.append(candidate)
        rows.sort(key=lambda row: row.source != TYPED)
        return Shortlist(tuple(rows), tuple(classes), tuple(typed), self.renamed)


def _identity(text: str) -> str:
    return tidy(text).casefold()
