"""A model as one file: a zip of its card and its weights. Neither can hold code."""

import shutil
import zlib
from dataclasses import replace
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO
from zipfile import BadZipFile, ZipFile

import msgspec
import numpy as np

from fvlc_core import settings
from fvlc_core.errors import CheckpointError
from fvlc_core.looks import VARIANTS
from fvlc_core.models.anonymous import anonymous
from fvlc_core.models.card import CARD_FILE, WEIGHTS_FILE
from fvlc_core.models.checkpoint import (
    Checkpoint,
    checkpoint_files,
    read_checkpoint,
    write_checkpoint,
)
from fvlc_core.models.registry import find_model, free_name, is_shipped
from fvlc_core.storage import check_room, file_name, read_whole, write_json, write_lock

SUFFIX = ".fvlc"
CAUTION = "An export holds no photos, but trained weights can still reveal which were used."
MOST_MEGABYTES = {CARD_FILE: 20, WEIGHTS_FILE: 500}
# What zipfile raises for a damaged, locked or oddly compressed file, or a missing member.
UNREADABLE = (BadZipFile, zlib.error, EOFError, RuntimeError, KeyError)


class _Kept(msgspec.Struct):
    """What an export leaves behind."""

    fitted_on: list[int]
    tuned_on: list[int]
    knows_photos: bool


def export_model(model: str | Path) -> bytes:
    """The photos' fingerprints stay in the home folder, in case the model comes back."""
    checkpoint = read_checkpoint(folder := find_model(model))
    if not is_shipped(folder):  # Everyone has those already.
        _keep_fingerprints(checkpoint)
        checkpoint = anonymous(checkpoint)
    _, files = checkpoint_files(checkpoint)
    with ZipFile(file := BytesIO(), "w") as zipped:
        for name, data in files.items():
            zipped.writestr(name, data)
    return file.getvalue()


def import_model(file: IO[bytes], called: str) -> str:
    """List the model in a file under that file's name, numbered if it is taken."""
    check_room()
    with TemporaryDirectory(prefix=".import-", dir=settings.home()) as scratch:
        try:
            _unzip(file, Path(scratch), called)
            checkpoint = read_checkpoint(Path(scratch))
            _try_out(checkpoint)
        except CheckpointError as error:
            raise CheckpointError(str(error).replace(scratch, called)) from error
        except (*UNREADABLE, ValueError, IndexError, TypeError) as error:
            raise CheckpointError(f"{called} is damaged, or is not an exported model.") from error
    if not checkpoint.knows_photos:
        checkpoint = _with_kept_fingerprints(checkpoint)
    with write_lock():
        name = free_name(file_name(Path(called).stem))
        write_checkpoint(checkpoint, settings.trained_models() / name)
    return name


def _unzip(file: IO[bytes], folder: Path, called: str) -> None:
    with ZipFile(file) as zipped:
        for name, megabytes in MOST_MEGABYTES.items():
            if zipped.getinfo(name).file_size > megabytes * 2**20:
                raise CheckpointError(f"In {called}, {name} is over the limit of {megabytes} MB.")
            with zipped.open(name) as packed, (folder / name).open("wb") as copy:
                shutil.copyfileobj(packed, copy)


def _try_out(checkpoint: Checkpoint) -> None:
    """Each variant must give an answer, so that no page is the first to find a fault."""
    # Here, so that exporting does not wait for torch.
    from fvlc_core.encoders.catalogue import count_features
    from fvlc_core.models.model import Model

    size = count_features(checkpoint.card.encoder)
    if "base" not in checkpoint.variants or checkpoint.directions.shape[1] != size:
        raise ValueError("The weights do not fit their card.")
    for name in checkpoint.variants:
        model = Model(checkpoint, name)
        result = model.result(*(reading := model.bottleneck.read(checkpoint.feature_spread(name))))
        model.bottleneck.fits(reading, result.logits)
        marked = result.activations - model.bottleneck.marks.absent
        if (
            name not in VARIANTS
            or not np.isfinite([*result.logits, *result.limits[0], *marked]).all()
        ):
            raise ValueError("A variant gives no answer.")


def _keep_fingerprints(checkpoint: Checkpoint) -> None:
    with write_lock():
        seen = _with_kept_fingerprints(checkpoint)
        kept = _Kept(seen.fitted_on.tolist(), seen.tuned_on.tolist(), seen.knows_photos)
        write_json(_fingerprints_file(seen), kept)


def _with_kept_fingerprints(checkpoint: Checkpoint) -> Checkpoint:
    if not (file := _fingerprints_file(checkpoint)).exists():
        return checkpoint
    try:
        kept = msgspec.json.decode(read_whole(file), type=_Kept)
    except msgspec.DecodeError as error:
        raise CheckpointError(f"{file} is damaged. Delete it, and export again.") from error
    return replace(
        checkpoint,
        fitted_on=np.union1d(checkpoint.fitted_on, np.array(kept.fitted_on, np.uint32)),
        tuned_on=np.union1d(checkpoint.tuned_on, np.array(kept.tuned_on, np.uint32)),
        knows_photos=checkpoint.knows_photos or kept.knows_photos,
    )


def _fingerprints_file(checkpoint: Checkpoint) -> Path:
    """Named after what neither exporting nor mending changes, so a mended copy is known too."""
    unchanged = checkpoint.statistics.mean.tobytes() + checkpoint.directions.tobytes()
    return settings.home() / "exported" / f"{sha256(unchanged).hexdigest()}.json"
