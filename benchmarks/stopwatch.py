"""Timing in Chromium, on the same cores: from a visitor's action until the page stops changing."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median
from subprocess import DEVNULL

import psutil
from playwright.sync_api import Locator, Page

from tests.chromium import TOKEN, chromium, serve

WATCH = """
const changed = () => (window.changedAt = performance.now());
for (const kind of ["click", "keydown", "change"])
  addEventListener(kind, event => (window.actedAt = event.timeStamp), true);
new MutationObserver(changes => {
  const inMain = ({target}) => (target.parentElement ?? document.body).closest(".stMain");
  if (changes.some(change => change.attributeName || inMain(change))) changed();
}).observe(document, {
  subtree: true, childList: true, characterData: true, attributeFilter: ["data-test-script-state"],
});
"""
STILL = """() => changedAt > (window.actedAt ?? 0) && performance.now() - changedAt > 500
  && document.querySelector("[data-test-script-state=notRunning]")"""


class Stopwatch:
    def __init__(self, page: Page) -> None:
        self.page = page
        [self._server] = [p for p in psutil.Process().children() if "serve" in p.cmdline()]
        self.server_seconds: list[float] = []  # Its processor time, for each action.

    def time(self, act: Callable[[], object], until: Locator | None = None) -> float:
        """From the last click or key of `act`."""
        before = sum(self._server.cpu_times()[:2])
        act()
        if until:
            until.first.wait_for()
        self.page.wait_for_function(STILL, polling=100)
        self.server_seconds.append(sum(self._server.cpu_times()[:2]) - before)
        return float(self.page.evaluate("changedAt - (window.actedAt ?? 0)")) / 1000

    def click(self, *words: str, until: Locator | None = None) -> float:
        """The median, for each of these in turn."""
        shown = (self.page.get_by_text(w, exact=True).filter(visible=True).last for w in words)
        return median(self.time(place.click, until) for place in shown)

    def go_to(self, title: str) -> float:
        return self.time(self.page.get_by_test_id("stTopNavLink").filter(has_text=title).click)

    def pick(self, label: str, *options: str) -> float:
        def choose(option: str) -> float:
            self.page.get_by_role("combobox", name=re.compile(label)).first.click()
            self.page.keyboard.press("ControlOrMeta+a")
            self.page.keyboard.type(option)
            self.page.wait_for_timeout(300)
            return self.time(self.page.get_by_role("option", name=option).first.click)

        return median(map(choose, options))


@contextmanager
def owners_page(*flags: str) -> Iterator[Stopwatch]:
    with serve(flags=flags, stdout=DEVNULL) as url, chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 1000})
        page.set_default_timeout(300_000)
        page.add_init_script(WATCH)
        (watch := Stopwatch(page)).time(
            lambda: page.goto(f"{url}/?token={TOKEN}"), page.locator(".ytick")
        )
        yield watch
