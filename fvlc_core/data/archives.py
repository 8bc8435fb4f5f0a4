"""Stored data: archives, shards and uploads, written into the home folder and nowhere else."""

import json
import re
import shutil
import stat
import struct
import tarfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from hashlib import file_digest, sha256
from io import BufferedIOBase, BytesIO, FileIO
from lzma import LZMAError
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, cast
from zipfile import BadZipFile, ZipFile, ZipInfo

from fvlc_core import storage
from fvlc_core.data import tables
from fvlc_core.data.photos import MAX_FILES, files_under
from fvlc_core.data.text import ChoiceError, Choices, decoded, readings
from fvlc_core.errors import FvlcError, plain_errors
from fvlc_core.progress import track
from fvlc_core.storage import check_room, file_name, whole_folder

MAX_GIGABYTES = 50
# What Windows writes in Chinese, Japanese, Korean, and Western, Central and Eastern European.
LIKELY_ENCODINGS = ("gbk", "big5", "cp932", "cp949", "cp850", "cp852", "cp866")
UTF8_FLAG, ENCRYPTED_FLAG, UNICODE_PATH = 0x800, 0x1, 0x7075
SUFFIX = re.compile(r"\.(zip|tar|tgz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
DAMAGE = (BadZipFile, tarfile.TarError, LZMAError, zlib.error, EOFError, ValueError)


@dataclass(frozen=True)
class Member:
    name: str
    size: int
    open: Callable[[], IO[bytes]]
    raw_name: bytes = b""  # If the archive does not say how that is encoded.


@plain_errors()
def unpack(file: BufferedIOBase, name: str, encoding: str | None = None) -> Path:
    """The folder that holds an archive's files. The same archive is unpacked only once."""
    file.seek(0)
    folder = _folder(Path(name).stem, f"{file_digest(file, 'sha256').hexdigest()} {encoding}")
    if not folder.exists():
        with _members(cast(IO[bytes], file), name, encoding) as members:
            _write([members], folder, name)
    return folder


def is_pack(path: Path) -> bool:
    """Whether it is an archive or one of Hugging Face's shards."""
    return bool(SUFFIX.search(path.name)) or is_shard(path)


@plain_errors()
def open_packs(root: Path, paths: Sequence[Path], encoding: str | None) -> Path:
    """A stored folder with these files of `root`, and what each pack holds in its place.

    An upload is replaced by it, so that deleting the upload deletes all its photos.
    """
    state = [(path.resolve(), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    is_upload = root.resolve().parent == storage.stored_data().resolve()
    is_upload = is_upload and paths == files_under(root)
    folder = root if is_upload else _folder(root.resolve().name, repr([state, encoding]))

    def batches() -> Iterator[list[Member]]:
        for path in paths:
            name = path.relative_to(root).as_posix()
            if not is_pack(path):
                yield [Member(name, path.stat().st_size, partial(FileIO, path))]
            elif SUFFIX.search(name):
                with path.open("rb") as file, _members(file, name, encoding) as members:
                    for member in members:
                        _place(member.name, name)
                    yield [replace(m, name=f"{SUFFIX.sub('', name)}/{m.name}") for m in members]
            else:
                for inner, data in _shard_files(path):
                    yield [_member((Path(name).parent / inner).as_posix(), data)]

    if is_upload or not folder.exists():
        _write(batches(), folder, str(root))
    return folder


def store(files: Mapping[str, bytes]) -> Path:
    """The folder that holds uploaded files, under their relative paths."""
    content = [(name, sha256(data).digest()) for name, data in sorted(files.items())]
    folder = _folder(min(files).partition("/")[0], repr(content))
    if not folder.exists():
        _write([[_member(name, data) for name, data in files.items()]], folder, "The upload")
    return folder


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """For files that `store_files` may then take. It is listed nowhere, and is always removed."""
    storage.stored_data().mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=storage.stored_data()) as scratch:
        yield Path(scratch)


def store_files(files: Collection[Path], title: str) -> Path:
    """The folder that files have moved to. Each must be named by its content."""
    folder = _folder(title, repr(sorted(file.name for file in files)))
    if not folder.exists():
        with whole_folder(folder) as new:
            for file in files:
                file.rename(new / file.name)
    return folder


def stored_folders() -> list[Path]:
    """What has been unpacked, newest first."""
    folders = [path for path in storage.stored_data().glob("[!.]*") if path.is_dir()]
    return sorted(folders, key=lambda path: -path.stat().st_mtime)


def title_of(folder: Path) -> str:
    return folder.name.rpartition("-")[0]


def _folder(name: str, content: str) -> Path:
    return storage.stored_data() / f"{file_name(name)}-{sha256(content.encode()).hexdigest()[:12]}"


def _member(name: str, data: bytes) -> Member:
    return Member(name, len(data), partial(BytesIO, data))


@contextmanager
def _members(file: IO[bytes], name: str, encoding: str | None) -> Iterator[list[Member]]:
    with _naming_damage(name):
        file.seek(0)
        # Asked first, since a tar file that ends in a workbook also passes for a zip.
        if tarfile.is_tarfile(file):
            with tarfile.open(fileobj=file, encoding="utf-8") as tar:
                yield _named(list(_tar_members(tar, name)), name, encoding)
        else:
            with ZipFile(file) as zipped:
                infos = [info for info in zipped.infolist() if _is_plain(info, name)]
                yield _named([_zip_member(zipped, info) for info in infos], name, encoding)


@contextmanager
def _naming_damage(archive: str) -> Iterator[None]:
    try:
        yield
    except (*DAMAGE, OSError) as error:
        if getattr(error, "errno", None):  # Without one, it is gzip's or bzip2's complaint.
            raise
        raise FvlcError(
            f"{archive} is damaged or cut short, or is not a zip or a tar file."
        ) from error
    except NotImplementedError as error:
        raise FvlcError(
            f"{archive} is compressed in a way that cannot be read here. Unpack it yourself."
        ) from error


def _tar_members(tar: tarfile.TarFile, archive: str) -> Iterator[Member]:
    size = 0
    for count, entry in enumerate((entry for entry in tar if not entry.isdir()), 1):
        if not entry.isfile():
            raise _refusal(archive, entry.name, "is a link")
        # Here too, as a compressed tar file must be read through just to be listed.
        _check_limits(count, size := size + entry.size, archive)
        opener = cast(Callable[[], IO[bytes]], partial(tar.extractfile, entry))
        yield Member(entry.name, entry.size, opener, entry.name.encode(errors="surrogateescape"))
    tar.fileobj.read(2**20)  # Its checksum is checked only at the very end.


def _is_plain(info: ZipInfo, archive: str) -> bool:
    if stat.S_ISLNK(info.external_attr >> 16):
        raise _refusal(archive, info.filename, "is a link")
    if info.flag_bits & ENCRYPTED_FLAG:
        raise FvlcError(f"{archive} has a password. Zip the photos again without one.")
    return not info.filename.endswith(("/", "\\"))


def _zip_member(zipped: ZipFile, info: ZipInfo) -> Member:
    if "\0" in info.orig_filename:
        raise BadZipFile("A name runs on into the next header.")
    member = Member(info.filename, info.file_size, partial(zipped.open, info))
    if info.flag_bits & UTF8_FLAG:
        return member
    raw, extra = info.orig_filename.encode("cp437"), info.extra
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + size], extra[4 + size :]
        # Its checksum shows that no later program has changed the plain name.
        if kind == UNICODE_PATH and field[:5] == struct.pack("<BL", 1, zlib.crc32(raw)):
            return replace(member, name=field[5:].decode())
    return replace(member, raw_name=raw)


def _named(members: list[Member], archive: str, encoding: str | None) -> list[Member]:
    """With every name decoded. macOS and Linux write UTF-8, and do not say so."""
    names, encoding = b"\n".join(member.raw_name for member in members), encoding or "utf-8"
    if decoded(names, encoding) is not None:
        return [replace(m, name=m.raw_name.decode(encoding)) if m.raw_name else m for m in members]
    samples = readings(names, LIKELY_ENCODINGS)
    raise ChoiceError(
        f"{archive} does not say how its names are encoded. Which reads right?",
        {f"{text!r} in {name}": Choices(zip_encoding=name) for name, text in samples.items()},
    )


def is_shard(path: Path) -> bool:
    """Whether it is a table of Hugging Face's that holds photos, and not only their names."""
    if path.suffix.lower() in tables.SHARDS:
        with suppress(FvlcError):
            return bool(_photo_column(next(tables.read_records(path), {})))
    return False


def _shard_files(path: Path) -> Iterator[tuple[str, bytes]]:
    """A shard as a file for each photo, and a table of their other columns under its own name."""
    lines = []
    for number, row in enumerate(tables.read_records(path)):
        if column := _photo_column(row):
            name = f"images/{path.stem}-{number}.jpg"  # Its content says what it really is.
            yield name, row[column]["bytes"]
            plain = {key: v for key, v in row.items() if isinstance(v, str | int | float | list)}
            named = {key: value for key, value in plain.items() if key != "file_name"}
            lines.append(json.dumps({"file_name": name, **named}, default=str))
    yield f"{path.stem}.jsonl", "\n".join(lines).encode()


def _photo_column(row: dict[str, Any]) -> str:
    return next((key for key, v in row.items() if isinstance(v, dict) and v.get("bytes")), "")


def _write(batches: Iterable[Sequence[Member]], folder: Path, archive: str) -> None:
    count = size = 0
    try:
        with whole_folder(folder) as new:
            for members in batches:
                more = sum(member.size for member in members)
                _check_limits(count := count + len(members), size := size + more, archive)
                places = {member: new / _place(member.name, archive) for member in members}
                check_room(more)
                for member in track(members, "Unpacking", "file") if len(members) > 1 else members:
                    with _naming_damage(archive):
                        _copy(member, places[member])
    except OSError as error:
        raise FvlcError(f"{archive} cannot be unpacked: {error.strerror or error}.") from error


def _copy(member: Member, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Two names can be one on this file system, and neither photo may be lost.
    while path.exists():
        path = path.with_stem(f"{path.stem}+")
    # A damaged photo is left cut short, and is named later. Half a table would be read.
    is_list = path.suffix.lower() in (*tables.SUFFIXES, *tables.LISTS)
    excused = nullcontext() if is_list else suppress(*DAMAGE)
    with path.open("wb") as copy, excused, member.open() as data:
        shutil.copyfileobj(data, copy)


def _place(name: str, archive: str) -> Path:
    parts = re.split(r"[/\\]", name)
    if (
        ".." in parts
        or not parts[0]
        or "\0" in name
        or any(re.match("[a-zA-Z]:", p) for p in parts)
    ):
        raise _refusal(archive, name, "points outside it")
    return Path(*parts)


def _check_limits(count: int, size: int, archive: str) -> None:
    if count > MAX_FILES or size > MAX_GIGABYTES * 2**30:
        raise FvlcError(
            f"{archive} unpacks past the limit of {MAX_GIGABYTES} GB or {MAX_FILES:,} files."
        )


def _refusal(archive: str, member: str, fault: str) -> FvlcError:
    return FvlcError(f"{archive} is refused, because its member {member!r} {fault}.")
