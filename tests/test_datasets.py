import sys
from collections import Counter

import pytest

from fvlc_core import FvlcError
from fvlc_core.concepts.lists import read_concepts
from fvlc_core.data.datasets import read_dataset, training_classes, with_validation


def dataset(root, *names):
    """Each file holds its own name, or what follows a "=" in it."""
    for entry in names:
        name, _, content = entry.partition("=")
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content or name)
    return read_dataset(root)


def placed(examples):
    return Counter((example.split, example.label) for example in examples)


def test_wrappers_and_clutter_are_not_classes(tmp_path):
    clutter = ["__MACOSX/all/._a", "all/cat/._a", "all/cat/Thumbs.db", "all/.ipynb_checkpoints/a"]
    found = dataset(tmp_path, "all/cat/a", "all/dog/deeper/b", "all/notes.txt", *clutter)
    assert placed(found.examples) == {("train", "cat"): 1, ("train", "dog"): 1}
    assert found.skipped == [f"{tmp_path / 'all' / 'notes.txt'} is not in a class folder."]


def test_a_given_split_is_kept(tmp_path):
    found = dataset(tmp_path, "Train/cat/a", "Train/dog/a", "VAL/cat/a", "test/dog/a")
    expected = [("train", "cat"), ("train", "dog"), ("validation", "cat"), ("test", "dog")]
    assert placed(with_validation(found.examples, 0)) == Counter(expected)


def test_a_class_may_be_called_train(tmp_path):
    assert training_classes(dataset(tmp_path, "train/a", "bus/a").examples) == ["bus", "train"]


def test_a_copy_stays_on_one_side_and_is_reported(tmp_path):
    found = dataset(tmp_path, "train/cat/a=same", "train/dog/a", "test/cat/renamed=same")
    assert {example.split for example in found.examples} == {"train"}
    assert "renamed is a copy of" in found.skipped[0]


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


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"\n \n", "not 0"), (b"fur, paws", "one a line"), (bytes(range(256)) * 9, "not plain text")],
    ids=["blank", "commas", "binary"],
)
def test_a_file_with_no_concepts_is_refused(tmp_path, data, cause):
    (tmp_path / "list").write_bytes(data)
    with pytest.raises(FvlcError, match=cause):
        read_concepts(tmp_path / "list")
