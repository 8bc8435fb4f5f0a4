"""The pages, with models on other encoders, and with a registered method and perturbation."""

import re
import sys
from io import BytesIO

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect

import fvlc_core as fvlc
from fvlc_core.concepts.vocabulary import concepts_of, embed_concepts
from fvlc_core.models.layers import Head, PatchProjection, infer
from fvlc_core.training import methods
from fvlc_core.training.calibration import Fitted
from fvlc_dashboard.text import percent
from tests import tiny
from tests.browser.test_dashboard import assert_browser_equals, show, shown_tcpcs, tcpcs
from tests.browser.test_train_page import click, enter
from tests.chromium import TOKEN, go_to, headline, pick, rows_of, saved, serve, settle
from tests.conftest import GALLERY

RESNET, CAT = "timm:resnet18.a1_in1k", GALLERY / "cat.jpg"
# The command, with what a plugin would register.
EXTENDED = """
import fvlc_core as fvlc
from fvlc_core.cli.main import main
fvlc.register_method("mine", print, title="My own method", about="It is <b>mine.")
fvlc.register_perturbation("dusk", lambda pixels, share, rng: pixels * (1 - share), title="Dusk")
main()
"""


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FVLC_HOME", str(tmp_path_factory.mktemp("home")))
        with serve([sys.executable, "-c", EXTENDED], ["--no-worker"]) as address:
            yield address


@pytest.fixture(scope="module")
def resnet(url, zoo, zoo_concepts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "resnet"
    return fvlc.train(zoo, out=folder, concepts=zoo_concepts, encoder=RESNET, steps=10)


def fit_patches(splits, vocabulary, options):
    concepts, train = concepts_of(vocabulary), splits.train
    features = train.read("patches")
    layer = PatchProjection.standardised(embed_concepts(train.encoder, concepts), features)
    activations = infer(layer, features)
    means = np.stack([activations[train.labels == n].mean(axis=0) for n in np.unique(train.labels)])
    return Fitted(concepts, layer, Head(means, np.zeros(len(means))))


def visit_every_page(page, url, name):
    model = fvlc.load(name)
    [result] = model.explain([CAT])
    concept = next(iter(result.top_concepts(1)))

    page.goto(f"{url}/?model={name}&photo=cat&token={TOKEN}")
    expect(headline(page)).to_contain_text(f"“{result.label}”")
    expect(page.locator(".st-key-concepts .ytick")).to_have_text(list(result.top_concepts(10)))
    settle(page)
    page.locator(".st-key-concepts .bars .point").first.click(force=True)
    seen = fvlc.ask(model, CAT, concept)
    expect(page.get_by_text(f"“{concept}” scores {seen.score:+.1f}")).to_be_visible()
    cells = [list(row.values())[1:] for row in rows_of(saved(page, "CSV: Where"))]
    expected = seen.heat.reshape(7, 32, 7, 32).mean(axis=(1, 3))
    assert np.ptp(expected) > 0.5 and np.array(cells, float) == pytest.approx(expected, abs=0.01)

    go_to(page, "Stability")
    expect(shown_tcpcs(page)).to_have_text(tcpcs(name, CAT, fvlc.Perturbation("noise", 0.7)))
    show(page, "Four properties")
    expect(page.locator(".st-key-properties th")).to_have_count(1 + len(model.card.variants))

    go_to(page, "Intervene")
    page.get_by_role("button", name=f"Set {concept} to absent").click()
    expect(headline(page)).to_contain_text("1 concept changed")
    absent = result.calibration.absent[result.concepts.index(concept)]
    assert_browser_equals(page, result.intervene({concept: absent.round(2)}))

    go_to(page, "Concepts")
    expect(page.locator(".st-key-ranked img")).to_have_count(12)

    go_to(page, "Models")
    expect(headline(page)).to_contain_text(f"“{name}”")
    expect(page.locator(".sankey-node").first).to_be_attached()
    click(page, "Mend")
    click(page, "Remove it")
    expect(page.get_by_role("heading", name="1 edit")).to_be_visible()
    click(page, "Card")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_resnet_becomes_a_label_free_cbm_that_every_page_opens(page, url, resnet):
    visit_every_page(page, url, "resnet")
    go_to(page, "Models")
    expect(page.locator(".facts").first).to_contain_text(re.compile(f"{RESNET}.*TeacherViT-B-32"))
    go_to(page, "Concepts")
    expect(page.get_by_text("This model reads no text")).to_be_visible()
    click(page, "Test with TCAV")
    expect(headline(page)).to_contain_text("“Striped”")
    go_to(page, "Learn")
    expect(page.get_by_text("The answer is “car”")).to_be_visible()


def test_a_model_that_reads_no_text_offers_no_new_words(page, url, resnet):
    page.goto(f"{url}/stability?model=resnet&perturbation=wp1&concept=a+hat&token={TOKEN}")
    expect(page.locator(".notice").first).to_contain_text("perturbation “wp1” cannot be used")
    page.get_by_role("combobox", name="Perturbation").click()
    page.keyboard.type("(WP")
    expect(page.get_by_text("No results")).to_be_visible()
    page.keyboard.press("Escape")
    go_to(page, "Explain")
    expect(page.get_by_text("can look only for its own concepts")).to_be_visible()
    settle(page)
    page.get_by_role("combobox", name="Where is it").click()
    page.keyboard.type("a teapot")
    expect(page.get_by_text("No results")).to_be_visible()


def test_an_album_is_cropped_once_by_an_encoder_that_trims_a_margin(page, url, resnet):
    paths = [CAT, GALLERY / "moose.jpg", GALLERY / "dog.jpg"]
    page.goto(f"{url}/?model=resnet&token={TOKEN}")
    expect(page.get_by_alt_text("The cropped photo")).to_be_visible()
    page.locator("input[type=file]").first.set_input_files(paths)
    expect(headline(page)).to_contain_text("3 photos got")
    rows, results = rows_of(saved(page, "Download as CSV")), resnet.explain(paths)
    for row, result in zip(rows, results, strict=True):
        assert float(row["contribution_1"]) == pytest.approx(result.contributions.max(), abs=2e-3)
    address = page.get_by_alt_text("The cropped photo").evaluate("image => image.src")
    shown = np.asarray(Image.open(BytesIO(page.request.get(address).body()))) / 255
    assert np.abs(shown - resnet.pixels(CAT)).mean() < 0.01
    pick(page, "Model", "cifar10")
    expect(page.locator(".album .percent")).to_have_text(
        [percent(result.confidence) for result in fvlc.load("cifar10").explain(paths)]
    )


def test_every_page_opens_a_model_that_reads_patches(
    page, url, zoo, zoo_concepts, tmp_path, monkeypatch
):
    monkeypatch.setattr(methods, "_registered", {})
    fvlc.register_method("patches", fit_patches)
    fvlc.train(zoo, out=tmp_path / "patches", method="patches", concepts=zoo_concepts)
    visit_every_page(page, url, "patches")


def test_every_page_opens_a_model_with_an_adapter(page, url, resnet, tmp_path):
    model = fvlc.load("resnet", "base")
    [before] = model.explain([CAT])
    for up in model.add_adapter().up:
        torch.nn.init.normal_(up, std=0.5, generator=torch.Generator().manual_seed(0))
    assert np.abs(model.explain([CAT])[0].activations - before.activations).max() > 0.1
    visit_every_page(page, url, model.save(tmp_path / "adapted"))


def test_a_page_that_reads_no_photo_needs_no_encoder(page, url, tmp_path):
    """The server does not know this encoder, so a page that asked for it would say so."""
    photos = tiny.write_photos(tmp_path / "photos")
    fvlc.train(photos, out=tmp_path / "colours", concepts=tiny.CONCEPTS, encoder="tiny", steps=5)
    page.goto(f"{url}/models?model=colours&token={TOKEN}")
    expect(headline(page)).to_contain_text("“colours” is right on")
    click(page, "Mend")
    click(page, "Remove it")
    expect(headline(page)).to_contain_text("Your edits fix")
    for title, words in {"Learn": "concept", "Train": "Train a model"}.items():
        go_to(page, title)
        expect(headline(page)).to_contain_text(words)
        expect(page.get_by_role("alert")).to_have_count(0)
    go_to(page, "Explain")
    expect(page.get_by_role("alert")).to_contain_text("'tiny")


def test_what_is_registered_is_offered(page, url, zoo):
    page.goto(f"{url}/stability?token={TOKEN}")
    pick(page, "Perturbation", "Dusk")
    expect(headline(page)).to_contain_text("Dusk")
    expect(page.get_by_text("Applied: a strength of 0.70")).to_be_visible()
    go_to(page, "Train")
    click(page, "On the server")
    enter(page, "A folder or a zip", str(zoo))
    pick(page, "Method", "My own method")
    expect(page.get_by_text("It is <b>mine.")).to_be_visible()
    expect(page.locator(".st-key-train button")).to_be_enabled()
