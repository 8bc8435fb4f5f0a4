"""Training from the browser, as the owner and as a visitor, with a real worker."""

import os
import re
import subprocess
from contextlib import suppress
from http.client import HTTPConnection
from io import BytesIO
from zipfile import ZipFile

import pytest
from playwright.sync_api import expect

import fvlc_core as fvlc
from fvlc_core import storage
from fvlc_core.data.photos import files_under
from fvlc_core.models.registry import Sharing, share
from tests.chromium import TOKEN, go_to, headline, pick, serve, upload
from tests.conftest import AWKWARD, GALLERY, SHIPPED
from tests.language_server import completion, scripted_server
from tests.unit.test_archives import unflagged

SLOW = 240_000


@pytest.fixture(scope="module")
def url(tmp_path_factory, zoo):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FVLC_HOME", str(tmp_path_factory.mktemp("home")))
        with serve() as address:
            yield address


@pytest.fixture
def owner(page, url):
    page.goto(f"{url}/train?token={TOKEN}")
    click(page, "New run")
    expect(page.get_by_text("1. Photos or class names")).to_be_visible()
    click(page, "Zip")  # The page comes back to a draft that another test has left.
    return page


@pytest.fixture
def visitor(browser):
    with browser.new_context() as context:
        yield context.new_page()


def settle(page):
    page.wait_for_timeout(400)
    expect(page.get_by_test_id("stApp")).to_have_attribute(
        "data-test-script-state", "notRunning", timeout=SLOW
    )


def click(page, words):
    page.get_by_text(words, exact=True).filter(visible=True).last.click()
    settle(page)


def enter(page, label, words):
    page.get_by_label(label).first.fill(words)
    page.get_by_label(label).first.blur()
    settle(page)


def answer(page, option):
    page.get_by_test_id("stForm").get_by_text(option).first.click()
    click(page, "Read it this way")


def label_free(page):
    """Its encoder is the quicker one."""
    pick(page, "Method", "Label-free")
    settle(page)


def train(page):
    page.locator(".st-key-train button").click()


def expect_ready(page, name):
    expect(headline(page)).to_contain_text(f"“{name}” is ready", timeout=SLOW)


def models_offered(page, url):
    page.goto(f"{url}/models")
    page.get_by_role("combobox", name="Model").click()
    options = page.get_by_role("option")
    expect(options.first).to_be_visible()
    return [name.removeprefix("Model: ") for name in options.all_inner_texts()]


def edit(page, row, column, words):
    """The editor is a canvas, which drops any key that comes before it has drawn the selection."""
    cell = page.get_by_test_id(f"glide-cell-{column}-{row}")
    box = page.locator("#portal textarea")
    for _ in range(5):
        # Rows are 35 pixels high, under a heading.
        place = {"x": [42, 150][column], "y": 35 * row + 52}
        page.get_by_test_id("stDataFrame").click(position=place)
        page.wait_for_timeout(700)
        if column and not box.count():
            page.keyboard.press("Enter")
            page.wait_for_timeout(700)
        if box.count():
            box.fill(words)
            page.wait_for_timeout(300)
            box.press("Enter")
        settle(page)
        with suppress(AssertionError):
            expect(cell).to_have_text(words, timeout=5000)
            return
    raise AssertionError(f"The cell holds {cell.text_content()!r}.")


def test_a_messy_zip_becomes_a_model_that_works_on_every_page(owner, url, zoo):
    with ZipFile(file := BytesIO(), "w") as zipped:
        for path in files_under(zoo):
            zipped.write(path, f"trip/{path.relative_to(zoo)}")
        zipped.write(zoo / "cat" / "0.jpg", "trip/cat/copy.jpg")
        zipped.write(GALLERY / "dog.jpg", "trip/<b>moose/dog.jpg")
        zipped.writestr("trip/cat/**page**.jpg", "<html>")
    upload(owner, file.getvalue(), "My trip.zip")
    expect(owner.get_by_text("31 photos in 3 classes")).to_be_visible()
    expect(owner.locator(".tiles figcaption")).to_contain_text(["<b>moose", "=rocket", "cat"])
    expect(owner.locator(".tiles img")).to_have_count(3)
    expect(owner.get_by_text("trip/cat/copy.jpg is a copy of trip/cat/0.jpg")).to_be_visible()
    expect(owner.get_by_text("trip/cat/**page**.jpg is a web page")).to_be_visible()
    expect(owner.get_by_text(re.compile(r"About .* on \d+ CPU cores?"))).to_be_visible(timeout=SLOW)

    click(owner, "Your own list, a language model or ConceptNet")
    enter(owner, "Your own, one a line", "\n".join(["to be renamed", "to be dropped", *AWKWARD]))
    expect(owner.get_by_test_id("glide-cell-1-1")).to_have_text("to be dropped")
    edit(owner, 1, 0, "false")
    edit(owner, 0, 1, "a renamed concept")
    owner.get_by_role("combobox", name="Restore").click()
    expect(owner.get_by_role("option").first).to_contain_text("to be dropped · ")
    restored = owner.get_by_role("option").nth(1).inner_text().partition(" · ")[0]
    owner.get_by_role("option").nth(1).click()
    settle(owner)
    go_to(owner, "Explain")
    expect(headline(owner)).to_contain_text("This looks like")
    go_to(owner, "Train")
    train(owner)
    expect(headline(owner)).to_contain_text("“My-trip” is")
    owner.reload()
    expect_ready(owner, "My-trip")
    card = fvlc.load("My-trip").card
    concepts = set(card.concepts)
    assert card.method == "grounded"
    assert {"a renamed concept", "whiskers", restored, *AWKWARD} <= concepts
    assert not {"to be renamed", "to be dropped"} & concepts
    expect(owner.locator(".role-axis-label").get_by_text("<b>moose")).to_have_count(2)
    expect(owner.locator(".tiles").last.locator("img")).to_have_count(6)
    expect(owner.locator(".role-axis-label").get_by_text("FVLC+").first).to_be_visible()

    owner.get_by_role("button", name="Try it").click()
    expect(owner.get_by_text("One of its validation photos")).to_be_visible()
    for title, words in {
        "Stability": "Noise",
        "Intervene": "The model says",
        "Models": "My-trip",
    }.items():
        go_to(owner, title)
        expect(headline(owner)).to_contain_text(words)


def test_the_demonstration_draws_live_curves_and_runs_can_be_compared(owner):
    owner.get_by_role("button", name="Run the demonstration").click()
    lines = owner.locator(".st-key-run-True .mark-line path")
    expect(lines).to_have_count(4, timeout=SLOW)
    expect_ready(owner, "demo")
    expect(owner.get_by_text("Worst mistakes")).to_be_visible()

    click(owner, "New run")
    click(owner, "Class names")
    enter(owner, "Class names, with commas", "cat, moose, <b>x</b>")
    label_free(owner)
    click(owner, "Every setting")
    enter(owner, re.compile("^Steps$"), "90000")
    train(owner)
    expect(owner.get_by_text(re.compile("Training FVLC: .* of 90,000"))).to_be_visible(timeout=SLOW)
    owner.get_by_role("button", name="Cancel").click()
    expect(headline(owner)).to_contain_text("was cancelled")
    owner.get_by_role("button", name="Retry").click()
    owner.get_by_role("button", name="Cancel").click()
    owner.get_by_role("button", name="Delete").click()
    owner.get_by_role("button", name="Delete the run").click()
    expect_ready(owner, "demo")

    click(owner, "New run")
    click(owner, "Every setting")
    enter(owner, re.compile("^Steps$"), "20")
    train(owner)
    expect_ready(owner, "cat-moose-b-x-b")
    click(owner, "Compare")
    expect(owner.locator("tr").filter(has_text="Steps")).to_have_text("Steps20200")
    click(owner, "Workers")
    expect(owner.locator("tr").filter(has_text="CPU core")).to_contain_text("Ready")


def test_a_language_model_is_asked_and_a_concept_added_in_the_editor(owner):
    click(owner, "Class names")
    enter(owner, "Class names, with commas", "cat, moose")
    label_free(owner)
    click(owner, "Your own list, a language model or ConceptNet")
    click(owner, "The built-in vocabulary")
    with scripted_server() as server:
        server.reply = lambda _: completion("- fur\n- four legs\n- a moose")
        enter(owner, "An OpenAI-compatible server", server.url)
        enter(owner, "Its model", "tiny")
        enter(owner, "Its key", "sk-typed-on-the-page")
        assert not server.requests
        click(owner, "Propose from these sources")
    expect(owner.get_by_text("Concepts: 2 kept")).to_be_visible()
    expect(owner.get_by_text("Filters dropped 1 like a class")).to_be_visible()
    edit(owner, 3, 1, "antlers")
    expect(owner.get_by_text("Concepts: 3 kept")).to_be_visible()
    train(owner)
    expect_ready(owner, "cat-moose")
    assert fvlc.load("cat-moose").concepts == ("fur", "four legs", "antlers")
    kept = [path.read_bytes() for path in files_under(storage.home())]
    assert not any(b"sk-typed" in data for data in kept)


def test_the_page_asks_what_a_zip_or_a_table_leaves_unclear(owner, zoo, tmp_path):
    upload(owner, unflagged(["小狗", "小猫"], "gbk"), "windows.zip")
    answer(owner, "小狗")
    expect(owner.get_by_text("小猫/a.jpg is damaged")).to_be_visible()

    rows = ["file,animal,place"]
    for number, path in enumerate(files_under(zoo)[::3]):
        (tmp_path / f"{number}.jpg").write_bytes(path.read_bytes())
        rows.append(f"{number}.jpg,{path.parent.name},{number // 5}")
    (tmp_path / "table.csv").write_text("\n".join(rows))
    click(owner, "Folder")
    owner.locator("input[type=file]").set_input_files(tmp_path)
    answer(owner, "'animal'")
    expect(owner.get_by_text("10 photos in 3 classes")).to_be_visible()

    for number in range(10):
        (day := tmp_path / ("Monday", "Tuesday")[number % 2]).mkdir(exist_ok=True)
        (tmp_path / f"{number}.jpg").rename(day / f"{number}.jpg")
    click(owner, "On the server")
    enter(owner, "A folder or a zip", str(tmp_path))
    answer(owner, "'animal'")
    expect(owner.get_by_text("10 photos in 3 classes")).to_be_visible()
    enter(owner, "A folder or a zip", f'"{zoo}"')
    expect(owner.get_by_text("30 photos in 3 classes")).to_be_visible()
    enter(owner, "A folder or a zip", str(zoo / "absent"))
    expect(owner.locator(".notice")).to_contain_text("is not a folder or a zip")


def test_an_ambiguous_zip_is_settled_by_the_picker_and_trained_as_chosen(owner, zoo):
    classes = {"cat": "araña", "<b>moose": "`a` **b** :smile:", "=rocket": "http://127.0.0.1/x"}
    rows = ["file,animal"]
    with ZipFile(file := BytesIO(), "w") as zipped:
        for number, path in enumerate(files_under(zoo)[::3]):
            zipped.write(path, f"{('Monday', 'Tuesday')[number % 2]}/{number}.jpg")
            rows.append(f"{number}.jpg,{classes[path.parent.name]}")
        zipped.writestr("table.csv", "\n".join(rows).encode("cp1252"))
    upload(owner, file.getvalue(), "week.zip")
    form = owner.get_by_test_id("stForm")
    expect(form.get_by_role("alert")).to_have_text(re.compile(r"^table\.csv is not saved as UTF-8"))
    click(owner, "Read it this way")
    expect(form).to_contain_text("Choose an option first")
    expect(form.get_by_role("radio", checked=True)).to_have_count(0)
    answer(owner, "cp1252")
    for name in classes.values():
        expect(form).to_contain_text(name)
    expect(form.locator("a, strong, input:checked")).to_have_count(0)
    expect(form).not_to_contain_text("Choose an option first")
    expect(owner.locator(".st-key-train")).to_have_count(0)
    answer(owner, "Monday")
    expect(owner.get_by_text("10 photos in 2 classes")).to_be_visible()

    owner.reload()
    answers = owner.locator("table").filter(has_text="Your answer").locator("td:last-child")
    expect(answers).to_contain_text(["cp1252", "Monday"])
    expect(owner.get_by_text("10 photos in 2 classes")).to_be_visible()
    owner.get_by_role("button", name="Undo the last answer").dblclick(delay=80)
    answer(owner, "'animal'")
    expect(answers).to_contain_text(["cp1252", "'animal'"])
    label_free(owner)

    click(owner, "Your own list, a language model or ConceptNet")
    listed = {"name": "own.txt", "mimeType": "text/plain", "buffer": "毛\n鹿角".encode("gbk")}
    owner.locator("input[type=file]").set_input_files(listed)
    answer(owner, "in gbk")
    expect(owner.get_by_label("Your own, one a line")).to_have_value("毛\n鹿角")
    click(owner, "Quick")
    train(owner)
    expect_ready(owner, "week")
    model = fvlc.load("week")
    assert set(model.classes) == set(classes.values())
    assert {"毛", "鹿角"} <= set(model.concepts)


def test_labels_and_examples_teach_other_methods(owner, zoo, zoo_table):
    click(owner, "On the server")
    enter(owner, "A folder or a zip", str(zoo))
    pick(owner, "Method", "Joint CBM")
    expect(owner.locator(".st-key-train button")).to_be_disabled()
    upload(owner, b"class,fur,paws\ncat,1,1\n=rocket,0,0\n", "<b>short.csv")
    expect(owner.get_by_text("<b>short.csv has no row for these")).to_be_visible()
    upload(owner, zoo_table.read_text().replace("fur", "piñón").encode("cp1252"), "concepts.CSV")
    expect(owner.get_by_test_id("stForm").get_by_role("alert")).to_have_text(
        re.compile(r"^concepts\.CSV is not saved as UTF-8")
    )
    answer(owner, "cp1252")
    expect(owner.get_by_text("3 concepts, labelled for 3 classes")).to_be_visible()
    click(owner, "Every setting")
    enter(owner, "Lambda: weight", "3")
    enter(owner, re.compile("^Name$"), "joint")
    train(owner)
    expect_ready(owner, "joint")
    expect(owner.locator(".role-legend-label").get_by_text("Most uncertain")).to_be_visible()
    assert fvlc.load("joint").card.settings["joint_lambda"] == 3

    click(owner, "New run")
    pick(owner, "Method", "PCBM-h")
    click(owner, "Examples")
    upload(owner, unflagged(["小狗", "小猫"], "gbk"), "windows.zip")
    answer(owner, "小狗")
    expect(owner.get_by_text("'小狗' has 0")).to_be_visible()
    pick(owner, "such a folder", str(zoo), closing=False)
    expect(owner.get_by_text("3 concepts, by example")).to_be_visible()
    enter(owner, re.compile("^Name$"), "hybrid")
    train(owner)
    expect_ready(owner, "hybrid")
    assert fvlc.load("hybrid").card.taught_by == "examples"

    owner.get_by_role("button", name="Try it").click()
    expect(owner.get_by_text("3 classes, learned from")).to_be_visible()
    go_to(owner, "Models")
    expect(headline(owner)).to_contain_text("“hybrid”")
    click(owner, "Mend")
    enter(owner, re.compile("^Weight$"), "-99")
    click(owner, "Set weight")
    expect(owner.locator(".tiles figcaption").first).to_contain_text("<b>moose → ")
    click(owner, "Check on other photos")
    rows = ["file,animal"]
    with ZipFile(file := BytesIO(), "w") as zipped:
        for number, name in enumerate(("cat", "dog", "horses", "otters", "crab")):
            zipped.write(GALLERY / f"{name}.jpg", f"{('Monday', 'Tuesday')[number % 2]}/{name}.jpg")
            rows.append(f"{name}.jpg,{'<b>moose' if number else 'cat'}")
        zipped.writestr("table.csv", "\n".join(rows))
    upload(owner, file.getvalue(), "others.zip")
    answer(owner, "'animal'")
    # The cat is left out: the model was trained on its near copies.
    expect(headline(owner)).to_contain_text("of 4 photos")
    expect(owner.get_by_role("heading", name="On others.zip, Base is right on")).to_be_visible()
    expect(owner.get_by_text("Left out 1 of the photos")).to_be_visible()
    click(owner, "Save as a new model")
    expect(headline(owner)).to_contain_text("“hybrid-mended” is right on")
    assert fvlc.load("hybrid-mended").card.edits and not fvlc.load("hybrid").card.edits


def test_a_label_free_cbm_trains_on_a_timm_encoder_with_clip_as_its_teacher(owner, zoo):
    with ZipFile(file := BytesIO(), "w") as zipped:
        for path in files_under(zoo)[::2]:
            zipped.write(path, path.relative_to(zoo))
    upload(owner, file.getvalue(), "backbone.zip")
    expect(owner.get_by_text("15 photos in 3 classes")).to_be_visible()
    label_free(owner)
    click(owner, "Quick")
    click(owner, "Every setting")
    owner.get_by_role("combobox", name="Encoder").click()
    expect(owner.get_by_role("option", name="ViT-B-16-SigLIP:webli")).to_be_visible()
    owner.get_by_role("option", name="timm:resnet18.a1_in1k").click()
    settle(owner)
    train(owner)
    expect_ready(owner, "backbone")
    card = fvlc.load("backbone").card
    assert (card.encoder, card.teacher) == ("timm:resnet18.a1_in1k", "ViT-B-32:openai")


def test_a_model_and_its_photos_are_the_owners_until_they_say_otherwise(
    page, visitor, url, zoo, zoo_concepts, tmp_path
):
    fvlc.train(zoo, tmp_path / "secret", "label-free", zoo_concepts, steps=1)
    assert models_offered(visitor, url) == SHIPPED
    visitor.keyboard.press("Escape")
    click(visitor, "All models")
    assert "secret" not in visitor.content()

    page.goto(f"{url}/models?token={TOKEN}")
    pick(page, "Model", "secret")
    click(page, "Published")
    assert models_offered(visitor, url) == [*SHIPPED, "secret"]
    visitor.get_by_role("option", name="secret").click()
    expect(visitor.get_by_text("keeps the training photos private")).to_be_visible()
    expect(visitor.locator(".tiles img")).to_have_count(0)
    expect(visitor.get_by_text(re.compile("^(Delete|Import|Export)$"))).to_have_count(0)
    expect(visitor.get_by_text("Published")).to_have_count(0)

    go_to(visitor, "Concepts")
    expect(visitor.locator(".tiles figcaption").first).to_contain_text(re.compile("CC0|public"))
    expect(visitor.get_by_text("Its validation photos")).to_have_count(0)

    click(page, "Published with photos")
    go_to(visitor, "Explain")
    go_to(visitor, "Models")
    expect(visitor.locator(".tiles").last.locator("img")).to_have_count(6)
    assert str(zoo) not in visitor.content()
    share("secret", Sharing.PRIVATE)
    go_to(visitor, "Explain")
    expect(visitor.get_by_text("“secret” is not available")).to_be_visible()

    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    click(page, "Import")
    upload(page, download.value.path().read_bytes(), download.value.suggested_filename)
    expect(headline(page)).to_contain_text("“secret-2”")
    page.get_by_role("button", name="Delete").click()
    page.get_by_role("button", name="Delete the model").click()
    expect(headline(page)).to_contain_text("“everyday”")
    assert "secret-2" not in fvlc.list_models()


@pytest.mark.parametrize("query", ["", "?token=", "?token=a-guess-at-it-é"])
def test_a_visitor_gets_nothing_to_train_with(visitor, url, query):
    visitor.goto(f"{url}/train{query}")
    expect(headline(visitor)).to_have_text("Only this server's owner can train.")
    expect(visitor.get_by_test_id("stMain").locator("input, textarea, button")).to_have_count(0)


def test_the_token_is_in_no_link_that_could_be_shared(owner, url, visitor):
    assert owner.url == f"{url}/train"
    assert TOKEN not in owner.content() + str(owner.context.cookies())
    assert "fvlc" not in owner.evaluate("document.cookie")
    visitor.goto(owner.url)
    expect(headline(visitor)).to_contain_text("Only this server's owner")


def test_a_visitors_upload_keeps_its_smaller_limit(url):
    connection = HTTPConnection(url.removeprefix("http://"))
    connection.request("PUT", "/_stcore/upload_file/a/b", headers={"Content-Length": 102 * 2**20})
    assert connection.getresponse().status == 413


def test_with_no_token_given_the_server_prints_a_link_of_its_own(page, tmp_path):
    with (tmp_path / "said").open("w") as said:
        env = os.environ | {"FVLC_TOKEN": ""}
        with serve(flags=["--no-worker"], env=env, stdout=said, stderr=subprocess.STDOUT) as url:
            page.goto(f"{url}/train")
            expect(headline(page)).to_contain_text("Only this server's owner")
            [link] = re.findall(r"http\S+token=[\w-]{32}", (tmp_path / "said").read_text())
            page.goto(link)
            go_to(page, "Train")
            expect(headline(page)).not_to_contain_text("This looks like")
            expect(page.get_by_role("button", name="Run the demonstration")).to_be_visible()


def test_the_form_fits_a_phone(owner):
    owner.set_viewport_size({"width": 390, "height": 844})
    click(owner, "Class names")
    enter(owner, "Class names, with commas", "cat, dog")
    click(owner, "Every setting")
    expect(owner.get_by_text("Radius of rho")).to_be_visible()
    assert owner.get_by_test_id("stMain").evaluate("main => main.scrollWidth <= main.clientWidth")
