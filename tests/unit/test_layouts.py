"""Data sets as people really keep them. Each is read rightly, or stops and offers what is right."""

import csv
import json
import shlex
import shutil
from functools import cache
from io import BytesIO
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
import pytest
from openpyxl import Workbook
from PIL import Image
from pyarrow import parquet

from fvlc_core import FvlcError
from fvlc_core.cli.parser import build_parser
from fvlc_core.data import listings
from fvlc_core.data.datasets import read_dataset
from fvlc_core.data.text import ChoiceError, taken_from

pytestmark = pytest.mark.usefixtures("fresh_home")

CLASSES = ["cat", "dog", "owl"]
# Each photo's number and class. A photo is known again by its width.
TRAIN = [(n, CLASSES[n % 3]) for n in range(1, 25)]
TEST = [(n, CLASSES[n % 3]) for n in range(25, 34)]
ALL = [*TRAIN, *TEST]
UNSPLIT = {n: (label, "train") for n, label in TRAIN}
SPLIT = UNSPLIT | {n: (label, "test") for n, label in TEST}
READ, ASKED = [], []


def picture(number):
    coarse = np.random.default_rng(number).integers(0, 256, (6, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((100 + number, 100), Image.Resampling.BICUBIC)


@cache
def jpeg(number):
    picture(number).save(file := BytesIO(), "JPEG")
    return file.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def put(root, pattern="{c}/{n}.jpg", photos=TRAIN):
    for n, c in photos:
        write(root / pattern.format(n=n, c=c, half=n % 2 + 1, code=CLASSES.index(c)), jpeg(n))


def table(path, headings, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows([headings.split(","), *rows])


def labelled(path, photos=TRAIN, headings="image,label"):
    table(path, headings, [[f"{n}.jpg", c] for n, c in photos])


def reading(dataset):
    found = {e.photo.read().width - 100: (e.label, e.split) for e in dataset.examples}
    assert len(found) == len(dataset.examples)
    return found


def case(cases, expected):
    return lambda layout: cases.append(pytest.param(layout, expected, id=layout.__name__))


@case(READ, UNSPLIT)
def competition(root):
    put(root, "train_images/{n}.jpg")
    put(root, "test_images/{n}.jpg", TEST)
    labelled(root / "train.csv")
    labelled(root / "sample_submission.csv", [(n, "owl") for n, _ in TEST])


@case(READ, UNSPLIT)
def dummy_answers_beside_folders(root):
    put(root, "train/{c}/{n}.jpg")
    put(root, "test/{n}.jpg", TEST)
    labelled(root / "sampleSubmission.csv", [(n, "owl") for n, _ in TEST])


@case(ASKED, UNSPLIT)
def dummy_answers_under_a_plain_name(root):
    put(root, "{n}.jpg", ALL)
    labelled(root / "train.csv")
    labelled(root / "test.csv", [(n, "owl") for n, _ in TEST])


for train, test in [("training_set", "test_set"), ("seg_train/seg_train", "seg_test/seg_test")]:

    @case(READ, SPLIT)
    def splits_with_names_of_their_own(root, train=train, test=test):
        put(root / train)
        put(root / test, photos=TEST)


for parts in ["batch_{half}", "Part {half}/images", "2026-0{half}-01"]:

    @case(READ, UNSPLIT)
    def parts_above_the_classes(root, parts=parts):
        put(root, parts + "/{c}/{n}.jpg")


@case(ASKED, UNSPLIT)
def folders_that_hold_the_same_subfolders(root):
    put(root / "Ann", photos=TRAIN[:12])
    put(root / "Bo", photos=TRAIN[12:])


@case(READ, UNSPLIT)
def classes_in_several_spellings(root):
    put(root, photos=TRAIN[:18])
    put(root, "{c} /{n}.jpg", TRAIN[18:21])
    for n, c in TRAIN[21:]:
        write(root / c.title() / f"{n}.jpg", jpeg(n))


for heading, yes, no in [("is_test", True, False), ("Train?", 0, 1), ("holdout", "yes", "")]:

    @case(READ, SPLIT)
    def split_as_a_flag(root, heading=heading, yes=yes, no=no):
        put(root, "images/{n}.jpg", ALL)
        rows = [[f"{n}.jpg", c, yes if n > 24 else no] for n, c in ALL]
        table(root / "labels.csv", f"fname,label,{heading}", rows)


for yes, no in [(2, 0), (0, 1), (True, False), ("B", "A"), ("unseen", "train")]:

    @case(ASKED, SPLIT)
    def split_as_codes(root, yes=yes, no=no):
        put(root, "{n}.jpg", ALL)
        rows = [[f"{n}.jpg", c, yes if n > 24 else no] for n, c in ALL]
        table(root / "labels.csv", "image,label,split", rows)


@case(READ, SPLIT)
def split_in_lists(root):
    put(root / "images", photos=ALL)
    for name, photos in {"train": TRAIN, "test": TEST}.items():
        write(root / "meta" / f"{name}.txt", "\n".join(f"{c}/{n}" for n, c in photos))
    write(root / "meta" / "classes.txt", "\n".join(CLASSES))


@case(READ, SPLIT)
def split_in_a_second_table(root):
    put(root, photos=ALL)
    table(root / "use.csv", "file,stage", [[f"{n}.jpg", s] for n, (_, s) in SPLIT.items()])


@case(ASKED, SPLIT)
def splits_that_disagree(root):
    put(root / "train")
    put(root / "test", photos=TEST)
    rows = [[f"{n}.jpg", "test" if n < 7 else "train"] for n, _ in ALL]
    table(root / "old.csv", "file,split", rows)


@case(READ, SPLIT)
def lists_of_numbered_classes_beside_folders(root):
    put(root, photos=ALL)
    for name, photos in {"train": TRAIN, "test": TEST}.items():
        write(root / f"{name}.txt", "\n".join(f"{c}/{n}.jpg {n % 3}" for n, c in photos))


@case(READ, UNSPLIT)
def a_number_and_a_name_for_each_class(root):
    put(root, "{n}.jpg")
    table(root / "a.csv", "image,label,class_name", [[f"{n}.jpg", n % 3, c] for n, c in TRAIN])


@case(READ, UNSPLIT)
def a_legend_is_no_table_of_photos(root):
    put(root)
    table(root / "classes.csv", "id,label", enumerate(["owl", "cat", "dog"], 1))


@case(ASKED, UNSPLIT)
def two_tables_that_disagree(root):
    put(root, "{n}.jpg")
    labelled(root / "new.csv")
    labelled(root / "old.csv", [(1, "owl"), *TRAIN[1:]])


@case(ASKED, UNSPLIT)
def two_sheets_that_disagree(root):
    put(root, "{n}.jpg")
    book = Workbook()
    for title, photos in {"First try": [(1, "owl"), *TRAIN[1:]], "Final": TRAIN}.items():
        sheet = book.create_sheet(title)
        for row in [("image", "label"), *photos]:
            sheet.append(row)
    book.save(root / "labels.xlsx")


@case(ASKED, UNSPLIT)
def a_table_and_folders_that_disagree(root):
    put(root)
    labelled(root / "labels.csv", [(1, "owl"), *TRAIN[1:]])


@case(ASKED, UNSPLIT)
def a_column_in_another_language_beside_folders(root):
    put(root, "north/{n}.jpg", TRAIN[:12])
    put(root, "south/{n}.jpg", TRAIN[12:])
    labelled(root / "liste.csv", headings="Datei,Tierart")


for headings in ["file,animal,place", "file,place,animal"]:

    @case(ASKED, UNSPLIT)
    def one_column_that_fits_the_folders_and_one_that_does_not(root, headings=headings):
        put(root, "Monday/{n}.jpg", TRAIN[:12])
        put(root, "Tuesday/{n}.jpg", TRAIN[12:])
        rows = [
            {"file": f"{n}.jpg", "animal": c, "place": "field" if n > 12 else "barn"}
            for n, c in TRAIN
        ]
        table(root / "a.csv", headings, [map(row.get, headings.split(",")) for row in rows])


@case(READ, UNSPLIT)
def facts_about_the_photos_beside_folders(root):
    put(root)
    rows = [[f"{n}.jpg", "AB"[n % 2], n // 10, n % 2, n // 20] for n, _ in TRAIN]
    table(root / "metadata.csv", "file,photographer,age,fur,wings", rows)
    write(root / "README.txt", "1.jpg is blurred.\n2.jpg is the best.")


@case(READ, UNSPLIT)
def a_network_drive(root):
    put(root)
    put(root, "{c}/@eaDir/{n}.jpg/THUMB_SM.jpg", TEST)
    put(root, "#recycle/{n}.jpg", TEST)


@case(ASKED, UNSPLIT)
def a_bin_among_the_classes(root):
    put(root)
    put(root, "Trash/{n}.jpg", TEST)


for masks in ["{c}/{n}_mask.png", "masks/{n}.png", "{c}/GT/{n}.png", "{c}/{n}.png"]:

    @case(READ, UNSPLIT)
    def with_masks(root, masks=masks):
        put(root)
        for n, c in TRAIN:
            (mask := Image.new("1", (100, 100))).paste(1, (9, 9, 20 + n, 50))
            (path := root / masks.format(n=n, c=c)).parent.mkdir(exist_ok=True)
            mask.save(path)


for thumbnails in ["{c}/{n}_thumb.jpg", "thumbs/{n}.jpg", "{c}/previews/{n}.jpg", "{c}/folder.jpg"]:

    @case(READ, UNSPLIT)
    def with_thumbnails(root, thumbnails=thumbnails):
        put(root)
        for n, c in TRAIN:
            (path := root / thumbnails.format(n=n, c=c)).parent.mkdir(exist_ok=True)
            picture(n).reduce(2).save(path)


@case(READ, {n: ("mask" if c == "cat" else "no mask", "train") for n, c in TRAIN})
def a_class_may_be_called_mask(root):
    for n, c in TRAIN:
        write(root / ("mask" if c == "cat" else "no mask") / f"{n}.jpg", jpeg(n))


@case(READ, UNSPLIT)
def a_model_saved_among_the_classes(root):
    put(root)
    write(root / "runs" / "first" / "weights.safetensors", "")
    write(root / "runs" / "first" / "card.json", "{}")


for sign in ["|", "; ", ", "]:

    @case(ASKED, UNSPLIT)
    def several_labels_in_a_cell(root, sign=sign):
        put(root, "{n}.jpg")
        labelled(root / "a.csv", [(n, c if n % 2 else f"{c}{sign}outdoors") for n, c in TRAIN])


@case(ASKED, UNSPLIT)
def several_labels_between_spaces(root):
    put(root, "{n}.jpg")
    labelled(root / "a.csv", [(n, c if n % 2 else f"{c} {CLASSES[n % 3 - 1]}") for n, c in TRAIN])


@case(READ, UNSPLIT)
def a_labelling_tools_table(root):
    put(root, "IMG_{n}.jpg")
    rows = [[f"/data/upload/1/{n * 99991:08x}-IMG_{n}.jpg", c, n] for n, c in TRAIN]
    table(root / "export.csv", "image,choice,annotation_id", rows)


@case(READ, UNSPLIT)
def a_labelling_tools_json(root):
    put(root, "IMG_{n}.jpg")
    tasks = [
        {
            "id": 100 + n,
            "data": {"image": f"/data/upload/1/{n * 99991:08x}-IMG_{n}.jpg"},
            "annotations": [{"result": [{"value": {"choices": [c]}}]}],
            "predictions": [{"result": [{"value": {"choices": ["owl"]}}]}],
        }
        for n, c in TRAIN
    ]
    write(root / "project.json", json.dumps(tasks))


@case(READ, UNSPLIT)
def coco(root):
    put(root, "images/{n}.jpg")
    content = {
        "images": [{"id": 99 - n, "file_name": f"{n}.jpg"} for n, _ in TRAIN],
        "annotations": [{"image_id": 99 - n, "category_id": n % 3} for n, _ in TRAIN],
        "categories": [{"id": id, "name": name} for id, name in enumerate(CLASSES)],
    }
    write(root / "instances.json", json.dumps(content))


@case(READ, SPLIT)
def hugging_faces_image_folder(root):
    for split, photos in {"train": TRAIN, "test": TEST}.items():
        for place, (n, _) in enumerate(photos):
            write(root / split / f"{place}.jpg", jpeg(n))
        rows = (
            {"file_name": f"{place}.jpg", "label": n % 3} for place, (n, _) in enumerate(photos)
        )
        write(root / split / "metadata.jsonl", "\n".join(map(json.dumps, rows)))
    feature = "  - name: label\n    dtype:\n      class_label:\n        names: [cat, dog, owl]"
    write(root / "README.md", f"---\ndataset_info:\n  features:\n{feature}\n---\n# Pets")


@case(READ, SPLIT)
def hugging_faces_shards(root):
    about = {"info": {"features": {"label": {"names": CLASSES, "_type": "ClassLabel"}}}}
    shards = {"train-00000-of-00002": TRAIN[:9], "train-00001-of-00002": TRAIN[9:]}
    (root / "data").mkdir()
    for name, photos in {**shards, "test-00000-of-00001": TEST}.items():
        rows = [{"image": {"bytes": jpeg(n), "path": "a.jpg"}, "label": n % 3} for n, _ in photos]
        shard = pa.Table.from_pylist(rows, metadata={"huggingface": json.dumps(about)})
        parquet.write_table(shard, root / "data" / f"{name}.parquet")


@case(ASKED, UNSPLIT)
def classes_in_the_photos_names(root):
    put(root, "train/{c}.{n}.jpg")


@case(READ, UNSPLIT)
def labels_by_patient(root):
    put(root, "P{code}{half}/{n}.jpg")
    rows = [[f"P{code}{half}", c] for code, c in enumerate(CLASSES) for half in (1, 2)]
    table(root / "patients.csv", "patient_id,diagnosis", rows)


@pytest.mark.parametrize(("layout", "expected"), READ)
def test_a_layout_with_one_reading_is_read(tmp_path, layout, expected):
    (root := tmp_path / "data").mkdir()
    layout(root)
    assert reading(read_dataset(root)) == expected


@pytest.mark.parametrize(("layout", "expected"), ASKED)
def test_a_layout_with_several_stops_and_its_message_offers_the_right_one(
    tmp_path, layout, expected
):
    (root := tmp_path / "data").mkdir()
    layout(root)
    with pytest.raises(ChoiceError) as stop:
        read_dataset(root)
    readings = [reading(read_dataset(root, **answer)) for answer in stop.value.options.values()]
    assert expected in readings
    flags = str(stop.value).partition("Choose with ")[2].split("); ")[readings.index(expected)]
    given = vars(build_parser().parse_args(["train", *shlex.split(flags.partition(" (")[0])]))
    assert reading(read_dataset(root, **taken_from(given))) == expected


@pytest.mark.parametrize(
    "files",
    [
        {"annotations.xml": "<a><image name='1.jpg'/><image name='2.jpg'/></a>"},
        {"imagelabels.mat": "MATLAB"},
        {f"boxes/{n}.txt": "0 0.5 0.5 0.1 0.1" for n, _ in TRAIN},
        {"labels.csv": "image,label\nrenamed-1.jpg,a\nrenamed-2.jpg,b"},
        {"labels.txt": "\n".join(c for _, c in TRAIN)},
        {"labels.xlsx": "cut short"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_labels_that_are_not_read_stop_the_folders_from_being_taken(tmp_path, files):
    put(tmp_path / "data")
    for name, content in files.items():
        write(tmp_path / "data" / name, content)
    with pytest.raises(ChoiceError, match="--labels folders"):
        read_dataset(tmp_path / "data")
    assert reading(read_dataset(tmp_path / "data", labels="folders")) == UNSPLIT


def test_parts_are_no_classes(tmp_path):
    put(tmp_path, "images_part_{half}/{n}.jpg")
    with pytest.raises(FvlcError, match="named like parts"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    "labels", [["hot dog", "dog", "red panda"], ["tench, Tinca", "a/b", "C++"]]
)
def test_one_label_may_hold_spaces_and_commas(tmp_path, labels):
    put(tmp_path, "{n}.jpg")
    labelled(tmp_path / "a.csv", [(n, labels[n % 3]) for n, _ in TRAIN])
    assert {example.label for example in read_dataset(tmp_path).examples} == set(labels)


def groups(dataset):
    found = {}
    for example in dataset.examples:
        found.setdefault(example.group, set()).add(example.photo.read().width - 100)
    return sorted(map(sorted, found.values()))


def test_groups_come_from_every_table(tmp_path):
    put(tmp_path)
    lesions = [[n, f"L{(n - 1) // 2}"] for n, _ in TRAIN]
    table(tmp_path / "LesionGroupings.csv", "image,lesion_id", lesions)
    assert groups(read_dataset(tmp_path)) == [[n, n + 1] for n in range(1, 25, 2)]
    table(tmp_path / "people.csv", "lesion_id,patient_id", [[f"L{n}", n // 2] for n in range(12)])
    assert groups(read_dataset(tmp_path)) == [[*range(n, n + 4)] for n in range(1, 25, 4)]
    assert {example.group for example in read_dataset(tmp_path, groups="none").examples} == {""}


@pytest.mark.parametrize("is_zipped", [True, False])
def test_ham10000_as_its_makers_distribute_it(tmp_path, is_zipped):
    root, codes = tmp_path / "dataverse_files", dict(zip(CLASSES, ["nv", "mel", "df"], strict=True))
    packs = {
        "HAM10000_images_part_1": {f"ISIC_{n}.jpg": jpeg(n) for n, _ in TRAIN[:12]},
        "HAM10000_images_part_2": {f"ISIC_{n}.jpg": jpeg(n) for n, _ in TRAIN[12:]},
        "ISIC2018_Task3_Test_Images": {f"Test_Images/ISIC_{n}.jpg": jpeg(n) for n, _ in TEST},
    }
    Image.new("L", (9, 9)).save(mask := BytesIO(), "PNG")
    masks = {f"ISIC_{n}_segmentation.png": mask.getvalue() for n, _ in TRAIN}
    tables = {"HAM10000_metadata": TRAIN, "ISIC2018_Task3_Test_GroundTruth.tab": TEST}
    for name, photos in tables.items():
        rows = [[f"HAM_{(n - 1) // 6}{c}", f"ISIC_{n}", codes[c], "histo", "a"] for n, c in photos]
        sign = "\t" if name.endswith(".tab") else ","
        table(root / name, "lesion_id,image_id,dx,dx_type,dataset", rows, delimiter=sign)
    for name, members in {**packs, "HAM10000_segmentations_lesion_tschandl": masks}.items():
        with ZipFile(root / f"{name}.zip", "w") as pack:
            for member, data in members.items():
                pack.writestr(member, data)
    dataset = read_dataset(shutil.make_archive(root, "zip", root) if is_zipped else root)
    assert reading(dataset) == {n: (codes[c], split) for n, (c, split) in SPLIT.items()}
    assert groups(dataset)[:2] == [[1, 4], [2, 5]]


def test_rows_that_end_in_one_name_take_linear_work(tmp_path, monkeypatch):
    calls, loosely = [], listings.loosely
    monkeypatch.setattr(listings, "loosely", lambda name: calls.append(name) or loosely(name))

    def work(count):
        rows = [[f"case{n}/images/photo.jpg", CLASSES[n % 3]] for n in range(count)]
        for name, _ in rows:
            write(tmp_path / str(count) / name, name)
        table(tmp_path / str(count) / "labels.csv", "image,label", rows)
        calls.clear()
        assert len(read_dataset(tmp_path / str(count)).examples) == count
        return len(calls)

    assert work(400) < 4.5 * work(100)
