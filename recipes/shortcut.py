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
from fvlc_core.concepts.vocabulary import concepts_of, shipped_vocabulary
from fvlc_core.data.photos import DEMO_CLASSES, Dataset, Example, Photo, fingerprints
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
from fvlc_core.training.pipeline import validation_of
from recipes.shipping import CONCEPTS_CREDIT, ship, ship_study, train, use_own_home
from recipes.sources import CIFAR10, ROOT, cifar

SIDE, CUE_SIDE = 224, 56
# The share of the other classes' images that have the cue too.
ELSEWHERE = (0.05, 0)
# A head that is sparse enough to read, and so to edit.
SPARSITY = 0.01
TRAINED, CHECKED, TESTED = 1250, 400, 2000
UNEDITED, ORACLE, NO_CUE = "Unedited", "Fine-tune", "Trained without the cue"
ROW_KEYS = {
    UNEDITED: "before",
    "Prune": "prune",
    "PruneNormalize": "prune-normalize",
    ORACLE: "fine-tune",
    NO_CUE: "no-cue",
}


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


def trained(examples: list[Example], checked: list[Example], method: str) -> Model:
    """Training reports on the `checked` images, so it holds no others out for that."""
    bank = [*concepts_of(shipped_vocabulary("cifar10")), *(s.concept for s in SCENARIOS)]
    data = Dataset([*examples, *(replace(example, split="test") for example in checked)])
    return train("shortcut", data, method=method, concepts=bank, sparsity=SPARSITY)


def edited(editor: Editor, scenario: Scenario) -> dict[str, Editor]:
    weight = scenario.label, scenario.concept
    return {
        UNEDITED: editor,
        "Prune": editor.prune(*weight),
        "PruneNormalize": editor.prune(*weight, normalize=True),
        ORACLE: editor.fine_tune(),
    }


def measure(
    method: str, elsewhere: float, examples: list[Example], checked: list[Example], test: Samples
) -> Measurement:
    unspoiled = trained(examples, checked, method)
    validation = validation_of(Samples.of(test.encoder, checked, DEMO_CLASSES), unspoiled)
    right = defaultdict(list)  # By row, then by scenario and photo.
    for scenario in SCENARIOS:
        planted = [scenario.planted(example, elsewhere) for example in examples]
        spoiled = trained(planted, checked, method).checkpoint
        editors = edited(Editor(spoiled, validation), scenario)
        models = {name: editor.bottleneck for name, editor in editors.items()}
        for name, model in {**models, NO_CUE: unspoiled.bottleneck}.items():
            right[name].append(model.logits(test.features).argmax(axis=1) == test.labels)
    # The classes have equally many photos, so pooling them gives the mean of the scenarios.
    members = np.array([test.labels == DEMO_CLASSES.index(s.label) for s in SCENARIOS])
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
    key, title = f"shortcut.{method}", method_named(method).title
    if not elsewhere:
        key, title = f"{key}.alone", f"{title}, with the cue in that class alone"
    return estimator.measurement(key, title, photos, protocol, rows, ROW_KEYS)


def drawn() -> Iterator[list[Example]]:
    """To train and validate on, to try edits on, and to test on."""
    left = cifar(CIFAR10)
    for split, count in (("train", TRAINED), ("train", CHECKED), ("test", TESTED)):
        yield (chosen := sample_classes([e for e in left if e.split == split], count))
        taken = set(chosen)
        left = [example for example in left if example not in taken]


def main() -> None:
    use_own_home()
    encoder = load_encoder(config.DEFAULT_ENCODER)
    examples, checked, tested = drawn()
    test = Samples.of(encoder, tested, DEMO_CLASSES)
    measurements = tuple(
        measure(method, share, examples, checked, test)
        for share in ELSEWHERE
        for method in ("pcbm", "pcbm-h")
    )
    ship_study("shortcut", Report("A planted shortcut, and what each edit recovers.", measurements))

    model = trained([SCENARIOS[0].planted(e, ELSEWHERE[0]) for e in examples], checked, "pcbm")
    validation = validation_of(Samples.of(encoder, checked, DEMO_CLASSES), model)
    tuned_on = np.union1d(model.checkpoint.tuned_on, fingerprints(validation.photos))
    checkpoint = replace(model.checkpoint, tuned_on=tuned_on)
    ship(
        "shortcut",
        checkpoint,
        [measure_accuracy(Trial(variants_of(checkpoint), test, "Test images, with no cue"))],
        description="CIFAR-10's classes, with a fault to find: every dog that it learned from had "
        "a sunflower pasted beside it.",
        gallery=("dog", "sunflower", "cat", "horses", "sports-car", "parrot"),
        credit=(CIFAR10.credit, CONCEPTS_CREDIT),
        terms="MIT. CIFAR-10 names no licence; its authors ask to be cited.",
    )
    ship_validation(validation, "shortcut")


if __name__ == "__main__":
    main()
