"""`fvlc tcav`."""

from typing import Any

from fvlc_core.cli.output import print_report
from fvlc_core.evaluation.tcav import tcav


def run(format: str, **options: Any) -> None:
    print_report(tcav(**options), format)
