"""Data as people hold it in Python."""

import subprocess
import sys
import weakref
from itertools import count
from pathlib import Path

import datasets as hugging_face
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils import data as torch_data
from torchvision import datasets, transforms

import fvlc_core as fvlc
from fvlc_core import FvlcError, storage
from fvlc_core.data import archives, inputs
from fvlc_core.data.datasets import read_dataset
from fvlc_core.data.inputs import as_dataset, as_photos
from fvlc_core.data.text import ChoiceError
from fvlc_core.errors import ImageError
from fvlc_core.jobs.drafts import delete_upload
from tests import tiny

pytestmark = pytest.mark.usefixtures("fresh_home")

NAMES = list(tiny.CLASSES)
NORMALISED = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.25)])
LABEL = hugging_face.ClassLabel(names=NAMES)


class Held:
    """The photos of a folder, in the pieces that containers are made of."""

    def __init__(self, root):
        self.root, self.paths = root, sorted(map(str, root.glob("*/*.png")))
        self.labels = [Path(path).parent.name for path in self.paths]
        self.numbers = list(map(NAMES.index, self.labels))
        self.arrays = np.stack([np.asarray(fvlc.read_image(path)) for path in self.paths])
        self.tensors = torch.tensor(self.arrays).permute(0, 3, 1, 2) / 255
        self.images = list(map(Image.fromarray, self.arrays))
        self.folder = datasets.ImageFolder(root, NORMALISED)
        self.frame = pd.DataFrame({"path": self.paths, "label": self.labels})

    def hugging_face(self, images=None, numbers=None):
        features = hugging_face.Features(image=hugging_face.Image(), label=LABEL)
        columns = {"image": images or self.images, "label": numbers or self.numbers}
        return hugging_face.Dataset.from_dict(columns, features)


class Own(torch_data.Dataset):
    classes = NAMES

    def __init__(self, items):
        self.items = list(items)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


class Stream(torch_data.IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


class WithPaths(datasets.ImageFolder):
    def __getitem__(self, index):
        return *super().__getitem__(index), self.samples[index][0]


def pairs(photos, labels):
    return list(zip(photos, labels, strict=True))


def cifar(held):
    made = datasets.CIFAR10.__new__(datasets.CIFAR10)
    vars(made).update(data=held.arrays, targets=held.numbers, classes=NAMES)
    made.transform, made.target_transform = NORMALISED, None
    return made


def split_and_joined(held):
    parts = torch_data.random_split(held.folder, [10, 26])
    return torch_data.Subset(parts[0] + parts[1], range(-36, 0))


FILES = {
    "ImageFolder": lambda h: h.folder,
    "DataLoader": lambda h: torch_data.DataLoader(h.folder, 5, shuffle=True, drop_last=True),
    "DataFrame": lambda h: h.frame,
    "indexed DataFrame": lambda h: h.frame.astype({"label": "category"}).set_index("path"),
    "Series": lambda h: (h.frame.path, h.frame.label),
    "two DataFrames": lambda h: (h.frame[["path"]], h.frame[["label"]]),
    "pairs of paths": lambda h: pairs(h.paths, h.labels),
    "opened files": lambda h: ((Image.open(p), c) for p, c in pairs(h.paths, h.labels)),
    "Hugging Face paths": lambda h: h.hugging_face(h.paths),
}
IN_MEMORY = {
    "CIFAR": cifar,
    "subclass": lambda h: WithPaths(h.root, NORMALISED),
    "own pairs": lambda h: Own(pairs(h.tensors, torch.tensor(h.numbers))),
    "own dicts": lambda h: Own({"img": i, "target": n} for i, n in pairs(h.images, h.numbers)),
    "stream": lambda h: torch_data.DataLoader(Stream(pairs(h.images, h.labels)), 4),
    "arrays": lambda h: (h.arrays, np.array(h.labels)),
    "float arrays": lambda h: (h.arrays / 255, h.labels),
    "tensors": lambda h: [h.tensors, h.labels],
    "Hugging Face": lambda h: h.hugging_face().with_transform(lambda batch: 1 / 0),
    "Hugging Face stream": lambda h: h.hugging_face().to_iterable_dataset(),
    "Hugging Face loader": lambda h: torch_data.DataLoader(h.hugging_face().with_format("torch")),
    "Hugging Face splits": lambda h: hugging_face.DatasetDict(train=h.hugging_face()),
}
FORMS = FILES | IN_MEMORY


@pytest.fixture(scope="module")
def held(colours):
    return Held(colours)


@pytest.fixture(scope="module")
def model(tiny_model):
    return fvlc.load(tiny_model, "base")


def contents(dataset):
    return sorted((e.photo.read().tobytes(), e.label, e.split) for e in dataset.examples)


def counts(dataset):
    return pd.Series([e.split for e in dataset.examples]).value_counts().to_dict()


def trained(data, out, **settings):
    return fvlc.train(data, out, concepts=tiny.CONCEPTS, encoder="tiny", steps=5, **settings)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_folders_data_set(held, form):
    assert contents(as_dataset(FORMS[form](held))) == contents(read_dataset(held.root))
    assert len(list(storage.stored_data().iterdir())) == (form in IN_MEMORY)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_explained_in_order_and_never_written(held, model, form):
    wanted = model.activations(held.paths).to_numpy()
    assert model.activations(FORMS[form](held)).to_numpy() == pytest.approx(wanted, abs=1e-4)
    assert not storage.stored_data().exists()


def test_the_same_files_give_the_same_model_in_any_order(held, tiny_model, tmp_path):
    card = trained(split_and_joined(held), tmp_path / "again").card
    assert card.weights_sha256 == fvlc.load(tiny_model).card.weights_sha256


def test_the_same_pixels_give_the_same_data_set_in_any_form_and_order(held):
    assert as_dataset(cifar(held)) == as_dataset((held.tensors.flip(0), held.labels[::-1]))


def test_a_data_set_is_left_as_it_was(held):
    as_dataset(held.folder)
    assert held.folder[0][0].min() < 0


def test_a_loader_gives_only_what_its_sampler_does(held):
    for loader in (
        torch_data.DataLoader(held.folder, 2, sampler=torch_data.SubsetRandomSampler([1, 20, 30])),
        torch_data.DataLoader(held.folder, batch_sampler=[[1, 20], [30, 1]]),
    ):
        found = {str(example.photo.path) for example in as_dataset(loader).examples}
        assert found == {held.paths[index] for index in (1, 20, 30)}


def test_numbers_with_no_names_are_their_digits(held):
    def labels(data):
        return {example.label for example in as_dataset(data).examples}

    assert labels(torch_data.TensorDataset(held.tensors, torch.tensor(held.numbers))) == {*"012"}
    assert labels((held.paths, np.array(held.numbers, float)[:, None] - 1)) == {"-1", "0", "1"}
    assert labels(datasets.ImageFolder(held.root, target_transform=lambda n: n % 2)) == {*"01"}
    assert labels(pairs(held.paths[:2], ["a|b", "N/A"])) == {"a|b", "N/A"}


def test_splits_come_from_a_dict_and_hidden_labels_are_left_out(held):
    parts = {
        "train": held.hugging_face(held.images[:20], held.numbers[:20]),
        "validation": held.hugging_face(held.images[20:30], held.numbers[20:30]),
        "test": held.hugging_face(held.images[30:], [-1] * 6),
    }
    dataset = as_dataset(hugging_face.DatasetDict(parts))
    assert counts(dataset) == {"train": 20, "validation": 10}
    assert dataset.skipped[0].startswith("6 photos have no label: Row 30")
    assert len(list(archives.stored_folders()[0].iterdir())) == 30

    train, extra = torch_data.random_split(held.folder, [30, 6])
    assert counts(as_dataset({"train": train, "test": extra})) == {"train": 30, "test": 6}
    with pytest.raises(ChoiceError, match="'extra' is none of") as stop:
        as_dataset({"train": train, "extra": extra})
    offered = stop.value.options.values()
    found = [counts(as_dataset({"train": train, "extra": extra}, **own)) for own in offered]
    assert {"train": 30, "test": 6} in found and {"train": 36} in found


def test_a_dataframe_is_read_as_its_csv_file_is(held, tmp_path):
    frame = held.frame.assign(split=["train", "train", "test"] * 12, patient_id=np.arange(36) // 2)
    frame.loc[3, "label"] = None
    frame.to_csv(tmp_path / "labels.csv", index=False)
    from_file = read_dataset(held.root, labels=tmp_path / "labels.csv")
    assert as_dataset(frame).examples == from_file.examples
    assert counts(from_file) == {"train": 34, "test": 1}
    assert counts(as_dataset(frame, groups="none")) == {"train": 23, "test": 12}


def test_an_unclear_column_is_a_question(held):
    frame = held.frame.rename(columns={"label": "kind"}).assign(place=["in", "out"] * 18)
    with pytest.raises(ChoiceError) as stop:
        as_dataset(frame)
    assert [*stop.value.options.values()] == [{"label_column": "kind"}, {"label_column": "place"}]
    assert contents(as_dataset(frame, label_column="kind")) == contents(read_dataset(held.root))


def test_a_missing_photo_costs_only_its_row(held, model):
    frame = held.frame.copy()
    frame.loc[0, "path"], frame.loc[1, "path"] = None, "gone.png"
    dataset = as_dataset(frame)
    assert len(dataset.examples) == 34
    assert dataset.skipped[0] == "Row 0 has no photo." and "gone.png" in dataset.skipped[1]
    failed = [isinstance(result, ImageError) for result in model.explain_each(frame[:3])]
    assert failed == [True, True, False]


def test_copies_are_named_by_their_rows(held):
    dataset = as_dataset((held.arrays[[0, 0, 1, 1, 2]], list("aaabb")))
    assert sorted(dataset.duplicates) == [
        "Row 1 is a copy of Row 0.",
        "Row 2 (a) and Row 3 (b) are one photo in two classes, so neither is used.",
    ]


def test_an_opened_file_that_was_drawn_on_is_no_longer_that_file(held):
    (image := Image.open(held.paths[0])).paste("white", (0, 0, 9, 9))
    [example] = as_dataset([(image, "a")]).examples
    assert example.photo.read().getpixel((0, 0)) == (255, 255, 255)


def test_photos_with_no_file_are_one_upload_that_can_be_deleted(held):
    as_dataset((held.arrays, held.labels))
    as_dataset((held.images[::-1], held.numbers[::-1]))
    assert len(as_photos(held.tensors)) == len(as_photos(held.root)) == 36
    [folder] = storage.stored_data().iterdir()
    assert archives.stored_folders() == [folder] and archives.title_of(folder) == "from-Python"
    delete_upload(folder)
    assert not list(storage.stored_data().iterdir())


@pytest.mark.parametrize("read", [as_dataset, as_photos, "explain"])
def test_a_stream_is_never_held_whole(model, read):
    seen = []

    def stream():
        for number in range(20):
            assert sum(earlier() is not None for earlier in seen) <= 3
            seen.append(weakref.ref(array := np.asarray(tiny.photo("red", number))))
            yield array, number % 2

    (model.explain if read == "explain" else read)(stream())
    assert len(seen) == 20


def test_a_stream_may_reuse_its_buffer(held, model):
    def frames(buffer):
        for index in (0, 12, 24):
            buffer[:] = held.arrays[index]
            yield buffer

    assert [result.label for result in model.explain(frames(held.arrays[0].copy()))] == NAMES


def test_an_endless_stream_is_stopped(held, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_FILES", 5)
    with pytest.raises(FvlcError, match="limit of 5 photos"):
        as_dataset((held.images[0], number) for number in count())
    assert not list(storage.stored_data().iterdir())


def test_features_train_a_model_that_explains_photos(held, model, tmp_path):
    rows = torch.tensor(np.stack([result.features for result in model.explain(held.paths)]))
    new = trained((pd.DataFrame(rows.numpy()), held.labels), tmp_path / "new")
    assert [result.label for result in new.explain(held.paths)] == held.labels
    twice = torch_data.TensorDataset(rows.repeat(2, 1), torch.tensor(held.numbers * 2))
    dataset = as_dataset(twice)
    assert (len(dataset.examples), len(dataset.duplicates)) == (36, 36)
    assert archives.stored_folders() == []


def test_a_model_is_measured_alike_on_files_and_on_arrays(tiny_model, tmp_path):
    new = Held(tiny.write_photos(tmp_path / "new", count=3, seed=1))
    files, arrays = (
        fvlc.evaluate(tiny_model, data, stability_photos=0)["accuracy"].figures
        for data in (new.root, (new.arrays, new.labels))
    )
    assert files == arrays and files["base"]["accuracy"] == 1


WRONG = {
    "Labelled photos come as.*not as int": lambda h: 7,
    "not as one dict": lambda h: {"cherry": h.paths},
    "not as one Image": lambda h: h.images[0],
    "0.png comes with no label": lambda h: h.paths,
    "Row 0 comes with no label": lambda h: h.arrays,
    "None of the 0 photos": lambda h: [],
    "36 photos and 35 labels": lambda h: (h.paths, h.labels[1:]),
    r"labelled an array of shape \(3,\)": lambda h: (h.arrays, np.eye(3)[h.numbers]),
    "in the photos' order, not dict": lambda h: (h.paths, dict(pairs(h.paths, h.labels))),
    "A photo is a path.*not list": lambda h: (h.arrays[:3].tolist(), ["a"] * 3),
    "labelled 0.5": lambda h: (h.arrays, [0.5] * 36),
    "names only 3 classes": lambda h: Own([(h.images[0], 3)]),
    "Row 1 runs from -.*normalised": lambda h: Own([(h.images[0], 0), h.folder[1]]),
    "not finite": lambda h: (np.full((2, 24), np.nan), ["a", "b"]),
    "all of one length": lambda h: [(np.ones(3), "a"), (np.ones(4), "b")],
    "only photos, or only rows": lambda h: [(np.ones(3), "a"), (h.images[0], "b")],
    "None of the columns": lambda h: h.frame[["label"]],
    "None of the 36 photos has a label": lambda h: h.frame[["path"]],
    "None of the 36 photos can be read": lambda h: h.frame.assign(path="x" + h.frame.path),
    "Several columns hold photos": lambda h: h.frame.assign(file=h.paths[::-1]),
    "one heading": lambda h: h.frame[["path", "label", "label"]],
}


@pytest.mark.parametrize("cause", WRONG)
def test_wrong_data_is_named_and_leaves_nothing(held, cause):
    with pytest.raises(FvlcError, match=cause):
        as_dataset(WRONG[cause](held))
    assert not list(storage.stored_data().iterdir())


def test_labels_as_a_keyword_are_shown_their_place(held):
    with pytest.raises(FvlcError, match=r"\(photos, labels\)"):
        as_dataset(held.arrays, labels=np.array(held.numbers))


def test_one_photo_is_told_to_come_in_a_list(held, model):
    grey = held.arrays[0, ..., 0]
    for photo in ("photo", held.root, b"", held.images[0], held.arrays[0], held.tensors[0], grey):
        with pytest.raises(FvlcError, match=r"write model\.explain\(\[photo\]\)"):
            model.explain(photo)


@pytest.mark.parametrize(
    "wrong", [None, 7, {"a": 1}, [7], [None], [[1, 2], [3, 4]], [()], [{"a": 1}], np.ones(5)]
)
def test_what_holds_no_photos_cannot_be_explained(model, wrong):
    with pytest.raises(FvlcError, match=r"A photo is a path|Photos come as|holds photos"):
        model.explain(wrong)


def test_two_things_are_told_from_photos_and_labels(held, model):
    paths, arrays, labels = held.paths[11:13], held.arrays[11:13], held.labels[11:13]
    for two in (paths, list(arrays), pairs(paths, labels), pairs(arrays, [0, 1]), (paths, labels)):
        for data in (list(two), tuple(two)):
            assert [result.label for result in model.explain(data)] == labels
    assert len(model.explain(held.arrays[..., 0])) == len(model.explain(held.frame.path)) == 36


def test_a_list_of_paths_takes_no_detour(held, model, monkeypatch):
    monkeypatch.setattr("fvlc_core.models.model.each_photo", None)
    assert model.explain(held.paths[:1])[0].label == "cherry"


def test_reading_data_imports_none_of_the_containers_libraries():
    program = (
        "import sys, numpy, fvlc_core.data.inputs as inputs;"
        "inputs.as_dataset((numpy.ones((2, 9, 9)), ['a', 'b']));"
        "assert not {'torch', 'pandas', 'datasets'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
