"""What a visitor waits for, from the action to the result, with Chromium on the same cores."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from tests.browser import chromium, serve

TEXT = "selector => document.querySelector(selector)?.textContent"
CHANGED = f"([selector, old]) => ![undefined, '', old].includes(({TEXT})(selector))"
DRAG = """input => {
  const start = performance.now();
  input.value = input.valueAsNumber - 0.5;
  input.dispatchEvent(new Event("input"));
  input.getBoundingClientRect();
  return (performance.now() - start) / 1000;
}"""


def time_start() -> float:
    with chromium() as browser:
        page, start = browser.new_page(), perf_counter()
        with serve() as url:
            page.goto(url)
            page.locator(".st-key-concepts .ytick").first.wait_for()
            return perf_counter() - start


def time_pages(photos: Sequence[bytes], albums: Sequence[Sequence[bytes]]) -> dict[str, float]:
    times: dict[str, list[float]] = defaultdict(list)
    with (
        serve(flags=["--no-worker"]) as url,
        chromium() as browser,
        TemporaryDirectory() as scratch,
    ):
        page = browser.new_page()

        @contextmanager
        def until_redrawn(work: str, selector: str) -> Iterator[None]:
            page.wait_for_timeout(1000)
            old, start = page.evaluate(TEXT, selector), perf_counter()
            yield
            page.wait_for_function(CHANGED, arg=[selector, old])
            times[work].append(perf_counter() - start)

        page.goto(url)
        page.locator(".st-key-concepts .ytick").first.wait_for()
        for number, photo in enumerate(photos):
            (path := Path(scratch, f"{number}.jpg")).write_bytes(photo)
            with until_redrawn("Page: a 12 MP upload to its chart", ".st-key-concepts .barlayer"):
                page.locator("input[type=file]").first.set_input_files(path)
        for number in range(len(photos)):
            page.wait_for_timeout(1000)
            page.locator("input[type=file]").first.set_input_files(Path(scratch, f"{number}.jpg"))
            page.wait_for_timeout(1000)
            with until_redrawn("Page: a click on a concept to its map", ".st-key-heat table"):
                page.locator(".st-key-concepts .bars .point").first.click(force=True)
            page.get_by_role("button", name="Clear value").click()
        for ranking in ["Activation", "Contribution"] * 3:
            with until_redrawn("Page: another ranking, to its chart", ".st-key-concepts .barlayer"):
                page.get_by_text(ranking, exact=True).dispatch_event("click")
        for link in [1, 2, 4, 0, 1, 2, 4, 0, 1]:
            with until_redrawn("Page: a switch, to its headline", ".lead h1"):
                page.get_by_test_id("stTopNavLink").nth(link).click()
        for _ in range(7):
            with until_redrawn(
                "Page: a new strength to its figures", "[data-testid=stMetricValue]"
            ):
                page.get_by_role("slider").press("ArrowLeft")
        for kind in ("Synonyms", "Attack on pixels"):
            page.get_by_role("combobox", name="Perturbation").click()
            page.keyboard.type(kind)
            with until_redrawn(f"Page: {kind.lower()}", "[data-testid=stMetricValue]"):
                page.get_by_role("option", name=kind).click()
        page.get_by_test_id("stTopNavLink").nth(2).click()
        times["Page: a slider's step"] = [
            page.locator(".slider input").first.evaluate(DRAG) for _ in range(9)
        ]
        start = perf_counter()
        with page.expect_download() as download:
            page.get_by_role("link", name="Download a report").click()
        download.value.path()
        times["Page: a report"] = [perf_counter() - start]
        for album in albums:
            files = [Path(scratch, f"{len(album)}-{n}.jpg") for n in range(len(album))]
            for file, photo in zip(files, album, strict=True):
                file.write_bytes(photo)
            start = perf_counter()
            page.locator("input[type=file]").first.set_input_files(files)
            page.get_by_text(f"{len(album)} photos got").wait_for(timeout=300_000)
            times[f"Page: {len(album)} small photos to their table"] = [perf_counter() - start]
    return {work: median(samples) for work, samples in times.items()}
