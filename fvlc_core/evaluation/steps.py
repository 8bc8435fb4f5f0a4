"""Finished fits, kept on disk so that an interrupted run goes on where it stopped."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import safetensors.numpy

from fvlc_core.errors import FvlcError
from fvlc_core.evaluation.report import check_free
from fvlc_core.models.tensors import Tensors, to_bytes
from fvlc_core.storage import write_whole

SETTINGS_FILE = "settings.json"


@dataclass(frozen=True)
class Steps:
    folder: Path

    @classmethod
    def begin(cls, out: Path, settings: Mapping[str, object]) -> "Steps":
        """Start in an empty folder, or go on in one that was started with the same settings."""
        steps = cls(out / "steps")
        started = steps.folder / SETTINGS_FILE
        check_free(out, overwrite=started.is_file())
        if started.is_file():
            earlier = json.loads(started.read_bytes())
            # Early runs recorded fewer settings.
            if differing := [name for name in earlier if earlier[name] != settings.get(name)]:
                raise FvlcError(
                    f"{out} holds a run with other {' and '.join(differing)}. Use a new folder."
                )
        write_whole(started, json.dumps(settings, indent=1).encode())
        return steps

    def once(self, name: str, fit: Callable[[], Tensors]) -> Tensors:
        file = f"{name}.safetensors"
        if not (self.folder / file).is_file():
            write_whole(self.folder / file, to_bytes(fit()))
        try:
            return safetensors.numpy.load_file(self.folder / file)
        except safetensors.SafetensorError as error:
            raise FvlcError(f"{self.folder / file} is damaged. Delete it and run again.") from error
