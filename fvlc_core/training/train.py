"""Training as users call it: photos or class names in, a saved model out."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from fvlc_core.concepts.candidates import Candidate, kept_vocabulary
from fvlc_core.concepts.filters import check_enough
from fvlc_core.concepts.lists import read_concepts
from fvlc_core.concepts.sources import Endpoint, Sources
from fvlc_core.data.choices import Choices, File, taken_from
from fvlc_core.data.concept_examples import ConceptExamples
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.datasets import log_report, read_dataset
from fvlc_core.data.examples import Dataset
from fvlc_core.data.material import ClassNames, Demo, Material
from fvlc_core.data.names import english_only
from fvlc_core.encoders.catalogue import load_backbone
from fvlc_core.encoders.clip import as_clip
from fvlc_core.encoders.devices import choose_device
from fvlc_core.errors import FvlcError, plain_errors, some
from fvlc_core.models.checkpoint import check_destination
from fvlc_core.models.model import Model, load
from fvlc_core.options import Options
from fvlc_core.settings import DEFAULT_METHOD
from fvlc_core.training.concepts import holds_examples, read_bank, read_concept_labels
from fvlc_core.training.fit import fit_and_save
from fvlc_core.training.material import classes_of, splits_of
from fvlc_core.training.methods import method_named, options_for
from fvlc_core.training.suggestion import ask, suggest

log = logging.getLogger(__name__)


def train(
    data: File | None = None,
    out: File | None = None,
    method: str = DEFAULT_METHOD,
    concepts: File | Iterable[str] | None = None,
    *,
    concept_labels: File | None = None,
    classes: Iterable[str] | None = None,
    demo: bool = False,
    llm_url: str | None = None,
    llm_model: str | None = None,
    conceptnet: File | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Model:
    """Train on a folder or a zip of photos, or on `classes` alone; save in `out`, and list it.

    `concepts` is a list, a text file with one a line, or a folder with a subfolder of example
    photos for each; without any source, they are proposed. `concept_labels` is a table, or CUB's
    attribute files; `concepts` then chooses among its columns.
    `settings` are a `preset`; any field of `Options`, such as `seed`, `encoder` or `device`; and
    any of `Choices`, such as `labels` or `encoding`, for data that can be read in several ways.
    """
    choices = taken_from(settings)
    options = options_for(method, **settings)
    if out is None:
        raise FvlcError("Name a folder for the model with --out (in Python, out=).")
    choose_device(options.device)
    check_destination(folder := Path(out).expanduser(), overwrite)
    with plain_errors():
        material = material_of(data, classes, demo, choices)
        given = concepts_for(
            material, options, choices, concepts, concept_labels, llm_url, llm_model, conceptnet
        )
        if isinstance(material, Dataset):
            log_report(material)
        names = classes_of(material)  # Stops on a wrong layout before the slow part.
        backbone = load_backbone(options.encoder, options.device)
        if isinstance(given, Sources):
            (encoder := as_clip(backbone)).check_texts(given.typed)
            if unread := english_only([*names, *given.typed]):
                log.warning("%s", unread)
            # Asked first, so that a wrong address does not cost a wait for the photos.
            asked = ask(given, names)
            splits = splits_of(material, encoder, options)
            candidates = suggest(splits, asked, given.built_in, encoder, options)
            _log_verdicts(candidates)
            check_enough(candidates, options)
            fit_and_save(splits, kept_vocabulary(candidates), options, folder, overwrite)
        else:
            fit_and_save(splits_of(material, backbone, options), given, options, folder, overwrite)
    return load(folder, device=options.device)


def material_of(
    data: File | None, classes: Iterable[str] | None, demo: bool, choices: Choices
) -> Material:
    if (data is not None) + (classes is not None) + demo != 1:
        raise FvlcError("Give one of these: photos, --classes or --demo.")
    if data is not None:
        return read_dataset(data, **choices)
    return Demo() if classes is None else ClassNames.of(classes)


def concepts_for(
    material: Material,
    options: Options,
    choices: Choices,
    concepts: File | Iterable[str] | None = None,
    concept_labels: File | None = None,
    llm_url: str | None = None,
    llm_model: str | None = None,
    conceptnet: File | None = None,
) -> Sources | ConceptLabels | ConceptExamples:
    """What the method is to learn its concepts from, once it is clear that it can."""
    method, examples = method_named(options.method), holds_examples(concepts)
    if isinstance(material, ClassNames):
        method.check_needs_no_photos()
    method.check_takes(
        "labels" if concept_labels is not None else "examples" if examples else "words"
    )
    if concept_labels is None and not examples:
        return sources_of(concepts, llm_url, llm_model, conceptnet, choices.get("encoding"))
    if llm_url or conceptnet or (examples and concept_labels is not None):
        raise FvlcError("Concepts come from one of these: words, labels or example photos.")
    if concept_labels is None:
        return read_bank(str(concepts), choices.get("zip_encoding"))
    labels = read_concept_labels(concept_labels, material, concepts, choices.get("encoding"))
    for notice in labels.notices:
        log.warning("%s", notice)
    return labels


def sources_of(
    concepts: File | Iterable[str] | None = None,
    llm_url: str | None = None,
    llm_model: str | None = None,
    conceptnet: File | None = None,
    encoding: str | None = None,
) -> Sources:
    if bool(llm_url) != bool(llm_model):
        raise FvlcError("A language model takes both --llm-url and --llm-model.")
    key = os.environ.get("FVLC_LLM_KEY", "")
    return Sources(
        built_in=concepts is None and not llm_url and conceptnet is None,
        typed=() if concepts is None else read_concepts(concepts, encoding),
        endpoint=Endpoint(llm_url, llm_model, key) if llm_url and llm_model else None,
        conceptnet=None if conceptnet is None else Path(conceptnet).expanduser(),
    )


def _log_verdicts(candidates: Sequence[Candidate]) -> None:
    for name, kept in Counter((c.filter, c.kept) for c in candidates if c.filter):
        texts = [repr(c.text) for c in candidates if (c.filter, c.kept) == (name, kept)]
        verdict = "Kept, as they are your own" if kept else "Dropped"
        log.warning("%s (%s, %d): %s", verdict, name.lower(), len(texts), some(texts))
