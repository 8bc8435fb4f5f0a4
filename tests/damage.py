"""Feeds one reader files that are damaged at random. Run as a module, so that it can be capped."""

import json
import random
import resource
import sys
import tarfile
from collections import Counter
from functools import partial
from io import BytesIO
from pathlib import Path
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZIP_LZMA, ZIP_STORED, ZipFile

import openpyxl
from PIL import Image
from pillow_heif import register_heif_opener

import fvlc_core as fvlc
from fvlc_core import storage
from fvlc_core.data.archives import unpack
from fvlc_core.data.concept_labels import read_concept_table
from fvlc_core.data.datasets import read_dataset

MAX_BYTES, MAX_SECONDS, TRIES = 2 * 2**30, 120, 200
PHOTO = Image.open(storage.assets() / "gallery" / "cat.jpg").resize((48, 40))
ROWS = [
    ["image", "label", "fur", "wet"],
    *([f"p{n}", "ab"[n % 2], n % 2, n // 3] for n in range(6)),
]
rng = random.Random(0)


def damaged(data):
    """Cut short, or with a few bytes changed: most of them near the ends, where headers lie."""
    if rng.random() < 0.15:
        return data[: rng.randrange(len(data))]
    changed = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4, 16])):
        near = rng.randrange(min(300, len(data)))
        place = rng.choice([rng.randrange(len(data)), near, -1 - near])
        changed[place] = rng.choice([0, 1, 127, 128, 255, rng.randrange(256)])
    return bytes(changed)


def written(write, **options):
    write(file := BytesIO(), **options)
    return file.getvalue()


def zipped(file, members, compression=ZIP_STORED):
    with ZipFile(file, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def tarred(file, members, compression):
    with tarfile.open(fileobj=file, mode=f"w:{compression}") as archive:
        for name, data in members.items():
            (info := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(info, BytesIO(data))


def with_a_damaged_member(data):
    """The zip itself is sound, so the damage reaches what reads its members."""
    members = {
        name: ZipFile(BytesIO(data)).read(name) for name in ZipFile(BytesIO(data)).namelist()
    }
    name = rng.choice(list(members))
    return written(zipped, members=members | {name: damaged(members[name])})


def images(_):
    (exif := Image.Exif())[0x0112] = 6
    register_heif_opener()
    for kind in ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "TIFF", "BMP", "PPM"):
        data = written(PHOTO.save, format=kind, exif=exif.tobytes())
        yield fvlc.read_image, partial(damaged, data)


def archives(_):
    members = {name: rng.randbytes(9000) for name in ("a/é.jpg", "b/2.jpg", "labels.csv")}
    kinds = {
        zipped: (ZIP_STORED, ZIP_DEFLATED, ZIP_BZIP2, ZIP_LZMA),
        tarred: ("", "gz", "bz2", "xz"),
    }
    for write, compressions in kinds.items():
        for compression in compressions:
            data = written(write, members=members, compression=compression)
            yield lambda data: unpack(BytesIO(data), "photos.zip"), partial(damaged, data)


def tables(scratch):
    (photos := scratch / "photos").mkdir()
    for number in range(6):
        PHOTO.rotate(number).save(photos / f"p{number}.jpg")
    text, book = "\n".join(",".join(map(str, row)) for row in ROWS).encode(), openpyxl.Workbook()
    for row in ROWS:
        book.active.append(row)

    def read(name, data):
        (table := scratch / name).write_bytes(data)
        read_concept_table(table, ["a", "b"], read_dataset(photos, labels=table).examples)

    yield partial(read, "table.csv"), partial(damaged, text)
    for spoil in (damaged, with_a_damaged_member):
        yield partial(read, "table.xlsx"), partial(spoil, written(book.save))


def models(_):
    from fvlc_core.models.exchange import export_model, import_model  # Slow to import.

    data = export_model("shortcut")
    for spoil in (damaged, with_a_damaged_member):
        yield lambda data: import_model(BytesIO(data), "model.fvlc"), partial(spoil, data)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_SECONDS, MAX_SECONDS))
    said = Counter()
    for read, make in globals()[sys.argv[1]](Path(sys.argv[2])):
        for _ in range(TRIES):
            try:
                read(make())
            except fvlc.FvlcError as error:
                said[str(error)] += 1
    print(json.dumps(said))
