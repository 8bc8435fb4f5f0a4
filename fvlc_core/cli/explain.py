"""`fvlc explain`."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from fvlc_core.cli.output import print_csv, print_json, print_table
from fvlc_core.data.photos import files_under
from fvlc_core.errors import FvlcError, ImageError, NotAPhotoError
from fvlc_core.evaluation.tables import printable
from fvlc_core.models.explanation import Explanation
from fvlc_core.models.model import BATCH, Model, load
from fvlc_core.progress import in_batches

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reason:
    concept: str
    activation: float
    contribution: float


@dataclass(frozen=True)
class Answer:
    image: str
    label: str
    probability: float
    fits: bool
    classes: dict[str, float]
    concepts: list[Reason]
    residual: float | None  # What CEM or PCBM-h adds that no concept explains.

    @classmethod
    def of(cls, path: Path, result: Explanation, top: int) -> "Answer":
        names, contributions = result.bottleneck.concepts, result.contributions
        reasons = [
            Reason(names[i], float(result.activations[i]), float(contributions[i]))
            for i in result.ranked(top)
        ]
        classes = result.top_classes()
        answer = result.label, classes[result.label], result.fits
        return cls(str(path), *answer, classes, reasons, result.residual)


def run(
    images: Sequence[str], model: str, variant: str | None, top: int, format: str, device: str
) -> None:
    if top < 1:
        raise FvlcError("--top must be 1 or more.")
    named = [Path(image) for image in images]
    paths = [
        path for given in named for path in (files_under(given) if given.is_dir() else [given])
    ]
    loaded, answers, failures = load(model, variant, device), [], []
    if loaded.card.caution:
        log.warning("%s", printable(loaded.card.caution))
    for path, result in _explain(loaded, paths):
        if isinstance(result, Explanation):
            answers.append(Answer.of(path, result, top))
        elif isinstance(result, NotAPhotoError) and path not in named:
            log.warning("Skipped: %s", result)
        else:
            failures.append(str(result))
    if answers:
        PRINTERS[format](answers)
    if failures or not answers:
        raise FvlcError("\nfvlc: ".join(failures) or f"There are no photos in {', '.join(images)}.")


def _explain(
    model: Model, paths: Sequence[Path]
) -> Iterator[tuple[Path, Explanation | ImageError]]:
    for batch in in_batches(paths, BATCH, "Explaining", "photo"):
        decoded = model.encoder.preprocessing.read_each(batch)
        readable = [pixels for pixels in decoded if not isinstance(pixels, ImageError)]
        results = iter(model.explain_pixels(readable) if readable else [])
        for path, pixels in zip(batch, decoded, strict=True):
            yield path, pixels if isinstance(pixels, ImageError) else next(results)


def _as_table(answers: Sequence[Answer]) -> None:
    rows = (
        [
            answer.image,
            answer.label if answer.fits else f"{answer.label} (no class fits well)",
            f"{answer.probability:.0%}",
            ", ".join(f"{reason.concept} {reason.contribution:+.1f}" for reason in answer.concepts)
            + (f"; by no concept {answer.residual:+.1f}" if answer.residual is not None else ""),
        ]
        for answer in answers
    )
    print_table(["Photo", "Answer", "Probability", "Concepts and their contributions"], rows)


def _as_csv(answers: Sequence[Answer]) -> None:
    most = max(len(answer.concepts) for answer in answers)
    headings = ["image", "label", "probability", "fits"]
    bypassed = answers[0].residual is not None
    headings += ["residual"] * bypassed
    headings += [
        f"{part}_{rank + 1}" for rank in range(most) for part in ("concept", "contribution")
    ]
    rows = []
    for answer in answers:
        reasons = [
            cell for reason in answer.concepts for cell in (reason.concept, reason.contribution)
        ]
        row: list[object] = [answer.image, answer.label, answer.probability, answer.fits]
        row += [answer.residual] * bypassed + reasons
        rows.append(row + [""] * (len(headings) - len(row)))
    print_csv(headings, rows)


PRINTERS: dict[str, Callable[[Sequence[Answer]], None]] = {
    "table": _as_table,
    "csv": _as_csv,
    "json": lambda answers: print_json([asdict(answer) for answer in answers]),
}
