"""Rebuild the features that edits to shipped models are tried on: `python -m recipes.validation`.

They are of each model's labelled validation photos, so never of its test photos. Names
after the command choose among the models.
"""

import sys
from collections.abc import Callable, Iterable

from fvlc_core import load
from fvlc_core.data.datasets import read_dataset
from fvlc_core.data.photos import Example, fingerprints
from fvlc_core.data.splits import sample
from fvlc_core.encoders.samples import Samples
from fvlc_core.models.records import ship_validation
from fvlc_core.training.pipeline import validation_of
from recipes import everyday_photos, scenes, skin
from recipes.everyday_photos import drawn, pooled
from recipes.shipping import use_own_home
from recipes.sources import CIFAR10, CIFAR100, CUB, cifar

MAX_PHOTOS = 600


def tuned_among(examples: Iterable[Example], name: str) -> list[Example]:
    tuned = set(load(name).checkpoint.tuned_on)
    return [example for example in examples if fingerprints([example.photo])[0] in tuned]


VALIDATION: dict[str, Callable[[], list[Example]]] = {
    "everyday": lambda: drawn(pooled(everyday_photos.labelled_photos("validation")), 300),
    "scenes": lambda: drawn(pooled(scenes.labelled_photos("validation")), 200),
    "birds": lambda: tuned_among(read_dataset(CUB.folder("data")).examples, "birds"),
    "birds-cbm": lambda: tuned_among(read_dataset(CUB.folder("data")).examples, "birds-cbm"),
    "cifar10": lambda: tuned_among(cifar(CIFAR10), "cifar10"),
    "cifar100": lambda: tuned_among(cifar(CIFAR100), "cifar100"),
    "skin": lambda: tuned_among(skin.examples(), "skin"),
}


def main(*names: str) -> None:
    use_own_home()
    for name in names or VALIDATION:
        model, examples = load(name, "base"), VALIDATION[name]()
        kept = set(sample((e.photo for e in examples), MAX_PHOTOS, name))
        samples = Samples.of(model.encoder, [e for e in examples if e.photo in kept], model.classes)
        ship_validation(validation_of(samples, model), name)


if __name__ == "__main__":
    main(*sys.argv[1:])
