"""Each stated limit, with input that just fits and input that is just past it.

Those of archives, pixels, tokens, seats and a visitor's upload are beside their own tests.
"""

import os
from io import BytesIO
from zipfile import ZipFile

import numpy as np
import openpyxl
import pytest
from PIL import Image

import fvlc_core as fvlc
from fvlc_core.concepts.cav import read_examples
from fvlc_core.concepts.vocabulary import read_concepts
from fvlc_core.config import SETTINGS, Options
from fvlc_core.data import photos, tables
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.photos import ClassNames, Example, training_classes
from fvlc_core.evaluation.tcav import score_concept
from fvlc_core.models import exchange
from tests.conftest import GALLERY

MB = 2**20


def names(count):
    return [f"name {number}" for number in range(count)]


def photo_bytes(size, folder):
    (path := folder / "photo.jpg").write_bytes((GALLERY / "cat.jpg").read_bytes())
    os.truncate(path, size)
    fvlc.read_image(path)


def table_bytes(size, folder):
    (path := folder / "table.csv").write_bytes((b"a,%s\n" % (b"b" * 9997) * (size // 9999))[:size])
    tables.read_sheets(path)


def list_bytes(size, folder):
    (path := folder / "list.txt").write_text("fur\nclaws".ljust(size))
    read_concepts(path)


def class_names(count, _):
    ClassNames.of(names(count))


def class_folders(count, _):
    training_classes([Example(None, name, "train") for name in names(count)])


def concepts(count, _):
    read_concepts(names(count))


def labelled_concepts(count, _):
    ConceptLabels(names(count), ["cat"], np.ones((1, count)), by_class=True)


def example_photos(count, folder):
    for number in range(count):
        Image.new("L", (number + 1, 1)).save(folder / f"{number}.png")
    read_examples(folder)


def tcav_runs(count, _):
    rows = np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32)
    score_concept(rows[:10], rows[10:], {"cat": rows}, count)


def edits(count, _):
    editor = fvlc.mend("shortcut")
    card = editor.original.card
    for weight in range(count):
        editor = editor.set_weight(card.classes[0], card.concepts[0], weight)


@pytest.mark.parametrize(
    ("attempt", "fits", "past", "named"),
    [
        (photo_bytes, 100 * MB, 100 * MB + 1, "100 MB"),
        (table_bytes, 50 * MB, 50 * MB + 1, "50 MB"),
        (list_bytes, 5 * MB, 5 * MB + 1, "5 MB"),
        (class_names, 1000, 1001, "1,000"),
        (class_names, 2, 1, "2 to"),
        (class_folders, 1000, 1001, "1,000"),
        (class_folders, 2, 1, "two classes"),
        (concepts, 20_000, 20_001, "20,000"),
        (concepts, 2, 1, "2 to"),
        (labelled_concepts, 1000, 1001, "1,000"),
        (labelled_concepts, 2, 1, "2 to"),
        (example_photos, 500, 501, "500"),
        (example_photos, 5, 4, "5 to"),
        (tcav_runs, 500, 501, "500"),
        (tcav_runs, 2, 1, "2 to"),
        (edits, 50, 51, "50 edits"),
    ],
)
def test_a_limit_at_its_own_size(attempt, fits, past, named, tmp_path_factory):
    attempt(fits, tmp_path_factory.mktemp("fits"))
    with pytest.raises(fvlc.FvlcError, match=named):
        attempt(past, tmp_path_factory.mktemp("past"))


def workbook(folder, last_cell="C4"):
    book = openpyxl.Workbook()
    book.active["A1"], book.active[last_cell] = "image", "x"
    book.save(folder / "table.xlsx")
    return folder / "table.xlsx"


def test_limits_that_are_too_large_to_meet_are_lowered(tmp_path, monkeypatch, fresh_home):
    def holds(limits, name, size, attempt, unit=1):
        change = monkeypatch.setitem if isinstance(limits, dict) else monkeypatch.setattr
        change(limits, name, size / unit)
        attempt()
        change(limits, name, (size - 1) / unit)
        with pytest.raises(fvlc.FvlcError, match="limit"):
            attempt()
        change(limits, name, 1e9)

    (ragged := tmp_path / "table.csv").write_text("a\nb\nc,d,e\nf\n")
    for table in (ragged, book := workbook(tmp_path)):
        holds(tables, "MAX_CELLS", 12, lambda table=table: tables.read_sheets(table))
    unpacked = sum(member.file_size for member in ZipFile(book).infolist())
    holds(tables, "MAX_UNPACKED_MEGABYTES", unpacked, lambda: tables.read_sheets(book), MB)
    holds(photos, "MAX_FILES", 2, lambda: photos.files_under(tmp_path))
    data = exchange.export_model("shortcut")
    for member in ZipFile(BytesIO(data)).infolist():
        limits, name = exchange.MAX_MEGABYTES, member.filename
        holds(limits, name, member.file_size, lambda: exchange.import_model(BytesIO(data), "m"), MB)


def test_a_stray_cell_in_a_far_corner_is_named(tmp_path):
    with pytest.raises(fvlc.FvlcError, match="If a stray one"):
        tables.read_sheets(workbook(tmp_path, "XFD1048576"))


@pytest.mark.parametrize("setting", [s for s in SETTINGS if s.high], ids=lambda s: s.name)
def test_a_settings_range(setting):
    step = 1 if isinstance(setting.default, int) else 1e-6
    for end, past in ((setting.low, setting.low - step), (setting.high, setting.high + step)):
        assert getattr(Options.of(**{setting.name: end}), setting.name) == end
        with pytest.raises(fvlc.FvlcError, match=setting.name):
            Options.of(**{setting.name: past})
