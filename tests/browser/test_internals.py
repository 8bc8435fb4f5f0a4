"""Each use of Streamlit's internals, on a bare app. After an upgrade, these fail first."""

import subprocess
import sys
import time
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.chromium import free_port, listens
from tests.wifi import Wifi

APP = """
import sys, time
from contextlib import asynccontextmanager
import streamlit as st
from PIL import Image
from starlette.responses import JSONResponse
from starlette.routing import Route
from streamlit import net_util
from fvlc_dashboard.components import mounting
from fvlc_dashboard.server import internals

def first():
    visitor = internals.visitor_id()
    cookie = internals.cookies_of(visitor).get("flavour")
    st.text(f"visitor={visitor} connected={internals.is_connected(visitor)} cookie={cookie}")
    if "slow" in st.query_params:
        for number in range(100):
            st.text(f"Line {number}")
            time.sleep(0.005)
    st.image(Image.new("RGB", (8, 8)))
    st.download_button("Later", lambda: "made at a click")
    if file := st.file_uploader("File"):
        manager = st.runtime.get_instance().uploaded_file_mgr
        before = len(manager.get_files(visitor, [file.file_id]))
        internals.forget_uploads()
        st.text(f"held {before}, then {len(manager.get_files(visitor, [file.file_id]))}")
    if st.button("Count"):
        st.query_params["count"] = int(st.query_params.get("count", 0)) + 1
    script = "import('/scripts/streamlit.js').then(module => window.inner = module)"
    st.html(f"<script>{script}</script>", unsafe_allow_javascript=True)

async def gone(request):
    if visitor := request.query_params.get("close"):
        internals.close_session(visitor)
    return JSONResponse(internals.disconnected_visitors())

async def addresses(request):
    return JSONResponse([net_util.get_external_ip(), net_util.get_internal_ip()])

@asynccontextmanager
async def lifespan(app):
    internals.sign_media(lambda path, visitor: f"{path}?for={visitor}")
    yield

internals.ask_no_other_host()
internals.send_in_batches(0.04)
routes = [Route("/gone", gone), Route("/addresses", addresses), mounting.ROUTE]
config = {"server.address": "127.0.0.1", "server.port": int(sys.argv[1]), "server.headless": True}
config |= {"browser.gatherUsageStats": False, "server.fileWatcherType": "none"}
st.App(first, lifespan=lifespan, routes=routes).run(config=config)
"""


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    (script := tmp_path_factory.mktemp("bare") / "app.py").write_text(APP)
    with subprocess.Popen([sys.executable, script, str(port := free_port())]) as server:
        try:
            while not listens(port):
                assert server.poll() is None
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def visit(page, url):
    """Gives the visitor's id."""
    page.goto(url)
    page.wait_for_function("window.inner")
    return page.get_by_text("visitor=").inner_text().split()[0].removeprefix("visitor=")


def test_a_visitor_has_an_id_a_connection_and_cookies(page, url):
    page.context.add_cookies([{"name": "flavour", "value": "lemon", "url": url}])
    assert len(visit(page, url)) > 8
    expect(page.get_by_text("connected=True cookie=lemon")).to_be_visible()


def test_one_who_has_left_is_listed_until_their_session_is_closed(page, url):
    visitor = visit(page, url)
    assert visitor not in page.request.get(f"{url}/gone").json()
    page.goto("about:blank")
    while visitor not in page.request.get(f"{url}/gone").json():
        time.sleep(0.1)
    assert visitor not in page.request.get(f"{url}/gone?close={visitor}").json()


def test_uploads_are_forgotten(page, url):
    visit(page, url)
    page.locator("input[type=file]").set_input_files(__file__)
    expect(page.get_by_text("held 1, then 0")).to_be_visible()


def test_images_and_downloads_are_signed_for_their_visitor(page, url):
    visitor = visit(page, url)
    assert page.get_by_test_id("stImage").locator("img").get_attribute("src").endswith(visitor)
    with page.expect_download() as download:
        page.get_by_role("button", name="Later").click()
    assert download.value.url.endswith(f"?for={visitor}")


def test_elements_come_in_batches(page, url):
    page.add_init_script(
        """window.times = [];
        const Socket = WebSocket;
        WebSocket = class extends Socket {
          constructor(...given) {
            super(...given);
            this.addEventListener("message", event => times.push(event.timeStamp));
          }
        };"""
    )
    page.goto(f"{url}/?slow=1")
    expect(page.get_by_text("Line 99")).to_be_attached()
    assert page.evaluate("times.filter((time, n) => time - times[n - 1] > 4).length") < 50


def test_this_machines_address_is_not_looked_up(page, url):
    assert page.request.get(f"{url}/addresses").json() == [None, None]


def test_the_browser_hears_of_a_drop_shows_no_dialog_and_reconnects(page, url):
    with closing(Wifi(url)) as wifi:
        visit(page, wifi.url)
        page.evaluate("() => { window.heard = []; inner.onConnection(is => heard.push(is)); }")
        with wifi.down():
            page.wait_for_function("heard.includes(false) && !inner.isConnected()")
            page.wait_for_timeout(6000)
            assert not page.get_by_role("dialog").count()
        page.wait_for_function("heard.at(-1)", timeout=10_000)


def test_a_new_address_adds_no_step_and_a_double_click_counts_once(page, url):
    visit(page, url)
    steps = page.evaluate("history.length")
    page.get_by_role("button", name="Count").dblclick(delay=300)
    page.wait_for_timeout(1000)
    assert page.url.endswith("?count=1") and page.evaluate("history.length") == steps


def test_the_page_has_a_background_and_blocks(page, url):
    visit(page, url)
    assert page.evaluate("inner.background()").startswith("rgb(")
    assert page.get_by_text("visitor=").evaluate("text => inner.blockOf(text) !== null")


def test_a_part_that_fails_to_load_reloads_the_page(page, url):
    first = visit(page, url)
    with page.expect_event("load"):
        page.evaluate("dispatchEvent(new Event('vite:preloadError'))")
    expect(page.get_by_text("visitor=")).not_to_contain_text(first)
