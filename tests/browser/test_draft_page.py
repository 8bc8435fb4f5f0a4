"""On the Train page, no click is counted twice and no edit is lost."""

import re
from functools import partial

import numpy as np
import pytest
from PIL import Image, ImageOps
from playwright.sync_api import expect

import fvlc_core as fvlc
from fvlc_core import storage
from fvlc_core.data.archives import store, stored_folders
from fvlc_core.data.photos import Photo, files_under
from fvlc_core.encoders.cache import count_cached, encode_all, thumbnails
from fvlc_core.jobs.drafts import StoredDraft, all_drafts
from fvlc_core.jobs.runs import all_runs
from fvlc_core.models.records import reviews_folder
from fvlc_core.models.registry import Sharing, share
from tests.browser.test_train_page import click, edit, enter, settle, train
from tests.chromium import TOKEN, headline, pick, serve

OWN, SOURCES = "Your own, one a line", "Your own list, a language model or ConceptNet"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FVLC_HOME", str(tmp_path_factory.mktemp("home")))
        with serve(flags=["--no-worker"]) as address:
            yield address


def opened(page, url, source):
    page.goto(f"{url}/train?token={TOKEN}")
    click(page, "New run")
    click(page, source)
    return page


def upload(zoo, title, step):
    paths = files_under(zoo)[::step]
    folder = store({f"{title}/{path.relative_to(zoo)}": path.read_bytes() for path in paths})
    StoredDraft.for_photos(folder).touch()  # The page opens it, whatever another test has left.
    return folder


def cell(page, column, row):
    return page.get_by_test_id(f"glide-cell-{column}-{row}")


def expect_name(page, name):
    expect(page.get_by_label("Name", exact=True).first).to_have_value(name)
    settle(page)


def click_twice(button):
    """As two separate clicks, as when the server is slow to answer the first."""
    button.evaluate("button => { button.click(); setTimeout(() => button.click(), 40); }")


def test_edits_outlast_a_proposal_another_upload_and_a_reload(page, url, zoo):
    other = upload(zoo, "other", 5)
    upload(zoo, "trip", 4)
    opened(page, url, "Uploaded")
    expect(page.get_by_text("8 photos in 3 classes")).to_be_visible()
    dropped, renamed = (cell(page, 1, row).text_content() for row in (0, 1))
    assert cell(page, 0, 0).text_content() == "true"
    edit(page, 0, 0, "false")
    edit(page, 1, 1, "my own words")
    enter(page, re.compile("^Name$"), "my trip")
    click(page, "Quick")
    click(page, SOURCES)
    click(page, "Propose from these sources")
    pick(page, "Photos that you have", "other")
    expect(page.get_by_text("6 photos in 3 classes")).to_be_visible()
    expect_name(page, "other")
    pick(page, "Photos that you have", "trip")
    expect_name(page, "my trip")
    page.reload()
    expect_name(page, "my trip")
    click_twice(page.locator(".st-key-train button"))
    expect(headline(page)).to_contain_text("“my-trip” is queued")
    settle(page)
    [run] = [run for run in all_runs() if run.request.name == "my-trip"]
    concepts = {concept for listed in run.request.vocabulary.values() for concept in listed}
    assert "my own words" in concepts and not {dropped, renamed} & concepts
    assert run.request.options.steps == 50
    assert StoredDraft.for_photos(other).read().name is None


def test_a_double_click_deletes_the_one_upload_that_was_named(page, url, zoo):
    upload(zoo, "first", 7)
    before = stored_folders()
    for title, twice in {"second": lambda b: b.dblclick(delay=80), "third": click_twice}.items():
        folder = upload(zoo, title, 6)
        opened(page, url, "Uploaded")
        pick(page, "Photos that you have", title)
        expect_name(page, title)
        click(page, "Delete")
        expect(page.get_by_role("dialog")).to_contain_text(re.compile(f"“{title} .* its 5 files"))
        twice(page.get_by_role("button", name="Delete these photos"))
        expect(page.get_by_role("dialog")).to_have_count(0)
        settle(page)
        assert stored_folders() == before
        assert StoredDraft.for_photos(folder) not in all_drafts()


def test_deleted_photos_leave_a_visitors_page_the_cache_and_the_reviews(
    page, browser, url, zoo, zoo_concepts, tmp_path
):
    # Mirrored, since the page goes on to another upload, which would cache a shared photo again.
    for path in files_under(folder := upload(zoo, "patients", 3)):
        ImageOps.mirror(Image.open(path)).save(path)
    fvlc.train(folder, tmp_path / "clinic", "label-free", zoo_concepts, steps=1)
    share("clinic", Sharing.WITH_PHOTOS)
    photos, cache = list(map(Photo.at, files_under(folder))), storage.home() / "features.sqlite"
    traces = [bytes.fromhex(photo.digest) for photo in photos]
    traces += [thumbnail.tobytes()[2400:2460] for thumbnail in thumbnails(photos)]
    assert any(trace in cache.read_bytes() for trace in traces[len(photos) :])
    with browser.new_context() as context:
        visitor = context.new_page()
        visitor.goto(f"{url}/models?model=clinic")
        expect(visitor.locator(".tiles").last.locator("img")).to_have_count(6)
        click(visitor, "Mend")
        enter(visitor, re.compile("^Weight$"), "-99")
        click(visitor, "Set weight")
        expect(headline(visitor)).to_contain_text("Your edits fix")

        opened(page, url, "Uploaded")
        pick(page, "Photos that you have", "patients")
        expect_name(page, "patients")
        click(page, "Delete")
        click(page, "Delete these photos")
        expect(page.get_by_role("dialog")).to_have_count(0)
        assert not any(trace in cache.read_bytes() for trace in traces)
        assert list(reviews_folder().iterdir()) == []

        click(visitor, "Set weight")
        expect(visitor.get_by_text("edits cannot be previewed")).to_be_visible()
        expect(visitor.locator(".tiles img")).to_have_count(0)
        click(visitor, "Card")
        expect(headline(visitor)).to_contain_text("“clinic”")
        expect(visitor.locator(".tiles img")).to_have_count(0)


def test_the_page_encodes_again_what_a_cut_cache_file_has_lost(page, url, zoo, everyday):
    cached = partial(count_cached, everyday.encoder, reads="patches")
    photos = list(map(Photo.at, files_under(upload(zoo, "cut", 9))))
    (cache := storage.home() / "features.sqlite").unlink(missing_ok=True)
    opened(page, url, "Uploaded")
    expect_name(page, "cut")
    used = [photo for photo in photos if cached([photo])]
    features = encode_all(everyday.encoder, used, reads="patches")
    cache.write_bytes(cache.read_bytes()[: cache.stat().st_size // 2])
    assert cached(used) < len(used)
    click(page, SOURCES)
    click(page, "Propose from these sources")
    assert cached(used) == len(used)
    assert np.allclose(encode_all(everyday.encoder, used, reads="patches"), features, atol=1e-3)


def test_two_tabs_add_to_one_draft_which_never_holds_the_key(page, url):
    second = page.context.new_page()
    for tab in (page, second):
        opened(tab, url, "Class names")
        enter(tab, "Class names, with commas", "cat, moose")
        click(tab, SOURCES)
    enter(page, "Its key", "sk-typed-on-the-page")
    enter(page, OWN, "from the first tab")
    enter(second, OWN, "from the second tab")
    expect(second.get_by_label(OWN)).to_have_value("from the first tab\nfrom the second tab")
    runs = all_runs()
    train(page)
    expect(page.get_by_text("This draft was changed in another tab")).to_be_visible()
    expect(cell(page, 1, 1)).to_have_text("from the second tab")
    assert all_runs() == runs
    settle(page)
    train(page)
    expect(headline(page)).to_contain_text("“cat-moose” is queued")
    assert not any(b"sk-typed" in path.read_bytes() for path in files_under(storage.home()))

    enter(second, "Class names, with commas", "cat, moose, owl")
    expect_name(second, "cat-moose-owl")
    expect(cell(second, 1, 0)).to_have_text("from the first tab")
    click(second, "Start again")
    click(second, "Discard the draft")
    expect(cell(second, 1, 0)).not_to_have_text("from the first tab")


def test_a_double_click_on_undo_takes_back_one_edit(page, url):
    page.goto(f"{url}/models?model=shortcut")
    click(page, "Mend")
    for weight in ("1", "2", "3"):
        enter(page, re.compile("^Weight$"), weight)
        click(page, "Set weight")
    page.get_by_role("button", name="Undo").filter(visible=True).dblclick(delay=150)
    settle(page)
    expect(page.get_by_role("heading", name="2 edits")).to_be_visible()
