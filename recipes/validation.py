"""Rebuild the features that edits to shipped models are tried on: `python -m recipes.validation`.

They are of each model's labelled validation photos, so never of its test photos.
"""

from collections.abc import Iterable, Mapping

from fvlc_core import load
from fvlc_core.data.datasets import read_dataset
from fvlc_core.data.photos import Example, fingerprints
from fvlc_core.data.splits import sample
from fvlc_core.encoders.samples import Samples
from fvlc_core.models.records import ship_validation
from fvlc_core.training.pipeline import validation_of
from recipes import everyday_photos, scenes, skin
from recipes.shipping import use_own_home
from recipes.sources import CIFAR10, CIFAR100, CUB, cifar

MAX_PHOTOS = 600


def tuned_among(examples: Iterable[Example], name: str) -> list[Example]:
    tuned = set(load(name).checkpoint.tuned_on)
    return [example for example in examples if fingerprints([example.photo])[0] in tuned]


def pooled(sources: Mapping[str, list[Example]]) -> list[Example]:
    return [e for source in sources.values() for e in source if e.label != everyday_photos.NO_CLASS]


def main() -> None:
    use_own_home()
    labelled = {
        "birds": read_dataset(CUB.folder("data")).examples,
        "cifar10": cifar(CIFAR10),
        "cifar100": cifar(CIFAR100),
        "skin": skin.examples(),
    }
    sets = {name: tuned_among(examples, name) for name, examples in labelled.items()}
    sets["everyday"] = pooled(everyday_photos.labelled_photos("validation"))
    sets["scenes"] = pooled(scenes.labelled_photos("validation"))
    for name, examples in sets.items():
        model = load(name, "base")
        kept = set(sample((e.photo for e in examples), MAX_PHOTOS, name))
        samples = Samples.of(model.encoder, [e for e in examples if e.photo in kept], model.classes)
        ship_validation(validation_of(samples, model), name)


if __name__ == "__main__":
    main()
