import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fvlc_core import FvlcError
from fvlc_core.concepts.vocabulary import read_concepts
from fvlc_core.data.datasets import cautions, read_dataset, without_unreadable
from fvlc_core.data.photos import Example, Photo, training_classes
from fvlc_core.data.splits import capped, with_validation
from tests.conftest import GALLERY


def dataset(root, *names):
    """Each file holds its own name, or what follows a "=" in it. It is a .jpg by default."""
    for entry in names:
        name, _, content = entry.partition("=")
        name += "" if "." in Path(name).name else ".jpg"
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content or name)
    return read_dataset(root)


def placed(examples):
    return Counter((example.split, example.label) for example in examples)


def test_wrappers_and_clutter_are_not_classes(tmp_path):
    clutter = ["__MACOSX/all/._a", "all/cat/._a", "all/cat/Thumbs.db", "all/.ipynb_checkpoints/a"]
    found = dataset(tmp_path, "all/cat/a", "all/dog/deeper/b", "all/notes.txt", *clutter)
    assert placed(found.examples) == {("train", "cat"): 1, ("train", "dog"): 1}
    assert found.skipped[-1] == f"{tmp_path / 'all' / 'notes.txt'} is no photo."
    for name in ("__MACOSX", "._a", "Thumbs.db", ".ipynb_checkpoints"):
        assert sum(f"{name} is hidden, or a system's own" in line for line in found.skipped) == 1


def test_splits_may_lie_inside_each_class(tmp_path):
    found = dataset(tmp_path, "all/cat/train/a", "all/cat/Test/b", "all/dog/train/c")
    assert placed(found.examples) == Counter([("train", "cat"), ("test", "cat"), ("train", "dog")])
    assert not found.notices


def test_subfolders_of_a_class_are_named(tmp_path):
    [notice] = dataset(tmp_path, "fruit/kiwi/a", "fruit/pear/b", "leek/c").notices
    assert notice.endswith("class above them: fruit/kiwi, fruit/pear.")


def test_linked_folders_are_followed_once(tmp_path):
    dataset(tmp_path / "elsewhere", "a.jpg", "b.jpg")
    (linked := tmp_path / "linked").mkdir()
    (linked / "labels.csv").write_text("image,label\na.jpg,cat\nb.jpg,dog")
    (linked / "images").symlink_to(tmp_path / "elsewhere")
    (linked / "circle").symlink_to(linked)
    found = read_dataset(linked)
    assert (training_classes(found.examples), found.skipped) == (["cat", "dog"], [])


def test_the_copy_is_the_one_with_the_longer_name(tmp_path):
    [said] = dataset(tmp_path, "cat/a copy.jpg=x", "cat/a.jpg=x").duplicates
    assert said.endswith(f"is a copy of {tmp_path / 'cat' / 'a.jpg'}.")


@pytest.mark.parametrize("given", [{"cat": ["fur"], "dog": ["paws"]}, [0, 1], [["a"], ["b"]]])
def test_concepts_that_are_no_list_of_words_are_refused(given):
    with pytest.raises(FvlcError, match=r"one list|a string"):
        read_concepts(given)


def test_a_given_split_is_kept(tmp_path):
    found = dataset(tmp_path, "Train/cat/a", "Train/dog/a", "VAL/cat/a", "test/dog/a")
    expected = [("train", "cat"), ("train", "dog"), ("validation", "cat"), ("test", "dog")]
    assert placed(with_validation(found.examples, 0)) == Counter(expected)


def test_a_class_may_be_called_train(tmp_path):
    assert training_classes(dataset(tmp_path, "train/a", "bus/a").examples) == ["bus", "train"]


def test_a_copy_stays_on_one_side_and_is_reported(tmp_path):
    found = dataset(tmp_path, "train/cat/a=same", "train/dog/a", "test/cat/renamed=same")
    assert {example.split for example in found.examples} == {"train"}
    assert "renamed.jpg is a copy of" in found.duplicates[0]


def test_one_photo_in_two_classes_is_used_for_neither(tmp_path):
    found = dataset(tmp_path, "cat/a=same", "cat/b", "dog/a=same", "dog/b")
    assert [example.photo.path.name for example in found.examples] == ["b.jpg", "b.jpg"]
    assert "one photo in two classes" in found.duplicates[0]


def test_a_lone_photo_and_a_lopsided_set_get_a_notice(tmp_path):
    found = dataset(tmp_path, "rare/a", *(f"common/{number}" for number in range(19)))
    lone, lopsided = cautions(found.examples)
    assert "one photo: 'rare'" in lone
    assert "95% of the photos are of 'common'" in lopsided


def test_the_report_names_each_unreadable_file(tmp_path, zoo):
    shutil.copytree(zoo, tmp_path, dirs_exist_ok=True)
    found = without_unreadable(dataset(tmp_path, "cat/page.jpg=<html>"))
    assert len(found.examples) == 30
    assert ["page.jpg is a web page" in line for line in found.skipped] == [True]


def test_a_file_that_changes_after_it_was_listed_is_not_taken_for_the_old_one(tmp_path):
    photo = Photo.at(shutil.copy(GALLERY / "cat.jpg", tmp_path / "a.jpg"))
    shutil.copy(GALLERY / "dog.jpg", photo.path)
    with pytest.raises(FvlcError, match="has changed"):
        photo.read()


def test_a_cap_takes_from_the_large_classes_first(tmp_path):
    sizes = {"train/a": 50, "train/b": 20, "train/c": 4, "test/a": 30}
    names = [f"{folder}/{n}" for folder, count in sizes.items() for n in range(count)]
    kept = placed(capped(dataset(tmp_path, *names).examples, 30, 10))
    assert list(kept.values()) == [13, 13, 4, 10]


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 12)), min_size=1), st.integers(0, 9)
)
def test_a_group_is_never_split_and_no_class_loses_all_its_training_photos(rows, seed):
    examples = [
        Example(Photo(Path(), str(n)), label, "train", str(group or ""))
        for n, (label, group) in enumerate(rows)
    ]
    split = with_validation(examples, seed)
    assert len({(e.group, e.split) for e in split if e.group}) == len({g for _, g in rows if g})
    assert {e.label for e in split if e.split == "train"} == {label for label, _ in rows}


def test_one_class_is_a_clear_stop(tmp_path):
    with pytest.raises(FvlcError, match=r"at least two classes.*Found: cat"):
        training_classes(dataset(tmp_path, "cat/a", "cat/b").examples)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_class_name_that_is_not_text_is_a_clear_stop(tmp_path):
    with pytest.raises(FvlcError, match="unknown encoding"):
        dataset(tmp_path, "cat/a", "caf\udce9/a=photo")


def test_validation_is_seeded_and_takes_from_each_class(tmp_path):
    names = [
        f"{label}/{n}" for label, count in {"a": 50, "b": 2, "c": 1}.items() for n in range(count)
    ]
    examples = dataset(tmp_path, *names).examples
    first = with_validation(examples, 0)
    assert [placed(first)["validation", label] for label in "abc"] == [10, 1, 0]
    assert (
        set(first) == set(with_validation(examples[::-1], 0)) != set(with_validation(examples, 1))
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_concept_list_is_the_same_however_it_was_saved(tmp_path, encoding, newline):
    lines = [
        "Whiskers",
        "",
        " a café\u00a0 table ",
        "whiskers\u200b",
        "a cafe\u0301 table",
        "red, ripe",
    ]
    (tmp_path / "list").write_bytes(newline.join(lines).encode(encoding))
    assert read_concepts(tmp_path / "list") == ["Whiskers", "a café table", "red, ripe"]


def test_a_terminals_colours_are_no_part_of_a_concept(tmp_path):
    (tmp_path / "list").write_text("\x1b[32mfur\x1b[0m\n\x1b[1;31mred\x1b[m paws")
    assert read_concepts(tmp_path / "list") == ["fur", "red paws"]


def test_a_concept_list_keeps_rare_signs_and_asks_for_a_code_page(tmp_path):
    (path := tmp_path / "list").write_bytes("♀\nfur".encode())
    assert read_concepts(path) == ["♀", "fur"]
    path.write_bytes("araña\nfur".encode("cp1252"))
    with pytest.raises(FvlcError, match="--encoding cp1252"):
        read_concepts(path)
    assert read_concepts(path, "cp1252") == ["araña", "fur"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"\n \n", "not 0"), (b"fur, paws", "one a line"), (bytes(range(256)) * 9, "not plain text")],
    ids=["blank", "commas", "binary"],
)
def test_a_file_with_no_concepts_is_refused(tmp_path, data, cause):
    (tmp_path / "list").write_bytes(data)
    with pytest.raises(FvlcError, match=cause):
        read_concepts(tmp_path / "list")
