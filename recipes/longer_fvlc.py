"""Is FVLC a fair rival? `python -m recipes.longer_fvlc` trains cifar10's harder, and measures it.

We know of no published schedule for it, and more training goes on lowering its objective.
"""

from dataclasses import replace

import numpy as np

import fvlc_core as fvlc
from fvlc_core.cli.output import print_measurement
from fvlc_core.config import Options
from fvlc_core.data.photos import fingerprints
from fvlc_core.encoders.samples import Samples
from fvlc_core.evaluation.experiment import LEARNING_RATE, STEPS
from fvlc_core.models.layers import Projection, as_array
from fvlc_core.stability.protocol import STABILITY_PHOTOS, measure_stability
from fvlc_core.training.fvlc import FvlcLosses, fit_change
from recipes.cifar10 import NEW_CLASSES, NEW_PER_CLASS
from recipes.new_photos import measure_on_new_photos
from recipes.shipping import trial_on, use_own_home
from recipes.sources import CIFAR10, cifar


def main() -> None:
    use_own_home()
    model = fvlc.load("cifar10", "base")
    shipped, layer = model.checkpoint, model.concept_layer
    assert isinstance(layer, Projection)
    examples = cifar(CIFAR10)
    samples = Samples.of(model.encoder, examples, model.classes)
    train = samples.where(np.isin(fingerprints(samples.photos), shipped.fitted_on))

    options = Options(steps=STEPS, learning_rate=LEARNING_RATE)
    directions, statistics = as_array(layer.directions), shipped.statistics
    losses = FvlcLosses(directions, statistics, shipped.head, options, model.encoder.device)
    change = fit_change(losses, train.features - statistics.mean, options.seed)
    longer = replace(
        shipped.variants["fvlc"], concept_layer=Projection.along(directions + change, statistics)
    )
    checkpoint = replace(shipped, variants=shipped.variants | {"fvlc": longer})

    test = [example for example in examples if example.split == "test"]
    trial = trial_on(checkpoint, test, "Test photos").on_at_most(STABILITY_PHOTOS)
    print_measurement(measure_stability(trial, "seen"))
    for measurement in measure_on_new_photos(checkpoint, NEW_CLASSES, NEW_PER_CLASS):
        print_measurement(measurement)


if __name__ == "__main__":
    main()
