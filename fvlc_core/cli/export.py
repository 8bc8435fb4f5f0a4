"""`fvlc export`."""

from pathlib import Path

from fvlc_core.config import LISTED
from fvlc_core.errors import FvlcError
from fvlc_core.models.exchange import CAUTION, SUFFIX, export_model
from fvlc_core.storage import write_lock, write_whole


def run(model: str, out: str | None) -> None:
    exported, name = export_model(model), Path(model.removeprefix(LISTED)).resolve().name
    file = Path(out or f"{name}{SUFFIX}").expanduser()
    with write_lock():
        if file.exists():
            raise FvlcError(f"{file} is already there. Choose another with --out.")
        write_whole(file, exported)
    print(f"Saved as {file}. {CAUTION}")
