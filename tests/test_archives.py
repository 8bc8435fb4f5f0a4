import stat
import tarfile
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import pytest

from fvlc_core import FvlcError, storage
from fvlc_core.data import archives
from fvlc_core.data.datasets import read_dataset
from fvlc_core.data.examples import training_classes

pytestmark = pytest.mark.usefixtures("fresh_home")


def zipped(*members):
    file = BytesIO()
    with ZipFile(file, "w", ZIP_DEFLATED) as archive:
        for number, member in enumerate(members):
            archive.writestr(member, f"photo {number}" * 20)
    return file.getvalue()


def classes_in(tmp_path, data, **options):
    (tmp_path / "photos.zip").write_bytes(data)
    return training_classes(read_dataset(tmp_path / "photos.zip", **options).examples)


def unflagged(names, encoding):
    """As Windows and macOS write names: in bytes that the zip does not explain."""
    raw = [name.encode(encoding) for name in names]
    stand_ins = [chr(ord("P") + number) * len(name) for number, name in enumerate(raw)]
    data = zipped(*(f"{name}/a.jpg" for name in stand_ins))
    for stand_in, name in zip(stand_ins, raw, strict=True):
        data = data.replace(f"{stand_in}/a".encode(), name + b"/a")
    return data


def test_a_zip_reads_as_its_folder_does_and_is_unpacked_once(tmp_path):
    data = zipped("all/", "all/猫/a.jpg", "all\\dog\\b.jpg", "__MACOSX/all/._a.jpg")
    assert classes_in(tmp_path, data) == classes_in(tmp_path, data) == ["dog", "猫"]
    assert [archives.title_of(folder) for folder in archives.stored_folders()] == ["photos"]


def test_names_with_no_stated_encoding_are_right_or_asked_about(tmp_path):
    names = ["小狗", "小猫"]
    assert classes_in(tmp_path, unflagged(names, "utf-8")) == names
    with pytest.raises(FvlcError, match=r"--zip-encoding: gbk \('小狗/a.jpg'\)"):
        classes_in(tmp_path, unflagged(names, "gbk"))
    assert classes_in(tmp_path, unflagged(names, "gbk"), zip_encoding="gbk") == names


def link():
    info = ZipInfo("cat/link")
    info.external_attr = (stat.S_IFLNK | 0o777) << 16
    return info


@pytest.mark.parametrize("member", ["../x", "cat/../../x", "..\\x", "/x", "C:x", link()], ids=str)
def test_a_member_that_leads_outside_refuses_the_whole_zip(tmp_path, member):
    with pytest.raises(FvlcError, match="is refused"):
        classes_in(tmp_path, zipped("cat/a", "dog/a", member))
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["photos.zip"]


@pytest.mark.parametrize(
    ("module", "limit", "fits", "past", "cause"),
    [
        (archives, "MOST_GIGABYTES", 280 / 2**30, 279 / 2**30, "past the limit"),
        (archives, "MOST_FILES", 2, 1, "past the limit"),
        (storage, "SPARE_MEGABYTES", 1, 2**40, "disk is full"),
    ],
)
def test_each_limit_holds_before_anything_is_written(
    tmp_path, monkeypatch, module, limit, fits, past, cause
):
    monkeypatch.setattr(module, limit, past)
    with pytest.raises(FvlcError, match=cause):
        classes_in(tmp_path, zipped("cat/a", "dog/a"))
    assert archives.stored_folders() == []
    monkeypatch.setattr(module, limit, fits)
    assert classes_in(tmp_path, zipped("cat/a", "dog/a")) == ["cat", "dog"]


@pytest.mark.parametrize(
    "data", [b"", b"<html>", zipped("cat/a")[:-30]], ids=["empty", "page", "cut"]
)
def test_a_damaged_zip_is_one_sentence(tmp_path, data):
    with pytest.raises(FvlcError, match=r"photos\.zip is damaged"):
        classes_in(tmp_path, data)


def test_a_tar_file_is_read_unless_it_holds_a_link(tmp_path):
    def tarred(kind):
        with tarfile.open(fileobj=(file := BytesIO()), mode="w:gz") as tar:
            for name in ("cat/a", "dog/a"):
                info = tarfile.TarInfo(name)
                info.type, info.size = kind, 5
                tar.addfile(info, BytesIO(name.encode()))
        return file.getvalue()

    assert classes_in(tmp_path, tarred(tarfile.REGTYPE)) == ["cat", "dog"]
    with pytest.raises(FvlcError, match="is a link"):
        classes_in(tmp_path, tarred(tarfile.SYMTYPE))


def test_an_uploaded_folder_is_held_to_the_same_rules():
    folder = archives.store({"pets/cat/a": b"1", "pets/dog/a": b"2"})
    assert training_classes(read_dataset(folder).examples) == ["cat", "dog"]
    with pytest.raises(FvlcError, match="is refused"):
        archives.store({"../a": b"1"})


def test_a_damaged_table_refuses_the_zip_but_a_damaged_photo_is_one_photo(tmp_path):
    def damaged(member):
        with ZipFile(file := BytesIO(), "w") as archive:
            for name in ("cat/a", "dog/a", member):
                archive.writestr(name, f"content of {name}")
        return file.getvalue().replace(f"of {member}".encode(), f"if {member}".encode())

    assert classes_in(tmp_path, damaged("dog/b.jpg")) == ["cat", "dog"]
    with pytest.raises(FvlcError, match="is damaged"):
        classes_in(tmp_path, damaged("labels.csv"))


def test_a_compressed_tar_file_is_held_to_its_checksum(tmp_path):
    with tarfile.open(fileobj=(file := BytesIO()), mode="w:gz", compresslevel=0) as tar:
        (info := tarfile.TarInfo("cat/a")).size = 5
        tar.addfile(info, BytesIO(b"photo"))
    with pytest.raises(FvlcError, match="is damaged"):
        classes_in(tmp_path, file.getvalue().replace(b"photo", b"PHOTO"))
