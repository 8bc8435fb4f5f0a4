"""`fvlc mend`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fvlc_core.cli.output import print_table
from fvlc_core.errors import FvlcError
from fvlc_core.evaluation.editing import Editor, mend
from fvlc_core.models.registry import name_of


def run(
    model: str,
    photos: str | None,
    edits: Sequence[Sequence[str]],
    weights: str | None,
    out: str | None,
    overwrite: bool,
    **choices: Any,
) -> None:
    if not edits and (out or weights is None):
        raise FvlcError("Give an edit, such as --prune CLASS CONCEPT, or --weights CLASS.")
    mending = mend(model, photos, **choices)
    for flag, *words in edits:
        mending = _edited(mending, flag, words)
    if weights is not None:
        rows = ([name, f"{weight:+.3f}"] for name, weight in mending.weights(weights).items())
        print_table(["Concept", "Weight"], rows)
    if edits and (mending.validation or not out):
        _print_preview(mending)
    if out:
        mending.save(out, overwrite)
        print(f"Saved in {out}, and listed as {name_of(Path(out).expanduser())!r}.")


def _edited(mending: Editor, flag: str, words: Sequence[str]) -> Editor:
    if flag == "--fine-tune":
        return mending.fine_tune()
    label, concept, *weight = words
    if not weight:
        return mending.prune(label, concept, normalize=flag == "--prune-normalize")
    try:
        return mending.set_weight(label, concept, float(weight[0]))
    except ValueError:
        raise FvlcError(f"A weight is a number, not {weight[0]!r}.") from None


def _print_preview(mending: Editor) -> None:
    preview = mending.preview()
    rows = [
        [effect, str(c.photo.path) if c.photo.path.is_file() else "", c.label, c.before, c.after]
        for effect, changed in {"fixed": preview.fixed, "broken": preview.broken}.items()
        for c in changed
    ]
    if rows:
        print_table(["Effect", "Photo", "Class", "Before", "After"], rows)
    print(
        f"Of {preview.count:,} photos, {len(preview.fixed):,} are fixed and "
        f"{len(preview.broken):,} broken: {preview.accuracy_before:.1%} right before, and "
        f"{preview.accuracy_after:.1%} after."
    )
