"""Hugging Face's data sets: Parquet and Arrow files, and the names of their numbered classes."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from fvlc_core.errors import FvlcError
from fvlc_core.imports import Lazy

arrow, parquet, yaml = Lazy("pyarrow"), Lazy("pyarrow.parquet"), Lazy("yaml")

SUFFIXES = (".parquet", ".arrow")
ROWS_AT_ONCE = 64


def read_records(path: Path) -> Iterator[dict[str, Any]]:
    """Each row, with its classes by name."""
    try:
        with path.open("rb") as file:
            if path.suffix.lower() == ".arrow":
                schema = (batches := arrow.ipc.open_stream(file)).schema
            else:
                table = parquet.ParquetFile(file)
                schema, batches = table.schema_arrow, table.iter_batches(ROWS_AT_ONCE)
            about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
            features = about.get("info", {}).get("features", {})
            names = {
                column: dict(enumerate(feature["names"]))
                for column, feature in features.items()
                if "names" in feature
            }
            for batch in batches:
                for row in batch.to_pylist():
                    yield row | {column: names[column].get(row[column]) for column in names}
    except (arrow.ArrowException, OSError, ValueError) as error:
        raise FvlcError(f"{path} is damaged, so it cannot be read.") from error


def is_shard(path: Path) -> bool:
    """Whether it holds photos themselves, and not only their names."""
    with suppress(FvlcError):
        return path.suffix.lower() in SUFFIXES and bool(_photo_column(next(read_records(path), {})))
    return False


def shard_files(path: Path) -> Iterator[tuple[str, bytes]]:
    """A shard as a file for each photo, and a table of their other columns under its own name."""
    lines = []
    for number, row in enumerate(read_records(path)):
        if column := _photo_column(row):
            name = f"images/{path.stem}-{number}.jpg"  # Its content says what it really is.
            yield name, row[column]["bytes"]
            plain = {key: v for key, v in row.items() if isinstance(v, str | int | float | list)}
            named = {key: value for key, value in plain.items() if key != "file_name"}
            lines.append(json.dumps({"file_name": name, **named}, default=str))
    yield f"{path.stem}.jsonl", "\n".join(lines).encode()


def class_names(card: Path) -> dict[str, dict[str, str]]:
    """By column, the name of each numbered class, if the head of a README gives them."""
    # Any other README is no fault.
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError):
        about = yaml.safe_load(card.read_text("utf-8-sig").split("---")[1])
        return {
            feature["name"]: _numbered(feature["dtype"]["class_label"]["names"])
            for feature in about["dataset_info"]["features"]
            if "class_label" in feature.get("dtype", "")
        }
    return {}


def _numbered(names: list[object] | dict[object, object]) -> dict[str, str]:
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    return {str(number): str(name) for number, name in pairs}


def _photo_column(row: dict[str, Any]) -> str:
    return next((key for key, v in row.items() if isinstance(v, dict) and v.get("bytes")), "")
