"""The runs of `fvlc reproduce` that the docs report: `python -m recipes.paper [PRESET...]`."""

import sys
from typing import Any

import fvlc_core as fvlc
from fvlc_core.cli.output import print_report
from fvlc_core.config import DEFAULT_ENCODER
from recipes.sources import CIFAR10, CIFAR100, CUB, LABEL_FREE, ROOT

SUBSET: dict[str, Any] = {"train_photos": 5600, "test_photos": 1000}
ONE_ENCODER: dict[str, Any] = {"backbone": DEFAULT_ENCODER, "teacher": DEFAULT_ENCODER, "seeds": 1}
RUNS = {
    "cifar10": (CIFAR10, "", SUBSET),
    "cifar100": (CIFAR100, "", SUBSET | ONE_ENCODER),
    "cub": (CUB, "data", ONE_ENCODER),
}


def main() -> None:
    for preset in sys.argv[1:] or RUNS:
        source, inside, options = RUNS[preset]
        concepts = LABEL_FREE.folder(f"data/concept_sets/{preset}_filtered.txt")
        out = ROOT / "runs" / f"paper-{preset}"
        report = fvlc.reproduce(preset, source.folder(inside), out, concepts=concepts, **options)
        print_report(report, "table")


if __name__ == "__main__":
    main()
