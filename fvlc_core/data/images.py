"""From a photo, whatever it was saved as, to the square of pixels that an encoder sees."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from io import BytesIO
from math import ceil, gcd, sqrt
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, Protocol

import numpy as np
import PIL
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageOps
lazy from torch import Tensor

from fvlc_core.arrays import Floats
from fvlc_core.errors import FvlcError, ImageError, NotAPhotoError

type Source = "str | os.PathLike[str] | bytes | Image.Image | NDArray[Any] | Tensor"

# Part of every cache key. Raise it when a file or an edit starts to give other pixels.
PIXELS_VERSION = 2

FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "GIF", "TIFF", "BMP", "PPM"]
MAX_MEGAPIXELS = 250
MAX_MEGABYTES = 100
DECODING_THREADS = min(os.cpu_count() or 1, 8)

CHANNELS = (1, 3, 4)  # Of an array: grey, RGB and RGBA.
ROUNDING = 1e-3  # How far arithmetic may take an array past black or white.

# Larger photos shrink by a whole factor, to no less than this on their shorter side. That is
# three times what the default encoder sees, and lets a JPEG skip most of its decoding.
KEPT_SIDE = 672
KEPT_PIXELS = 16_000_000  # For a long, thin strip.
BAND_ROWS = 64

# A deep grey file does not say where white is: sensors put 10, 12 or 14 bits into 16.
WHITES = tuple(2**bits - 1 for bits in (1, 8, 10, 12, 14, 16))
OVERSHOOT = 1.25  # Resampling takes float and 32-bit values a little past white.

SRGB = ImageCms.createProfile("sRGB")
# HEIF can name Display P3 by this code in place of embedding its profile.
P3_PRIMARIES = 12
LINEAR_P3_TO_SRGB = np.array(
    [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]], np.float32
)

# Over squares of this side, noise averages out, while a small object still shows.
BLANK_SQUARE = 8
MAX_BLANK_CONTRAST = 0.04


def _load_copy(*modules: str) -> list[Any]:
    """A private copy of Pillow, whose settings are global. A host program keeps its own."""
    spec = spec_from_file_location("fvlc_pillow", PIL.__file__)
    assert spec and spec.loader
    sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    return [import_module(f"{spec.name}.{module}") for module in modules]


_image, _png, _jpeg, _tiff = _load_copy(
    "Image", "PngImagePlugin", "JpegImagePlugin", "TiffImagePlugin"
)
DecompressionBombError: type[Exception] = _image.DecompressionBombError
UnidentifiedImageError: type[Exception] = _image.UnidentifiedImageError

# Pillow refuses at twice its setting, and only warns in between.
_image.MAX_IMAGE_PIXELS = MAX_MEGAPIXELS * 1_000_000 // 2
# An editor's history can swell the metadata past the 1 MB that Pillow allows a chunk.
_png.MAX_TEXT_CHUNK = _png.MAX_TEXT_MEMORY
# Their warnings are of sizes that are allowed, and of faults in metadata that is not used.
for _module in (_image, _png, _jpeg, _tiff):
    _module.warnings = SimpleNamespace(warn=lambda *_, **__: None)

if find_spec("pillow_heif"):
    from pillow_heif import HeifImageFile, is_supported

    _image.register_open("HEIF", HeifImageFile, is_supported)
    FORMATS.append("HEIF")


def read_image(source: Source, name: str | None = None) -> Image.Image:
    """Read a photo as every model does.

    Args:
        source: A path, a file's bytes, a PIL image, an array or a tensor. The last two are grey,
            RGB or RGBA, with the channels first or last, and hold whole numbers from 0 to 255 or
            floats from 0 to 1.
        name: What an error calls it.

    Returns:
        Its first frame: upright, sRGB, uncropped and with no metadata. A very large photo comes
        back smaller, with at least 672 pixels on its shorter side.

    Example:
        >>> fvlc.read_image("assets/gallery/cat.jpg").mode
        'RGB'
    """
    if isinstance(source, str | os.PathLike):
        source, name = read_bytes(as_path(source)), name or str(source)
    elif is_array(source):
        source = _from_array(source, name or "The array")
    if not isinstance(source, bytes | Image.Image):
        raise FvlcError(
            "A photo is a path, a file's bytes, a PIL image, an array or a tensor, not "
            f"{type(source).__name__}."
        )
    name = name or "The file"
    try:
        return _normalise(_open(source, name) if isinstance(source, bytes) else source)
    except ImageError, MemoryError:
        raise
    except DecompressionBombError:
        raise ImageError(f"{name} is over the limit of {MAX_MEGAPIXELS} megapixels.") from None
    except Exception as error:  # Pillow's decoders raise errors of all sorts.
        raise ImageError(f"{name} is damaged or cut short, so it cannot be read.") from error


def decode_each[Item, Result](
    decode: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result | ImageError]:
    """Results in order, each as soon as it is ready, while threads go on with the rest."""

    def attempt(item: Item) -> Result | ImageError:
        try:
            return decode(item)
        except ImageError as error:
            return type(error)(str(error))  # Its traceback would keep the file in memory.

    with ThreadPoolExecutor(DECODING_THREADS) as pool:
        yield from pool.map(attempt, items)


def all_read[Result](results: Iterable[Result | ImageError]) -> list[Result]:
    """Raises the first error among them."""
    read = []
    for result in results:
        if isinstance(result, ImageError):
            raise result
        read.append(result)
    return read


def read_bytes(path: Path) -> bytes:
    """A photo's file, unless it is past the limit."""
    try:
        _check_length(path.stat().st_size, str(path))
        return path.read_bytes()
    except OSError as error:
        raise ImageError(f"{path} cannot be opened: {error.strerror}.") from None


def as_path(file: str | os.PathLike[str]) -> Path:
    # Path's own expanduser would raise for Office's lock files, such as "~$notes.docx".
    return Path(os.path.expanduser(file))  # noqa: PTH111


def full_size(path: Path) -> tuple[int, int]:
    """The width and height of a readable photo as viewers show it. `read_image` may give less."""
    with _image.open(BytesIO(read_bytes(path)), formats=FORMATS) as image:
        sides = sorted(image.size, reverse=True)
    shown = read_image(path)
    return (sides[0], sides[1]) if shown.width >= shown.height else (sides[1], sides[0])


def _open(data: bytes, name: str) -> Image.Image:
    """Not yet decoded. It has the methods of PIL's images, but is of the copy's own class."""
    _check_length(len(data), name)
    try:
        image: Image.Image = _image.open(BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError:
        raise NotAPhotoError(f"{name} {_why_unidentified(data)}.") from None
    image.draft(None, (KEPT_SIDE, KEPT_SIDE))
    return image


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


# From an array.


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_a(value, "torch.Tensor")


def is_a(value: object, kind: str) -> bool:
    """`isinstance` for a class that is slow to import. Whoever holds one has imported it."""
    module, _, name = kind.rpartition(".")
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def as_numpy(array: Any) -> NDArray[Any]:
    if is_a(array, "torch.Tensor"):
        array = (array.float() if array.is_floating_point() else array).numpy(force=True)
    return np.asarray(array)


def is_one_image(shape: Sequence[int]) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and (shape[0] in CHANNELS or shape[2] in CHANNELS))


def _from_array(array: Any, name: str) -> Image.Image:
    values = as_numpy(array)
    if not (is_one_image(values.shape) and values.size and values.dtype.kind in "buif"):
        raise FvlcError(
            f"{name} holds {values.dtype} in the shape {values.shape}. One photo is numbers in "
            "H x W, H x W x C or C x H x W, where C is 1, 3 or 4."
        )
    if values.ndim == 3:
        # Where either end could hold the channels, each library's custom decides.
        is_last = values.shape[2] in CHANNELS and isinstance(array, np.ndarray)
        if values.shape[0] in CHANNELS and not is_last:
            values = values.transpose(1, 2, 0)
        if values.shape[2] == 1:
            values = values[..., 0]
    white = 255 if values.dtype.kind in "ui" else 1
    low, high = float(values.min()), float(values.max())
    if not -ROUNDING <= low <= high <= white + ROUNDING:
        raise FvlcError(
            f"{name} runs from {low:.3g} to {high:.3g}. A photo is whole numbers from 0 to 255, or "
            "floats from 0 to 1. If it is normalised, give it as it was before: the model "
            "normalises it."
        )
    if white == 1:
        return to_image(values.astype(np.float32))
    return Image.fromarray(values.astype(np.uint8))


# Upright, in eight bits and in sRGB.


def _normalise(image: Image.Image) -> Image.Image:
    image.load()
    plain, orientation = _to_srgb(_shrunk(image), image.info), ExifTags.Base.Orientation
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
    white = _white_level(image.mode, map(image.crop, boxes))
    bands = [_to_eight_bits(image.crop(box), white).reduce(factor) for box in boxes]
    size = bands[0].width, sum(band.height for band in bands)
    return Image.frombytes(bands[0].mode, size, b"".join(band.tobytes() for band in bands))


def _white_level(mode: str, bands: Iterable[Image.Image]) -> float:
    """The stored value of white: the lowest usual one that the image's values allow."""
    if not _is_deep_grey(mode):
        return 255
    peak, divisor = 0.0, 0
    for values in map(_finite, bands):
        peak = max(peak, float(values.max()))
        divisor = 1 if mode == "F" else int(np.gcd.reduce(values, axis=None, initial=divisor))
    # Eight bits that were shifted or stretched leave steps, which show white in a dark photo too.
    step = 257 if divisor % 257 == 0 else gcd(divisor, 256)
    reached = peak if mode.startswith("I;16") else peak / OVERSHOOT
    min_white = reached if step == 1 else max(reached, 255 * step)
    return next((white - white % step for white in WHITES if white >= min_white), peak)


def _to_eight_bits(image: Image.Image, white: float) -> Image.Image:
    """The image in a mode that can be resampled, with any transparency as an alpha channel."""
    if _is_deep_grey(image.mode):
        return _from_deep_grey(image, white)
    if image.has_transparency_data:
        return image.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA")
    if image.mode in ("L", "RGB", "CMYK"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")


def _to_srgb(image: Image.Image, info: dict[str | tuple[int, int], object]) -> Image.Image:
    """An 8-bit image in sRGB and on white. `info` is the metadata of its file."""
    if image.mode not in ("LA", "RGBA"):
        return _apply_profile(image, info)
    colours = _apply_profile(image.convert(image.mode.removesuffix("A")), info)
    return Image.composite(colours, Image.new("RGB", image.size, "white"), image.getchannel("A"))


def _is_deep_grey(mode: str) -> bool:
    return mode == "F" or mode.startswith("I")


def _finite(image: Image.Image) -> NDArray[Any]:
    return np.asarray(np.nan_to_num(np.asarray(image), posinf=0, neginf=0))


def _from_deep_grey(image: Image.Image, white: float) -> Image.Image:
    stored = _finite(image)
    values = stored * np.float32(255 / white)
    grey = Image.fromarray(values.clip(0, 255, out=values).round(out=values).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(stored != image.info["transparency"]))
    return grey


def _apply_profile(image: Image.Image, info: dict[str | tuple[int, int], object]) -> Image.Image:
    profile, named = info.get("icc_profile"), info.get("nclx_profile")
    if profile and isinstance(profile, bytes):
        # Viewers ignore a profile that is damaged or made for another colour space.
        with suppress(ImageCms.PyCMSError):
            return (
                ImageCms.profileToProfile(image, BytesIO(profile), SRGB, outputMode="RGB") or image
            )
    if isinstance(named, dict) and named["color_primaries"] == P3_PRIMARIES:
        linear = (np.asarray(image.convert("RGB"), np.float32) / 255) ** 2.2 @ LINEAR_P3_TO_SRGB.T
        return Image.fromarray((linear.clip(0, 1) ** (1 / 2.2) * 255).round().astype(np.uint8))
    return image.convert("RGB")


# The square that an encoder sees.


@dataclass(frozen=True)
class Preprocessing:
    """How an encoder's makers turn a photo into its input. The encoder applies `mean` and `std`."""

    size: int
    mean: tuple[float, ...] = (0, 0, 0)
    std: tuple[float, ...] = (1, 1, 1)
    # The side that is scaled to `size`: the rest is cut off or padded. "squash" scales both.
    resize_mode: Literal["shortest", "longest", "squash"] = "shortest"
    interpolation: Literal["bicubic", "bilinear", "lanczos", "nearest"] = "bicubic"
    crop_ratio: float = 1.0  # The share of the scaled side that is kept.

    def crop_box(self, width: int, height: int) -> tuple[float, float, float, float]:
        """The part of a photo that is kept, rounded as the stock transforms round it."""
        if self.resize_mode == "longest":
            return 0, 0, width, height
        side = int(self.size / self.crop_ratio)

        def span(length: int) -> tuple[float, float]:
            resized = side if self.resize_mode == "squash" else side * length // min(width, height)
            start = round((resized - self.size) / 2)
            return start * length / resized, (start + self.size) * length / resized

        (left, right), (top, bottom) = span(width), span(height)
        return left, top, right, bottom

    def crop(self, image: Image.Image) -> Image.Image:
        square, resampling = (self.size, self.size), Image.Resampling[self.interpolation.upper()]
        if self.resize_mode == "longest":
            return ImageOps.pad(image, square, resampling)
        return image.resize(square, resampling, self.crop_box(*image.size))

    def pixels(self, image: Image.Image) -> Floats:
        """Rows x columns x RGB, from 0 to 1."""
        return to_pixels(self.crop(image))


class Edit(Protocol):
    """A change to a photo's pixels."""

    @property
    def cache_key(self) -> object:
        """Its repr must identify the change."""

    def apply(self, pixels: Floats, preprocessing: Preprocessing) -> Floats: ...


def to_pixels(image: Image.Image) -> Floats:
    return np.asarray(image, np.float32) / 255


def to_image(pixels: Floats) -> Image.Image:
    return Image.fromarray((pixels.clip(0, 1) * 255).round().astype(np.uint8))


def is_blank(pixels: Floats) -> bool:
    """Whether the picture is all one colour, but for noise."""
    means = to_pixels(to_image(pixels).reduce(BLANK_SQUARE))
    return bool(np.ptp(means, axis=(0, 1)).max() <= MAX_BLANK_CONTRAST)
