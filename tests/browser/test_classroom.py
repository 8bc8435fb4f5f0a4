"""What a class needs of the pages, in Chromium, with real encoders and no other host."""

import os
import re
import socket
import sys
import time
from base64 import b64decode
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from io import BytesIO
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import numpy as np
import psutil
import pytest
from axe_playwright_python.sync_playwright import Axe
from PIL import Image, ImageOps
from playwright.sync_api import expect

import fvlc_core as fvlc
from fvlc_core.config import DEFAULT_ENCODER, GROUNDED_ENCODER, PLAIN_CLASSIFIER
from fvlc_core.encoders.pretrained import load_encoder
from fvlc_dashboard.lessons.catalogue import lessons
from fvlc_dashboard.server import network
from tests.browser.test_dashboard import shown_tcpcs
from tests.chromium import (
    TOKEN,
    go_to,
    headline,
    phone_photo,
    pick,
    rows_of,
    saved,
    serve,
    settle,
    upload,
)
from tests.conftest import GALLERY

PUBLIC, SEATS, ALBUM = "https://fvlc.example", 2, 7
OPEN_FILES = 128
# The command, with short waits, a small album, few files and a short warm-up.
# It counts the live uploads, in a file.
HURRIED = f"""
import gc, pathlib, resource, sys, threading, time
_, most = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, ({OPEN_FILES}, most))
from fvlc_core.cli.main import main
from fvlc_dashboard import pictures
from fvlc_dashboard.server import cleanup, seats, warmup
from fvlc_dashboard.session import tab
tab.LIMITS["album"], warmup.pool = {ALBUM}, list
seats.RETRY_SECONDS, cleanup.INTERVAL, cleanup.GRACE_SECONDS = 1, 0.5, 3
report = pathlib.Path(sys.argv.pop(1))
def count():
    while not time.sleep(0.5):
        if report.exists():
            held = sum(type(o) is pictures.Picture and not o.name for o in gc.get_objects())
            report.with_suffix(".new").write_text(str(held))
            report.with_suffix(".new").replace(report)
threading.Thread(target=count, daemon=True).start()
sys.addaudithook(lambda event, details: event == "socket.connect" and print("connect", details))
main()
"""
CAT = GALLERY / "cat.jpg"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classroom")
    for encoder in (GROUNDED_ENCODER, DEFAULT_ENCODER, PLAIN_CLASSIFIER):  # The night before.
        if (loaded := load_encoder(encoder)).reads_text:
            loaded.text.fits(["Its tokenizer is fetched too."])
    flags = ["--no-worker", "--public-url", PUBLIC, "--seats", str(SEATS), "--device", "cpu"]
    # Any page that passed over --device would fail.
    env = {**os.environ, "PYTHONUNBUFFERED": "1", "FVLC_DEVICE": "cuda:7"}
    with (
        (folder / "log").open("w") as log,
        serve([sys.executable, "-c", HURRIED, folder / "held"], flags, env, stdout=log) as url,
    ):
        yield SimpleNamespace(url=url, log=folder / "log", held=folder / "held")
    assert "connect" not in (folder / "log").read_text()


@pytest.fixture
def url(server):
    return server.url


@pytest.fixture(scope="module")
def photo():
    return phone_photo(ImageOps.mirror(Image.open(GALLERY / "goldfish.jpg")), (1600, 1200))


def query_of(page):
    return parse_qs(urlsplit(page.url).query)


def assert_accessible(page):
    page.wait_for_timeout(500)  # Text that is fading in would seem too faint.
    found = Axe().run(page).response["violations"]
    serious = [v for v in found if v["impact"] in ("serious", "critical")]
    assert [(v["id"], v["nodes"][0]["html"][:200]) for v in serious] == []


def test_the_join_address_is_printed_and_shown_with_no_token(page, server):
    page.goto(f"{server.url}/join?token={TOKEN}&photo=rocket&panel=ranks")
    expect(headline(page)).to_have_text(f"Join at {PUBLIC}")
    page.get_by_text("My Stability page").click()
    address = f"{PUBLIC}/stability?photo=rocket&panel=ranks"
    expect(page.get_by_alt_text(f"A QR code for {address}")).to_be_visible()
    go_to(page, "Train")
    expect(headline(page)).to_contain_text("Train a model")
    go_to(page, "Join")
    expect(headline(page)).to_have_text(f"Join at {address}")
    assert re.search(f"Others join at {PUBLIC}\n█+", log := server.log.read_text())
    assert TOKEN not in page.content() + page.url + log


def test_more_phones_connect_than_the_system_allowed_files(url):
    with ExitStack() as phones:
        connections = [
            phones.enter_context(closing(HTTPConnection(urlsplit(url).netloc, timeout=30)))
            for _ in range(OPEN_FILES + 20)
        ]
        for connection in connections:
            connection.connect()
        connections[-1].request("GET", "/")
        assert connections[-1].getresponse().status == 200


def test_the_address_on_the_rooms_network_comes_first(monkeypatch):
    cards = {"lo": "127.0.0.1", "docker0": "172.17.0.1", "eth0": "10.0.0.9", "wlan0": "192.168.1.7"}
    entries = {n: [SimpleNamespace(family=socket.AF_INET, address=a)] for n, a in cards.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: entries)
    stats = {name: SimpleNamespace(isup=name != "eth0") for name in cards}
    monkeypatch.setattr(psutil, "net_if_stats", lambda: stats)
    assert network.join_urls("0.0.0.0", 80, None) == [
        "http://192.168.1.7:80",
        "http://172.17.0.1:80",
    ]
    assert network.join_urls("127.0.0.1", 80, None) == []
    with pytest.raises(fvlc.FvlcError, match="must be like"):
        network.join_urls("0.0.0.0", 80, "fvlc.example")


def test_a_link_restores_the_page_and_never_holds_an_upload(page, browser, url, photo):
    page.goto(f"{url}/stability?model=cifar10&photo=parrot&perturbation=blur&seed=7")
    expect(headline(page)).to_contain_text("Blur")
    steps = page.evaluate("history.length")
    page.get_by_role("slider").press("End")
    page.wait_for_url(re.compile("strength=100"))
    assert page.evaluate("history.length") == steps
    go_to(page, "Intervene")
    page.locator(".slider .absent").first.click()
    page.wait_for_url(re.compile("set="))
    verdict, link = headline(page).inner_text(), page.url
    with browser.new_context() as context:
        (other := context.new_page()).goto(link)
        expect(headline(other)).to_have_text(verdict)
        expect(other.locator(".slider.changed .name")).to_have_text(
            [page.locator(".slider .name").first.inner_text()]
        )
        go_to(other, "Stability")
        blur = fvlc.Perturbation("blur", 1, 7)
        tcpc = fvlc.compare(fvlc.load("cifar10"), GALLERY / "parrot.jpg", blur).tcpc
        expect(shown_tcpcs(other).last).to_have_text(f"{tcpc:.3f}")
        assert query_of(other) == query_of(page) and query_of(page)["seed"] == ["7"]
    upload(page, photo)
    expect(headline(page)).to_contain_text("The model says")
    page.locator(".slider .absent").first.click()
    expect(headline(page)).to_contain_text("1 concept changed")
    assert query_of(page)["photo"] == ["own"] and "set" not in query_of(page)


def test_a_stale_link_falls_back_with_a_notice(page, url):
    page.goto(f"{url}/?photo=<b>../cat&strength=1e9&seed=-1&set=fur:1&lesson=2")
    expect(page.locator(".notice")).to_contain_text(
        "photo “<b>../cat”, strength “1e9”, seed “-1” and sliders cannot be used"
    )
    expect(headline(page)).to_contain_text("“cat”")
    page.wait_for_url(f"{url}/?lesson=2")
    page.goto(
        f"{url}/intervene?set=whiskers:nan&set=nothing:1&set=paws:99&set=antlers:1&set=a+pet:1"
    )
    notice = re.compile("nan.*nothing.*paws:99.*was rebuilt, and no longer has “a pet”")
    expect(page.locator(".notice")).to_contain_text(notice)
    expect(page.locator(".slider.changed .name")).to_have_text(["antlers"])


def test_a_clicked_or_typed_concept_is_mapped_and_charts_are_saved(page, url, cifar100):
    page.goto(f"{url}/?model=cifar100&photo=cat")
    [result] = cifar100.explain([CAT])
    reasons, bar = result.top_concepts(10), page.locator(".st-key-concepts .bars .point").nth(2)
    settle(page)
    bar.click(force=True)
    seen = fvlc.ask(cifar100, CAT, list(reasons)[2])
    expect(page.get_by_text(f"“{seen.concept}” scores {seen.score:+.1f}")).to_be_visible()
    expect(page.get_by_text(f"{seen.wobble:.2f} in FVLC+")).to_be_visible()
    assert_accessible(page)
    cells = [list(row.values())[1:] for row in rows_of(saved(page, "CSV: Where"))]
    expected = seen.heat.reshape(7, 32, 7, 32).mean(axis=(1, 3))
    assert np.array(cells, float) == pytest.approx(expected, abs=0.01)
    rows = rows_of(saved(page, "CSV: The top concepts"))
    assert {r["Name"]: float(r["Contribution to the score"]) for r in rows} == pytest.approx(
        reasons, abs=1e-3
    )
    image = Image.open(BytesIO(saved(page, "Image: The top concepts"))).convert("RGB")
    assert (0, 0x9E, 0x73) in {colour for count, colour in image.getcolors(2**20) if count > 5000}

    pick(page, "Where is it", "<b>绿眼睛", closing=False)
    expect(page.get_by_text("“<b>绿眼睛” scores")).to_be_visible()
    expect(page.locator(".notice")).to_contain_text("reads only English")


def test_the_report_stands_alone(page, url, photo, everyday):
    page.goto(f"{url}/?perturbation=jpeg")
    upload(page, photo)
    expect(headline(page)).to_contain_text("“goldfish”")
    pick(page, "Where is it", "<i>orange</i>", closing=False)
    page.wait_for_url(re.compile("concept="))
    go_to(page, "Intervene")
    expect(page.locator(".verdict")).to_have_text("goldfish")
    [result] = everyday.explain([photo])
    page.get_by_role("button", name=f"Set {result.levers()[0]} to absent").click()
    expect(headline(page)).to_contain_text("1 concept changed")
    verdict = headline(page).inner_text()
    settle(page)
    report = saved(page, "Download a report", "link").decode()
    assert not re.search(r"<script|https?:|(src|href)=\"(?!data:)", report)
    for picture in re.findall(r"base64,([^\"]+)", report):
        assert not Image.open(BytesIO(b64decode(picture))).getexif()
    page.goto("about:blank")
    page.set_content(report)
    tcpc = fvlc.compare(everyday, photo, fvlc.Perturbation("jpeg", 0.7)).tcpc
    for words in (verdict, f"{tcpc:.3f}", "“<i>orange</i>”", *result.top_concepts(3)):
        expect(page.locator("main")).to_contain_text(words)
    assert page.evaluate("[...document.images].map(i => i.naturalWidth)") == [640, 448, 224, 224]
    assert_accessible(page)


def test_many_photos_become_a_table(page, url, everyday):
    paths = sorted(GALLERY.glob("*.jpg"))[:6]

    def drop(named):
        files = [{"name": name, "mimeType": "image/jpeg", "buffer": data} for name, data in named]
        page.locator("input[type=file]").first.set_input_files(files)

    page.goto(f"{url}/stability")
    drop([*((f"={path.name}", path.read_bytes()) for path in paths), ("notes.txt", b"words")])
    expect(headline(page)).to_contain_text("6 photos got")
    expect(page.get_by_role("alert")).to_contain_text("notes.txt")
    rows, results = rows_of(saved(page, "Download as CSV")), everyday.explain(paths)
    for row, path, result in zip(rows, paths, results, strict=True):
        assert (row["image"], row["label"]) == (f"'={path.name}", result.label)
        assert float(row["probability"]) == pytest.approx(result.probabilities.max(), abs=1e-4)
    page.locator(".album tbody tr").nth(2).click()
    assert_accessible(page)
    expect(page.get_by_text(f"Why “{results[2].label}”?")).to_be_visible()
    page.get_by_role("button", name="Close the table").click()
    expect(headline(page)).to_contain_text(results[2].label)
    drop((f"{number}.jpg", b"x") for number in range(ALBUM + 1))
    expect(page.get_by_text(f"8 photos are over the limit of {ALBUM}")).to_be_visible()


def test_each_lesson_runs_asks_and_answers(page, url):
    page.goto(f"{url}/learn")
    actions = [
        (lambda: page.get_by_role("slider").press("End"), "The answer is “street”"),
        (page.get_by_role("button", name="Set ice to absent").click, "says “otter”"),
        (lambda: page.get_by_role("slider").press("End"), "Noise changed"),
        (lambda: None, "Of the four properties"),
        (page.get_by_role("radiogroup").get_by_text("a sunflower").click, "That fixes"),
        (page.get_by_text("Cheat", exact=True).click, "its TCPC is 0.00"),
        (page.get_by_text("Compare with whole-photo concepts").click, "have no place"),
    ]
    for lesson, (act, outcome) in zip(lessons(), actions, strict=True):
        expect(page.get_by_text(lesson.average.sentence)).to_be_visible()
        act()
        expect(page.get_by_text(outcome).first).to_be_visible()
        page.get_by_text(lesson.question.choices[lesson.question.right - 1]).click()
        expect(page.get_by_text("Right.", exact=True)).to_be_visible()
        if lesson != lessons()[-1]:
            page.get_by_role("button", name="Next:").click()
    assert_accessible(page)


def test_the_second_half_of_a_double_click_presses_no_button(page, url):
    page.goto(f"{url}/learn?lesson=5")
    page.get_by_role("button", name="Next:").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.get_by_text(lessons()[4].question.choices[lessons()[4].question.right - 1]).click()
    expect(page.get_by_text("Right.", exact=True)).to_be_visible()
    assert query_of(page) == {"lesson": ["5"]}


@pytest.mark.parametrize(("path", "last"), [("intervene", ".slider"), ("models", ".sankey-node")])
def test_pages_are_accessible_in_the_dark(page, url, path, last):
    page.emulate_media(color_scheme="dark")
    page.goto(f"{url}/{path}")
    expect(page.locator(last).last).to_be_attached()
    assert_accessible(page)
    if path == "models":
        assert Image.open(BytesIO(saved(page, "Image: TCPC against"))).width > 1000
        assert rows_of(saved(page, "CSV: TCPC against"))[0]["subject"] == "Base"


def test_sliders_work_by_keyboard_and_by_touch(phone, url):
    phone.goto(f"{url}/intervene")
    first, second = (phone.locator(".slider input").nth(place) for place in (0, 1))
    before = float(first.input_value())
    first.press("ArrowLeft")
    expect(headline(phone)).to_contain_text("1 concept changed")
    assert before - 0.5 < float(first.input_value()) < before
    second.tap(position={"x": 12, "y": 12})
    expect(headline(phone)).to_contain_text("2 concepts changed")


def test_a_full_room_turns_visitors_away_but_not_its_owner(page, browser, url):
    with browser.new_context() as context:
        for _ in range(SEATS):
            (seated := context.new_page()).goto(f"{url}/train")
            expect(headline(seated)).to_contain_text("Only this server's owner")
        (late := context.new_page()).goto(f"{url}/?photo=rocket")
        expect(headline(late)).to_have_text("The room is full just now.")
        page.goto(f"{url}/?token={TOKEN}")
        expect(headline(page)).to_contain_text("“cat”")
        seated.close()
        expect(headline(late)).to_contain_text("“rocket”")


def test_uploads_are_freed_when_replaced_and_when_their_visitor_leaves(browser, server, photo):
    def wait_for(count):
        server.held.write_text("")
        deadline = time.monotonic() + 30
        while server.held.read_text() != str(count):
            assert time.monotonic() < deadline, f"{server.held.read_text()} are held"
            time.sleep(0.1)

    with browser.new_context() as context:
        (page := context.new_page()).goto(server.url)
        for data, label in (photo, "goldfish"), ((GALLERY / "rocket.jpg").read_bytes(), "rocket"):
            upload(page, data)
            expect(page.get_by_text(f"Why “{label}”?")).to_be_visible()
        page.locator(".places button").first.click()
        image = page.get_by_alt_text(re.compile("Where .* shows")).get_attribute("src")
        wait_for(1)
        cookies = context.storage_state()
    wait_for(0)
    with browser.new_context(base_url=server.url, storage_state=cookies) as context:
        assert context.request.get(image).status == 404
