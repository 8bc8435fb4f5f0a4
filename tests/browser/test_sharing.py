"""What a second browser can and cannot get from a real server, and what it is told."""

import re
import shutil
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect

from fvlc_core import storage
from fvlc_core.models.records import delete_model
from fvlc_core.models.registry import Sharing, find_model, share
from tests.chromium import TOKEN, go_to, headline, pick, serve, settle, upload
from tests.conftest import GALLERY

ROCKET, GOLDFISH = ((GALLERY / f"{name}.jpg").read_bytes() for name in ("rocket", "goldfish"))


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FVLC_HOME", str(tmp_path_factory.mktemp("sharing")))
        with serve(flags=["--no-worker"]) as address:
            yield address


@pytest.fixture
def mine(url):
    """A private model of the owner's."""
    folder = storage.trained_models() / "mine"
    shutil.copytree(find_model("cifar10"), folder)
    yield folder
    share("mine", Sharing.PRIVATE)
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def assert_private(page, browser, url):
    """An address answers `page`, but neither another visitor nor a client with no cookies."""

    def check(address):
        address = urljoin(url, address)
        with browser.new_context() as other:
            assert other.request.get(address).status == 404
            other.request.get(url)
            assert other.cookies() and other.request.get(address).status == 404
            assert other.request.get(address.partition("?")[0]).status == 404
        own = page.request.get(address)
        assert own.ok and own.headers["cache-control"] == "no-store"

    return check


def downloaded_from(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    assert download.value.path().stat().st_size
    return download.value.url


def assert_nothing_answers(page, fault):
    expect(page.locator(".notice")).to_contain_text(fault)
    settle(page)
    expect(headline(page)).to_have_count(0)
    expect(page.get_by_role("link", name="Download a report")).to_have_count(0)


def test_an_export_answers_only_the_owners_browser(page, url, mine, assert_private):
    page.goto(f"{url}/models?model=mine&token={TOKEN}")
    expect(headline(page)).to_contain_text("“mine”")
    settle(page)
    assert_private(downloaded_from(page, "Export"))


def test_photos_and_their_table_answer_only_their_visitor(page, url, assert_private):
    page.goto(f"{url}/?model=cifar10")
    page.locator("input[type=file]").set_input_files([GALLERY / "rocket.jpg", GALLERY / "cat.jpg"])
    expect(page.get_by_text("Your photo. The server")).to_be_visible()
    settle(page)
    for alt in ("The whole photo", "The cropped photo"):
        expect(image := page.get_by_alt_text(alt)).not_to_have_js_property("naturalWidth", 0)
        assert_private(image.get_attribute("src"))
    assert_private(downloaded_from(page, "Download as CSV"))


def test_a_reports_address_is_private_and_never_gives_a_later_photo(page, url, assert_private):
    def address_for(photo, label):
        upload(page, photo)
        expect(headline(page)).to_contain_text(label)
        settle(page)
        return page.get_by_role("link", name="Download a report").evaluate("link => link.href")

    page.goto(f"{url}/?strength=0")
    assert_private(first := address_for(ROCKET, "“rocket”"))
    second = address_for(GOLDFISH, "“goldfish”")
    assert page.request.get(first).status == 404
    assert "“goldfish”" in page.request.get(second).text()


def make_private(_):
    share("mine", Sharing.PRIVATE)


def delete(_):
    delete_model("mine")


def train_again_and_publish(folder):
    shutil.copytree(find_model("cifar100"), folder, dirs_exist_ok=True)
    share("mine", Sharing.PUBLISHED)


@pytest.mark.parametrize(
    ("change", "fault", "next_model"),
    [
        (make_private, "“mine” is not available", "everyday"),
        (delete, "“mine” is not available", "everyday"),
        (train_again_and_publish, "“mine” has been replaced", "mine"),
    ],
)
def test_no_model_answers_for_one_that_has_gone(page, url, mine, change, fault, next_model):
    share("mine", Sharing.PUBLISHED)
    page.goto(f"{url}/?model=mine")
    expect(headline(page)).to_contain_text("“cat”")
    settle(page)
    change(mine)
    upload(page, ROCKET)
    assert_nothing_answers(page, fault)
    go_to(page, "Intervene")
    page.wait_for_url(f"{url}/intervene?model=mine&photo=own")
    assert_nothing_answers(page, fault)
    pick(page, "Model", next_model)
    expect(headline(page)).to_contain_text("The model says “rocket”")
    page.wait_for_url(f"{url}/intervene?model={next_model}&photo=own")


def test_a_link_to_a_private_model_reads_as_one_to_no_model_on_every_page(page, url, mine):
    def shown(path, name):
        page.goto(f"{url}/{path}?model={name}")
        assert_nothing_answers(page, f"“{name}” is not available")
        assert page.url.endswith(f"?model={name}")
        expect(page.locator(".zone")).to_be_visible()  # These load late.
        expect(page.get_by_role("combobox", name="Model")).to_be_visible()
        main = page.get_by_test_id("stMain")
        expect(main.get_by_test_id("stSkeleton")).to_have_count(0)
        expect(main).to_contain_text(re.compile("Stability.*Intervene.*Concepts.*Learn", re.S))
        return main.inner_text().replace(f"“{name}”", "")

    assert shown("", "mine") == shown("", "none")
    for title in ("Stability", "Intervene", "Models", "Concepts"):
        go_to(page, title)
        page.wait_for_url(f"{url}/{title.lower()}?model=none")
        assert_nothing_answers(page, "“none” is not available")
    page.goto(f"{url}/learn?model=mine")
    expect(page.locator(".notice").first).to_contain_text("“mine” is not available")


def test_a_variant_that_the_model_lacks_is_never_swapped_in_silence(page, url):
    page.goto(f"{url}/?model=birds-cbm&variant=fvlc")
    assert_nothing_answers(page, "“birds-cbm” has no variant “fvlc”")
    pick(page, "Model", "cifar10")
    page.wait_for_url(f"{url}/?model=cifar10&variant=fvlc")
    pick(page, "Model", "birds-cbm")
    expect(page.locator(".notice").first).to_contain_text("so Base answers")
    page.wait_for_url(f"{url}/?model=birds-cbm")
