"""Every pixel format, brought to the 8-bit sRGB that a viewer would show."""

from collections.abc import Iterable
from contextlib import suppress
from io import BytesIO
from math import gcd
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

SRGB = ImageCms.createProfile("sRGB")

# HEIF can name Display P3 by this code in place of embedding its profile.
P3_PRIMARIES = 12
LINEAR_P3_TO_SRGB = np.array(
    [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]], np.float32
)

# A deep grey file does not say where white is: sensors put 10, 12 or 14 bits into 16.
WHITES = tuple(2**bits - 1 for bits in (1, 8, 10, 12, 14, 16))
OVERSHOOT = 1.25  # Resampling takes float and 32-bit values a little past white.


def white_level(mode: str, bands: Iterable[Image.Image]) -> float:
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
    least = reached if step == 1 else max(reached, 255 * step)
    return next((white - white % step for white in WHITES if white >= least), peak)


def to_eight_bits(image: Image.Image, white: float) -> Image.Image:
    """The image in a mode that can be resampled, with any transparency as an alpha channel."""
    if _is_deep_grey(image.mode):
        return _from_deep_grey(image, white)
    if image.has_transparency_data:
        return image.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA")
    if image.mode in ("L", "RGB", "CMYK"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")


def to_srgb(image: Image.Image, info: dict[str | tuple[int, int], object]) -> Image.Image:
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
