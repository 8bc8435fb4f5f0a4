"""The pages, in Chromium, with real encoders."""

import re
import shutil
import sys

import pytest
from PIL import Image, ImageOps
from playwright.sync_api import expect

import fvlc_core as fvlc
from fvlc_core.evaluation.report import shipped_study
from fvlc_core.models.model import load_variants, variants_of
from fvlc_core.models.registry import register
from fvlc_core.stability.perturbations import swapped_concepts
from tests.chromium import (
    TOKEN,
    go_to,
    headline,
    listens,
    phone_photo,
    pick,
    rows_of,
    saved,
    serve,
    settle,
    upload,
)
from tests.conftest import AWKWARD, GALLERY

# Runs the command, and logs each file that it writes and each connection that it makes.
WATCHED = """
import os, sys
from fvlc_core.cli.main import main
log = open(sys.argv.pop(1), "w", buffering=1)
def watch(event, details):
    writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event == "socket.connect":
        print(event, details, file=log)
sys.addaudithook(watch)
main()
"""


@pytest.fixture(scope="module")
def activity(tmp_path_factory):
    return tmp_path_factory.mktemp("server") / "activity"


@pytest.fixture(scope="module")
def url(activity, zoo_model):
    with serve([sys.executable, "-B", "-c", WATCHED, activity], ["--no-worker"]) as address:
        yield address


@pytest.fixture(scope="module")
def photo():
    """Not a gallery file: its goldfish, mirrored and turned, as a phone would save it."""
    return phone_photo(ImageOps.mirror(Image.open(GALLERY / "goldfish.jpg")).rotate(10))


def show(page, panel):
    page.locator("[class*=st-key-panel--]").get_by_text(panel).click()


def shown_tcpcs(page):
    return page.locator(".st-key-moves tr").filter(has_text="TCPC").locator("td + td")


def tcpcs(name, photo, perturbation):
    variants = load_variants(name).values()
    return [f"{fvlc.compare(model, photo, perturbation).tcpc:.3f}" for model in variants]


def slider_names(page):
    return page.locator(".slider .name").all_inner_texts()


def assert_browser_equals(page, result):
    rows = page.locator(".class").evaluate_all(
        "rows => rows.map(r => [r.firstElementChild.textContent, +r.dataset.probability])"
    )
    expected = result.top_classes(len(result.probabilities))
    assert rows[0][0] == result.label
    assert dict(rows) == pytest.approx({name: expected[name] for name, _ in rows}, abs=1e-5)


def test_upload_perturb_and_intervene(page, url, photo, everyday, activity):
    page.goto(url)
    expect(headline(page)).to_contain_text("“cat”")
    before = activity.read_text()
    upload(page, photo)
    [result] = everyday.explain([photo])
    expect(headline(page)).to_contain_text(f"“goldfish” ({result.probabilities.max():.0%})")
    expect(page.locator(".st-key-concepts .ytick")).to_have_text(
        [*result.top_concepts(10), "Overall look"]
    )

    go_to(page, "Stability")
    expect(headline(page)).to_contain_text("Noise changed")
    pick(page, "Perturbation", "Blur")
    expect(headline(page)).to_contain_text("Blur")
    blur = fvlc.Perturbation("blur", int(page.get_by_role("slider").input_value()) / 100)
    expect(shown_tcpcs(page)).to_have_text(tcpcs("everyday", photo, blur))
    expect(page.get_by_text("▼ out", exact=True).first).to_be_visible()
    page.get_by_role("slider").press("Home")
    expect(shown_tcpcs(page)).to_have_text(["0.000"] * 3)

    go_to(page, "Intervene")
    expect(page.locator(".verdict")).to_have_text("goldfish")
    assert_browser_equals(page, result)
    names, slider = slider_names(page), page.locator(".slider input").first
    box = slider.bounding_box()
    page.mouse.move(box["x"] + 0.6 * box["width"], box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.1 * box["width"], box["y"] + box["height"] / 2, steps=5)
    # The button is still down, so the server has heard nothing.
    value = float(slider.input_value())
    dragged = result.intervene({names[0]: value})
    assert dragged.probabilities[result.class_index] < result.probabilities.max() - 0.05
    assert_browser_equals(page, dragged)
    shown_contribution = float(page.locator(".reason").first.get_attribute("data-contribution"))
    assert shown_contribution == pytest.approx(dragged.contributions.max(), abs=1e-4)
    expect(headline(page)).to_contain_text("The model says")
    page.mouse.up()
    expect(headline(page)).to_contain_text(re.compile(f"1 concept changed.*“{dragged.label}”"))
    assert slider_names(page) == names

    assert activity.read_text() == before
    assert "socket.connect" not in before


def test_words_and_attacks_are_live_on_the_stability_page(page, url):
    page.goto(f"{url}/stability")
    pick(page, "Model", "cifar10")
    pick(page, "Perturbation", "Synonyms")
    page.get_by_role("slider").press("End")
    cat, wp1 = GALLERY / "cat.jpg", fvlc.Perturbation("wp1", 1)
    expect(shown_tcpcs(page)).to_have_text(tcpcs("cifar10", cat, wp1))
    swaps = swapped_concepts(fvlc.load("cifar10").concepts, wp1)
    expect(page.get_by_text(f"{len(swaps)} of 227 concepts were reworded")).to_be_visible()
    old, new = page.locator(".st-key-swaps td").all_inner_texts()[:2]
    assert swaps[old] == new
    expect(page.get_by_text("unaffected by construction")).to_be_visible()
    pick(page, "Model", "birds-cbm")  # Its concepts are no words.
    expect(headline(page)).to_contain_text("Noise")
    pick(page, "Model", "cifar10")
    expect(shown_tcpcs(page)).to_have_count(3)

    pick(page, "Perturbation", "Attack on pixels")
    expect(page.get_by_role("progressbar")).to_be_visible()
    expect(page.get_by_text("Aimed at FVLC+")).to_be_visible()
    settle(page)
    assert min(map(float, shown_tcpcs(page).all_inner_texts())) > 0.4


def test_the_sweep_the_properties_and_the_papers_figure(page, url):
    page.goto(f"{url}/stability?model=cifar10&photo=cat")
    show(page, "Strength sweep")
    expect(page.locator(".mark-line path")).to_have_count(9)
    show(page, "Four properties")
    plus = page.locator(".heading h2").filter(has_text="FVLC+")
    expect(plus).to_contain_text("FVLC+ has 4")
    page.get_by_text("Change the thresholds").click()
    page.get_by_label("most KL divergence").fill("0")
    page.keyboard.press("Enter")
    expect(plus).to_contain_text("FVLC+ has 2")
    show(page, "The paper's figure")
    noisy = fvlc.compare(
        fvlc.load("cifar10"), GALLERY / "cat.jpg", fvlc.Perturbation("noise", 0.7)
    ).after
    [base] = fvlc.load("cifar10", "base").explain([GALLERY / "cat.jpg"])
    values = [f"{value:+.2f}" for value in noisy.activations_of(base.top_concepts(10))]
    expect(page.locator(".js-plotly-plot").nth(2).locator(".bartext")).to_have_text(values)


def test_the_models_page_reads_the_checkpoint(page, url):
    page.goto(f"{url}/models")
    pick(page, "Model", "cifar100")
    model = fvlc.load("cifar100")
    accuracy = model.card.results[0].figures["fvlc-plus"]["accuracy"]
    expect(headline(page)).to_have_text(f"“cifar100” is right on {accuracy:.0%} of 10,000 photos.")
    expect(page.get_by_role("table").first).to_contain_text(f"{accuracy:.3f} (")
    expect(page.locator(".mark-text").get_by_text("FVLC+, detail").first).to_be_visible()
    pick(page, "Classes", "tulip")
    weights = model.bottleneck.head.weights[model.classes.index("tulip")]
    heaviest = model.concepts[weights.argmax()]
    expect(page.locator(".sankey").get_by_text(heaviest, exact=True)).to_be_visible()
    go_to(page, "Explain")
    expect(headline(page)).to_contain_text("“sunflower”")
    pick(page, "Model", "skin")
    expect(page.locator(".notice")).to_contain_text(["Not for diagnosis", "expects a dermoscopic"])


def test_sliders_follow_the_visitor_until_a_new_photo(page, url, photo):
    page.goto(f"{url}/intervene")
    page.get_by_role("searchbox").fill("floppy EARS")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Set floppy ears to present").click()
    page.get_by_role("button", name="Set striped fur to absent").click()
    expect(headline(page)).to_contain_text("2 concepts changed")
    names = slider_names(page)
    go_to(page, "Explain")
    expect(headline(page)).to_contain_text("This looks like")
    go_to(page, "Intervene")
    expect(page.locator(".slider.changed .name")).to_have_text(["floppy ears", "striped fur"])
    assert slider_names(page) == names
    page.get_by_role("button", name="Undo").click()
    expect(headline(page)).to_contain_text("1 concept changed")
    page.get_by_role("button", name="Reset").click()
    expect(headline(page)).to_contain_text("The model says “cat”")
    page.get_by_role("button", name="Undo").click()
    expect(headline(page)).to_contain_text("1 concept changed")
    upload(page, photo)
    expect(headline(page)).to_contain_text("The model says “goldfish”")
    expect(page.locator(".slider.changed")).to_have_count(0)


def test_the_smallest_change_moves_the_sliders_and_can_be_undone(page, url, everyday):
    page.goto(f"{url}/intervene")
    pick(page, "mallest change", "pizza")
    page.get_by_role("button", name="Show me").click()
    expect(page.locator(".verdict")).to_have_text("cat → pizza")
    [result] = everyday.explain([GALLERY / "cat.jpg"])
    assert_browser_equals(page, result.intervene(result.smallest_change("pizza")))
    page.get_by_role("button", name="Undo").click()
    expect(page.locator(".verdict")).to_have_text("cat")


def test_the_controls_on_explain_work_and_are_kept(page, url):
    page.goto(url)
    page.get_by_role("img", name="rocket").click()
    expect(headline(page)).to_contain_text("“rocket”")
    page.get_by_text("Activation", exact=True).click()
    expect(page.locator(".st-key-concepts .xtitle")).to_contain_text(["Activation"])
    page.get_by_role("slider").press("End")
    page.get_by_text("Base", exact=True).click()
    page.get_by_role("img", name="espresso").click()
    pick(page, "Model", "cifar10")
    expect(page.locator(".st-key-concepts .ytick")).to_have_count(30)
    [result] = fvlc.load("cifar10", "base").explain([GALLERY / "espresso.jpg"])
    answer = f"“{result.label}” ({result.probabilities.max():.0%})"
    expect(headline(page)).to_have_text(f"No class fits well. The nearest is {answer}.")
    go_to(page, "Intervene")
    expect(headline(page)).to_contain_text(f"The model says {answer}")


def test_the_camera_takes_a_photo(page, url):
    page.goto(url)
    page.get_by_role("button", name="Camera").click()
    page.get_by_role("button", name="Take Photo").click()
    expect(page.get_by_text("Your photo. The server")).to_be_visible()
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_a_bad_upload_is_named_and_costs_nothing(page, url):
    page.goto(url)
    expect(headline(page)).to_contain_text("“cat”")
    upload(page, b"<html></html>", "**<b>x.jpg")
    expect(page.locator(".notice")).to_contain_text("**<b>x.jpg is a web page")
    expect(headline(page)).to_contain_text("“cat”")


def test_visitors_see_only_their_own_photo(page, browser, url, photo):
    page.goto(url)
    upload(page, photo)
    expect(headline(page)).to_contain_text("“goldfish”")
    with browser.new_context() as context:
        other = context.new_page()
        other.goto(url)
        expect(headline(other)).to_contain_text("“cat”")


def test_users_words_stay_text_on_every_page(page, url):
    page.goto(f"{url}/?token={TOKEN}")
    page.get_by_role("img", name="moose").click()
    pick(page, "Model", "zoo")
    expect(headline(page)).to_contain_text("“<b>moose”")
    page.get_by_text("Activation", exact=True).click()
    page.get_by_role("slider").press("End")
    for name in AWKWARD:
        expect(page.locator(".st-key-concepts").get_by_text(name, exact=True)).to_be_visible()
    go_to(page, "Stability")
    expect(page.locator(".st-key-moves")).to_contain_text("<b>moose")
    page.get_by_role("button", name="More").click()
    page.get_by_role("slider", name="Top concepts compared").press("End")
    page.keyboard.press("Escape")
    show(page, "Rank changes")
    for name in AWKWARD:
        expect(page.locator(".role-axis-label").get_by_text(name, exact=True)).to_have_count(1)
    go_to(page, "Models")
    expect(page.locator(".sankey").get_by_text("<b>moose", exact=True)).to_be_visible()
    expect(page.get_by_test_id("stMultiSelect")).to_contain_text("<b>moose")
    go_to(page, "Intervene")
    expect(page.locator(".verdict")).to_have_text("<b>moose")
    for count, name in enumerate(AWKWARD, 1):
        page.get_by_role("searchbox").fill(name)
        page.keyboard.press("Enter")
        page.get_by_role("button", name=f"Set {name} to present").click()
        expect(headline(page)).to_contain_text(f"With {count} concept")


@pytest.mark.parametrize("name", ["birds-cbm", "birds-cem", "birds-pcbm-h"])
def test_every_family_works_on_explain_stability_and_intervene(page, url, name):
    page.goto(url)
    pick(page, "Model", name)
    [result] = fvlc.load(name).explain([GALLERY / "cat.jpg"])
    residual = [] if result.residual is None else ["Explained by no concept"]
    expect(page.locator(".st-key-concepts .ytick")).to_have_text(
        [*result.top_concepts(10), *residual]
    )
    go_to(page, "Stability")
    expect(shown_tcpcs(page)).to_have_text(
        tcpcs(name, GALLERY / "cat.jpg", fvlc.Perturbation("noise", 0.7))
    )
    show(page, "Four properties")
    expect(page.get_by_text("Of the four properties")).to_be_visible()
    show(page, "The paper's figure")
    expect(page.get_by_text(f"The weights toward “{result.label}”").first).to_be_visible()
    go_to(page, "Intervene")
    concept = result.levers()[0]
    page.get_by_role("button", name=f"Set {concept} to absent").click()
    expect(headline(page)).to_contain_text("1 concept changed")
    absent = result.calibration.absent[result.concepts.index(concept)]
    assert_browser_equals(page, result.intervene({concept: absent.round(2)}))
    expect(page.locator(".residual .name")).to_have_text(residual)


def test_a_visitor_mends_a_model_for_themselves_alone(page, browser, url, home):
    page.goto(f"{url}/models")
    pick(page, "Model", "shortcut")
    page.get_by_text("Mend", exact=True).click()
    expect(page.locator(".st-key-weights .ytick").first).to_have_text("a sunflower")
    start, stored = fvlc.mend("shortcut"), set(home.rglob("*"))

    def click(button, mending):
        page.get_by_role("button", name=button, exact=True).filter(visible=True).click()
        fixed, broken = len((preview := mending.preview()).fixed), len(preview.broken)
        expect(headline(page)).to_contain_text(f"fix {fixed} and break {broken} of {preview.count}")

    click(
        "Remove it, and strengthen the rest",
        pruned := start.prune("dog", "a sunflower", normalize=True),
    )
    click("Retrain the weights", pruned.fine_tune())
    click("Undo", pruned)
    page.get_by_role("button", name="Save as a new model").filter(visible=True).click()
    expect(headline(page)).to_contain_text("“shortcut-mended (yours)” is right on")
    go_to(page, "Explain")
    page.get_by_role("img", name="sunflower").click()
    [result] = variants_of(pruned.checkpoint)["base"].explain([GALLERY / "sunflower.jpg"])
    expect(headline(page)).to_contain_text(f"“{result.label}” ({result.probabilities.max():.0%})")
    assert result.label != "dog" and set(home.rglob("*")) == stored
    with browser.new_context() as context:
        (other := context.new_page()).goto(url)
        other.get_by_role("combobox", name="Model").click()
        other.keyboard.type("shortcut")
        expect(other.get_by_role("option")).to_have_text(["Model: shortcut"])
        other.get_by_role("option").click()
        expect(other.get_by_text("a sunflower pasted")).to_be_visible()
        other.get_by_role("img", name="sunflower").click()
        expect(headline(other)).to_contain_text("The nearest is “dog”")


def test_the_models_page_compares_the_methods(page, url):
    page.goto(f"{url}/models")
    page.get_by_text("Compare methods").click()
    cem = shipped_study("methods").measurements[0].figures["CEM"]["accuracy"]
    expect(page.get_by_role("table").first).to_contain_text(f"CEM{cem:.3f} (")
    for title in ("Concept alignment", "RandInt", "Stability of the answers", "Corrections"):
        pick(page, "Chart", title)
        about = "Accuracy by corrections" if title == "Corrections" else title
        assert len(rows_of(saved(page, f"CSV: {about}"))) > 3


def test_the_concepts_page_ranks_photos_and_tests_uploaded_examples(page, url, zoo, activity):
    page.goto(f"{url}/concepts?model=cifar100")
    expect(headline(page)).to_contain_text("” speaks for")
    expect(page.locator(".tiles img")).to_have_count(12)
    pick(page, "Pick a concept", "<b>a snowy peak", closing=False)
    expect(headline(page)).to_have_text("“<b>a snowy peak” is not one of this model's concepts.")
    page.get_by_text("Test with TCAV").click()
    expect(headline(page)).to_contain_text("“Striped”")
    expect(page.locator(".mark-symbol.role-mark path")).to_have_count(3)

    before, rows = activity.read_text(), page.get_by_role("table").inner_text()
    page.get_by_text("Your own", exact=True).click()
    expect(headline(page)).to_have_text("Upload examples of your concept.")
    page.locator("input[type=file]").first.set_input_files([*zoo.glob("cat/*"), __file__])
    expect(page.locator(".notice")).to_contain_text("test_dashboard.py is damaged, or is not")
    expect(headline(page)).to_contain_text("Your concept")
    expect(page.get_by_role("table")).not_to_have_text(rows, use_inner_text=True)
    expect(page.locator("tr").last).to_contain_text(re.compile(r"± .*± "))
    expect(page.get_by_role("table")).to_contain_text("16 crops")
    assert activity.read_text() == before


def test_a_damaged_model_is_a_sentence_and_the_others_still_work(page, url, zoo_model, tmp_path):
    broken = shutil.copytree(zoo_model, tmp_path / "broken")
    (broken / "weights.safetensors").write_bytes(b"")
    register(broken)
    page.goto(f"{url}/?token={TOKEN}")
    pick(page, "Model", "broken")
    expect(page.locator(".notice")).to_contain_text("weights.safetensors is missing or damaged")
    shutil.rmtree(broken)
    pick(page, "Model", "cifar10")
    expect(headline(page)).to_contain_text("“cat”")


@pytest.mark.parametrize(
    ("path", "last"),
    [
        ("", ".ytick"),
        ("stability", ".ytick"),
        ("intervene", ".slider"),
        ("models", ".sankey-node"),
        ("concepts?model=cifar100", ".ytick"),
    ],
)
def test_a_phone_needs_no_sideways_scrolling(page, url, path, last):
    page.set_viewport_size({"width": 390, "height": 844})
    page.goto(f"{url}/{path}")
    expect(page.locator(last).last).to_be_attached()
    expect(page.get_by_role("combobox", name="Model")).to_be_in_viewport()
    expect(page.get_by_test_id("stMainMenu")).to_be_in_viewport()
    assert page.get_by_test_id("stMain").evaluate("main => main.scrollWidth <= main.clientWidth")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux routes all of 127.0.0.0/8")
def test_the_server_listens_on_one_loopback_address_only(url):
    port = int(url.rpartition(":")[2])
    assert listens(port)
    assert not listens(port, "127.0.0.2")
