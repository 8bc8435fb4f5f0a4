"""Page switches, and the controls that need no encoding. Each is a median, after a first use."""

from collections import defaultdict
from statistics import median

from benchmarks.stopwatch import Stopwatch, owners_page

PAGES = ("Stability", "Intervene", "Train", "Models", "Concepts", "Learn", "Explain")
DRAG = """input => {
  const start = performance.now();
  input.value = input.valueAsNumber - 0.5;
  input.dispatchEvent(new Event("input"));
  input.getBoundingClientRect();
  return (performance.now() - start) / 1000;
}"""


def time_controls() -> dict[str, float]:
    times = defaultdict(list)
    with owners_page("--no-worker") as watch:
        for _ in range(4):
            for name, time in _round(watch).items():
                times[name].append(time)
    return {name: median(later) for name, (_, *later) in times.items()}


def _round(watch: Stopwatch) -> dict[str, float]:
    times = {f"To {title}": watch.go_to(title) for title in PAGES}
    times["Explain: ranking"] = watch.click("Activation", "Contribution")
    times["Explain: variant"] = watch.click("Base", "FVLC+")
    times["Explain: model"] = watch.pick("Model", "Model: cifar100", "Model: everyday")
    watch.go_to("Stability")
    for panel in (
        "Rank changes",
        "Strength sweep",
        "Four properties",
        "The paper's figure",
        "Top concepts",
    ):
        times[f"Stability: {panel.lower()}"] = watch.click(panel)
    watch.go_to("Intervene")
    times["Intervene: a slider's step"] = watch.page.locator(".slider input").first.evaluate(DRAG)
    times["Intervene: smallest change"] = watch.click("Show me")
    watch.go_to("Models")
    times["Models: compare methods"] = watch.click("Compare methods")
    times["Models: mend"] = watch.click("Mend")
    times["Models: prune"], times["Models: undo"] = watch.click("Prune"), watch.click("Undo")
    times["Models: card"] = watch.click("Card")
    watch.go_to("Concepts")
    times["Concepts: TCAV"] = watch.click("Test with TCAV")
    watch.click("Look at a concept")
    times["Concepts: concept"] = watch.pick("Pick a concept", "whiskers", "feathers")
    watch.go_to("Learn")
    lessons = watch.page.locator(".st-key-lesson button")
    times["Learn: lesson"] = median(watch.time(lessons.nth(n).click) for n in (1, 2, 3, 4, 5, 0))
    watch.go_to("Explain")
    return times
