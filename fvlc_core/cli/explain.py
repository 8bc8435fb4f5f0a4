"""`fvlc explain`."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from fvlc_core.cli.output import print_json, print_table
from fvlc_core.data.photos import files_under
from fvlc_core.errors import FvlcError, NotAPhotoError
from fvlc_core.evaluation.tables import Answer, answers_csv, inert_path, printable
from fvlc_core.models.explanation import Explanation
from fvlc_core.models.model import load
from fvlc_core.progress import track

log = logging.getLogger(__name__)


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
    results = loaded.explain_each(paths)
    for result, path in zip(results, track(paths, "Explaining", "photo"), strict=True):
        if isinstance(result, Explanation):
            answers.append(Answer.of(str(path), result, top))
        elif isinstance(result, NotAPhotoError) and path not in named:
            log.warning("Skipped: %s", printable(str(result)))
        else:
            failures.append(printable(str(result)))
    if answers:
        PRINTERS[format](answers)
    if failures or not answers:
        raise FvlcError("\nfvlc: ".join(failures) or f"There are no photos in {', '.join(images)}.")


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
    inert = [replace(answer, image=inert_path(answer.image)) for answer in answers]
    print(answers_csv(inert), end="")


PRINTERS: dict[str, Callable[[Sequence[Answer]], None]] = {
    "table": _as_table,
    "csv": _as_csv,
    "json": lambda answers: print_json([asdict(answer) for answer in answers]),
}
