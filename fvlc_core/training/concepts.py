"""What a model learns its concepts from: words, labels or example photos."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

from fvlc_core.concepts.lists import Vocabulary, read_concepts
from fvlc_core.data.archives import SUFFIX
from fvlc_core.data.choices import File
from fvlc_core.data.concept_examples import ConceptExamples, read_examples
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.concept_table import read_concept_table
from fvlc_core.data.cub_attributes import attribute_file, read_attributes
from fvlc_core.data.examples import Dataset
from fvlc_core.data.material import Material
from fvlc_core.errors import FvlcError
from fvlc_core.training.material import classes_of

Concepts: TypeAlias = Vocabulary | ConceptLabels | ConceptExamples


def read_concept_labels(
    source: File,
    material: Material,
    chosen: File | Iterable[str] | None = None,
    encoding: str | None = None,
) -> ConceptLabels:
    """From a table or from CUB's attribute files; only the `chosen` concepts, if any are."""
    path, classes = Path(source).expanduser(), classes_of(material)
    examples = material.examples if isinstance(material, Dataset) else ()
    names: Sequence[str] = () if chosen is None else read_concepts(chosen, encoding)
    if file := attribute_file(path):
        return read_attributes(file, classes, examples, names)
    if path.is_dir():
        raise FvlcError(f"{path} holds none of CUB's attribute files. Name the table itself.")
    labels = read_concept_table(path, classes, examples, encoding)
    return (labels.only(names) if names else labels).varying(path)


def holds_examples(concepts: object) -> bool:
    """Whether this names a folder or an archive of photos, and not a list of words."""
    if not isinstance(concepts, str | os.PathLike):
        return False
    path = Path(concepts).expanduser()
    return path.is_dir() or bool(SUFFIX.search(path.name))


def read_bank(source: File, zip_encoding: str | None = None) -> ConceptExamples:
    examples = read_examples(Path(source).expanduser(), zip_encoding)
    if len(examples.positives) < 2:
        raise FvlcError(f"{source} needs a subfolder of photos for each of 2 or more concepts.")
    return examples
