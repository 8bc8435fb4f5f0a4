"""Near copies, and the splits that keep them on one side."""

from collections import Counter
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import fvlc_core as fvlc
from benchmarks.near_copies import SORTS, copy_of
from fvlc_core import storage
from fvlc_core.config import Options
from fvlc_core.data.datasets import read_dataset
from fvlc_core.data.photos import SPLITS, Dataset, Example, Photo
from fvlc_core.data.splits import with_held_out, with_validation
from fvlc_core.encoders.pretrained import load_encoder
from fvlc_core.training.near_copies import find_near_copies, group_near_copies
from fvlc_core.training.splits import COPIES, TUNED, assign_splits, splits_of
from tests import tiny
from tests.conftest import GALLERY, SHARED, needs_samples

PHOTOS = [Photo.at(path) for path in sorted(GALLERY.glob("*.jpg"))]


def of_one_class(photos):
    return [Example(photo, "a", "train") for photo in photos]


def sets_among(examples):
    return sorted(sorted(members.tolist()) for members in find_near_copies(examples))


def unread(sizes, split="train"):
    """Examples with no files. `sizes` gives the sizes of each class's groups."""
    return [
        Example(Photo(Path(), sha256(f"{split}{label}{n} {i}".encode()).hexdigest()), *rest)
        for label, groups in sizes.items()
        for n, size in enumerate(groups)
        for i in range(size)
        for rest in [(label, split, f"{split}{label}{n}")]
    ]


def counts(examples, label):
    found = Counter(example.split for example in examples if example.label == label)
    return [found[split] for split in SPLITS]


@pytest.mark.parametrize("sort", SORTS)
def test_each_copy_is_found_with_its_original_alone(sort, tmp_path):
    copies = [copy_of(photo, sort, tmp_path) for photo in PHOTOS[:8]]
    assert sets_among(of_one_class(PHOTOS + copies)) == [[n, len(PHOTOS) + n] for n in range(8)]


def test_different_photos_stay_apart():
    paths = sorted((storage.assets() / "photos").rglob("*.*"))
    photos = [Photo.at(path) for path in paths if path.suffix != ".toml"]
    assert len(photos) > 100
    assert sets_among(of_one_class(photos)) == []


@needs_samples
def test_of_300_objects_only_the_kangaroo_that_is_there_twice_is_grouped():
    paths = sorted((SHARED / "objects").rglob("*.jpg"))
    [found] = sets_among([Example(Photo.at(path), path.parent.name, "train") for path in paths])
    assert [paths[index].parent.name for index in found] == ["kangaroo"] * 2


def test_a_class_that_looks_alike_is_not_chained_together(tmp_path):
    rng, photos = np.random.default_rng(0), []
    for number in range(80):
        image = Image.open(GALLERY / "cat.jpg").convert("RGB").resize((120, 120))
        for x, y in rng.uniform(15, 90, (2, 2)):
            ImageDraw.Draw(image).ellipse((x, y, x + 16, y + 16), "white")
        image.save(path := tmp_path / f"{number}.png")
        photos.append(Photo.at(path))
    sets = sets_among(of_one_class([*photos, copy_of(photos[0], "Quality 75", tmp_path)]))
    assert max(map(len, sets)) < 40
    assert any({0, 80} <= set(members) for members in sets)


def test_blank_and_unreadable_files_are_no_copies(tmp_path):
    for number, colour in enumerate(("white", "black", "red")):
        Image.new("RGB", (50, 50), colour).save(tmp_path / f"{number}.png")
        (tmp_path / f"{number}.jpg").write_text(colour)
    assert sets_among(of_one_class(map(Photo.at, tmp_path.iterdir()))) == []
    assert group_near_copies([]) == ([], [])


def test_a_copy_of_a_training_photo_is_no_test_photo_nor_is_its_patient(tmp_path):
    examples = [
        Example(PHOTOS[0], "a", "train"),
        Example(copy_of(PHOTOS[0], "Half size", tmp_path), "a", "test", "patient 1"),
        Example(PHOTOS[1], "b", "test", "patient 1"),
        Example(PHOTOS[2], "a", "test", "patient 2"),
    ]
    grouped, notices = group_near_copies(examples)
    assert [example.split for example in grouped] == ["train", "train", "train", "test"]
    assert grouped[0].group == grouped[1].group == grouped[2].group != grouped[3].group
    assert PHOTOS[0].path.name in notices[0]
    assert notices[1].startswith("2 photos are moved")


def test_three_qualities_of_each_photo_stay_on_one_side(tmp_path, caplog):
    for number, photo in enumerate(PHOTOS[:16]):
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        for quality in (95, 70, 40):
            photo.read().save(folder / f"{number}-{quality}.jpg", quality=quality)
    splits = splits_of(read_dataset(tmp_path), load_encoder("tiny"), Options())
    trained, held_out = (
        {photo.path.name.split("-")[0] for photo in samples.photos}
        for samples in (splits.train, splits.validation)
    )
    assert (len(trained), len(held_out), splits.held_out[1]) == (12, 4, TUNED)
    assert np.bincount(splits.validation.groups).tolist() == [3] * 4
    assert len(set(splits.validation.where(splits.validation.labels == 0).groups)) == 2
    assert "48 photos are near copies of 16" in caplog.text


@pytest.mark.parametrize("options", [Options(seed=1), Options(most_photos=10)])
def test_the_counts_shown_beforehand_are_those_of_training(tmp_path, options):
    for number, photo in enumerate(PHOTOS[:12]):
        for split in ["test"] if number < 2 else ["train", "test"] if number < 4 else ["train"]:
            (folder := tmp_path / split / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
            photo.read().save(folder / f"{number}.jpg", quality=95 if split == "train" else 60)
    dataset = read_dataset(tmp_path)
    shown = assign_splits(dataset.examples, options).counts()
    splits = splits_of(dataset, load_encoder("tiny"), options)
    used = [np.bincount(part.labels) for part in (splits.train, splits.validation, splits.test)]
    assert list(shown.values()) == np.transpose(used).tolist()
    assert [(sum(row), row[-1]) for row in shown.values()] == [(7, 1), (7, 1)]


def test_classes_that_are_one_photo_each_train_but_claim_nothing(zoo, tmp_path, fresh_home):
    model = fvlc.train(zoo, tmp_path / "zoo", concepts=tiny.CONCEPTS, encoder="tiny", steps=1)
    assert {result.photos for result in model.card.results} == {COPIES}


def test_such_classes_are_still_tested_on_different_photos(zoo):
    examples = list(read_dataset(zoo).examples)
    examples.append(replace(examples[0], photo=Photo.at(GALLERY / "dog.jpg"), split="test"))
    samples, photos = splits_of(Dataset(examples), load_encoder("tiny"), Options()).held_out
    assert (len(samples), photos) == (1, "Test photos")


@pytest.mark.parametrize("seed", range(5))
def test_each_class_of_two_groups_is_validated_and_keeps_most(seed):
    placed = with_validation(unread({"a": [9, 1], "b": [6, 7], "c": [4]}), seed)
    assert [counts(placed, label) for label in "abc"] == [[9, 1, 0], [7, 6, 0], [4, 0, 0]]


@pytest.mark.parametrize(
    ("train", "given", "expected"),
    [
        ([1] * 100, {}, [70, 15, 15]),
        ([1] * 50, {}, [40, 10, 0]),
        ([10] * 10, {}, [80, 20, 0]),
        ([1] * 100, {"test": 5}, [80, 20, 5]),
        ([1] * 100, {"validation": 40}, [100, 20, 20]),
        ([1] * 100, {"validation": 10}, [100, 10, 0]),
    ],
)
def test_test_photos_are_held_out_where_there_are_enough(train, given, expected):
    examples = unread(dict.fromkeys("ab", train))
    for split, count in given.items():
        examples += unread(dict.fromkeys("ab", [1] * count), split)
    assert counts(with_held_out(examples, 0, 1000), "a") == expected
