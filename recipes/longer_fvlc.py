"""Is FVLC a fair rival? `python -m recipes.longer_fvlc` trains cifar10's harder, and measures it.

We know of no published schedule for it, and more training goes on lowering its objective.
"""

from dataclasses import replace

import fvlc_core as fvlc
from fvlc_core.cli.output import print_measurement
from fvlc_core.data.photos import Dataset
from fvlc_core.evaluation.experiment import LEARNING_RATE, STEPS
from fvlc_core.models.layers import Change
from fvlc_core.models.model import variants_of
from fvlc_core.stability.protocol import STABILITY_PHOTOS, Trial, measure_stability
from fvlc_core.training.fvlc import FvlcLosses, FvlcSettings, fit_change
from fvlc_core.training.splits import encode_splits
from recipes.cifar10 import NEW_CLASSES, NEW_PER_CLASS
from recipes.new_photos import measure_on_new_photos
from recipes.sources import CIFAR10, cifar


def main() -> None:
    model = fvlc.load("cifar10")
    shipped, splits = model.checkpoint, encode_splits(Dataset(cifar(CIFAR10)), model.encoder, 0)
    settings = FvlcSettings(steps=STEPS, learning_rate=LEARNING_RATE)
    losses = FvlcLosses(
        shipped.directions, shipped.statistics, shipped.head, settings, model.encoder.device
    )
    change = fit_change(losses, splits.train.features - shipped.statistics.mean, seed=0)
    longer = replace(shipped.variants["fvlc"], adjustment=Change(change))
    checkpoint = replace(shipped, variants=shipped.variants | {"fvlc": longer})
    trial = Trial(variants_of(checkpoint), splits.test, "Test photos").on_at_most(STABILITY_PHOTOS)
    print_measurement(measure_stability(trial, "seen"))
    for measurement in measure_on_new_photos(checkpoint, NEW_CLASSES, NEW_PER_CLASS):
        print_measurement(measurement)


if __name__ == "__main__":
    main()
