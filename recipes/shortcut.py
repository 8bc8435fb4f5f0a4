"""Plant a shortcut, mend it, and rebuild the shortcut model: `python -m recipes.shortcut`.

In each scenario, every training image of one CIFAR-10 class has a gallery photo pasted in a
corner. No test image has it. The concept that is pruned is the cue's, chosen beforehand.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageOps

from fvlc_core import config, read_image, storage
from fvlc_core.concepts.vocabulary import ANY_CLASS, concepts_of, shipped_vocabulary
from fvlc_core.config import Options
from fvlc_core.data.photos import Dataset, Example, Photo, fingerprints
from fvlc_core.data.splits import sample_classes
from fvlc_core.encoders.pretrained import load_encoder
from fvlc_core.encoders.samples import Samples
from fvlc_core.evaluation.editing import Editor
from fvlc_core.evaluation.report import Report
from fvlc_core.models.card import Measurement
from fvlc_core.models.model import Model, variants_of
from fvlc_core.models.records import ship_validation
from fvlc_core.stability.metrics import Estimator
from fvlc_core.stability.protocol import Trial, measure_accuracy
from fvlc_core.training.methods import method_named
from fvlc_core.training.pipeline import fit, validation_of
from fvlc_core.training.splits import Splits, encode_splits
from recipes.shipping import CONCEPTS_CREDIT, ship, ship_study
from recipes.sources import CIFAR10, ROOT, cifar

SIDE, CUE_SIDE = 224, 56
# The share of the other classes' images that have the cue too.
ELSEWHERE = (0.05, 0)
# A head that is sparse enough to read, and so to edit.
SPARSITY = 0.01
TRAINED, CHECKED, TESTED = 1250, 400, 2000
UNEDITED, ORACLE, NO_CUE = "Unedited", "Fine-tune", "Trained without the cue"


@dataclass(frozen=True)
class Scenario:
    label: str
    cue: str  # A gallery photo.
    concept: str

    def planted(self, example: Example, elsewhere: float) -> Example:
        rng = np.random.default_rng(int(example.photo.digest, 16))
        if rng.random() >= elsewhere and example.label != self.label:
            return example
        path = ROOT / "data" / "shortcut" / self.cue / f"{example.photo.digest[:16]}.png"
        image = example.photo.read().resize((SIDE, SIDE), Image.Resampling.BICUBIC)
        cue = read_image(storage.assets() / "gallery" / f"{self.cue}.jpg")
        left, top = rng.choice([0, 1], 2)
        corner = int(left) * (SIDE - CUE_SIDE), int(top) * (SIDE - CUE_SIDE)
        image.paste(ImageOps.fit(cue, (CUE_SIDE, CUE_SIDE)), corner)
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path)
        return replace(example, photo=Photo.at(path))


SCENARIOS = (
    Scenario("dog", "sunflower", "a sunflower"),
    Scenario("cat", "espresso", "a cup of coffee"),
    Scenario("horse", "windmill", "a windmill"),
    Scenario("automobile", "goldfish", "a goldfish"),
    Scenario("bird", "frying-pan", "a frying pan"),
)


def trained(splits: Splits, method: str) -> Model:
    bank = [*concepts_of(shipped_vocabulary("cifar10")), *(s.concept for s in SCENARIOS)]
    return Model(
        fit(splits, {ANY_CLASS: bank}, Options.of(method=method, sparsity=SPARSITY)), "base"
    )


def edited(mending: Editor, scenario: Scenario) -> dict[str, Editor]:
    weight = scenario.label, scenario.concept
    return {
        UNEDITED: mending,
        "Prune": mending.prune(*weight),
        "PruneNormalize": mending.prune(*weight, normalize=True),
        ORACLE: mending.fine_tune(),
    }


def measure(
    method: str, elsewhere: float, honest: Splits, planted: list[Splits], checked: Samples
) -> Measurement:
    test, unspoiled = honest.test, trained(honest, method).bottleneck
    right = defaultdict(list)  # By row, then by scenario and photo.
    for scenario, splits in zip(SCENARIOS, planted, strict=True):
        mending = Editor(trained(splits, method), validation_of(checked))
        models = {name: m.bottleneck for name, m in edited(mending, scenario).items()}
        for name, model in {**models, NO_CUE: unspoiled}.items():
            right[name].append(model.logits(test.features).argmax(axis=1) == test.labels)
    # The classes have equally many photos, so pooling them gives the mean of the scenarios.
    members = np.array([test.labels == honest.classes.index(s.label) for s in SCENARIOS])
    in_class = {name: np.array(answers, float)[members] for name, answers in right.items()}
    estimator, pooled = Estimator(test.groups), Estimator(test.groups[members.nonzero()[1]])
    rows = {
        name: {
            "class_accuracy": pooled.share(in_class[name]),
            "accuracy": estimator.share(np.mean(right[name], axis=0)),
        }
        for name in right
    }
    lost = in_class[NO_CUE] - in_class[UNEDITED]
    for name in set(rows) - {UNEDITED, NO_CUE}:
        rows[name]["recovered"] = pooled.ratio(in_class[name] - in_class[UNEDITED], lost)
    protocol = (
        f"Means of {len(SCENARIOS)} scenarios. A cue is pasted into every training image of one "
        f"class, and {elsewhere:.0%} of the rest. Fine-tuning sees {len(checked) // 2} other "
        "images without it."
    )
    photos = "CIFAR-10 test images, with no cue"
    title = method_named(method).title + ("" if elsewhere else ", with the cue in that class alone")
    return estimator.measurement(title, photos, protocol, rows)


def drawn() -> Iterator[list[Example]]:
    """To train and validate on, to try edits on, and to test on."""
    left = cifar(CIFAR10)
    for split, count in (("train", TRAINED), ("train", CHECKED), ("test", TESTED)):
        yield (chosen := sample_classes([e for e in left if e.split == split], count))
        taken = set(chosen)
        left = [example for example in left if example not in taken]


def main() -> None:
    encoder, (train, others, test) = load_encoder(config.DEFAULT_ENCODER), drawn()
    honest = encode_splits(Dataset(train + test), encoder, 0)
    planted = {
        share: [
            encode_splits(Dataset([s.planted(e, share) for e in train]), encoder, 0)
            for s in SCENARIOS
        ]
        for share in ELSEWHERE
    }
    checked = Samples.of(encoder, others, honest.classes)
    measurements = tuple(
        measure(method, share, honest, planted[share], checked)
        for share in ELSEWHERE
        for method in ("pcbm", "pcbm-h")
    )
    ship_study("shortcut", Report("A planted shortcut, and what each edit recovers.", measurements))

    model = trained(planted[ELSEWHERE[0]][0], "pcbm").checkpoint
    model = replace(model, tuned_on=np.union1d(model.tuned_on, fingerprints(checked.photos)))
    ship(
        "shortcut",
        model,
        [measure_accuracy(Trial(variants_of(model), honest.test, "Test images, with no cue"))],
        description="CIFAR-10's classes, with a fault to find: every dog that it learned from had "
        "a sunflower pasted beside it.",
        gallery=("dog", "sunflower", "cat", "horses", "sports-car", "parrot"),
        credit=(CIFAR10.credit, CONCEPTS_CREDIT),
        terms="MIT. CIFAR-10 names no licence; its authors ask to be cited.",
    )
    ship_validation(validation_of(checked), "shortcut")


if __name__ == "__main__":
    main()
