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


def time_pages(photos: Sequence[bytes]) -> dict[str, float]:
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
                page.locator("input[type=file]").set_input_files(path)
        for number in range(len(photos)):
            page.locator("input[type=file]").set_input_files(Path(scratch, f"{number}.jpg"))
            with until_redrawn("Page: a click on a concept to its map", ".st-key-heat table"):
                page.locator(".st-key-concepts .bars .point").first.click(force=True)
            page.get_by_role("button", name="Clear value").click()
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
    return {work: median(samples) for work, samples in times.items()}
