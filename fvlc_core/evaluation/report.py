"""Measurements as files: JSON, CSV and LaTeX tables, and SVG and PDF figures."""

import os
from pathlib import Path

import msgspec

from fvlc_core import settings
from fvlc_core.errors import FvlcError, check_writable
from fvlc_core.evaluation.figures import figures_of
from fvlc_core.evaluation.tables import as_csv, as_latex
from fvlc_core.models.card import Measurement

JSON_FILE = "results.json"


class Report(msgspec.Struct, frozen=True):
    about: str
    measurements: tuple[Measurement, ...]

    def __getitem__(self, title: str) -> Measurement:
        return {measurement.title: measurement for measurement in self.measurements}[title]

    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self).decode(), indent=2) + "\n"

    def to_csv(self) -> str:
        return as_csv(self.measurements)

    def to_latex(self) -> str:
        return "\n".join(map(as_latex, self.measurements))

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write results.json, results.csv, results.tex, and each figure as SVG and PDF."""
        folder = Path(folder).expanduser()
        check_free(folder, overwrite)
        folder.mkdir(parents=True, exist_ok=True)
        texts = {
            JSON_FILE: self.to_json(),
            "results.csv": self.to_csv(),
            "results.tex": self.to_latex(),
        }
        for name, text in texts.items():
            (folder / name).write_text(text, "utf-8")
        for name, figure in figures_of(self.measurements).items():
            for suffix in ("svg", "pdf"):
                figure.properties(width=440).save(folder / f"{name}.{suffix}")


def shipped_study(name: str) -> Report:
    file = settings.assets() / "studies" / f"{name}.json"
    return msgspec.json.decode(file.read_bytes(), type=Report)


def check_free(folder: Path, overwrite: bool) -> None:
    check_writable(folder)
    if not overwrite and folder.exists() and any(folder.iterdir()):
        raise FvlcError(f"{folder} is not empty. Choose another folder, or --overwrite.")
