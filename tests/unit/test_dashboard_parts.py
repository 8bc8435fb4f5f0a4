"""Parts of the dashboard that need no browser."""

import re

import numpy as np
import pytest
from PIL import Image

from fvlc_core.data.images import Preprocessing
from fvlc_core.models.registry import register
from fvlc_dashboard import model_cache
from fvlc_dashboard.charts.photo import with_crop_marked
from fvlc_dashboard.session.models import Own
from tests.conftest import ROOT


@pytest.mark.parametrize(
    ("preprocessing", "box"),
    [
        (Preprocessing(224), (160, 0, 480, 320)),  # CLIP's.
        (Preprocessing(224, resize_mode="squash"), (0, 0, 640, 320)),  # SigLIP's.
        (Preprocessing(224, crop_ratio=0.875), (180, 20, 460, 300)),  # Many of timm's.
    ],
)
def test_just_what_the_encoder_sees_stays_bright(preprocessing, box):
    marked = with_crop_marked(Image.new("RGB", (1000, 500), "white"), preprocessing)
    assert Image.fromarray(np.asarray(marked)[..., 0] == 255).getbbox() == box


def test_visitors_share_one_encoder_and_one_copy_of_each_concept_layer(tiny_model):
    listed = register(tiny_model)
    checkpoint = model_cache.checkpoint_of(listed)
    variants, mended = model_cache.variants_of(listed), Own(checkpoint, None).variants
    assert variants is model_cache.variants_of(listed)
    for name, model in [*variants.items(), *mended.items()]:
        assert model.encoder is variants["base"].encoder
        assert model.concept_layer is checkpoint.variants[name].concept_layer


def test_one_file_reaches_into_streamlit():
    private = re.compile(r"streamlit\.runtime|net_util")
    files = (ROOT / "dashboard").rglob("*.py")
    assert [file.name for file in files if private.search(file.read_text())] == ["internals.py"]
