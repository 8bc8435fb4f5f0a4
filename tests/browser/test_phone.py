"""At 390 px and by touch: each page shows its result at once, and says what it shows."""

import re
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

import fvlc_core as fvlc
from fvlc_core.data.images import MAX_MEGABYTES
from fvlc_dashboard.lessons.catalogue import lessons
from tests.chromium import headline, open_page, pick, rows_of, saved, serve, settle, upload
from tests.conftest import GALLERY

BARS = ".st-key-concepts .barlayer .point path"
CAT = GALLERY / "cat.jpg"


@pytest.fixture(scope="module")
def url():
    with serve(flags=["--no-worker"]) as address:
        yield address


def query_of(page):
    settle(page)
    return {name: value for name, [value] in parse_qs(urlsplit(page.url).query).items()}


def report_of(page):
    settle(page)
    (reader := page.context.new_page()).set_content(
        saved(page, "Download a report", "link").decode()
    )
    return reader


@pytest.mark.parametrize(
    ("path", "first_screen", "screens"),
    [
        ("", [".places img", BARS], 2.5),
        ("?model=cifar100", [".st-key-photos img", BARS], 2.5),
        ("stability", [".st-key-pair img", "[class*=st-key-strength--]"], 2.5),
        ("intervene", [".verdict", ".slider input"], 2.5),
        ("learn?lesson=4", [], 3),
    ],
)
def test_the_first_screen_holds_the_photo_the_result_and_a_control(
    phone, url, path, first_screen, screens
):
    phone.goto(f"{url}/{path}")
    for selector in (".lead", *first_screen):
        expect(phone.locator(selector).first).to_be_in_viewport(ratio=0.9)
    settle(phone)
    width, height = phone.get_by_test_id("stMain").evaluate("m => [m.scrollWidth, m.scrollHeight]")
    assert width == 390 and height < screens * 844


def test_each_touched_bar_gives_its_own_map_until_the_next_photo(phone, url, cifar100):
    phone.goto(f"{url}/?model=cifar100&photo=cat")
    for row, name in enumerate(cifar100.explain([CAT])[0].top_concepts(2)):
        settle(phone)
        phone.locator(BARS).nth(row).tap(force=True)
        expect(phone.get_by_alt_text(f"Where “{name}” shows")).to_be_in_viewport()
    phone.get_by_role("img", name="sunflower").tap()
    expect(headline(phone)).to_contain_text("“sunflower”")
    assert "concept" not in query_of(phone)


def test_the_sweep_passes_through_the_strength_that_is_set(phone, url):
    phone.goto(f"{url}/stability?model=cifar10&photo=cat&perturbation=occlusion&panel=sweep")
    covered = fvlc.compare(fvlc.load("cifar10", "base"), CAT, fvlc.Perturbation("occlusion", 0.7))
    expect(headline(phone)).to_contain_text(
        f"{10 - 10 * covered.overlap():.0f} of 10 top concepts in Base"
    )
    points = rows_of(saved(phone, "CSV: Overlap by strength"))
    [marked] = [p for p in points if (p["strength"], p["variant"]) == ("0.7", "Base")]
    assert float(marked["Overlap"]) == pytest.approx(covered.overlap())
    report = report_of(phone)
    expect(report.locator("polyline")).to_have_count(9)
    expect(report.get_by_role("table", name="Strength sweep").locator("tr")).to_have_count(22)


def test_no_control_resets_another_and_the_properties_follow_k(phone, url):
    phone.goto(f"{url}/stability?model=cifar10&photo=cat&seed=7&variant=base")
    phone.get_by_text("Four properties").tap()
    expect(phone.get_by_role("heading", name="Of the four properties")).to_be_visible()
    phone.get_by_role("button", name="More").tap()
    expect(phone.get_by_label("Random seed")).to_have_value("7")
    phone.get_by_role("slider", name="Top concepts compared").press("End")
    expect(phone.get_by_text("Overlap is of the top 20 concepts")).to_be_attached()
    phone.keyboard.press("Escape")
    open_page(phone, "Intervene")
    pick(phone, "mallest change", "Make it: ship")
    phone.get_by_text("FVLC", exact=True).tap()
    phone.wait_for_url(re.compile("variant=fvlc"))
    open_page(phone, "Explain")
    expect(phone.get_by_role("radio", name="FVLC", exact=True)).to_be_checked()
    settings = {"seed": "7", "k": "20", "panel": "properties", "target": "ship", "variant": "fvlc"}
    assert query_of(phone) == {"model": "cifar10", "photo": "cat", **settings}


def test_the_report_holds_the_ranking_and_the_table_that_were_on_screen(phone, url, cifar100):
    paths = [CAT, GALLERY / "sunflower.jpg"]
    phone.goto(f"{url}/explain?model=cifar100&ranking=activation&shown=20")
    phone.locator("input[type=file]").set_input_files(paths)
    expect(headline(phone)).to_contain_text("2 photos got")
    report, results = report_of(phone), cifar100.explain(paths)
    active = report.get_by_role("table", name="The most active concepts").locator("th")
    expect(active).to_have_text(list(results[0].top_concepts(20, "activation")))
    expect(report.locator(".album")).to_contain_text(f"sunflower.jpg{results[1].label}")


def test_a_link_over_an_upload_tells_its_sender_and_its_receiver(phone, page, url):
    phone.goto(url)
    upload(phone, (GALLERY / "rocket.jpg").read_bytes())
    expect(phone.get_by_text("A link to this page does not carry your photo")).to_be_visible()
    settle(phone)
    page.goto(phone.url)
    expect(page.get_by_role("alert")).to_contain_text("copied over someone's own photo")


def test_a_link_holds_the_concept_that_was_looked_up(phone, url):
    phone.goto(f"{url}/concepts?model=cifar100&lookup=a+snowy+peak")
    expect(headline(phone)).to_contain_text("“a snowy peak”")


def test_a_stale_owners_link_says_so(phone, url):
    phone.goto(f"{url}/train?token=from-the-last-start")
    expect(phone.get_by_role("alert")).to_contain_text("owner's link is stale")
    assert query_of(phone) == {}


def test_every_file_that_cannot_be_used_is_named(phone, url, tmp_path):
    broken = [tmp_path / f"broken-{number}.jpg" for number in range(8)]
    for path in broken:
        path.write_bytes(b"no photo")
    with (huge := tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(MAX_MEGABYTES * 2**20 + 1)
    phone.goto(f"{url}/?model=cifar10")
    phone.locator("input[type=file]").set_input_files([*broken, huge, GALLERY / "dog.jpg"])
    expect(phone.get_by_role("alert")).to_have_text("9 files could not be read.")
    for words in (*(path.name for path in broken), "huge.jpg is over the limit of 100 MB"):
        expect(phone.locator(".lines")).to_contain_text(words)
    expect(headline(phone)).to_contain_text("“dog”")


def test_photos_for_tcav_keep_their_class_and_come_and_go_one_at_a_time(phone, url, zoo):
    phone.goto(f"{url}/concepts?model=cifar10&concepts_view=tcav")
    files, held = sorted(zoo.glob("cat/*"))[:6], phone.locator(".held button")
    for count, batch in ((4, files[:4]), (5, files[4]), (6, files[5])):
        phone.get_by_label("Photos of a class").set_input_files(batch)
        expect(held).to_have_count(count)
    expect(phone.get_by_text("Name their class, and they will be tested")).to_be_visible()
    pick(phone, "Their class", "truck", closing=False)
    tested = phone.locator("tr").filter(has_text="of your photos")
    expect(tested).to_contain_text(re.compile("truck(Not proven|Raises it|Lowers it)6 of"))
    held.first.tap()
    open_page(phone, "Learn")
    open_page(phone, "Concepts")
    expect(tested).to_contain_text(re.compile("truck.*5 of"))
    for row in rows_of(saved(phone, "CSV: Each effect")):
        is_outside = abs(float(row["effect"])) > float(row["chance reaches"])
        assert is_outside == (row["verdict"] == "More than chance")
    pick(phone, "Network", "ResNet-18")
    expect(phone.get_by_role("alert")).to_contain_text("has no class “truck”")
    expect(tested).to_have_count(0)
    expect(held).to_have_count(5)


def test_lesson_two_rewards_only_a_true_correction(phone, url):
    example = lessons()[1].example
    true = next(name for name in example.choice.result.levers() if name not in example.untrue)
    phone.goto(f"{url}/learn?lesson=2")
    phone.get_by_role("button", name=f"Set {true} to absent").tap()
    expect(phone.locator(".feedback")).to_contain_text("Not quite")
    phone.get_by_role("button", name="Reset").tap()
    phone.get_by_role("button", name=f"Set {example.concept} to absent").tap()
    expect(phone.locator(".feedback")).to_contain_text(f"Now the model says “{example.label}”")


def test_the_last_lesson_leads_to_the_students_own_photo(phone, url):
    phone.goto(f"{url}/learn?lesson={len(lessons())}")
    upload(phone, (GALLERY / "rocket.jpg").read_bytes())
    expect(headline(phone)).to_contain_text("This looks like “rocket”")


def test_trying_a_model_that_has_no_photo_here_asks_for_one_and_shows_no_cat(phone, url):
    phone.goto(f"{url}/?model=birds-cbm&photo=example")
    expect(headline(phone)).to_have_text("Upload a photo to try “birds-cbm”.")
    upload(phone, (GALLERY / "parrot.jpg").read_bytes())
    expect(phone.locator(BARS).first).to_be_visible()
