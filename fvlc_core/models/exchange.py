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
from fvlc_core.errors import CheckpointError
from fvlc_core.models.card import CARD_FILE, WEIGHTS_FILE
from fvlc_core.models.checkpoint import (
    Checkpoint,
    Variant,
    checkpoint_files,
    read_checkpoint,
    write_checkpoint,
)
from fvlc_core.models.layers import (
    SMALLEST_VARIANCE,
    ConceptMap,
    FeatureStatistics,
    Filter,
    FixedFilter,
    Reader,
    SteadyMap,
)
from fvlc_core.models.registry import find_model, free_name, is_shipped
from fvlc_core.palette import VARIANTS
from fvlc_core.storage import check_room, file_name, read_whole, write_json, write_lock

# In standard deviations: what the 5th and 95th percentiles are rounded to, and how far beyond
# them the ends are put.
PERCENTILE_STEP, TAIL = 0.5, 1.5
SUPPORT_BITS = 7

SUFFIX = ".fvlc"
CAUTION = "An export holds no photos, but trained weights can still reveal which were used."
MAX_MEGABYTES = {CARD_FILE: 20, WEIGHTS_FILE: 500}
# What zipfile raises for a damaged, locked or oddly compressed file, or a missing member.
UNREADABLE = (BadZipFile, zlib.error, EOFError, RuntimeError, KeyError)


def anonymous(checkpoint: Checkpoint) -> Checkpoint:
    # The mean and the total variance stay, since they decide whether a photo fits.
    mean, covariance = checkpoint.statistics.mean, checkpoint.statistics.covariance
    variance = covariance.diagonal().mean(dtype=float)
    isotropic = FeatureStatistics(mean, np.diag(np.full(len(mean), variance, np.float32)))
    return replace(
        checkpoint,
        statistics=isotropic,
        variants={name: _variant(checkpoint, name, isotropic) for name in checkpoint.variants},
        fitted_on=np.empty(0, np.uint32),
        tuned_on=np.empty(0, np.uint32),
        knows_photos=False,
    )


def rounded_down(least_support: Floats) -> Floats:
    """By under 2%, so that it no longer equals the support of the photo that set it."""
    mantissa, exponent = np.frexp(least_support)
    return np.asarray(np.ldexp(np.floor(mantissa * 2**SUPPORT_BITS), exponent - SUPPORT_BITS))


def _variant(checkpoint: Checkpoint, name: str, isotropic: FeatureStatistics) -> Variant:
    variant, bottleneck = checkpoint.variants[name], checkpoint.bottleneck(name)
    variant = replace(variant, least_support=rounded_down(variant.least_support))
    if bottleneck.gives_probabilities:  # Then it is not standardised, and its marks are 0 and 1.
        return variant
    adjustment = variant.adjustment
    if isinstance(adjustment, Filter):
        adjustment = _fixed(adjustment, checkpoint.directions, checkpoint.statistics)
    unscaled = adjustment.concept_map(checkpoint.directions, isotropic)
    absent, present = (variant.percentiles[1:3] / PERCENTILE_STEP).round() * PERCENTILE_STEP
    return replace(
        variant,
        adjustment=adjustment,
        scales=_lengths(bottleneck.concept_map) / _lengths(unscaled).clip(min=1e-12),
        percentiles=np.stack([absent - TAIL, absent, present, present + TAIL]),
    )


def _fixed(plus: Filter, directions: Floats, statistics: FeatureStatistics) -> FixedFilter:
    """What the filter does to these directions at its two strengths, and nothing else."""
    span, size = scipy.linalg.orth(directions.astype(float).T).T, len(statistics.mean)
    before = _deviations(directions, statistics)
    kept, basis, mean = [], [], []
    for strength in (plus.light, plus.firm):
        damped = plus.loadings.astype(float).T / (1 + strength * plus.wobble)
        # Amplified, so that a new word's scores vary about as much as they do in base.
        damped *= np.median(before / _deviations(directions @ damped, plus.statistics))
        weights = damped @ plus.basis.astype(float)
        kept.append(weights.diagonal().mean())
        basis.append(span @ (weights - kept[-1] * np.eye(*weights.shape)))
        mean.append(span @ (damped @ plus.statistics.mean - kept[-1] * statistics.mean))
    views = [view for view in np.split(plus.spread, [size, 2 * size]) if len(view)]
    return FixedFilter(
        span.astype(np.float32),
        np.array(kept),
        np.vstack(basis).astype(np.float32),
        np.concatenate(mean),
        np.concatenate([np.full_like(view, view.mean()) for view in views]),
        np.array([plus.threshold]),
    )


def _deviations(directions: Floats, statistics: FeatureStatistics) -> Floats:
    variances = (directions @ statistics.covariance * directions).sum(axis=1)
    return np.asarray(np.sqrt(variances.clip(min=SMALLEST_VARIANCE)))


def _lengths(concept_map: Reader) -> Floats:
    """Of each concept's weights on the features: a row for each linear map."""
    if isinstance(concept_map, SteadyMap):
        maps = concept_map.light, concept_map.firm
        return np.stack([np.linalg.norm(m.weights @ concept_map.basis, axis=1) for m in maps])
    assert isinstance(concept_map, ConceptMap)
    return np.stack([np.linalg.norm(concept_map.weights, axis=1)])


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
    with TemporaryDirectory(prefix=".import-", dir=storage.home()) as scratch:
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
        write_checkpoint(checkpoint, storage.trained_models() / name)
    return name


def _unzip(file: IO[bytes], folder: Path, called: str) -> None:
    with ZipFile(file) as zipped:
        for name, megabytes in MAX_MEGABYTES.items():
            if zipped.getinfo(name).file_size > megabytes * 2**20:
                raise CheckpointError(f"In {called}, {name} is over the limit of {megabytes} MB.")
            with zipped.open(name) as packed, (folder / name).open("wb") as copy:
                shutil.copyfileobj(packed, copy)


def _try_out(checkpoint: Checkpoint) -> None:
    """Each variant must give an answer, so that no page is the first to find a fault."""
    # Here, so that exporting does not wait for torch.
    from fvlc_core.encoders.pretrained import count_features
    from fvlc_core.models.model import Model

    size = count_features(checkpoint.card.encoder)
    if "base" not in checkpoint.variants or checkpoint.directions.shape[1] != size:
        raise ValueError("The weights do not fit their card.")
    for name in checkpoint.variants:
        model = Model(checkpoint, name)
        result = model.result(*(reading := model.bottleneck.read(checkpoint.feature_spread(name))))
        model.bottleneck.fits(reading, result.logits)
        marked = result.activations - model.bottleneck.calibration.absent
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
    return storage.home() / "exported" / f"{sha256(unchanged).hexdigest()}.json"
