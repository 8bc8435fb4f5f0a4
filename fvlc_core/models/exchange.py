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
import scipy

from fvlc_core import storage
from fvlc_core.arrays import Floats
from fvlc_core.encoders.pretrained import is_new_repository
from fvlc_core.errors import CheckpointError
from fvlc_core.models.card import CARD_FILE, WEIGHTS_FILE, Card
from fvlc_core.models.checkpoint import (
    Checkpoint,
    Variant,
    checkpoint_files,
    read_checkpoint,
    read_files,
    write_files,
)
from fvlc_core.models.explanation import rounded_down
from fvlc_core.models.layers import (
    FeatureStatistics,
    FixedWienerProjection,
    WienerProjection,
    as_array,
    deviations,
)
from fvlc_core.models.model import variants_of
from fvlc_core.models.registry import find_model, free_name, is_shipped
from fvlc_core.palette import VARIANTS
from fvlc_core.storage import check_room, file_name, read_whole, write_json, write_lock

SUFFIX = ".fvlc"
CAUTION = "An export holds no photos, but trained weights can still reveal which were used."
MAX_MEGABYTES = {CARD_FILE: 20, WEIGHTS_FILE: 500}
# What zipfile raises for a damaged, locked or oddly compressed file, or a missing member.
UNREADABLE = (BadZipFile, zlib.error, EOFError, RuntimeError, KeyError)

# In standard deviations: what the 5th and 95th percentiles are rounded to, and how far beyond
# them the ends are put.
PERCENTILE_STEP, TAIL = 0.5, 1.5


class _Kept(msgspec.Struct):
    """What an export leaves behind."""

    fitted_on: list[int]
    tuned_on: list[int]
    knows_photos: bool


def export_model(model: str | Path) -> bytes:
    """The photos' fingerprints stay in the home folder, in case the model comes back."""
    if is_shipped(folder := find_model(model)):  # Everyone has those already.
        _, files = _files_in(folder)
    else:
        _keep_fingerprints(checkpoint := read_checkpoint(folder))
        _, files = checkpoint_files(anonymous(checkpoint))
    with ZipFile(file := BytesIO(), "w") as zipped:
        for name, data in files.items():
            zipped.writestr(name, data)
    return file.getvalue()


def import_model(file: IO[bytes], called: str) -> str:
    """List the model in a file under that file's name, numbered if it is taken."""
    check_room()
    with TemporaryDirectory(prefix=".import-", dir=storage.home()) as scratch:
        try:
            _unzip(file, Path(scratch), called)
            _try_out(checkpoint := read_checkpoint(Path(scratch)))
        except CheckpointError as error:
            raise CheckpointError(str(error).replace(scratch, called)) from error
        except (*UNREADABLE, ValueError, IndexError, TypeError) as error:
            raise CheckpointError(f"{called} is damaged, or is not an exported model.") from error
        if checkpoint.knows_photos:  # As it came, so that it keeps its digest.
            card, files = _files_in(Path(scratch))
        else:
            card, files = checkpoint_files(_with_kept_fingerprints(checkpoint))
    with write_lock():
        name = free_name(file_name(Path(called).stem))
        write_files(card, files, storage.trained_models() / name)
    return name


def anonymous(checkpoint: Checkpoint) -> Checkpoint:
    """One that gives the same answers, less what it holds about single photos.

    A fingerprint names a photo. A covariance of fewer photos than features spans exactly theirs,
    and so do FVLC+'s loadings. A percentile, of activations or scores, is one photo's value or two.
    """
    # The mean and the total variance stay, since they decide whether a photo fits.
    mean, covariance = checkpoint.statistics.mean, checkpoint.statistics.covariance
    variance = covariance.diagonal().mean(dtype=float)
    return replace(
        checkpoint,
        statistics=FeatureStatistics(mean, np.diag(np.full(len(mean), variance, np.float32))),
        variants={
            name: _anonymous_variant(variant, checkpoint.statistics)
            for name, variant in checkpoint.variants.items()
        },
        fitted_on=np.empty(0, np.uint32),
        tuned_on=np.empty(0, np.uint32),
        knows_photos=False,
    )


def _anonymous_variant(variant: Variant, statistics: FeatureStatistics) -> Variant:
    layer, calibration = variant.concept_layer, variant.calibration
    calibration = replace(calibration, min_scores=rounded_down(calibration.min_scores))
    if not layer.gives_probabilities:  # A probability's percentiles are just 0 and 1.
        absent, present = (
            (values / PERCENTILE_STEP).round() * PERCENTILE_STEP
            for values in (calibration.absent, calibration.present)
        )
        calibration = replace(
            calibration,
            lowest=absent - TAIL,
            absent=absent,
            present=present,
            highest=present + TAIL,
        )
    if isinstance(layer, WienerProjection):
        layer = _fixed(layer, statistics)
    return replace(variant, concept_layer=layer, calibration=calibration)


def _fixed(layer: WienerProjection, statistics: FeatureStatistics) -> FixedWienerProjection:
    """What the filters do to these directions, and nothing else."""
    directions, size = as_array(layer.directions), len(statistics.mean)
    span = scipy.linalg.orth(directions.T)
    within_span = span @ span.T
    # Amplified, so that a new word's scores vary about as much as they do in base.
    ratios = deviations(directions, statistics.covariance) / layer.deviations(
        layer.directions, None
    )
    amplification = np.median(as_array(ratios), axis=1)
    filters, means = [], []
    for gains in as_array(layer.gains) * amplification[:, None]:
        damped = as_array(layer.loadings).T * gains
        whole = damped @ as_array(layer.basis)
        average = whole.diagonal().mean()
        plain, plain_mean = average * np.eye(*whole.shape), average * statistics.mean
        filters.append(plain + within_span @ (whole - plain))
        means.append(plain_mean + within_span @ (damped @ as_array(layer.mean) - plain_mean))
    parts = [part for part in np.split(as_array(layer.spread), [size, 2 * size]) if len(part)]
    spread: Floats = np.concatenate([np.full_like(part, part.mean()) for part in parts])
    scale = as_array(layer.scale) / amplification[:, None]
    return FixedWienerProjection(
        directions, np.array(means), scale, np.array(filters), layer.threshold, spread, layer.reads
    )


def _files_in(folder: Path) -> tuple[Card, dict[str, bytes]]:
    card, weights = read_files(folder)
    return card, {CARD_FILE: read_whole(folder / CARD_FILE), WEIGHTS_FILE: weights}


def _unzip(file: IO[bytes], folder: Path, called: str) -> None:
    with ZipFile(file) as zipped:
        for name, megabytes in MAX_MEGABYTES.items():
            if zipped.getinfo(name).file_size > megabytes * 2**20:
                raise CheckpointError(f"In {called}, {name} is over the limit of {megabytes} MB.")
            with zipped.open(name) as packed, (folder / name).open("wb") as copy:
                shutil.copyfileobj(packed, copy)


def _try_out(checkpoint: Checkpoint) -> None:
    """Each variant must give an answer, so that no page is the first to find a fault."""
    if "base" not in checkpoint.variants or not checkpoint.variants.keys() <= VARIANTS.keys():
        raise ValueError("It has no such variants.")
    if is_new_repository(encoder := checkpoint.card.encoder):  # A stranger's file chose it.
        raise CheckpointError(
            f"This model's encoder, {encoder}, is not on this machine. If you trust it, get it "
            "with `fvlc download`, followed by that name."
        )
    for model in variants_of(checkpoint).values():
        side = model.encoder.preprocessing.size
        [result] = model.explain_pixels([np.zeros((side, side, 3), np.float32)])
        calibration = result.calibration
        numbers = result.logits, *result.limits, calibration.absent, calibration.min_scores
        if not np.isfinite(np.concatenate(numbers)).all():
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
    unchanged = checkpoint.statistics.mean.tobytes() + repr(checkpoint.card.concepts).encode()
    return storage.home() / "exported" / f"{sha256(unchanged).hexdigest()}.json"
