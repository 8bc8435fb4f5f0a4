"""Rebuild the shipped embeddings and features: `python -m recipes.stock`."""

from functools import partial

import numpy as np

from fvlc_core.concepts.vocabulary import built_in, concepts_of, reference_concepts, ship_embeddings
from fvlc_core.config import DEFAULT_ENCODER
from fvlc_core.data.photos import DEMO_CLASSES, Example, Photo
from fvlc_core.data.splits import sample, sample_classes
from fvlc_core.encoders.pretrained import load_encoder
from fvlc_core.encoders.samples import Samples, ship_samples
from fvlc_core.stability.perturbations import draw_for
from recipes.everyday_photos import calibration_photos, labelled_photos
from recipes.shipping import use_own_home
from recipes.sources import CIFAR10, evenly


def stock_photos() -> dict[str, list[Photo]]:
    """Those to test on are none that the shipped pair statistics were fitted on."""
    fitted = sample(calibration_photos(), 1000, "stock")
    sources = labelled_photos("validation")
    others = [e.photo for name in ("Caltech-101", "Grocery Store") for e in sources[name]]
    return {"train": fitted[:800], "validation": fitted[800:], "test": sample(others, 150, "stock")}


def demo_examples() -> dict[str, list[Example]]:
    """All from CIFAR-10's test images, for the same reason."""
    left = [Example(p, p.path.parent.name, "train") for p in evenly(CIFAR10.files("test"), 55)]
    splits = {}
    for split, count in {"train": 300, "validation": 100, "test": 150}.items():
        splits[split] = sample_classes(left, count)
        left = [example for example in left if example not in splits[split]]
    return splits


def main() -> None:
    use_own_home()
    encoder = load_encoder(DEFAULT_ENCODER)
    known, topics = built_in()
    texts = [*concepts_of({**known, **topics}), *known, *topics, *reference_concepts()]
    ship_embeddings(encoder, list(dict.fromkeys(texts)))
    sets = {
        f"stock.{split}": Samples(encoder, photos, np.zeros(len(photos), int))
        for split, photos in stock_photos().items()
    } | {
        f"demo.{split}": Samples.of(encoder, examples, DEMO_CLASSES)
        for split, examples in demo_examples().items()
    }
    ship_samples(sets, partial(draw_for, seed=0), encoder.name)


if __name__ == "__main__":
    main()
