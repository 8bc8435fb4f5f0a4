"""Every pixel format, brought to the 8-bit sRGB that a viewer would show."""

from contextlib import suppress
from io import BytesIO

import numpy as np
from PIL import Image, ImageCms

SRGB = ImageCms.createProfile("sRGB")

# HEIF can name Display P3 by this code in place of embedding its profile.
P3_PRIMARIES = 12
LINEAR_P3_TO_SRGB = np.array(
    [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]], np.float32
)


def to_eight_bits(image: Image.Image) -> Image.Image:
    """The image in a mode that can be resampled, with any transparency as an alpha channel."""
    if image.mode == "F" or image.mode.startswith("I"):
        return _from_deep_grey(image)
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


def _from_deep_grey(image: Image.Image) -> Image.Image:
    stored = np.asarray(image)
    values = np.nan_to_num(stored.astype(np.float32), copy=False, posinf=0, neginf=0)
    if image.mode.startswith("I;16"):
        white = 65535.0
    else:
        # Float and 32-bit files do not say where white is. Resampled ones overshoot it a little.
        peak = float(values.max())
        white = next((usual for usual in (1.0, 255.0, 65535.0) if peak <= 1.5 * usual), peak)
    values *= 255 / white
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
