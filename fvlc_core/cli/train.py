"""`fvlc train`."""

import logging
from pathlib import Path
from typing import Any

from fvlc_core.cli.output import print_measurement, print_table
from fvlc_core.concepts.cav import ConceptExamples
from fvlc_core.concepts.vocabulary import Sources
from fvlc_core.config import Options
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.datasets import log_report, without_unreadable
from fvlc_core.data.photos import SPLITS, Dataset, TrainingSet
from fvlc_core.data.text import taken_from
from fvlc_core.encoders.pretrained import load_encoder
from fvlc_core.models.registry import name_of
from fvlc_core.stability.protocol import TRADE_OFF
from fvlc_core.training.methods import options_for
from fvlc_core.training.pipeline import (
    ask_sources,
    classes_of,
    concepts_for,
    material_of,
    splits_of,
    suggest,
    train,
)
from fvlc_core.training.splits import assign_splits

DATA = ("data", "classes", "demo")
SOURCES = ("concepts", "concept_labels", "llm_url", "llm_model", "conceptnet")

log = logging.getLogger(__name__)


def run(out: str | None, overwrite: bool, check: bool, **given: Any) -> None:
    if check:
        _check(given)
        return
    logging.getLogger("fvlc_core").setLevel(logging.INFO)
    model = train(out=out, overwrite=overwrite, **given)
    for measurement in model.card.results:
        if measurement.title != TRADE_OFF:  # That one is the Models page's chart.
            print_measurement(measurement)
    print(f"Saved in {out}, and listed as {name_of(Path(str(out)).expanduser())!r}.")


def _check(given: dict[str, Any]) -> None:
    data, chosen = ({name: given.pop(name) for name in names} for names in (DATA, SOURCES))
    choices = taken_from(given)
    options, material = options_for(**given), material_of(**data, choices=choices)
    sources = concepts_for(material, options, choices, **chosen)
    if isinstance(material, Dataset):
        log_report(material := without_unreadable(material))
        classes_of(material)  # Stops on a wrong layout.
        assignment = assign_splits(material.examples, options)
        for notice in assignment.notices:
            log.warning("%s", notice)
        rows = ([name, *map(str, counts)] for name, counts in assignment.counts().items())
        print_table(["Class", *map(str.capitalize, SPLITS)], rows)
    if isinstance(sources, ConceptLabels):
        print()
        print_table(["Concept", "Present", "Absent", "Unknown"], sources.tally())
    elif isinstance(sources, ConceptExamples):
        print()
        print_table(
            ["Concept", "Examples"], ([n, str(len(p))] for n, p in sources.positives.items())
        )
    else:
        _check_words(material, sources, options)


def _check_words(material: TrainingSet, sources: Sources, options: Options) -> None:
    encoder = as_clip(load_encoder(options.encoder, options.device))
    asked = ask_sources(sources, classes_of(material))
    splits = splits_of(material, encoder, options, checked=True)
    rows = (
        [c.text, ", ".join(c.classes), "yes" if c.kept else "no", c.filter, c.reason]
        for c in suggest(splits, asked, sources.built_in, encoder, options)
    )
    print()
    print_table(["Concept", "For", "Kept", "Filter", "Why"], rows)
