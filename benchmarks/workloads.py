"""The work that `benchmarks.against` times. It uses only public names, so it runs on any revision.

As a script, it reads a request a line, and answers with the time or with a command to run.
"""

import json
import random
import subprocess
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from pathlib import Path
from time import perf_counter, process_time
from typing import Any

from PIL import Image

import fvlc_core as fvlc

# A call to time, or the arguments of a command.
type Work = Callable[[], object] | list[object]

FVLC = Path(sys.executable).with_name("fvlc")
FEW = 5
MODEL, METHOD = "cifar100", "label-free"  # The same work in every revision.

_numbers = count()


@dataclass(frozen=True)
class Given:
    """One round's inputs, which both revisions share, and a folder for this one's outputs."""

    data: str
    examples: str
    table: str
    phone_photos: list[str]
    names: list[str]
    concepts: list[str]
    out: str

    @property
    def photos(self) -> list[Path]:
        return sorted(Path(self.data).rglob("*.jpg"))

    @property
    def model(self) -> Path:
        """Trained now, unless an earlier row has done so."""
        if not (folder := Path(self.out, "model")).exists():
            fvlc.train(self.data, folder, METHOD)
        return folder

    def new_path(self, suffix: str = "") -> Path:
        return Path(self.out, f"{next(_numbers)}{suffix}")

    def new_images(self, number: int) -> list[Image.Image]:
        """Each is marked, so that no cache knows it."""
        images = [Image.open(path).convert("RGB") for path in self.photos[:number]]
        for image in images:
            image.paste(tuple(random.randbytes(3)), (300, 220, 340, 260))
        return images


@cache
def loaded(variant: str) -> fvlc.Model:
    model = fvlc.load(MODEL, variant)
    model.explain([Image.effect_noise((64, 64), 40)])  # Some revisions load their encoder here.
    return model


def explain(given: Given, variant: str, size: int) -> Work:
    model, batches = loaded(variant), [given.new_images(size) for _ in range(20 // size or 1)]
    return lambda: [model.explain(batch) for batch in batches]


def phone_photos(given: Given) -> Work:
    model, files = loaded("base"), [Path(path).read_bytes() for path in given.phone_photos]
    return lambda: [model.explain([file]) for file in files]


def heat_maps(given: Given) -> Work:
    model, images = loaded("fvlc-plus"), given.new_images(FEW)
    return lambda: [fvlc.ask(model, image, "a thin red line").heat for image in images]


def perturb(given: Given) -> Work:
    model, images, blur = loaded("fvlc-plus"), given.new_images(FEW), fvlc.Perturbation("blur")
    return lambda: [fvlc.compare(model, image, blur).tcpc for image in images]


def smallest_changes(given: Given) -> Work:
    [result] = loaded("fvlc-plus").explain(given.new_images(1))
    _, *rivals = result.top_classes(2 * FEW + 1)
    return lambda: [result.intervene(result.smallest_change(rival)) for rival in rivals]


def train(given: Given) -> Work:
    return partial(fvlc.train, given.data, Path(given.out, "model"), METHOD)


def train_again(given: Given, method: str, **concepts: Any) -> Work:
    return partial(fvlc.train, given.data, given.model.with_name(method), method, **concepts)


def train_on_labels(given: Given, method: str) -> Work:
    return train_again(given, method, concept_labels=given.table)


def train_on_new_concepts(given: Given) -> Work:
    """PCBM's fit is quick, so most of the time goes to embedding them."""
    concepts = loaded("base").concepts[:1000]
    concepts = [f"{concept} {random.randrange(10**4)}" for concept in concepts]
    return train_again(given, "pcbm-h", concepts=concepts)


def evaluate_again(given: Given) -> Work:
    (evaluate := partial(fvlc.evaluate, given.model, given.data))()
    return evaluate


def prune(given: Given) -> Work:
    model, label = given.model, given.names[0]
    concept = next(iter(fvlc.mend(model).weights(label)))
    return lambda: [fvlc.mend(model).prune(label, concept).preview() for _ in range(FEW)]


def import_(given: Given) -> Work:
    file = given.new_path(".fvlc")
    subprocess.run([FVLC, "export", given.model, "--out", file], stdout=sys.stderr, check=True)
    return ["import", file]


TIMED: dict[str, Callable[[Given], Work]] = {
    "Explain 1 photo 20 times, base": partial(explain, variant="base", size=1),
    "Explain 1 photo 20 times, FVLC+": partial(explain, variant="fvlc-plus", size=1),
    "Explain 32 photos, base": partial(explain, variant="base", size=32),
    "Explain 32 photos, FVLC+": partial(explain, variant="fvlc-plus", size=32),
    "Explain 12 MP JPEGs, base": phone_photos,
    "Heat maps": heat_maps,
    "Perturb": perturb,
    "Smallest changes": smallest_changes,
    "Train on 50 photos": train,
    "Train again": lambda given: train_again(given, "label-free", concepts=given.concepts),
    "Train again, cbm-sequential": partial(train_on_labels, method="cbm-sequential"),
    "Train again, cem": partial(train_on_labels, method="cem"),
    "Train again, pcbm": partial(train_on_labels, method="pcbm"),
    "Train again, pcbm-h on 1,000 new concepts": train_on_new_concepts,
    "Train from names": lambda given: partial(
        fvlc.train, out=given.new_path(), method=METHOD, classes=given.names
    ),
    "Evaluate again": evaluate_again,
    "TCAV": lambda given: partial(fvlc.tcav, given.model, given.examples, given.data),
    "Prune": prune,
    "fvlc --help": lambda _: ["--help"],
    "fvlc models": lambda _: ["models"],
    "fvlc explain": lambda given: ["explain", given.photos[0], "--model", MODEL],
    "fvlc export": lambda given: ["export", given.model, "--out", given.new_path(".fvlc")],
    "fvlc import": import_,
}
# Commands, since each needs a process of its own.
WEIGHED: dict[str, Callable[[Given], Work]] = {
    "Peak memory of fvlc explain": lambda given: ["explain", given.data, "--model", MODEL],
    "Peak memory of fvlc train": lambda given: [
        "train",
        given.data,
        f"--method={METHOD}",
        f"--out={given.new_path()}",
    ],
}


def answer(row: str, given: Given) -> dict[str, object]:
    if isinstance(work := (TIMED | WEIGHED)[row](given), list):
        return {"command": list(map(str, work))}
    start, processor = perf_counter(), process_time()
    work()
    return {"seconds": perf_counter() - start, "processor": process_time() - processor}


if __name__ == "__main__":
    random.seed(0)
    for line in sys.stdin:
        row, fields = json.loads(line)
        with redirect_stdout(sys.stderr):
            reply = answer(row, Given(**fields))
        print(json.dumps(reply), flush=True)
