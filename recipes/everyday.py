"""Rebuild the everyday model: `python -m recipes.everyday`."""

from collections.abc import Sequence

import numpy as np

from fvlc_core.arrays import Floats
from fvlc_core.cli.output import print_measurement
from fvlc_core.concepts.embedding import embed_classes
from fvlc_core.concepts.lists import shipped_vocabulary
from fvlc_core.data.datasets import Example
from fvlc_core.encoders.cache import encode_all
from fvlc_core.encoders.clip import Encoder, load_encoder
from fvlc_core.models.card import Measurement
from fvlc_core.models.checkpoint import Checkpoint, write_checkpoint
from fvlc_core.settings import DEFAULT_ENCODER
from fvlc_core.stability.protocol import measure
from fvlc_core.stability.samples import Samples
from fvlc_core.training.from_names import train_from_names
from fvlc_core.training.sparse import ElasticNet
from fvlc_core.training.variants import TrainingSettings
from recipes.class_filter import check_vocabulary
from recipes.everyday_photos import (
    CALIBRATION_SOURCES,
    NO_CLASS,
    calibration_photos,
    labelled_photos,
)
from recipes.sources import ROOT

SETTINGS = TrainingSettings(
    # The vocabulary already keeps the head sparse; a ridge spreads the weight over plain concepts.
    head=ElasticNet(strength=1.5e-4, alpha=0.2, most_steps=600),
    # Many calibration photos show none of the classes.
    doubted_share=0.2,
)


def main() -> None:
    vocabulary = shipped_vocabulary("everyday")
    check_vocabulary(vocabulary)
    encoder = load_encoder(DEFAULT_ENCODER)
    checkpoint = train_from_names(vocabulary, calibration_photos(), encoder, SETTINGS)
    checkpoint = checkpoint.with_card(
        description=f"{len(vocabulary)} everyday things: animals, food, plants, vehicles, "
        "objects and places.",
        credit=(*(source.credit for source in CALIBRATION_SOURCES), "Model-written concepts"),
        terms="MIT. Keep the credit for the calibration photos.",
        results=tuple(measure_on_test_photos(checkpoint, encoder)),
    )
    write_checkpoint(checkpoint, ROOT / "checkpoints" / "everyday", overwrite=True)
    for measurement in checkpoint.card.results:
        print_measurement(measurement)


def measure_on_test_photos(checkpoint: Checkpoint, encoder: Encoder) -> list[Measurement]:
    classes, sources = checkpoint.card.classes, labelled_photos("test")
    everything = [example for examples in sources.values() for example in examples]
    zero_shot = embed_classes(encoder, classes)

    def beside_zero_shot(source: str, examples: Sequence[Example]) -> Measurement:
        photos = [example.photo for example in examples if example.label != NO_CLASS]
        labels = np.array(
            [classes.index(example.label) for example in examples if example.label != NO_CLASS]
        )
        clean = Samples(photos, encode_all(encoder, photos), labels)
        result = measure(
            checkpoint, f"Test photos: {source}", clean, clean.perturbed(encoder, SETTINGS.seed)
        )
        accuracy = np.mean((clean.features @ zero_shot.T).argmax(axis=1) == labels)
        result.figures["zero-shot"] = {"accuracy": round(float(accuracy), 4)}
        return result

    outsiders = encode_all(
        encoder, [example.photo for example in everything if example.label == NO_CLASS]
    )
    results = [
        beside_zero_shot(*source) for source in {"all sources": everything, **sources}.items()
    ]
    return [*results, measure_doubt(checkpoint, outsiders)]


def measure_doubt(checkpoint: Checkpoint, outsiders: Floats) -> Measurement:
    figures = {}
    for name in checkpoint.variants:
        bottleneck = checkpoint.bottleneck(name)
        doubted = ~bottleneck.fits(bottleneck.concept_map(outsiders))
        figures[name] = {"no_class_fits": round(float(doubted.mean()), 4)}
    return Measurement(
        "Test photos of none of the classes", len(outsiders), "Clean photos.", figures
    )


if __name__ == "__main__":
    main()
