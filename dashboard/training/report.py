"""The import report: what was found, and what was left out and why."""

import os
from collections import defaultdict
from pathlib import Path

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from fvlc_core.data.datasets import cautions
from fvlc_core.data.photos import SPLITS, Dataset, Photo
from fvlc_core.training.splits import Assignment

from .. import review, text

CLASSES_SHOWN = 24


def show(dataset: Dataset, folder: Path | None) -> DeltaGenerator:
    """Returns the place for `splits`, which depend on settings that are read later."""
    by_class: dict[str, list[Photo]] = defaultdict(list)
    for example in sorted(dataset.examples, key=lambda example: example.label):
        by_class[example.label].append(example.photo)
    left_out = {"Duplicates": dataset.duplicates, "Skipped files": dataset.skipped}
    text.heading(
        f"{text.count(len(dataset.examples), 'photo')} in {text.count(len(by_class), 'class')}",
        f"{text.count(len(dataset.duplicates), 'duplicate')} and "
        f"{text.count(len(dataset.skipped), 'skipped file')}. "
        + _short(" ".join(dataset.notices), folder),
    )
    for caution in cautions(dataset.examples):
        text.notice(caution)
    shown = list(by_class.items())[:CLASSES_SHOWN]
    review.photos(
        (photos[0], f"{label}\n{text.count(len(photos), 'photo')}") for label, photos in shown
    )
    place = st.container()
    for title, sentences in left_out.items():
        if sentences:
            with st.expander(f"{title} ({len(sentences):,})", expanded=len(sentences) <= 5):
                text.lines(_short(sentence, folder) for sentence in sentences)
    return place


def splits(assignment: Assignment, folder: Path | None) -> None:
    for notice in assignment.notices:
        text.notice(_short(notice, folder))
    with st.expander("Every class, by split"):
        text.table(
            ["Class", *map(str.capitalize, SPLITS)],
            ([name, *(f"{n:,}" for n in counts)] for name, counts in assignment.counts().items()),
            "As training will split them.",
        )


def _short(sentence: str, folder: Path | None) -> str:
    return sentence.replace(f"{folder}{os.sep}", "").encode(errors="replace").decode()
