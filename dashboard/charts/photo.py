"""Photos as the pages show them."""

from base64 import b64encode
from io import BytesIO

from PIL import Image, ImageEnhance

from fvlc_core.data.pixels import Preprocessing

LONGEST_SIDE = 640


def with_crop_marked(image: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    """The photo, with the part that the model did not see dimmed."""
    scale = LONGEST_SIDE / max(image.size)
    shown = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    left, top, right, bottom = (round(edge) for edge in preprocessing.crop_box(*shown.size))
    dimmed = ImageEnhance.Brightness(shown).enhance(0.4)
    dimmed.paste(shown.crop((left, top, right, bottom)), (left, top))
    return dimmed


def data_url(image: Image.Image) -> str:
    file = BytesIO()
    image.save(file, "WEBP")
    return f"data:image/webp;base64,{b64encode(file.getvalue()).decode()}"
