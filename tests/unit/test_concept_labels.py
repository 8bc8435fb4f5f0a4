"""Tables of concept labels as people save them, CUB's files, and folders of examples."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from openpyxl import Workbook

from fvlc_core import FvlcError
from fvlc_core.concepts.cav import read_examples
from fvlc_core.data.datasets import read_dataset
from fvlc_core.data.photos import Dataset, Example, Photo
from fvlc_core.training.supervision import read_concept_labels
from tests.conftest import SHARED, needs_samples

NAN = np.nan
CLASSES = ["017.Blue_Jay", "café cat", "007"]
DATA = Dataset(
    [
        Example(Photo(Path(label, f"{number}.jpg"), f"{label}{number}"), label, "train")
        for label in CLASSES
        for number in (1, 2)
    ]
)
CLEAN = "class,wings,fur\n017.Blue_Jay,1,0\ncafé cat,0,1\n007,0.5,\n"
WANTED = [[1, 0], [0, 1], [0.5, NAN]]


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example in DATA.examples:
        example.photo.path.parent.mkdir(exist_ok=True)
        example.photo.path.write_text(example.photo.digest)

    def read(content, name="concepts.csv", chosen=None):
        (path := tmp_path / name).write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return read_concept_labels(path, DATA, chosen)

    return read


def by_class(labels):
    return labels.of([], CLASSES)


def by_photo(labels):
    return labels.of([example.photo for example in DATA.examples], [])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-16"),
        "\ufeff" + CLEAN.replace("\n", "\r\n") + "\r\n,,\r\n",
        "sep=;\nSpecies;wings;fur\nblue jay;WAHR;FALSCH\nCafé Cat;nein;ja\n7;0,5;#N/A\n",
        "My table,,,\n,,,\n,class,wings,fur\n0,Blue-jay,Yes,no\n1,café_cat,N,Y\n2,'007,50%,?\n",
        "wings\tnotes\tlabel\tfur\tclass id\n1\tloud\tblue jay\t0\t1\n"
        "0\t\tcafé cat\t1\t2\n.5\tshy\t7\tNA\t3\n",
        "concept,blue jay,café cat,007\nwings,1,0,0.5\nfur,0,1,\n",
        CLEAN.replace("0.5", "\uff10.\uff15") + "Total,1.5,2\n",
        CLEAN + "dodo,1,1\n007,0.5,\nclass,wings,fur\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    labels = read(content)
    assert list(labels.concepts) == ["wings", "fur"]
    np.testing.assert_equal(by_class(labels), WANTED)


def test_a_workbook_may_spread_over_sheets(read, tmp_path):
    book = Workbook()
    book.active.append(["Read me first"])
    for title, cells in {"wings": [True, False, 0.5], "fur": [0, 1, None]}.items():
        sheet = book.create_sheet(title)
        for row in [("class", title), *zip(["Blue Jay", "café cat", 7], cells, strict=True)]:
            sheet.append(row)
    book.save(tmp_path / "book.xlsx")
    np.testing.assert_equal(by_class(read((tmp_path / "book.xlsx").read_bytes(), "b.xlsx")), WANTED)


def test_ticks_and_grades_are_read_and_reported(read):
    ticks = read("class,wings,fur\nblue jay,x,\ncafé cat,,X\n007,,\n")
    assert by_class(ticks).tolist() == [[1, 0], [0, 1], [0, 0]]
    grades = read("class,size,sign,id\nblue jay,1,-1,1\ncafé cat,2,1,2\n007,5,1,3\n")
    assert "not taken for concepts: 'id'" in grades.notices[1]
    assert by_class(grades).tolist() == [[0, 0], [0.25, 1], [1, 1]]
    assert "means absent" in ticks.notices[0] and "'size' (1 to 5)" in grades.notices[0]


@pytest.mark.parametrize(
    "content",
    [
        "image,wings,fur\n017.Blue_Jay/2.jpg,1,0\ncafé cat\\1.JPG,0,\n007/2,0,1\n",
        "File name,class,split,wings,fur\n2,blue jay,train,1,0\n1.jpg,café cat,train,0,\n2,7,,0,1",
    ],
)
def test_labels_by_photo_leave_the_other_photos_unknown(read, content):
    labels, unknown = read(content), [NAN, NAN]
    np.testing.assert_equal(by_photo(labels), [unknown, [1, 0], [0, NAN], unknown, unknown, [0, 1]])
    assert "unknown concepts: 3" in labels.notices[-1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("café cat", "cafe kat"), "no row for these classes: café cat"),
        (CLEAN.replace("0.5", "O.5"), "'wings' is 'O.5' for '007'"),
        (CLEAN.replace("0.5", "-1"), "0, 1 and -1, which could be a grade"),
        (CLEAN.replace("0.5", "99"), "0, 1 and 99"),
        (CLEAN.replace("fur", "Wings"), "more than one column headed 'wings'"),
        (CLEAN + "blue jay,0,0\n", "two rows for 'blue jay'"),
        (CLEAN.partition("\n")[2], "needs a row of headings"),
        ("image,wings,fur\n1.jpg,1,0\n", "could be"),
        ("class,wings\nblue jay,1\ncafé cat,0\n7,0\n", "2 to 1,000 concepts, not 1"),
        ("class,one concept,another\nblue jay,,\ncafé cat,,\n7,,\n", "no headed column of numbers"),
        ("", "needs a row of headings"),
    ],
)
def test_what_is_unclear_is_named(read, content, cause):
    with pytest.raises(FvlcError, match=cause):
        read(content)


def test_concepts_that_never_vary_are_left_out_or_stop(read):
    labels = read("class,wings,fur,alive,gills\nblue jay,1,0,1,0\ncafé cat,0,1,1,0\n7,0,1,1,\n")
    assert labels.concepts == ["wings", "fur"]
    assert "the same in every row: 'alive', 'gills'" in labels.notices[-1]
    with pytest.raises(FvlcError, match="two or more concepts that vary"):
        read("class,wings,fur\nblue jay,1,0\ncafé cat,1,0\n7,1,0\n")
    with pytest.raises(FvlcError, match="only ever present or unknown: 'tail'"):
        read("class,wings,fur,tail\nblue jay,1,0,x\ncafé cat,0,1,x\n7,0,1,\n")


def test_a_list_chooses_among_the_columns(read):
    labels = read("class,a,b,c\nblue jay,1,0,0\ncafé cat,0,1,0\n7,0,0,1\n", chosen=["C", "a"])
    assert (labels.concepts, by_class(labels).tolist()) == (["c", "a"], [[0, 1], [0, 0], [1, 0]])


def test_a_concept_table_beside_the_classes_table_is_not_taken_for_it(zoo, tmp_path):
    photos = [shutil.copy(zoo / "cat" / f"{n}.jpg", tmp_path / f"p{n}.jpg").name for n in range(2)]
    (tmp_path / "labels.csv").write_text(f"image,label\n{photos[0]},a\n{photos[1]},b\n")
    (tmp_path / "concepts.csv").write_text(f"image,fur,paws\n{photos[0]},1,1\n{photos[1]},1,0\n")
    assert [example.label for example in read_dataset(tmp_path).examples] == ["a", "b"]


def test_cubs_files_are_found_as_its_archive_lays_them_out(tmp_path):
    (folder := tmp_path / "CUB_200_2011" / "attributes").mkdir(parents=True)
    (tmp_path / "attributes.txt").write_text(
        "".join(f"{n} has_wing_color::shade_{n}\n" for n in range(1, 6))
    )
    (folder.parent / "classes.txt").write_text("1 001.Dodo\n2 017.Blue_Jay\n3 café_cat\n4 007\n")
    (folder / "class_attribute_labels_continuous.txt").write_text(
        "0 0 0 0 0\n0 50.0 0 0 49.9\n0 0 0 0 100\n99 0 0 0 0\n"
    )
    labels = read_concept_labels(tmp_path, DATA)
    assert labels.concepts == ["wing color: shade 2", "wing color: shade 5"]
    assert by_class(labels).tolist() == [[1, 0], [0, 1], [0, 0]]

    (folder.parent / "images.txt").write_text("1 a/1.jpg\n2 a/9.jpg\n")
    (file := folder / "image_attribute_labels.txt").write_text("1 1 1 4 2.0\n1 5 0 1 0 1.5\n")
    labels = read_concept_labels(file, DATA, ["has_wing_color::shade_1", "wing color: shade 5"])
    np.testing.assert_equal(by_photo(labels)[:2], [[1, NAN], [NAN, NAN]])


@needs_samples
def test_the_usual_attributes_are_the_cbm_papers():
    classes = ["Cardinal", "Laysan Albatross"]
    birds = Dataset([Example(Photo(Path(), name), name, "train") for name in classes])
    folder = SHARED / "cub-attributes"
    usual = read_concept_labels(folder, birds)
    listed = read_concept_labels(folder, birds, folder / "cbm_112_attributes.txt")
    assert len(usual.concepts) == 112 and usual.concepts == listed.concepts
    assert usual.of([], classes)[:, usual.concepts.index("bill shape: cone")].tolist() == [1, 0]


def test_examples_come_with_their_own_negatives_or_shared_ones(zoo, tmp_path, caplog):
    for source, target in [("cat", "fur/positive"), ("=rocket", "fur/Negatives"),
                           ("=rocket", "metal"), ("<b>moose", "random_1")]:  # fmt: skip
        shutil.copytree(zoo / source, tmp_path / "wrapper" / target)
    (tmp_path / "wrapper" / "metal" / "page.jpg").write_text("<html>")
    examples = read_examples(tmp_path)
    assert {name: len(photos) for name, photos in examples.positives.items()} == {
        "fur": 10,
        "metal": 10,
    }
    assert [photos[0].path.parent.name for photos in examples.negatives.values()] == [
        "Negatives",
        "random_1",
    ]
    assert "page.jpg" in caplog.text
    assert read_examples(zoo / "cat").concepts == ["cat"]
    (tmp_path / "wrapper" / "empty").mkdir()
    with pytest.raises(FvlcError, match="'empty' has 0"):
        read_examples(tmp_path)
