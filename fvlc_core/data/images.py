"""Reading a photo, whatever it was saved as."""

import os
from contextlib import suppress
from math import ceil, sqrt
from pathlib import Path
from typing import TypeAlias

from PIL import ExifTags, Image, ImageOps

from fvlc_core.data.colour import to_eight_bits, to_srgb, white_level
from fvlc_core.data.decoders import (
    FORMATS,
    MAX_MEGAPIXELS,
    DecompressionBombError,
    UnidentifiedImageError,
    open_image,
)
from fvlc_core.errors import FvlcError, ImageError, NotAPhotoError

MAX_MEGABYTES = 100

# Larger photos shrink by a whole factor, to no less than this on their shorter side. That is
# three times what the default encoder sees, and lets a JPEG skip most of its decoding.
KEPT_SIDE = 672
KEPT_PIXELS = 16_000_000  # For a long, thin strip.
BAND_ROWS = 64

Source: TypeAlias = str | os.PathLike[str] | bytes | Image.Image


def read_image(source: Source, name: str | None = None) -> Image.Image:
    """The first frame of a file, or of its bytes: upright, sRGB, uncropped, with no metadata.

    `name` is what an error calls the file. Very large photos come back smaller (`KEPT_SIDE`).
    """
    if isinstance(source, str | os.PathLike):
        # Path's own expanduser would raise for Office's lock files, such as "~$notes.docx".
        path = Path(os.path.expanduser(source))  # noqa: PTH111
        source, name = read_bytes(path), name or str(source)
    elif not isinstance(source, bytes | Image.Image):
        raise FvlcError(
            f"A photo is a path, a file's bytes or a PIL image, not {type(source).__name__}. "
            "For an array, use PIL.Image.fromarray."
        )
    name = name or "The file"
    try:
        return _normalise(_open(source, name) if isinstance(source, bytes) else source)
    except (ImageError, MemoryError):
        raise
    except DecompressionBombError:
        raise ImageError(f"{name} is over the limit of {MAX_MEGAPIXELS} megapixels.") from None
    except Exception as error:  # Pillow's decoders raise errors of all sorts.
        raise ImageError(f"{name} is damaged or cut short, so it cannot be read.") from error


def read_bytes(path: Path) -> bytes:
    """A photo's file, unless it is past the limit."""
    try:
        _check_length(path.stat().st_size, str(path))
        return path.read_bytes()
    except OSError as error:
        raise ImageError(f"{path} cannot be opened: {error.strerror}.") from None


def _open(data: bytes, name: str) -> Image.Image:
    _check_length(len(data), name)
    try:
        image = open_image(data)
    except UnidentifiedImageError:
        raise NotAPhotoError(f"{name} {_why_unidentified(data)}.") from None
    image.draft(None, (KEPT_SIDE, KEPT_SIDE))
    return image


def _normalise(image: Image.Image) -> Image.Image:
    image.load()
    plain, orientation = to_srgb(_shrunk(image), image.info), ExifTags.Base.Orientation
    # Only the orientation crosses over: rewriting a camera's whole EXIF block can fail.
    plain.info = {}
    with suppress(Exception):  # Viewers show a photo whose EXIF is damaged.
        plain.getexif()[orientation] = int(image.getexif().get(orientation, 1))
    return ImageOps.exif_transpose(plain)


def _shrunk(image: Image.Image) -> Image.Image:
    """In eight bits. A band at a time, since each conversion of a huge image takes a gigabyte."""
    width, height = image.size
    factor = max(min(image.size) // KEPT_SIDE, ceil(sqrt(width * height / KEPT_PIXELS)))
    rows = BAND_ROWS * factor
    boxes = [(0, top, width, min(top + rows, height)) for top in range(0, height, rows)]
    white = white_level(image.mode, map(image.crop, boxes))
    bands = [to_eight_bits(image.crop(box), white).reduce(factor) for box in boxes]
    size = bands[0].width, sum(band.height for band in bands)
    return Image.frombytes(bands[0].mode, size, b"".join(band.tobytes() for band in bands))


def _check_length(length: int, name: str) -> None:
    if length == 0:
        raise ImageError(f"{name} is empty.")
    if length > MAX_MEGABYTES * 2**20:
        raise ImageError(f"{name} is over the limit of {MAX_MEGABYTES} MB.")


def _why_unidentified(data: bytes) -> str:
    start = data[:1024].lower()
    if b"<html" in start or b"<!doctype html" in start:
        return "is a web page, not a photo: open it in a browser and save the picture itself"
    if start[4:8] == b"ftyp" and b"hei" in start[8:32] and "HEIF" not in FORMATS:
        return "is a HEIC photo, which needs the heic extra (pip install pillow-heif)"
    return f"is damaged, or is not a photo in one of these formats: {', '.join(FORMATS)}"
