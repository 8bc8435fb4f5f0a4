"""Results as a notebook draws them."""

import re
from base64 import b64decode
from dataclasses import replace
from html import escape, unescape

import numpy as np
import pytest

import fvlc_core as fvlc
from fvlc_core.data.images import to_image
from fvlc_core.encoders.encoder import Encoder
from fvlc_core.models import display
from tests import tiny
from tests.conftest import AWKWARD, explanation

PHOTO = tiny.photo("red", 0)
TAGS = {"div", "p", "strong", "br", "table", "tr", "th", "td", "figure", "figcaption", "img"}


@pytest.fixture(scope="module")
def model(tiny_model):
    return fvlc.load(tiny_model)


def table(html):
    """Each row's numbers, by its name."""
    rows = (re.findall(r"<td[^>]*>([^<]+)</td>", row) for row in html.split("<tr>")[2:])
    return {unescape(name): list(map(float, numbers)) for name, *numbers in rows}


def pictures(html):
    found = re.findall(r'src="data:image/webp;base64,([^"]+)"', html)
    assert len(found) == html.count("src=")
    return [fvlc.read_image(b64decode(data)) for data in found]


def test_an_explanations_bars_add_up_to_its_logit():
    result = explanation([np.arange(1, 13), np.zeros(12)], [1.5, 0], [-1, *[1] * 11])
    html = replace(result, residuals=np.array([0.5, 0]))._repr_html_()
    rows = table(html)
    assert list(rows)[:8] == list("lkjihgfe")
    assert list(rows.values())[8:] == [[8], [0.5], [1]]
    assert np.sum(list(rows.values())) == result.logits.max()
    assert "<strong>A, 100%</strong>" in html


def test_an_answer_that_fits_poorly_says_so():
    result = explanation([[9, 0, 0], [0, 9, 0]], [0, 0], [0.2, -1, 3])
    assert "A, 100%, but no class fits well" in result._repr_html_()


def test_bars_share_their_zero_and_their_scale():
    html = display.bars("", ["a", "b"], {"one": [-1, 3], "other": [1, 0]})
    drawn = re.findall(r"margin-left:([\d.]+)px;width:([\d.]+)px", html)
    assert np.array(drawn, float).tolist() == [[0, 40], [40, 40], [40, 120], [40, 0]]
    assert table(display.bars("", ["a"], {"flat": [0]})) == {"a": [0]}


def test_a_comparison_shows_both_photos_and_both_activations(model):
    compared = fvlc.compare(model, PHOTO, fvlc.Perturbation("noise"))
    html = compared._repr_html_()
    assert pictures(html) == [compared.clean_image, compared.perturbed_image]
    sides = compared.before, compared.after
    assert table(html)["red"] == [round(side.activations_of(["red"])[0], 2) for side in sides]
    assert "The answer stays cherry" in html and f"{compared.tcpc:.1%} (TCPC)" in html


def test_a_concept_shows_its_map_if_the_encoder_gives_one(model, monkeypatch):
    seen = fvlc.ask(model, PHOTO, "red")
    photo, heat = to_image(seen.pixels), display.with_heat(seen.pixels, seen.heat)
    assert pictures(seen._repr_html_()) == [photo, heat]
    monkeypatch.setattr(Encoder, "layers", property(lambda self: {}))
    html = fvlc.ask(model, PHOTO, "red")._repr_html_()
    assert pictures(html) == [photo] and f"red: {seen.score:.2f}" in html


def test_a_users_text_stays_text(model):
    name = " ".join([*AWKWARD, '"><script>x</script>'])
    compared = fvlc.compare(model, PHOTO, fvlc.Perturbation("blur"))
    names = {
        field: tuple(f"{name}{number}" for number in range(len(getattr(model, field))))
        for field in ("classes", "concepts")
    }
    result = replace(compared.before, **names)
    compared = replace(compared, before=result, after=result)
    for drawn in (result, compared, fvlc.ask(model, PHOTO, name)):
        html = drawn._repr_html_()
        assert escape(name) in html
        assert set(re.findall(r"</?(\w+)", html)) <= TAGS
