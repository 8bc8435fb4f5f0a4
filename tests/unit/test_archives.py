import stat
import struct
import tarfile
import zlib
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import pytest

from fvlc_core import FvlcError, storage
from fvlc_core.data import archives
from fvlc_core.data.datasets import read_dataset
from fvlc_core.data.photos import training_classes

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
    with pytest.raises(FvlcError, match=r"--zip-encoding gbk \('小狗/a.jpg 小猫/a.jpg' in gbk\)"):
        classes_in(tmp_path, unflagged(names, "gbk"))
    assert classes_in(tmp_path, unflagged(names, "gbk"), zip_encoding="gbk") == names


def test_a_zips_own_unicode_names_are_used(tmp_path):
    def member(stand_in, name):
        info, raw = ZipInfo(f"{stand_in}/a.jpg"), f"{name}/a.jpg".encode("gbk")
        field = struct.pack("<BL", 1, zlib.crc32(raw)) + f"{name}/a.jpg".encode()
        info.extra = struct.pack("<HH", 0x7075, len(field)) + field
        return info

    data = zipped(member("PPPP", "小狗"), member("QQQQ", "小猫"))
    data = data.replace(b"PPPP", "小狗".encode("gbk")).replace(b"QQQQ", "小猫".encode("gbk"))
    assert classes_in(tmp_path, data) == ["小狗", "小猫"]


def tar_of(members, **options):
    with tarfile.open(fileobj=(file := BytesIO()), mode="w", **options) as tar:
        for name, data in members.items():
            (info := tarfile.TarInfo(name)).size = len(data)
            tar.addfile(info, BytesIO(data))
    return file.getvalue()


def test_a_tar_file_that_ends_in_a_workbook_is_no_zip(tmp_path):
    members = {"cat/a.jpg": b"1", "dog/a.jpg": b"2", "notes.xlsx": zipped("xl/workbook.xml")}
    assert classes_in(tmp_path, tar_of(members)) == ["cat", "dog"]


def test_a_tar_files_names_in_a_code_page_are_asked_about(tmp_path):
    members = {"小狗/a.jpg": b"1", "小猫/a.jpg": b"2"}
    data = tar_of(members, format=tarfile.GNU_FORMAT, encoding="gbk")
    with pytest.raises(FvlcError, match="--zip-encoding gbk"):
        classes_in(tmp_path, data)
    assert classes_in(tmp_path, data, zip_encoding="gbk") == ["小狗", "小猫"]


def test_archives_in_an_archive_are_opened_in_its_own_folder(tmp_path):
    inner = {"cats.zip": zipped("a.jpg"), "dogs.tar": tar_of({"dogs/a.jpg": b"2"})}
    assert classes_in(tmp_path, tar_of(inner)) == classes_in(tmp_path, tar_of(inner))
    assert classes_in(tmp_path, tar_of(inner)) == ["cats", "dogs"]
    assert len(archives.stored_folders()) == 1


@pytest.mark.parametrize("name", ["../x.jpg", "/x.jpg"])
def test_an_inner_archive_is_held_to_the_same_rules(tmp_path, name):
    with pytest.raises(FvlcError, match="is refused"):
        classes_in(tmp_path, tar_of({"cats.zip": zipped("a.jpg", name)}))


def test_inner_archives_share_one_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_FILES", 3)
    with pytest.raises(FvlcError, match="past the limit"):
        classes_in(tmp_path, tar_of({f"{n}.zip": zipped("a.jpg", "b.jpg") for n in "ab"}))


def link():
    info = ZipInfo("cat/link")
    info.external_attr = (stat.S_IFLNK | 0o777) << 16
    return info


@pytest.mark.parametrize("member", ["../x", "cat/../../x", "..\\x", "/x", "C:x", link()], ids=str)
def test_a_member_that_leads_outside_refuses_the_whole_zip(tmp_path, member):
    with pytest.raises(FvlcError, match="is refused"):
        classes_in(tmp_path, zipped("cat/a.jpg", "dog/a.jpg", member))
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["photos.zip"]


@pytest.mark.parametrize(
    ("module", "limit", "fits", "past", "cause"),
    [
        (archives, "MAX_GIGABYTES", 280 / 2**30, 279 / 2**30, "past the limit"),
        (archives, "MAX_FILES", 2, 1, "past the limit"),
        (storage, "SPARE_MEGABYTES", 1, 2**40, "disk is full"),
    ],
)
def test_each_limit_holds_before_anything_is_written(
    tmp_path, monkeypatch, module, limit, fits, past, cause
):
    monkeypatch.setattr(module, limit, past)
    with pytest.raises(FvlcError, match=cause):
        classes_in(tmp_path, zipped("cat/a.jpg", "dog/a.jpg"))
    assert archives.stored_folders() == []
    monkeypatch.setattr(module, limit, fits)
    assert classes_in(tmp_path, zipped("cat/a.jpg", "dog/a.jpg")) == ["cat", "dog"]


@pytest.mark.parametrize(
    "data", [b"", b"<html>", zipped("cat/a.jpg")[:-30]], ids=["empty", "page", "cut"]
)
def test_a_damaged_zip_is_one_sentence(tmp_path, data):
    with pytest.raises(FvlcError, match=r"photos\.zip is damaged"):
        classes_in(tmp_path, data)


def test_a_tar_file_is_read_unless_it_holds_a_link(tmp_path):
    def tarred(kind):
        with tarfile.open(fileobj=(file := BytesIO()), mode="w:gz") as tar:
            for name in ("cat/a.jpg", "dog/a.jpg"):
                info = tarfile.TarInfo(name)
                info.type, info.size = kind, len(name)
                tar.addfile(info, BytesIO(name.encode()))
        return file.getvalue()

    assert classes_in(tmp_path, tarred(tarfile.REGTYPE)) == ["cat", "dog"]
    with pytest.raises(FvlcError, match="is a link"):
        classes_in(tmp_path, tarred(tarfile.SYMTYPE))


def test_an_uploaded_folder_is_held_to_the_same_rules():
    folder = archives.store({"pets/cat/a.jpg": b"1", "pets/dog/a.jpg": b"2"})
    assert training_classes(read_dataset(folder).examples) == ["cat", "dog"]
    with pytest.raises(FvlcError, match="is refused"):
        archives.store({"../a": b"1"})


def test_a_damaged_table_refuses_the_zip_but_a_damaged_photo_is_one_photo(tmp_path):
    def damaged(member):
        with ZipFile(file := BytesIO(), "w") as archive:
            for name in ("cat/a.jpg", "dog/a.jpg", member):
                archive.writestr(name, f"content of {name}")
        return file.getvalue().replace(f"of {member}".encode(), f"if {member}".encode())

    assert classes_in(tmp_path, damaged("dog/b.jpg")) == ["cat", "dog"]
    with pytest.raises(FvlcError, match="is damaged"):
        classes_in(tmp_path, damaged("labels.csv"))


def test_a_compressed_tar_file_is_held_to_its_checksum(tmp_path):
    with tarfile.open(fileobj=(file := BytesIO()), mode="w:gz", compresslevel=0) as tar:
        (info := tarfile.TarInfo("cat/a.jpg")).size = 5
        tar.addfile(info, BytesIO(b"photo"))
    with pytest.raises(FvlcError, match="is damaged"):
        classes_in(tmp_path, file.getvalue().replace(b"photo", b"PHOTO"))
