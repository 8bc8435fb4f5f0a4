"""Reading a photo, whatever it was saved as."""

import os
import warnings
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from typing import TypeAlias

from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from fvlc_core.data.colour import to_eight_bits, to_srgb
from fvlc_core.errors import ImageError, NotAPhotoError

MAX_MEGAPIXELS = 250
MAX_MEGABYTES = 100

# Larger photos shrink by a whole factor, to no less than this on their shorter side. That is
# three times what the default encoder sees, and lets a JPEG skip most of its decoding.
KEPT_SIDE = 672

FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "GIF", "TIFF", "BMP", "PPM"]
if find_spec("pillow_heif"):
    from pillow_heif import register_heif_opener

    register_heif_opener()
    FORMATS.append("HEIF")

# Pillow refuses at twice its setting, and only warns in between.
Image.MAX_IMAGE_PIXELS = MAX_MEGAPIXELS * 1_000_000 // 2
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

Source: TypeAlias = str | os.PathLike[str] | bytes


def read_image(source: Source, name: str | None = None) -> Image.Image:
    """The first frame of a file, or of its bytes: upright, sRGB, uncropped, with no metadata.

    `name` is what an error calls the file. Very large photos come back smaller (`KEPT_SIDE`).
    """
    if isinstance(source, bytes):
        data, name = source, name or "The file"
    else:
        data, name = read_bytes(Path(source)), name or str(source)
    _check_length(len(data), name)
    try:
        image = Image.open(BytesIO(data), formats=FORMATS)
        image.draft(None, (KEPT_SIDE, KEPT_SIDE))
        return normalise(image)
    except Image.DecompressionBombError:
        raise ImageError(f"{name} is over the limit of {MAX_MEGAPIXELS} megapixels.") from None
    except UnidentifiedImageError:
        raise NotAPhotoError(f"{name} {_why_unidentified(data)}.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise ImageError(f"{name} is damaged or cut short, so it cannot be read.") from error


def read_bytes(path: Path) -> bytes:
    """A photo's file, unless it is past the limit."""
    try:
        _check_length(path.stat().st_size, str(path))
        return path.read_bytes()
    except OSError as error:
        raise ImageError(f"{path} cannot be opened: {error.strerror}.") from None


def normalise(image: Image.Image) -> Image.Image:
    """Any PIL image as `read_image` would give it."""
    image.load()
    plain = to_eight_bits(image)
    plain = to_srgb(plain.reduce(max(1, min(plain.size) // KEPT_SIDE)), image.info)
    # Only the orientation crosses over: rewriting a camera's whole EXIF block can fail.
    plain.info = {}
    plain.getexif()[ExifTags.Base.Orientation] = image.getexif().get(ExifTags.Base.Orientation, 1)
    return ImageOps.exif_transpose(plain)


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
