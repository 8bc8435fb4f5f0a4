"""A folder of photos with a table of labels."""

import json

import pytest
from openpyxl import Workbook

from fvlc_core import FvlcError
from fvlc_core.data.datasets import read_dataset
from fvlc_core.data.splits import with_validation
from fvlc_core.data.text import plain_name

EXPECTED = {"001.jpg": "café", "002.JPG": "dog, small", "003.png": "café"}
CLEAN = 'image,label\n001.jpg,café\n002.JPG,"dog, small"\n003.png,café\n'


def photos(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)


def read(root, table, names=EXPECTED, encoding="utf-8", **options):
    photos(root, *names)
    (root / "labels.csv").write_bytes(table.encode(encoding))
    return read_dataset(root, **options)


def labels_of(dataset):
    return {example.photo.path.name: example.label for example in dataset.examples}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "table",
    [
        CLEAN,
        CLEAN.replace("\n", "\r"),
        CLEAN.partition("\n")[2],
        "sep=;\r\nFile Name;Class\r\n001.jpg;café\r\n002.JPG;dog, small\r\n003.png;café\r\n;\r\n",
        "Our photos, 2026\n\nid\tkind\n1\tcafé\n2.0\tdog, small\n\n3\t Café \n",
        ',photo,notes,Species\n0,C:\\x\\001.JPG,,café\n1,x/002.jpg,dim,"dog, small"\n2,003,,café',
        'image,café,"dog, small"\n001,1.0,0.0\n002,0.0,1.0\n003,1.0,0.0\n',
    ],
    ids=["clean", "old Mac", "no header", "semicolons", "title", "paths", "a column a class"],
)
def test_a_table_is_the_same_however_it_was_saved(tmp_path, table, encoding):
    dataset = read(tmp_path, table, encoding=encoding)
    assert (labels_of(dataset), dataset.skipped) == (EXPECTED, [])


@pytest.mark.parametrize("name", ["metadata.jsonl", "labels.json"])
@pytest.mark.parametrize("between", ["\n", "\r", ",\n"], ids=["lines", "old Mac", "array"])
def test_json_is_the_same_as_lines_or_as_a_list(tmp_path, name, between):
    text = between.join(json.dumps({"file_name": n, "label": c}) for n, c in EXPECTED.items())
    photos(tmp_path, *EXPECTED)
    (tmp_path / name).write_text(f"[{text}]" if "," in between else text)
    assert labels_of(read_dataset(tmp_path)) == EXPECTED
    (tmp_path / name).write_text(f"\n{text[:-3]}")
    with pytest.raises(FvlcError, match="not valid JSON, at line"):
        read_dataset(tmp_path)


def test_a_workbook_is_read_from_whichever_sheet_names_the_photos(tmp_path):
    book = Workbook()
    book.active.append(["About", "these photos"])
    sheet = book.create_sheet()
    for row in (["Survey"], [], ["id", "label"], [2, "dog, small"], [1, "café"], [3]):
        sheet.append(row)
    sheet.merge_cells("B5:B6")
    book.save(tmp_path / "labels.xlsx")
    photos(tmp_path / "photos", *EXPECTED)
    assert labels_of(read_dataset(tmp_path)) == EXPECTED
    assert labels_of(read_dataset(tmp_path / "photos", labels=tmp_path / "labels.xlsx")) == EXPECTED
    (tmp_path / "labels.xlsx").write_bytes((tmp_path / "labels.xlsx").read_bytes()[:900])
    with pytest.raises(FvlcError, match=r"labels\.xlsx is damaged"):
        read_dataset(tmp_path)


def test_each_sheet_counts_and_may_name_its_split(tmp_path):
    book = Workbook()
    for title, rows in {"Train": [[1, "a"], [2, "b"]], "Test": [[3, "a"]]}.items():
        sheet = book.create_sheet(title)
        for row in (["photo", "group"], *rows):
            sheet.append(row)
    book.save(tmp_path / "labels.xlsx")
    photos(tmp_path, *EXPECTED)
    found = [(e.label, e.split, e.group) for e in read_dataset(tmp_path).examples]
    assert found == [("a", "train", ""), ("b", "train", ""), ("a", "test", "")]


def test_numbers_in_another_column_are_not_taken_for_the_photos(tmp_path):
    table = "row,image,label\n1,3,1\n2,1,2\n3,2,3\n"
    assert labels_of(read(tmp_path, table)) == {"003.png": "1", "001.jpg": "2", "002.JPG": "3"}


def test_an_unclear_column_is_asked_for_and_never_guessed(tmp_path):
    table = "image,colour,shape\n1,red,round\n2,blue,flat\n"
    with pytest.raises(FvlcError, match=r"--label-column colour.*--label-column shape"):
        read(tmp_path, table)
    assert set(labels_of(read(tmp_path, table, label_column="Shape")).values()) == {"round", "flat"}


def test_no_other_column_stands_in_for_missing_labels(tmp_path):
    assert labels_of(read(tmp_path, "image,label,notes\n1,,dim\n2,,sharp\n")) == {}
    assert labels_of(read(tmp_path, "image,lesion_id\n1,x\n2,y\n")) == {}


def test_rows_without_a_photo_and_photos_without_a_label_are_named(tmp_path):
    dataset = read(tmp_path, "image,label\n000.jpg,cat\n001.jpg,None\n002.JPG,\n")
    assert labels_of(dataset) == {"001.jpg": "None"}
    for line, cause in zip(
        dataset.skipped, ["'000.jpg', which", "002.JPG has", "003.png has"], strict=True
    ):
        assert cause in line


def test_a_name_that_fits_two_photos_is_a_stop(tmp_path):
    with pytest.raises(FvlcError, match=r"'a\.jpg', which could be"):
        read(
            tmp_path, "image,label\na.jpg,cat\n", ["may/a.jpg", "june/a.jpg"], label_column="label"
        )
    with pytest.raises(FvlcError, match=r"'a\.jpg', which could be"):
        read_dataset(tmp_path)


def test_a_table_for_each_split_finds_that_splits_photos(tmp_path):
    photos(tmp_path, "train/1.jpg", "test/1.jpg")
    for split, label in {"train": "cat", "test": "Cat"}.items():
        (tmp_path / f"{split}_labels.csv").write_text(f"id,breed\n1,{label}")
    found = {(e.photo.path.parent.name, e.split, e.label) for e in read_dataset(tmp_path).examples}
    assert found == {("train", "train", "cat"), ("test", "test", "cat")}


def test_beside_class_folders_a_table_of_credits_is_not_the_labels(tmp_path):
    dataset = read(tmp_path, "file,author\na.jpg,Ann\nb.jpg,Bo\n", ["cat/a.jpg", "dog/b.jpg"])
    assert labels_of(dataset) == {"a.jpg": "cat", "b.jpg": "dog"}


@pytest.mark.parametrize("label", ["Łódź", "♀", "峰刚宫僚", "Tide 👨\u200d🎨 ✅"])
def test_utf8_with_rare_characters_is_not_taken_for_a_code_page(tmp_path, label):
    rows = [
        f"img{n}.jpg,{name},{n}" for n, name in enumerate([label, "dog"] * 2 + ["grey heron"] * 2)
    ]
    names = [f"img{n}.jpg" for n in range(6)]
    assert (
        labels_of(read(tmp_path, "\n".join(["image,label,patient id", *rows]), names))[names[0]]
        == label
    )


@pytest.mark.parametrize(
    ("label", "encoding"),
    [("araña", "cp1252"), ("猫狗", "gbk"), ("Łódź", "cp1250"), ("犬", "cp932")],
)
@pytest.mark.parametrize("count", [3, 300])
def test_a_code_page_is_asked_for_and_never_guessed(tmp_path, label, encoding, count):
    names = [f"img{n}.jpg" for n in range(count)]
    table = "image,label\n" + "".join(f"{name},{label}\n" for name in names)
    with pytest.raises(FvlcError, match=f"--encoding {encoding} \\('{label}'"):
        read(tmp_path, table, names, encoding)
    assert set(labels_of(read_dataset(tmp_path, encoding=encoding)).values()) == {label}


def test_ham10000_keeps_each_lesion_on_one_side(tmp_path):
    rows = [f"HAM_{n // 3},ISIC_{n},{['nv', 'mel'][n // 30]},histo,vidir_modern" for n in range(60)]
    names = [f"HAM10000_images_part_{n % 2 + 1}/ISIC_{n}.jpg" for n in range(60)]
    dataset = read(tmp_path, "\n".join(["lesion_id,image_id,dx,dx_type,dataset", *rows]), names)
    split = with_validation(dataset.examples, seed=0)
    assert len({(e.group, e.split) for e in split}) == 20
    assert sorted(e.label for e in split if e.split == "validation") == ["mel"] * 6 + ["nv"] * 6
    assert plain_name("mel") == "melanoma"


def test_a_given_split_gives_way_to_a_shared_lesion(tmp_path):
    table = "image,label,lesion id,split\n1,a,x,Train\n2,a,x,test\n3,a,y,TEST\n"
    dataset = read(tmp_path, table)
    assert [example.split for example in dataset.examples] == ["train", "train", "test"]
    assert "moved" in dataset.notices[-1]
