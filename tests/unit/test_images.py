import struct
import subprocess
import sys
import zlib
from io import BytesIO

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms
from PIL.PngImagePlugin import PngInfo

import fvlc_core as fvlc
from fvlc_core.data import images
from fvlc_core.data.images import KEPT_SIDE, Preprocessing, is_blank
from fvlc_core.models.model import load_variants
from fvlc_dashboard.charts.photo import with_crop_marked
from tests.chromium import phone_photo
from tests.conftest import GALLERY, SHARED, needs_samples

T = Image.Transpose
# What a camera did to the upright picture, for each orientation that it then records.
STORED = {
    2: T.FLIP_LEFT_RIGHT,
    3: T.ROTATE_180,
    4: T.FLIP_TOP_BOTTOM,
    5: T.TRANSPOSE,
    6: T.ROTATE_90,
    7: T.TRANSVERSE,
    8: T.ROTATE_270,
}
read_image = fvlc.read_image


def saved(image, format, **options):
    file = BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def colour(data):
    return np.asarray(read_image(data), float).mean(axis=(0, 1))


def corner_picture():
    image = Image.new("RGB", (96, 64), "blue")
    image.paste("red", (0, 0, 48, 32))
    return image


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_comes_upright(format, orientation):
    exif, upright = Image.Exif(), corner_picture()
    exif[0x0112] = orientation
    image = read_image(saved(upright.transpose(STORED[orientation]), format, exif=exif.tobytes()))
    assert image.size == upright.size
    assert np.abs(np.asarray(image, float) - np.asarray(upright)).mean() < 8


@pytest.mark.parametrize("format", ["MPO", "GIF", "TIFF", "PNG", "WEBP", "HEIF"])
def test_the_first_frame_is_read(format):
    first, second = (Image.new("RGB", (64, 64), name) for name in ("red", "blue"))
    data = saved(first, format, save_all=True, append_images=[second])
    assert colour(data) == pytest.approx([255, 0, 0], abs=4)


@pytest.mark.parametrize("name", ["photo.jpg", "PHOTO.HEIC", "photo"])
def test_content_decides_the_format(tmp_path, name):
    (tmp_path / name).write_bytes(saved(corner_picture(), "HEIF"))
    assert read_image(tmp_path / name).size == (96, 64)


@pytest.mark.parametrize(
    ("value", "format"),
    [
        (np.uint16(32896), "PNG"),
        (np.uint16(32896), "TIFF"),
        (np.uint16(32896), "PPM"),
        (np.int32(32896), "TIFF"),
        (np.float32(0.502), "TIFF"),
        (np.float32(128), "TIFF"),
    ],
)
def test_deep_grey_keeps_its_shade(value, format):
    assert colour(saved(Image.fromarray(np.full((8, 8), value)), format)).tolist() == [128] * 3


def grey_photo(size):
    """Its top rows are dark, so that no band alone shows where white is."""
    grey = np.array(Image.open(GALLERY / "cat.jpg").convert("L").resize(size))
    grey[: size[1] // 3] //= 32
    return grey


@pytest.mark.parametrize(
    ("kind", "format"), [("<u2", "PNG"), (">u2", "TIFF"), ("i4", "TIFF"), ("f4", "TIFF")]
)
@pytest.mark.parametrize(
    ("bits", "size"), [*((bits, (96, 200)) for bits in (8, 10, 12, 14, 16)), (12, (1400, 1350))]
)
def test_any_depth_of_grey_gives_its_eight_bit_copy(bits, kind, format, size):
    grey = grey_photo(size)
    deep = Image.fromarray((grey / 255 * (2**bits - 1)).round().astype(kind))
    assert read_image(saved(deep, format)) == read_image(Image.fromarray(grey))


@pytest.mark.parametrize("step", [4, 16, 64, 256, 257])
def test_a_dark_photo_stays_dark_where_its_steps_show_its_depth(step):
    dark = grey_photo((96, 64)) // 20
    deep = Image.fromarray(dark.astype(np.uint16) * step)
    assert read_image(saved(deep, "PNG")) == read_image(Image.fromarray(dark))


def blank_files():
    noisy = np.random.default_rng(0).normal(128, 4, (300, 400, 3)).astype(np.uint8)
    flat = (Image.new("RGB", (400, 300), name) for name in ("white", "black", "teal"))
    return [
        *(saved(image, "JPEG", quality=40) for image in (*flat, Image.fromarray(noisy))),
        saved(Image.new("RGBA", (400, 300)), "PNG"),
    ]


def test_a_blank_picture_fits_no_class(tiny_model):
    for model in load_variants(tiny_model).values():
        assert [(r.blank, r.fits) for r in model.explain(blank_files())] == [(True, False)] * 5
    for file in blank_files():
        before = fvlc.compare(model, file, fvlc.Perturbation("blur")).before
        assert before.blank and not before.fits


def test_a_small_object_or_a_dim_photo_is_not_blank():
    speck = np.ones((224, 224, 3), np.float32)
    speck[102:106, 102:106] = 0
    cat = Preprocessing(224, (), ()).pixels(read_image(GALLERY / "cat.jpg"))
    assert not is_blank(speck)
    assert not is_blank(cat / 10)


HOST = """
import sys, warnings
import numpy
from PIL import Image, PngImagePlugin

def state():
    limits = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
    return limits, "HEIF" in Image.OPEN, list(warnings.filters)

def watch(*_):
    assert Image.MAX_IMAGE_PIXELS == 5_000_000

Image.MAX_IMAGE_PIXELS = 5_000_000
warnings.simplefilter("error")
before = state()
from fvlc_core import read_image
sys.setprofile(watch)  # What another thread could see at any moment.
assert read_image(sys.argv[1]).size == (1000, 750)
assert state() == before
"""


def test_a_host_program_keeps_its_own_pillow_settings(tmp_path):
    Image.new("L", (16_000, 12_000), 90).save(tmp_path / "192 megapixels.jpg")
    subprocess.run([sys.executable, "-c", HOST, tmp_path / "192 megapixels.jpg"], check=True)


@pytest.mark.parametrize(("mode", "format"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG")])
def test_other_modes_keep_their_colour(mode, format):
    image = Image.new("RGB", (16, 16), (204, 51, 0)).convert(mode)
    assert colour(saved(image, format)) == pytest.approx([204, 51, 0], abs=3)


def test_lab_keeps_its_colour():
    image = Image.new("RGB", (16, 16), (204, 51, 40)).convert("LAB")
    assert colour(saved(image, "TIFF")) == pytest.approx([204, 51, 40], abs=3)


def display_p3_profile():
    """LittleCMS's sRGB profile, with P3's primaries in place of its own."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = {
        b"rXYZ": (0.5151, 0.2412, -0.0011),
        b"gXYZ": (0.2920, 0.6922, 0.0419),
        b"bXYZ": (0.1571, 0.0666, 0.7841),
    }
    for tag, values in primaries.items():
        [offset] = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(value * 65536) for value in values))
    return bytes(profile)


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("PNG", {"icc_profile": display_p3_profile()}),
        ("JPEG", {"icc_profile": display_p3_profile(), "quality": 100}),
        ("HEIF", {"save_nclx_profile": True, "color_primaries": 12, "quality": -1}),
    ],
)
def test_display_p3_becomes_srgb(format, options):
    data = saved(Image.new("RGB", (64, 64), (200, 100, 80)), format, **options)
    assert colour(data) == pytest.approx([215, 93, 73], abs=3)


def test_a_damaged_profile_is_ignored():
    data = saved(Image.new("RGB", (8, 8), (200, 100, 80)), "PNG", icc_profile=b"nonsense")
    assert colour(data).tolist() == [200, 100, 80]


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (Image.new("RGBA", (8, 8), (255, 0, 0, 0)), {}),
        (Image.new("LA", (8, 8), (0, 0)), {}),
        (Image.new("P", (8, 8), 0), {"transparency": 0}),
        (Image.new("RGB", (8, 8), (1, 2, 3)), {"transparency": (1, 2, 3)}),
        (Image.new("I;16", (8, 8), 500), {"transparency": 500}),
    ],
)
def test_transparency_is_on_white(image, options):
    assert colour(saved(image, "PNG", **options)).tolist() == [255] * 3


def test_a_108_megapixel_photo_is_read_whole_but_smaller():
    image = read_image(saved(Image.new("L", (12000, 9000), 90), "JPEG"))
    assert KEPT_SIDE <= image.height < 2 * KEPT_SIDE
    assert image.width / image.height == pytest.approx(4 / 3, abs=0.01)


@pytest.mark.parametrize(("height", "cause"), [(10_001, "250 megapixels"), (10_000, "cut short")])
def test_the_pixel_limit_is_checked_from_the_header(height, cause):
    data = bytearray(saved(Image.new("1", (1, 1)), "PNG"))
    struct.pack_into(">II", data, 16, 25_000, height)
    struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    with pytest.raises(fvlc.FvlcError, match=cause):
        read_image(bytes(data))


def test_a_file_past_the_limit_is_refused(tmp_path):
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(100 * 2**20 + 1)
    with pytest.raises(fvlc.FvlcError, match=r"huge\.jpg is over the limit of 100 MB"):
        read_image(tmp_path / "huge.jpg")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        ((GALLERY / "cat.jpg").read_bytes()[:9000], "cut short"),
        ((GALLERY / "cat.jpg").read_bytes()[:30], "damaged"),
        (b"<!DOCTYPE html><html></html>", "web page"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not a photo"),
        (None, "No such file"),
    ],
    ids=["empty", "half", "header", "html", "eps", "missing"],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, data, cause):
    if data is not None:
        (tmp_path / "bad.jpg").write_bytes(data)
    with pytest.raises(fvlc.FvlcError, match=rf"^[^\n]*bad\.jpg [^\n]*{cause}[^\n]*\.$"):
        read_image(tmp_path / "bad.jpg")


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", [b"II*\0\x08\0\0\0\1\0\x12\1\3\0\0\0\0\0\6\0\0\0\0\0\0\0", b"II*"])
def test_damaged_metadata_costs_no_photo(format, exif):
    picture = corner_picture()
    assert read_image(saved(picture, format, exif=b"Exif\0\0" + exif)).size == picture.size


def test_an_editors_long_history_costs_no_photo():
    (notes := PngInfo()).add_text("XML:com.adobe.xmp", "x" * 3_000_000, zip=True)
    assert read_image(saved(corner_picture(), "PNG", pnginfo=notes)).size == corner_picture().size


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "I;16"])
def test_shrinking_by_bands_leaves_no_seam(mode, monkeypatch):
    image = (
        Image.effect_noise((1401, 1351), 60).convert("RGB" if mode == "P" else "L").convert(mode)
    )
    by_bands = read_image(image)
    monkeypatch.setattr(images, "BAND_ROWS", 10_000)
    assert by_bands.size == (701, 676)
    assert by_bands.tobytes() == read_image(image).tobytes()


def test_a_name_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    corner_picture().save("~$photo.png")
    assert read_image("~$photo.png").size == corner_picture().size


def test_what_is_no_photo_at_all_is_named():
    with pytest.raises(fvlc.FvlcError, match="not list"):
        read_image([[0, 0], [0, 0]])


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_an_array_or_a_tensor_is_the_photo_that_it_holds(mode):
    image = Image.open(GALLERY / "cat.jpg").resize((30, 20)).convert(mode)
    last = np.atleast_3d(np.array(image))
    first = torch.tensor(last).permute(2, 0, 1)
    arrays = [np.array(image), last, last / 255, last.astype(int), first.numpy()]
    tensors = [torch.tensor(last), first, (first / 255).requires_grad_(), (first / 255).half()]
    for array in (*arrays, *tensors):
        assert read_image(array) == read_image(image)


def test_where_either_end_could_hold_the_channels_each_library_keeps_its_custom():
    assert read_image(np.zeros((3, 9, 4))).size == (9, 3)
    assert read_image(torch.zeros(3, 9, 4)).size == (4, 9)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.linspace(-2, 2, 192).reshape(8, 8, 3), "from -2 to 2.*normalised"),
        (np.full((8, 8, 3), 200.0), "floats from 0 to 1"),
        (np.full((8, 8), 4000, np.uint16), "from 0 to 255"),
        (np.full((8, 8), np.nan), "nan"),
        (np.zeros((2, 8, 8, 3)), r"shape \(2, 8, 8, 3\)"),
        (np.zeros((8, 8, 2)), "C is 1, 3 or 4"),
        (np.zeros((0, 8)), "shape"),
        (np.full((8, 8), "a"), "numbers"),
    ],
)
def test_an_array_that_is_no_plain_photo_is_refused(array, cause):
    with pytest.raises(fvlc.FvlcError, match=cause):
        read_image(array)


def test_no_metadata_survives():
    image = read_image(phone_photo(corner_picture(), size=(96, 64)))
    assert not image.info
    assert not image.getexif()


@pytest.mark.parametrize(
    ("size", "box"), [((448, 224), (112, 0, 336, 224)), ((1, 100_001), (0, 50_000, 1, 50_001))]
)
def test_the_crop_is_the_middle_square(size, box):
    preprocessing = Preprocessing(224, (0, 0, 0), (1, 1, 1))
    assert preprocessing.crop_box(*size) == box
    assert preprocessing.pixels(Image.new("RGB", size)).shape == (224, 224, 3)


def test_a_panorama_is_shown_with_what_the_model_missed_dimmed():
    panorama = Image.new("RGB", (6400, 1000), "white")
    shown = np.asarray(with_crop_marked(panorama, Preprocessing(224, (), ())))[50, :, 0]
    assert np.flatnonzero(shown == 255).tolist() == list(range(270, 370))


@needs_samples
def test_every_sample_file_opens():
    paths = list((SHARED / "image-formats").rglob("*.*"))
    assert len(paths) > 200
    assert {read_image(path).mode for path in paths} == {"RGB"}
