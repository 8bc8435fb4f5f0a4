"""`fvlc train`."""

import logging
from pathlib import Path
from typing import Any

from fvlc_core.cli.output import print_measurement, print_table
from fvlc_core.concepts.sources import Sources
from fvlc_core.data.choices import taken_from
from fvlc_core.data.concept_examples import ConceptExamples
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.datasets import log_report, without_unreadable
from fvlc_core.data.examples import SPLITS, Dataset
from fvlc_core.data.material import Material
from fvlc_core.encoders.catalogue import load_backbone
from fvlc_core.encoders.clip import as_clip
from fvlc_core.models.registry import name_of
from fvlc_core.options import Options
from fvlc_core.stability.protocol import TRADE_OFF
from fvlc_core.training.material import classes_of, splits_of
from fvlc_core.training.methods import options_for
from fvlc_core.training.splits import assign_splits
from fvlc_core.training.suggestion import ask, suggest
from fvlc_core.training.train import concepts_for, material_of, train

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


def _check_words(material: Material, sources: Sources, options: Options) -> None:
    encoder = as_clip(load_backbone(options.encoder, options.device))
    asked = ask(sources, classes_of(material))
    splits = splits_of(material, encoder, options, checked=True)
    rows = (
        [c.text, ", ".join(c.classes), "yes" if c.kept else "no", c.filter, c.reason]
        for c in suggest(splits, asked, sources.built_in, encoder, options)
    )
    print()
    print_table(["Concept", "For", "Kept", "Filter", "Why"], rows)
