"""Each feature, as Python and as a command. They run in order, and later ones use the model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import fvlc_core as fvlc
from benchmarks.inputs import Inputs
from benchmarks.stock import LABEL_FREE_MODEL
from fvlc_core import config
from fvlc_core.training.methods import all_methods


@dataclass(frozen=True)
class Feature:
    name: str
    python: Callable[[], object] | None
    command: list[object] | None
    photos: int  # Its yardstick is a pass over so many.


def features(inputs: Inputs) -> Iterator[Feature]:
    yield from _looking(inputs)
    yield from _training(inputs)
    yield from _studying(inputs)


def _looking(inputs: Inputs) -> Iterator[Feature]:
    model, some = fvlc.load(LABEL_FREE_MODEL), inputs.photos[::10]
    blur, result = fvlc.Perturbation("blur"), model.explain([inputs.examples / "0.jpg"])[0]
    rivals = list(result.top_classes(len(some) + 1))[1:]
    each: dict[str, Callable[[], object]] = {
        "Perturb": lambda: [fvlc.compare(model, photo, blur).tcpc for photo in some],
        "Heat map": lambda: [fvlc.ask(model, photo, "a thin red line").heat for photo in some],
        "Smallest change": lambda: [result.intervene(result.smallest_change(r)) for r in rivals],
    }
    yield from (Feature(name, work, None, len(some)) for name, work in each.items())
    explain = partial(model.explain, inputs.photos)
    command: list[object] = ["explain", inputs.data, "--model", LABEL_FREE_MODEL]
    yield Feature("Explain", explain, command, inputs.count)


def _training(inputs: Inputs) -> Iterator[Feature]:
    def training(name: str, out: str, data: object = inputs.data, **options: object) -> Feature:
        options = {"method": "label-free", "out": inputs.folder / out} | options
        python = partial(fvlc.train, data, **options)  # type: ignore[arg-type]
        return Feature(
            name, python, ["train", *([data] if data else []), *_flags(options)], inputs.count
        )

    yield training("Train", "model")
    yield training("Train again", "again", concepts=inputs.folder / "concepts.txt")
    yield training("Train from names", "names", data=None, classes=inputs.names)
    for name, method in all_methods().items():
        if "labels" in method.learns_from:
            yield training(f"Train again, {name}", name, method=name, concept_labels=inputs.table)


def _studying(inputs: Inputs) -> Iterator[Feature]:
    model, data, out = inputs.folder / "model", inputs.data, inputs.folder

    def both(name: str, function: Callable[..., object], *given: object, **more: object) -> Feature:
        command = [function.__name__.replace("_", "-"), *given, *_flags(more)]
        return Feature(name, partial(function, *given, **more), command, inputs.count)

    yield both("Evaluate", fvlc.evaluate, model, data)
    yield both("Evaluate again", fvlc.evaluate, model, data)
    yield both("TCAV", fvlc.tcav, model, inputs.examples, data)
    label = inputs.names[0]
    concept = next(iter(fvlc.mend(model).weights(label)))
    yield Feature(
        "Prune",
        lambda: fvlc.mend(model).prune(label, concept).preview(),
        ["mend", model, "--prune", label, concept],
        inputs.count,
    )
    yield Feature("Export", None, ["export", model, "--out", out / "m.fvlc"], inputs.count)
    yield Feature("Import", None, ["import", out / "m.fvlc"], inputs.count)
    study = {"concept_labels": inputs.table, "out": out / "study", "seeds": 1}
    yield both("Compare methods", fvlc.compare_methods, data, **study)
    networks = dict.fromkeys(["backbone", "teacher"], config.DEFAULT_ENCODER)
    # The paper's filter drops any concept that the photos do not show.
    results = fvlc.load(LABEL_FREE_MODEL, "base").explain(inputs.photos[::5])
    seen = dict.fromkeys(name for result in results for name in result.top_concepts(2))
    (out / "seen.txt").write_text("\n".join(seen), "utf-8")
    paper = {"concepts": out / "seen.txt", "out": out / "paper", "seeds": 1}
    yield both("Reproduce", fvlc.reproduce, "cifar10", data, **networks, **paper)


def _flags(options: dict[str, object]) -> list[object]:
    return [
        word
        for name, value in options.items()
        for word in [
            f"--{name.replace('_', '-')}",
            *(value if isinstance(value, list) else [value]),
        ]
    ]
