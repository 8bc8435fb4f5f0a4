"""Unpacking a zip, a tar file or an uploaded folder into the home folder, and nowhere else."""

import re
import shutil
import stat
import tarfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from hashlib import file_digest, sha256
from io import BufferedIOBase, BytesIO
from lzma import LZMAError
from pathlib import Path
from typing import IO, cast
from zipfile import BadZipFile, ZipFile, ZipInfo, is_zipfile

from fvlc_core import settings
from fvlc_core.data import tables
from fvlc_core.data.photos import MOST_FILES
from fvlc_core.errors import FvlcError, ZipNamesError, plain_errors
from fvlc_core.progress import track
from fvlc_core.storage import check_room, file_name, whole_folder

MOST_GIGABYTES = 50
# What Windows writes in Chinese, Japanese, Korean, and Western, Central and Eastern European.
LIKELY_ENCODINGS = ("gbk", "big5", "cp932", "cp949", "cp850", "cp852", "cp866")
UTF8_FLAG, ENCRYPTED_FLAG = 0x800, 0x1
DAMAGE = (BadZipFile, tarfile.TarError, LZMAError, zlib.error, EOFError, ValueError)


@dataclass(frozen=True)
class Member:
    name: str
    size: int
    open: Callable[[], IO[bytes]]


@plain_errors()
def unpack(file: BufferedIOBase, name: str, encoding: str | None = None) -> Path:
    """The folder that holds an archive's files. The same archive is unpacked only once."""
    file.seek(0)
    folder = _folder(Path(name).stem, file_digest(file, "sha256").hexdigest() + (encoding or ""))
    if not folder.exists():
        try:
            with _members(cast(IO[bytes], file), name, encoding) as members:
                _write(members, folder, name)
        except (*DAMAGE, OSError) as error:
            if getattr(error, "errno", None):  # Without one, it is gzip's or bzip2's complaint.
                raise
            raise FvlcError(
                f"{name} is damaged or cut short, or is not a zip or a tar file."
            ) from error
        except NotImplementedError as error:
            raise FvlcError(
                f"{name} is compressed in a way that cannot be read here. Unpack it yourself."
            ) from error
    return folder


def store(files: Mapping[str, bytes]) -> Path:
    """The folder that holds uploaded files, under their relative paths."""
    content = [(name, sha256(data).digest()) for name, data in sorted(files.items())]
    folder = _folder(min(files).partition("/")[0], repr(content))
    members = [Member(name, len(data), partial(BytesIO, data)) for name, data in files.items()]
    if not folder.exists():
        _write(members, folder, "The upload")
    return folder


def stored_folders() -> list[Path]:
    """What has been unpacked, newest first."""
    folders = [path for path in settings.stored_data().glob("[!.]*") if path.is_dir()]
    return sorted(folders, key=lambda path: -path.stat().st_mtime)


def title_of(folder: Path) -> str:
    return folder.name.rpartition("-")[0]


def _folder(name: str, content: str) -> Path:
    return settings.stored_data() / f"{file_name(name)}-{sha256(content.encode()).hexdigest()[:12]}"


@contextmanager
def _members(file: IO[bytes], name: str, encoding: str | None) -> Iterator[list[Member]]:
    if is_zipfile(file):
        with ZipFile(file) as zipped:
            yield [
                Member(_zip_name(info, name, encoding), info.file_size, partial(zipped.open, info))
                for info in zipped.infolist()
                if _is_plain(info, name)
            ]
        return
    file.seek(0)
    with tarfile.open(fileobj=file) as tar:
        members, size = [], 0
        for entry in tar:
            if not entry.isdir():
                if not entry.isfile():
                    raise _refusal(name, entry.name, "is a link")
                opener = cast(Callable[[], IO[bytes]], partial(tar.extractfile, entry))
                members.append(Member(entry.name, entry.size, opener))
                # Here too, as a compressed tar file must be read through just to be listed.
                _check_limits(len(members), size := size + entry.size, name)
        tar.fileobj.read(2**20)  # Its checksum is checked only at the very end.
        yield members


def _is_plain(info: ZipInfo, archive: str) -> bool:
    if stat.S_ISLNK(info.external_attr >> 16):
        raise _refusal(archive, info.filename, "is a link")
    if info.flag_bits & ENCRYPTED_FLAG:
        raise FvlcError(f"{archive} has a password. Zip the photos again without one.")
    return not info.filename.endswith(("/", "\\"))


def _zip_name(info: ZipInfo, archive: str, encoding: str | None) -> str:
    if "\0" in info.orig_filename:
        raise BadZipFile("A name runs on into the next header.")
    if info.flag_bits & UTF8_FLAG:
        return info.filename
    raw = info.orig_filename.encode("cp437")
    try:
        return raw.decode(encoding or "utf-8")  # macOS writes UTF-8, and does not say so.
    except LookupError:
        raise FvlcError(f"There is no encoding {encoding!r}. Try gbk, cp932 or cp850.") from None
    except UnicodeDecodeError:
        readings = {}
        for likely in LIKELY_ENCODINGS:
            with suppress(UnicodeDecodeError):
                readings[likely] = raw.decode(likely)
        choices = ", ".join(f"{likely} ({reading!r})" for likely, reading in readings.items())
        raise ZipNamesError(
            f"{archive} does not say how its names are encoded. Give the one that reads right "
            f"with --zip-encoding: {choices}.",
            readings,
        ) from None


def _write(members: Sequence[Member], folder: Path, archive: str) -> None:
    size = sum(member.size for member in members)
    _check_limits(len(members), size, archive)
    places = {member: _place(member.name, archive) for member in members}
    check_room(size)
    try:
        with whole_folder(folder) as new:
            for member in track(members, "Unpacking", "file"):
                path = new / places[member]
                path.parent.mkdir(parents=True, exist_ok=True)
                # Two names can be one on this file system, and neither photo may be lost.
                while path.exists():
                    path = path.with_stem(f"{path.stem}+")
                # A damaged photo is left cut short, and is named later. Half a table would be read.
                is_list = path.suffix.lower() in (*tables.SUFFIXES, ".txt")
                excused = nullcontext() if is_list else suppress(*DAMAGE)
                with path.open("wb") as copy, excused, member.open() as data:
                    shutil.copyfileobj(data, copy)
    except OSError as error:
        raise FvlcError(f"{archive} cannot be unpacked: {error.strerror or error}.") from error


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
    if count > MOST_FILES or size > MOST_GIGABYTES * 2**30:
        raise FvlcError(
            f"{archive} unpacks past the limit of {MOST_GIGABYTES} GB or {MOST_FILES:,} files."
        )


def _refusal(archive: str, member: str, fault: str) -> FvlcError:
    return FvlcError(f"{archive} is refused, because its member {member!r} {fault}.")
