"""Which way of mapping a concept is most faithful: hide a map's hottest fifth, and measure."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from fvlc_core.arrays import Floats, Mask, top_mask
from fvlc_core.cli.output import print_measurement
from fvlc_core.data.photos import Photo
from fvlc_core.data.splits import sample
from fvlc_core.models.card import Measurement
from fvlc_core.models.model import Model, load
from fvlc_core.stability.attribution import ConceptAttribution, laid_over, spread_over
from fvlc_core.stability.metrics import Estimator
from recipes.everyday_photos import labelled_photos
from recipes.sources import VOC

PHOTOS, REASONS, CELLS, GREY = 100, 5, 7, np.float32(0.5)
PROTOCOL = (
    f"For each photo, a seeded one of its top {REASONS} reasons. A fifth of the pixels turn grey, "
    "and the fall is in standard deviations."
)


def gradient_times_layer(attribution: ConceptAttribution) -> Floats:
    held, gradient = attribution.traced()
    centred = held - held.mean(dim=(2, 3), keepdim=True)
    return spread_over(laid_over((gradient * centred).sum(dim=1)), len(attribution.pixels))


def gradient_times_pixels(attribution: ConceptAttribution) -> Floats:
    model = attribution.model
    photo = torch.tensor(attribution.pixels).movedim(-1, 0)[None].requires_grad_()
    score = attribution.scorer(model.encode(photo)).sum()
    effect = (torch.autograd.grad(score, photo)[0] * (photo.detach() - 0.5)).sum(dim=1)
    cells = torch.nn.functional.adaptive_avg_pool2d(effect, CELLS)[0]
    return spread_over(cells, len(attribution.pixels))


def sliding_cover(attribution: ConceptAttribution) -> Floats:
    """Sixteen overlapping squares, which is as many as fit in a second."""
    side = len(attribution.pixels)
    bands = np.abs(np.arange(side) / side - np.linspace(0.2, 0.8, 4)[:, None]) <= 0.21
    covers = (bands[:, None, :, None] & bands[None, :, None, :]).reshape(-1, side, side)
    falls = np.array([fall(attribution, cover) for cover in covers])
    return np.asarray(np.tensordot(falls, covers, 1) / covers.sum(axis=0))


METHODS: dict[str, Callable[[ConceptAttribution], Floats]] = {
    "Grad-CAM": lambda attribution: attribution.heat,
    "Gradient times the layer": gradient_times_layer,
    "Gradient times the pixels": gradient_times_pixels,
    "A sliding cover": sliding_cover,
}


def fall(attribution: ConceptAttribution, hidden: Mask) -> float:
    covered = np.where(hidden[..., None], GREY, attribution.pixels)
    return (
        attribution.score
        - ConceptAttribution(attribution.model, covered, attribution.concept).score
    )


def falls(attributions: Sequence[ConceptAttribution], maps: Sequence[Floats]) -> Floats:
    fifths = (top_mask(heat.ravel(), heat.size // 5).reshape(heat.shape) for heat in maps)
    return np.array([fall(*pair) for pair in zip(attributions, fifths, strict=True)])


def measure(
    model: Model, photos: Sequence[Photo], about: str, methods: Sequence[str]
) -> Measurement:
    rng, estimator, attributions = np.random.default_rng(0), Estimator(np.arange(len(photos))), []
    for photo in photos:
        [result] = model.explain_pixels([pixels := model.pixels(photo.read())])
        concept = model.concepts[rng.choice(result.ranked(REASONS))]
        attributions.append(ConceptAttribution(model, pixels, concept))
    side, own = len(attributions[0].pixels), [attribution.heat for attribution in attributions]
    controls = {
        "random squares": [
            np.kron(rng.random((CELLS,) * 2), np.ones((side // CELLS,) * 2)) for _ in own
        ],
        "the same shape, placed at random": [
            np.roll(heat, rng.integers(side, size=2), (0, 1)) for heat in own
        ],
        "another photo's map": own[1:] + own[:1],
    }
    chance = {name: falls(attributions, maps) for name, maps in controls.items()}
    rows = {name.capitalize(): {"Fall": estimator.mean(fell)} for name, fell in chance.items()}
    for method in methods:
        fell = falls(attributions, list(map(METHODS[method], attributions)))
        times = {f"Times {name}": estimator.ratio(fell, other) for name, other in chance.items()}
        rows[method] = {"Fall": estimator.mean(fell), **times}
    key, title = f"attribution.{model.variant}", f"Heat maps of {model.variant}"
    return estimator.measurement(key, title, about, PROTOCOL, rows)


def main() -> None:
    choosing = sample(map(Photo.at, VOC.folder("JPEGImages").glob("*.jpg")), PHOTOS, "maps")
    print_measurement(measure(load(), choosing, "VOC photos, to choose a method", list(METHODS)))
    tests = {example.photo for examples in labelled_photos("test").values() for example in examples}
    for variant in ("base", "fvlc-plus"):
        photos = sample(tests, PHOTOS, "maps")
        print_measurement(measure(load(variant=variant), photos, "Test photos", ["Grad-CAM"]))


if __name__ == "__main__":
    main()
