"""Grounded concepts on the pages: outlines, crops, the overall look, and the audit."""

import numpy as np
import pytest
from playwright.sync_api import expect

import fvlc_core as fvlc
from fvlc_dashboard.components.places import outlines
from tests.browser.test_classroom import assert_accessible
from tests.browser.test_dashboard import assert_browser_equals
from tests.chromium import go_to, headline, serve
from tests.conftest import GALLERY

BARS = ".st-key-concepts .barlayer .point path"


@pytest.fixture(scope="module")
def url():
    with serve(flags=["--no-worker"]) as address:
        yield address


@pytest.fixture(scope="module")
def moose(everyday):
    return everyday.explain([GALLERY / "moose.jpg"])[0]


def test_each_reason_is_outlined_at_its_place_in_its_bars_colour(page, url, moose):
    page.goto(f"{url}/?photo=moose")
    reasons, labels = list(moose.top_concepts(5)), page.locator(".places button")
    expect(labels).to_have_text(reasons)
    expect(page.locator(BARS)).to_have_count(len(reasons) + 1)
    photo = page.locator(".places img").bounding_box()
    for row, name in enumerate(reasons):
        colour = labels.nth(row).evaluate("label => getComputedStyle(label).backgroundColor")
        expect(page.locator(BARS).nth(row)).to_have_css("fill", colour)
        drawn = (
            page.locator(".places .line")
            .nth(len(reasons) - 1 - row)
            .evaluate("line => (({x, y}) => [x, y])(line.getBoundingClientRect())")
        )
        corner = np.concatenate(outlines(moose.places[name])).min(axis=0)
        expected = [photo["x"], photo["y"]] + corner * [photo["width"], photo["height"]]
        assert drawn == pytest.approx(expected, abs=6)
    expect(page.get_by_text(f"Not visible to the model: {moose.not_visible[0]}")).to_be_visible()
    expect(page.locator(".lead").first).to_contain_text("for its overall look")
    assert_accessible(page)

    page.get_by_text("Compare with whole-photo concepts").click()
    expect(page.locator(".st-key-whole-bars .ytick")).to_have_count(10)


def test_a_touch_on_a_bar_or_a_label_lights_the_other(phone, url, moose):
    first, second, third = moose.top_concepts(3)
    phone.goto(f"{url}/?photo=moose")
    phone.locator(".places button").nth(2).tap()
    expect(phone.get_by_role("heading", name=f"“{third}” shows")).to_be_visible()
    expect(phone.locator(BARS).nth(2)).to_have_css("opacity", "1")
    expect(phone.locator(BARS).nth(0)).to_have_css("opacity", "0.3")
    for row, name in enumerate((first, second)):
        phone.locator(BARS).nth(row).tap(force=True)
        expect(phone.locator(".places button.lit")).to_have_text(name)
        expect(phone.get_by_role("heading", name=f"“{name}” shows")).to_be_visible()


def test_an_absent_concept_has_no_map(page, url):
    page.goto(f"{url}/?photo=cat&concept=antlers")
    expect(page.get_by_text("“antlers” is not visible")).to_be_visible()
    expect(page.locator(".st-key-heat")).to_have_count(0)


def test_sliders_show_crops_and_the_overall_look_can_be_turned_off(page, url, moose):
    page.goto(f"{url}/intervene?photo=moose")
    top = next(iter(moose.top_concepts(1)))
    crop = page.locator(".slider").filter(has_text=top).first.locator(".crop")
    expect(crop).to_be_visible()
    assert crop.evaluate("crop => getComputedStyle(crop).backgroundImage").startswith("url")
    page.locator(".slider").filter(has_text="overall look").locator(".absent").click()
    expect(headline(page)).to_contain_text("With the overall look off")
    assert_browser_equals(page, moose.intervene({"overall look": 0}))


def test_the_models_page_shows_a_stored_audit_and_runs_a_new_one(page, url):
    page.goto(f"{url}/models?model=birds")
    page.get_by_text("Audit", exact=True).click()
    own = fvlc.load("birds").card.result("audit.covering").row("own")["falls_most"]
    expect(headline(page)).to_contain_text(f"falls most in {own:.0%}")
    page.goto(f"{url}/models?model=shortcut")
    page.get_by_text("Audit", exact=True).click()
    expect(headline(page)).to_contain_text("has not been audited")
    page.get_by_role("button", name="Run an audit").click()
    expect(headline(page)).to_contain_text("Cover a reason of “shortcut”")
    go_to(page, "Explain")
    expect(headline(page)).not_to_contain_text("Cover")
