"""The concept labels or example photos of a run, as files in its folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import msgspec
import numpy as np
import safetensors.numpy

from fvlc_core.data.concept_examples import ConceptExamples
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.photos import Photo
from fvlc_core.errors import FvlcError
from fvlc_core.models.review import Shown
from fvlc_core.models.tensors import to_bytes
from fvlc_core.storage import write_json, write_whole

LABELS, EXAMPLES = "concept-labels.safetensors", "concept-examples.json"

Given: TypeAlias = dict[str, list[str]] | ConceptLabels | ConceptExamples | None


def write_concepts(concepts: Given, folder: Path) -> None:
    def listed(side: Mapping[str, Sequence[Photo]]) -> dict[str, list[Shown]]:
        return {name: list(map(Shown.of, photos)) for name, photos in side.items()}

    if isinstance(concepts, ConceptLabels):
        names = msgspec.json.encode([concepts.concepts, concepts.keys, concepts.by_class])
        tensors = {"values": concepts.values, "names": np.frombuffer(names, np.uint8)}
        write_whole(folder / LABELS, to_bytes(tensors))
    elif isinstance(concepts, ConceptExamples):
        write_json(folder / EXAMPLES, [listed(concepts.positives), listed(concepts.negatives)])


def read_concepts(folder: Path) -> Given:
    try:
        if (folder / LABELS).exists():
            tensors = safetensors.numpy.load_file(folder / LABELS)
            concepts, keys, by_class = msgspec.json.decode(tensors["names"].tobytes())
            return ConceptLabels(concepts, keys, tensors["values"], by_class)
        if (folder / EXAMPLES).exists():
            kind = list[dict[str, list[Shown]]]
            sides = msgspec.json.decode((folder / EXAMPLES).read_bytes(), type=kind)
            return ConceptExamples(
                *({name: [s.photo for s in side[name]] for name in side} for side in sides)
            )
    except (OSError, safetensors.SafetensorError, msgspec.DecodeError) as error:
        raise FvlcError(f"The concepts in {folder} are damaged.") from error
    return None
