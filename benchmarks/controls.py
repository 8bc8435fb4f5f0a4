"""Page switches, and the controls that need no encoding. Each is a median, after a first use."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median

import numpy as np

from benchmarks.stopwatch import Stopwatch, owners_page

PANELS = ("Top concepts", "Rank changes", "Strength sweep", "Four properties", "The paper's figure")
DRAG = """input => {
  const start = performance.now();
  input.value = input.valueAsNumber - 0.5;
  input.dispatchEvent(new Event("input"));
  input.getBoundingClientRect();
  return (performance.now() - start) / 1000;
}"""


def time_controls() -> dict[str, list[float]]:
    """For each, the seconds until the page is drawn, and the server's processor time."""
    times = defaultdict(list)
    with owners_page("--no-worker") as watch:
        for _ in range(4):
            for name, time in _round(watch):
                times[name].append((time, median(watch.server_seconds or [0])))
                watch.server_seconds.clear()
    return {name: np.median(rounds[1:], axis=0).tolist() for name, rounds in times.items()}


def _round(watch: Stopwatch) -> Iterator[tuple[str, float]]:
    yield "Explain: ranking", watch.click("Activation", "Contribution")
    yield "Explain: variant", watch.click("Base", "FVLC+")
    yield "Explain: model", watch.pick("Model", "Model: cifar100", "Model: everyday")
    yield "To Stability", watch.go_to("Stability")
    for panel in reversed(PANELS):
        yield f"Stability: {panel.lower()}", watch.click(panel)
    yield "To Intervene", watch.go_to("Intervene")
    yield "Intervene: a slider's step", watch.page.locator(".slider input").first.evaluate(DRAG)
    yield "Intervene: smallest change", watch.click("Show me")
    yield "To Train", watch.go_to("Train")
    yield "To Models", watch.go_to("Models")
    for button in ("Compare methods", "Mend", "Remove it", "Undo", "Card"):
        yield f"Models: {button.lower()}", watch.click(button)
    yield "To Concepts", watch.go_to("Concepts")
    yield "Concepts: view", watch.click("Test with TCAV", "Look at a concept")
    yield "Concepts: concept", watch.pick("Pick a concept", "whiskers", "feathers")
    yield "To Learn", watch.go_to("Learn")
    lessons = watch.page.locator("[class*=st-key-lesson--] button")
    yield "Learn: lesson", median(watch.time(lessons.nth(n).click) for n in (1, 2, 3, 4, 5, 0))
    yield "To Explain", watch.go_to("Explain")
