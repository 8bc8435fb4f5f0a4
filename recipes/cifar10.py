"""Rebuild the cifar10 model: `python -m recipes.cifar10`."""

from fvlc_core.cli.output import print_measurement
from fvlc_core.concepts.lists import shipped_vocabulary
from fvlc_core.data.datasets import Dataset, Example
from fvlc_core.data.photos import Photo
from fvlc_core.encoders.clip import load_encoder
from fvlc_core.models.checkpoint import write_checkpoint
from fvlc_core.settings import DEFAULT_ENCODER
from fvlc_core.training.label_free import train_label_free
from fvlc_core.training.variants import TrainingSettings
from recipes.class_filter import check_vocabulary
from recipes.sources import CIFAR10, ROOT, evenly

IMAGES_PER_CLASS = 2500


def main() -> None:
    vocabulary = shipped_vocabulary("cifar10")
    check_vocabulary(vocabulary)
    train = evenly(CIFAR10.files("train"), IMAGES_PER_CLASS)
    examples = [Example(photo, photo.path.parent.name, "train") for photo in train]
    examples += [
        Example(Photo.at(path), path.parent.name, "test") for path in CIFAR10.files("test")
    ]
    encoder = load_encoder(DEFAULT_ENCODER)
    checkpoint = train_label_free(
        Dataset(examples), vocabulary, encoder, TrainingSettings()
    ).with_card(
        description="Ten kinds of animal and vehicle, learned from tiny labelled images.",
        credit=(CIFAR10.credit, "Model-written concepts"),
        terms="MIT. CIFAR-10 names no licence; its authors ask to be cited.",
    )
    write_checkpoint(checkpoint, ROOT / "checkpoints" / "cifar10", overwrite=True)
    print_measurement(checkpoint.card.results[0])


if __name__ == "__main__":
    main()
