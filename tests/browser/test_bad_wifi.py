"""A student on a phone loses nothing, and is told nothing untrue, when the connection drops."""

import re
import sys
from contextlib import closing

import pytest
from PIL import Image, ImageOps
from playwright.sync_api import expect

from fvlc_dashboard.lessons.catalogue import lessons
from fvlc_dashboard.text import answer
from fvlc_dashboard.views.intervene import summary
from tests.chromium import headline, open_page, phone_photo, serve, settle, upload
from tests.conftest import GALLERY
from tests.wifi import Wifi

GRACE = 2
# The command, forgetting a visitor after seconds in place of minutes. It logs each that it forgets.
FORGETFUL = f"""
import sys
from fvlc_core.cli.main import main
from fvlc_dashboard.server import cleanup, internals
cleanup.INTERVAL, cleanup.GRACE_SECONDS, close = 1, {GRACE}, internals.close_session
log = open(sys.argv.pop(1), "w", buffering=1)
internals.close_session = lambda visitor: (close(visitor), print(visitor, file=log))
main()
"""
ALBUM = [GALLERY / f"{name}.jpg" for name in ("rocket", "moose", "dog")]


@pytest.fixture(scope="module")
def forgotten(tmp_path_factory):
    return tmp_path_factory.mktemp("server") / "forgotten"


@pytest.fixture(scope="module")
def url(forgotten):
    with serve([sys.executable, "-c", FORGETFUL, forgotten], ["--no-worker"]) as address:
        yield address


@pytest.fixture
def wifi(url):
    with closing(Wifi(url)) as proxy:
        yield proxy


@pytest.fixture
def lock(phone, wifi, forgotten):
    """Stay away until the server has forgotten this visitor, and do `meanwhile` at the end."""

    def stay_away(meanwhile=lambda: None):
        settle(phone)
        phone.wait_for_timeout(1000 * (GRACE + 2))  # For the last test's visitor to go first.
        before = forgotten.read_text()
        with wifi.down():
            while forgotten.read_text() == before:
                phone.wait_for_timeout(200)
            meanwhile()
        expect(phone.locator(".connection")).to_be_empty()

    return stay_away


@pytest.fixture(scope="module")
def photo():
    return phone_photo(ImageOps.mirror(Image.open(GALLERY / "goldfish.jpg")), (1600, 1200))


@pytest.fixture(scope="module")
def goldfish(everyday, photo):
    return everyday.explain([photo])[0]


def remove(page, concept):
    page.get_by_role("button", name=f"Set {concept} to absent").tap()


def assert_server_has(page, result, concepts):
    """Explain's note is written by the server, and Intervene's headline by the browser."""
    values = dict.fromkeys(concepts, 0)
    expect(headline(page)).to_have_text(summary(result, values)[0])
    open_page(page, "Explain")
    expect(page.locator(".hint")).to_contain_text(answer(result.intervene(values)))
    expect(headline(page)).to_contain_text(answer(result))
    open_page(page, "Intervene")
    expect(page.locator(".slider.changed .name")).to_have_text(list(concepts))


def test_a_photo_and_its_corrections_outlast_a_locked_phone_and_a_reload(
    phone, wifi, lock, photo, goldfish
):
    first, second, third = goldfish.levers()[:3]
    phone.goto(f"{wifi.url}/intervene")
    upload(phone, photo)
    expect(headline(phone)).to_contain_text("“goldfish”")
    remove(phone, first)
    lock(meanwhile=lambda: remove(phone, second))
    assert_server_has(phone, goldfish, [first, second])
    phone.reload()
    remove(phone, third)
    assert_server_has(phone, goldfish, [first, second, third])
    phone.get_by_role("button", name="Undo").tap()
    assert_server_has(phone, goldfish, [first, second])


@pytest.mark.parametrize("losing", [(), ("requests", "answers")], ids=["cut", "silent"])
def test_sliders_moved_during_a_drop_agree_with_the_headline_and_are_kept(
    phone, wifi, everyday, losing
):
    [result] = everyday.explain([GALLERY / "moose.jpg"])
    moved = result.levers()[:2]
    phone.goto(f"{wifi.url}/intervene?photo=moose")
    expect(phone.locator(".slider").first).to_be_visible()
    settle(phone)
    with wifi.down(losing):
        for concept in moved:
            remove(phone, concept)
        expect(headline(phone)).to_have_text(summary(result, dict.fromkeys(moved, 0))[0])
    phone.wait_for_url(re.compile("set=.*set="))
    assert_server_has(phone, result, moved)


def test_a_widget_that_missed_the_answer_does_not_undo_what_the_server_did(phone, wifi):
    phone.goto(f"{wifi.url}/learn?lesson=5")
    settle(phone)
    with wifi.down(losing=["answers"]):
        phone.get_by_role("button", name="Next:").tap()
        phone.wait_for_timeout(5000)
    expect(headline(phone)).to_have_text(lessons()[5].title)


def test_a_drop_is_explained_in_our_own_words_and_a_photo_picked_then_arrives(phone, wifi, photo):
    phone.goto(wifi.url)
    expect(headline(phone)).to_contain_text("“cat”")
    settle(phone)
    with wifi.down():
        expect(phone.locator(".connection")).to_contain_text("Your work is kept on this device")
        upload(phone, photo)
        phone.wait_for_timeout(6000)  # Streamlit's own dialog would have come by now.
        assert not phone.get_by_role("dialog").count() and "internet" not in phone.content()
    expect(headline(phone)).to_contain_text("“goldfish”")


def test_a_lessons_correction_and_answer_made_offline_are_kept(phone, wifi, lock):
    lesson = lessons()[1]
    phone.goto(f"{wifi.url}/learn?lesson=2")
    expect(phone.locator("fieldset")).to_contain_text(lesson.question.text)

    def work():
        remove(phone, lesson.example.concept)
        phone.get_by_text(lesson.question.choices[lesson.question.right - 1]).tap()
        expect(phone.get_by_text("Right.", exact=True)).to_be_visible()

    lock(meanwhile=work)
    expect(phone.locator("[class*=st-key-lesson--]")).to_contain_text("Correcting ✓")
    phone.reload()
    expect(phone.get_by_text("Right.", exact=True)).to_be_visible()
    expect(phone.locator(".feedback")).to_contain_text(f"says “{lesson.example.label}”")


def test_the_table_outlasts_a_gallery_photo_another_upload_and_a_locked_phone(
    phone, wifi, lock, photo
):
    phone.goto(wifi.url)
    phone.locator("input[type=file]").set_input_files(ALBUM)
    labels = phone.locator(".album .label")
    expect(labels).to_have_text(["rocket", "moose", "dog"])
    expect(labels.first).to_be_in_viewport(ratio=1)
    phone.get_by_role("img", name="espresso").tap()
    expect(headline(phone)).to_contain_text("This looks like")
    upload(phone, photo)
    expect(headline(phone)).to_contain_text("4 photos got")
    lock()
    settle(phone)
    expect(labels).to_have_text(["rocket", "moose", "dog", "goldfish"])
    phone.get_by_role("button", name="Answer").tap()
    expect(labels).to_have_text(["dog", "goldfish", "moose", "rocket"])
    labels.nth(2).tap()
    expect(phone.get_by_text("Why “moose”?")).to_be_in_viewport()


def test_a_mended_model_and_unsaved_edits_outlast_a_reload(phone, wifi):
    phone.goto(f"{wifi.url}/models?model=shortcut&models_view=mend")
    phone.get_by_role("button", name="strengthen the rest").filter(visible=True).tap()
    phone.get_by_role("button", name="Retrain the weights").filter(visible=True).tap()
    expect(phone.get_by_role("heading", name="2 edits")).to_be_visible()
    settle(phone)
    previewed = headline(phone).inner_text()
    phone.reload()
    expect(headline(phone)).to_have_text(previewed)
    phone.get_by_role("button", name="Save as a new model").filter(visible=True).tap()
    expect(headline(phone)).to_contain_text("“shortcut-mended (yours)” is right on")
    settle(phone)
    saved = headline(phone).inner_text()
    phone.reload()
    expect(headline(phone)).to_have_text(saved)


def test_a_photo_that_the_device_has_lost_is_named(phone, wifi, photo):
    phone.goto(wifi.url)
    upload(phone, photo)
    expect(headline(phone)).to_contain_text("“goldfish”")
    settle(phone)
    phone.context.new_cdp_session(phone).send(
        "Storage.clearDataForOrigin", {"origin": wifi.url, "storageTypes": "indexeddb"}
    )
    phone.reload()
    expect(phone.get_by_role("alert")).to_contain_text("IMG_0001.JPG is no longer on this device")


def test_another_tab_starts_afresh_and_a_new_link_outranks_what_a_tab_keeps(phone, wifi, photo):
    phone.goto(f"{wifi.url}/?shown=3")
    upload(phone, photo)
    expect(headline(phone)).to_contain_text("“goldfish”")
    settle(phone)
    (other := phone.context.new_page()).goto(wifi.url)
    expect(headline(other)).to_contain_text("“cat”")
    phone.goto(f"{wifi.url}/?photo=rocket")
    expect(headline(phone)).to_contain_text("“rocket”")
    phone.go_back()
    expect(headline(phone)).to_contain_text("“goldfish”")
