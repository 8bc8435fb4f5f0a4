import pytest

from fvlc_core.models.model import load_variants
from tests.conftest import SHIPPED
from tests.unit.test_images import blank_files


@pytest.mark.parametrize("name", SHIPPED)
def test_a_blank_picture_fits_no_class_of_a_shipped_model(name):
    for model in load_variants(name).values():
        assert [result.fits for result in model.explain(blank_files())] == [False] * 5
