"""`fvlc compare-methods`."""

from typing import Any

from fvlc_core.cli.output import print_report
from fvlc_core.evaluation.compare_methods import compare_methods


def run(format: str, **options: Any) -> None:
    print_report(compare_methods(**options), format)
