"""Reading a photo, whatever it was saved as."""

import os
import warnings
from contextlib import suppress
from importlib.util import find_spec
from io import BytesIO
from math import ceil, sqrt
from pathlib import Path
from typing import TypeAlias

from PIL import ExifTags, Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from fvlc_core.data.colour import to_eight_bits, to_srgb
from fvlc_core.errors import FvlcError, ImageError, NotAPhotoError

MAX_MEGAPIXELS = 250
MAX_MEGABYTES = 100

# Larger photos shrink by a whole factor, to no less than this on their shorter side. That is
# three times what the default encoder sees, and lets a JPEG skip most of its decoding.
KEPT_SIDE = 672
KEPT_PIXELS = 16_000_000  # For a long, thin strip.
BAND_ROWS = 64

FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "GIF", "TIFF", "BMP", "PPM"]
if find_spec("pillow_heif"):
    from pillow_heif import register_heif_opener

    register_heif_opener()
    FORMATS.append("HEIF")

# Pillow refuses at twice its setting, and only warns in between.
Image.MAX_IMAGE_PIXELS = MAX_MEGAPIXELS * 1_000_000 // 2
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # Of faults in the metadata.
# An editor's history can swell the metadata past the 1 MB that Pillow allows a chunk.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY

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
    except Image.DecompressionBombError:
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
        image = Image.open(BytesIO(data), formats=FORMATS)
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
    # Where white lies in a float or 32-bit image depends on all of it.
    rows = height if factor == 1 or image.mode in ("F", "I") else BAND_ROWS * factor
    if rows >= height:
        return to_eight_bits(image).reduce(factor)
    bands = [
        to_eight_bits(image.crop((0, top, width, min(top + rows, height)))).reduce(factor)
        for top in range(0, height, rows)
    ]
    whole = Image.new(bands[0].mode, (bands[0].width, sum(band.height for band in bands)))
    for number, band in enumerate(bands):
        whole.paste(band, (0, number * BAND_ROWS))
    return whole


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
