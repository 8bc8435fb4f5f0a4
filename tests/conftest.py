import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings as hypothesis_settings
from PIL import Image
from pillow_heif import register_heif_opener

import fvlc_core as fvlc
from fvlc_core import storage
from fvlc_core.encoders import encoder as encoding
from fvlc_core.models.explanation import Calibration, Explanation
from tests import tiny
from tests.chromium import PATIENCE, chromium

GALLERY = storage.assets() / "gallery"
GROUNDED, LABEL_FREE = ["everyday", "birds", "scenes"], ["cifar10", "cifar100", "skin"]
FAMILY = ["birds-cbm", "birds-cem", "birds-pcbm-h", "shortcut"]
SHIPPED = ["everyday", *sorted(GROUNDED[1:] + LABEL_FREE + FAMILY)]
ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests" / "stored"
SHARED = ROOT.parent / "shared" / "data"
needs_samples = pytest.mark.skipif(not SHARED.is_dir(), reason="the sample files are not here")

# Names that Markdown, HTML, Plotly or a spreadsheet would act on.
AWKWARD = ["![x](http://127.0.0.1/x)", "<b>x</b>", "=1+1", "[bold]$x$ :smile:", "__proto__"]

register_heif_opener()  # For tests to write such files.
hypothesis_settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40)
hypothesis_settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """The slowest folders go first, so that two processes end at about the same time."""
    slow = ["jobs", "browser", "models"]
    items.sort(key=lambda item: [*slow, item.path.parent.name].index(item.path.parent.name))


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FVLC_HOME", str(tmp_path_factory.mktemp("home")))
        yield storage.home()


@pytest.fixture
def fresh_home(tmp_path, monkeypatch):
    monkeypatch.setenv("FVLC_HOME", str(tmp_path / "home"))
    return storage.home()


@pytest.fixture(scope="session")
def everyday():
    return fvlc.load("everyday")


@pytest.fixture(scope="session")
def cifar100():
    """A Label-free CBM, on CLIP ViT-B/32."""
    return fvlc.load("cifar100")


@pytest.fixture
def encoded(monkeypatch):
    """Every image and view that reaches a network, with the in-memory cache emptied first."""
    run, seen = encoding.Encoder._run, []
    encoding._recent.clear()
    monkeypatch.setattr(
        encoding.Encoder, "_run", lambda self, batch: seen.extend(batch) or run(self, batch)
    )
    return seen


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """Three classes of twelve photos."""
    return tiny.write_photos(tmp_path_factory.mktemp("colours"))


@pytest.fixture(scope="session")
def zoo(tmp_path_factory):
    """Three classes of ten photos, each cut from one gallery photo."""
    root, rng = tmp_path_factory.mktemp("zoo"), np.random.default_rng(0)
    for label, source in {"cat": "cat", "<b>moose": "moose", "=rocket": "rocket"}.items():
        (root / label).mkdir()
        image = Image.open(GALLERY / f"{source}.jpg")
        for number in range(10):
            left, top, right, bottom = rng.uniform(0, 0.2, 4) * np.tile(image.size, 2)
            box = (left, top, image.width - right, image.height - bottom)
            image.crop(box).save(root / label / f"{number}.jpg")
    return root


@pytest.fixture(scope="session")
def zoo_concepts():
    return ["whiskers", "antlers", "a launch pad", "fur", "a blue sky", "grass", *AWKWARD]


@pytest.fixture(scope="session")
def zoo_model(zoo, zoo_concepts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "zoo"
    fvlc.train(zoo, folder, "label-free", zoo_concepts)
    return folder


@pytest.fixture
def warm_home(zoo_model, home, fresh_home):
    """A home that lists no trained model, and has the features that training on `zoo` needs."""
    fresh_home.mkdir(exist_ok=True)
    shutil.copy(home / "features.sqlite", fresh_home)
    return fresh_home


@pytest.fixture(scope="session")
def zoo_table(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "concepts.csv"
    path.write_text("class,fur,antlers,<b>x</b>\ncat,1,0,0\n<b>moose,1,1,0\n=rocket,0,0,1\n")
    return path


def explanation(weights, bias, activations):
    """A result of a tiny model, with classes A, B, ... and concepts a, b, ..."""
    weights = np.array(weights, float)
    classes, size = weights.shape
    calibration = Calibration(
        *np.outer([-3, -1.5, 1.5, 3, 0], np.ones(size)), min_scores=np.full(classes, 0.5)
    )
    names = tuple("ABCDEFGH"[:classes]), tuple("abcdefghijkl"[:size])
    values = np.array(activations, float)
    return Explanation(*names, calibration, weights, np.array(bias, float), values, values)


@pytest.fixture(scope="session")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    yield from visitor_in(browser, viewport={"width": 1280, "height": 1000})


@pytest.fixture
def phone(browser):
    size = {"width": 390, "height": 844}
    yield from visitor_in(browser, viewport=size, has_touch=True, is_mobile=True)


def visitor_in(browser, **device):
    """A new one, who must meet no script error and ask nothing of any other host."""
    problems = []
    with browser.new_context(**device) as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", lambda error: problems.append(error))
        outside = re.compile(r"^https?://(?!127\.0\.0\.1:\d)")
        page.route(outside, lambda route: problems.append(route.request.url) or route.abort())
        yield page
        assert page.get_by_test_id("stException").count() == 0
    assert problems == []
