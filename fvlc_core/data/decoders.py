"""Pillow's decoders, in a copy of the package that only this library uses.

Pillow keeps its limits and formats in module variables, and reads them in the middle of decoding.
Setting those of `PIL`, even for a moment, would set them for the host program and all its threads.
"""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from io import BytesIO
from types import SimpleNamespace
from typing import Any

import PIL
from PIL import Image

MAX_MEGAPIXELS = 250
FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "GIF", "TIFF", "BMP", "PPM"]


def _load_copy(*modules: str) -> list[Any]:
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


def open_image(data: bytes) -> Image.Image:
    """Not yet decoded. It has the methods of PIL's images, but is of the copy's own class."""
    image: Image.Image = _image.open(BytesIO(data), formats=FORMATS)
    return image
