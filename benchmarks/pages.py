"""Each feature on its page. A single photo has 1.2 megapixels in the small input, or else 12."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from subprocess import DEVNULL
from time import perf_counter

from playwright.sync_api import Locator

from benchmarks.inputs import LARGE, TWELVE_MEGAPIXELS, Inputs, new_phone_photo
from benchmarks.stopwatch import Stopwatch, owners_page
from tests.chromium import chromium, serve

type Timing = tuple[str, float]


def time_start() -> float:
    with chromium() as browser:
        page, start = browser.new_page(), perf_counter()
        with serve(stdout=DEVNULL, stderr=DEVNULL) as url:
            page.goto(url)
            page.wait_for_function("document.querySelector('.st-key-concepts .ytick')")
            return perf_counter() - start


def time_pages(inputs: Inputs) -> Iterator[tuple[str, float, int]]:
    """Each feature's seconds, and its number of photos."""
    width, height = (round(side * (inputs.count / LARGE) ** 0.5) for side in TWELVE_MEGAPIXELS)
    photos = [inputs.folder / f"phone-{number}.jpg" for number in range(5)]
    for path in photos:
        path.write_bytes(new_phone_photo((width, height)))
    album, examples = inputs.photos[: inputs.count * 2 // 5], sorted(inputs.examples.iterdir())
    with owners_page() as watch:
        yield from ((name, time, 1) for name, time in _one_photo(watch, photos))
        time = _upload(watch, album, f"{len(album)} photos got")
        yield "Explain, as a table", time, len(album)
        watch.click("Close the table")
        for name, time in (*_tcav(watch, examples), *_training(watch, inputs)):
            yield name, time, inputs.count


def _upload(watch: Stopwatch, files: Sequence[Path], until: Locator | str | None = None) -> float:
    uploader = watch.page.locator("input[type=file]").first
    shown = watch.page.get_by_text(until) if isinstance(until, str) else until
    return watch.time(partial(uploader.set_input_files, files), shown)


def _one_photo(watch: Stopwatch, photos: Sequence[Path]) -> Iterator[Timing]:
    page, uploads, maps = watch.page, [], []
    for photo in photos:
        uploads.append(_upload(watch, [photo]))
        bar = page.locator(".st-key-concepts .bars .point").first
        maps.append(watch.time(partial(bar.click, force=True)))
    yield "Explain", median(uploads)
    yield "Heat map", median(maps)
    watch.go_to("Stability")
    yield "Perturb", watch.pick("Perturbation", "Blur", "Shift", "Contrast", "Zoom", "Shear")
    yield "Synonyms", watch.pick("Perturbation", "Synonyms")
    yield "Pixel attack", watch.pick("Perturbation", "Attack on pixels")
    watch.pick("Perturbation", "Noise")
    yield "Report", _download(watch, "Download a report")
    watch.go_to("Explain")


def _tcav(watch: Stopwatch, examples: Sequence[Path]) -> Iterator[Timing]:
    watch.go_to("Concepts")
    watch.click("Test with TCAV", "Your own")
    yield "TCAV", _upload(watch, examples, "Measured at")


def _training(watch: Stopwatch, inputs: Inputs) -> Iterator[Timing]:
    page = watch.page
    button = page.locator(".st-key-train button:enabled")

    def trained(name: str) -> float:
        page.get_by_label("Name", exact=True).fill(name)
        page.keyboard.press("Enter")
        page.wait_for_timeout(1000)
        return watch.time(button.click, page.get_by_text(f"“{name}” is ready"))

    watch.go_to("Train")
    yield "A zip to its concepts", _upload(watch, [inputs.folder / "photos.zip"], button)
    yield "Train", trained("first")
    watch.time(page.get_by_text("New run", exact=True).click, button)
    yield "Train again", trained("again")
    page.get_by_text("New run", exact=True).click()
    page.get_by_text("Class names", exact=True).click()
    page.get_by_label("Class names, with commas").fill(", ".join(inputs.names))
    proposing = watch.time(partial(page.keyboard.press, "Enter"), button)
    yield "Train from names", proposing + trained("names")
    watch.go_to("Models")
    watch.pick("Model", "Model: first")
    watch.click("Mend")
    yield "Prune", watch.click("Remove it")
    watch.click("Card")
    yield "Export", _download(watch, "Export", exported := inputs.folder / "copy.fvlc")
    watch.click("Import")
    yield "Import", _upload(watch, [exported], "“copy” is right")


def _download(watch: Stopwatch, words: str, to: Path | None = None) -> float:
    start = perf_counter()
    with watch.page.expect_download() as download:
        watch.page.get_by_text(words, exact=True).first.click()
    download.value.save_as(to) if to else download.value.path()
    return perf_counter() - start
