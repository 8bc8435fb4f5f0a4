"""`fvlc train`."""

from pathlib import Path
from typing import Any

from fvlc_core.cli.output import print_measurement
from fvlc_core.models.registry import register
from fvlc_core.training.train import train


def run(out: str, **options: Any) -> None:
    model = train(out=out, **options)
    for measurement in model.card.results:
        print_measurement(measurement)
    print(f"Saved in {out}, and listed as {register(Path(out).expanduser())!r}.")
