"""What each command does. Slow modules are imported lazily, so that the quick ones stay quick."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import fvlc_core as fvlc
from fvlc_core.cli.output import print_answers, print_measurement, print_report, print_table
from fvlc_core.config import DEFAULT_ENCODER, LISTED, PLAIN_CLASSIFIER, Options
from fvlc_core.errors import FvlcError, NotAPhotoError
from fvlc_core.evaluation.tables import Answer, printable
from fvlc_core.models.registry import model_cards, name_of
from fvlc_core.storage import write_lock, write_whole
lazy from fvlc_core.concepts.cav import ConceptExamples
lazy from fvlc_core.data.concept_labels import ConceptLabels
lazy from fvlc_core.data.datasets import log_report, without_unreadable
lazy from fvlc_core.data.photos import SPLITS, Dataset, files_under
lazy from fvlc_core.data.text import taken_from
lazy from fvlc_core.encoders.pretrained import is_published, load_encoder, weights_of
lazy from fvlc_core.evaluation.editing import Editor
lazy from fvlc_core.evaluation.report import check_free
lazy from fvlc_core.jobs.worker import work
lazy from fvlc_core.models.exchange import CAUTION, SUFFIX, export_model, import_model
lazy from fvlc_core.progress import track
lazy from fvlc_core.training.methods import options_for
lazy from fvlc_core.training.pipeline import (
    method_taking,
    read_training_set,
    shows_places,
    with_points,
)
lazy from fvlc_core.training.splits import Assignment, assign_splits, classes_of, splits_of
lazy from fvlc_core.training.supervision import ask_sources, read_supervision, suggest

CONCEPT_FLAGS = ("concepts", "concept_labels", "llm_url", "llm_model", "conceptnet")

log = logging.getLogger(__name__)


def serve(**settings: Any) -> None:
    # By name, since the core knows no dashboard.
    import_module("fvlc_dashboard.server.serve").run(**settings)


def explain(
    images: Sequence[str], model: str, variant: str | None, top: int, format: str, device: str
) -> None:
    """A photo that cannot be read is reported at the end, and costs no other its answer."""

    if top < 1:
        raise FvlcError("--top must be 1 or more.")
    named = [Path(image) for image in images]
    paths = [file for path in named for file in (files_under(path) if path.is_dir() else [path])]
    loaded = fvlc.load(model, variant, device)
    if loaded.card.caution:
        log.warning("%s", printable(loaded.card.caution))

    answers, failures = [], []
    results = loaded.explain_each(paths)
    for result, path in zip(results, track(paths, "Explaining", "photo"), strict=True):
        if not isinstance(result, FvlcError):
            answers.append(Answer.of(str(path), result, top))
        elif isinstance(result, NotAPhotoError) and path not in named:
            log.warning("Skipped: %s", printable(str(result)))
        else:
            failures.append(printable(str(result)))
    if answers:
        print_answers(answers, format)
    if failures or not answers:
        raise FvlcError("\nfvlc: ".join(failures) or f"There are no photos in {', '.join(images)}.")


def train(out: str | None, overwrite: bool, check: bool, **settings: Any) -> None:
    if check:
        _check(**settings)
        return
    logging.getLogger("fvlc_core").setLevel(logging.INFO)
    model = fvlc.train(out=out, overwrite=overwrite, **settings)
    for measurement in model.card.results:
        if measurement.key != "trade-off":  # That one is the Models page's chart.
            print_measurement(measurement)
    _print_saved(str(out))


def _check(
    data: str | None,
    classes: list[str] | None,
    demo: bool,
    unlabelled: str | None,
    method: str | None,
    points: str | None,
    **settings: Any,
) -> None:
    """The pipeline's stages that come before the fit, and a table of what each found."""

    sources = {flag: settings.pop(flag) for flag in CONCEPT_FLAGS}
    choices = taken_from(settings)
    given = read_training_set(data, classes, demo, choices, unlabelled)
    default = method_taking(settings) if shows_places(given) else "label-free"
    options = options_for(method or default, **settings)
    with_points(given, points, options, choices)
    concepts = read_supervision(given, options, choices, **sources)
    assignment = _check_photos(given, options) if isinstance(given, Dataset) else None
    print()
    if isinstance(concepts, ConceptLabels):
        print_table(["Concept", "Present", "Absent", "Unknown"], concepts.tally())
    elif isinstance(concepts, ConceptExamples):
        counts = ([name, str(len(photos))] for name, photos in concepts.positives.items())
        print_table(["Concept", "Examples"], counts)
    else:
        encoder = load_encoder(options.encoder, options.device)
        asked = ask_sources(concepts, classes_of(given))
        splits = assignment.splits(encoder) if assignment else splits_of(given, encoder, options)
        verdicts = (
            [c.text, ", ".join(c.classes), "yes" if c.kept else "no", c.filter, c.reason]
            for c in suggest(splits, asked, concepts.built_in, options)
        )
        print_table(["Concept", "For", "Kept", "Filter", "Why"], verdicts)


def _check_photos(dataset: Dataset, options: Options) -> Assignment:
    """They are decoded and split, but not encoded."""

    log_report(dataset := without_unreadable(dataset))
    classes_of(dataset)  # Stops on a wrong layout.
    assignment = assign_splits(dataset.examples, options)
    for notice in assignment.notices:
        log.warning("%s", notice)
    rows = ([name, *map(str, counts)] for name, counts in assignment.counts().items())
    print_table(["Class", *map(str.capitalize, SPLITS)], rows)
    return assignment


def measure(how: str, format: str, out: str | None, overwrite: bool, **settings: Any) -> None:

    if out:
        check_free(Path(out).expanduser(), overwrite)
    report = getattr(fvlc, how)(**settings)
    if out:
        report.save(out, overwrite)
    print_report(report, format)


def reproduce(format: str, **settings: Any) -> None:
    print_report(fvlc.reproduce(**settings), format)


def tcav(format: str, **settings: Any) -> None:
    print_report(fvlc.tcav(**settings), format)


def compare_methods(format: str, **settings: Any) -> None:
    print_report(fvlc.compare_methods(**settings), format)


def mend(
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
    editor = fvlc.mend(model, photos, **choices)
    for flag, *words in edits:
        editor = _edited(editor, flag, words)
    if weights is not None:
        rows = ([name, f"{weight:+.3f}"] for name, weight in editor.weights(weights).items())
        print_table(["Concept", "Weight"], rows)
    if edits and (editor.validation or not out):
        _print_preview(editor)
    if out:
        editor.save(out, overwrite)
        _print_saved(out)


def _edited(editor: Editor, flag: str, words: Sequence[str]) -> Editor:
    if flag == "--fine-tune":
        return editor.fine_tune()
    label, concept, *weight = words
    if not weight:
        return editor.prune(label, concept, normalize=flag == "--prune-normalize")
    try:
        return editor.set_weight(label, concept, float(weight[0]))
    except ValueError:
        raise FvlcError(f"A weight is a number, not {weight[0]!r}.") from None


def _print_preview(editor: Editor) -> None:
    preview = editor.preview()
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


def _print_saved(out: str) -> None:
    print(f"Saved in {out}, and listed as {name_of(Path(out).expanduser())!r}.")


def models() -> None:
    rows = (
        [name, str(len(c.classes)), str(len(c.concepts)), ", ".join(c.variants), c.description]
        for name, c in model_cards().items()
    )
    print_table(["Model", "Classes", "Concepts", "Variants", "About"], rows)


def export(model: str, out: str | None) -> None:

    exported = export_model(model)
    name = Path(model.removeprefix(LISTED)).resolve().name
    file = Path(out or f"{name}{SUFFIX}").expanduser()
    with write_lock():
        if file.exists():
            raise FvlcError(f"{file} is already there. Choose another with --out.")
        write_whole(file, exported)
    print(f"Saved as {file}. {CAUTION}")


def import_(file: str) -> None:

    with Path(file).expanduser().open("rb") as opened:
        print(f"Listed as {import_model(opened, file)!r}.")


def worker(device: str) -> None:

    work(device, announce=True)


def download(encoders: Sequence[str]) -> None:
    """Each is loaded and reads a text, which fetches whatever else it needs, as its tokenizer."""

    used = {PLAIN_CLASSIFIER, *(card.encoder for card in model_cards().values())}
    names = list(encoders) or sorted(filter(is_published, used))
    for name in names:
        encoder = load_encoder(name, "cpu")
        if encoder.reads_text:
            encoder.text.encode(["a photo"])
        elif DEFAULT_ENCODER not in names:
            names.append(DEFAULT_ENCODER)  # Its teacher.
        place = f" in {weights_of(name)}" if is_published(encoder.name) else "."
        print(f"{name} is ready{place}")


COMMANDS: dict[str, Callable[..., None]] = {
    "serve": serve,
    "explain": explain,
    "train": train,
    "evaluate": partial(measure, "evaluate"),
    "audit": partial(measure, "audit"),
    "reproduce": reproduce,
    "tcav": tcav,
    "compare-methods": compare_methods,
    "mend": mend,
    "models": models,
    "export": export,
    "import": import_,
    "worker": worker,
    "download": download,
}
