"""Measurements as files: JSON, CSV and LaTeX tables, and SVG and PDF figures."""

import operator
import os
from base64 import b64encode
from collections.abc import Iterable, Iterator
from html import escape
from io import StringIO
from pathlib import Path
from typing import Any

import altair as alt
import msgspec
from msgspec.structs import replace

from fvlc_core import storage
from fvlc_core.errors import OVERWRITE, FvlcError, check_writable, unknown
from fvlc_core.evaluation.charts import figures_of
from fvlc_core.evaluation.tables import as_csv, as_latex
from fvlc_core.models.card import Measurement
from fvlc_core.storage import write_whole

JSON_FILE = "results.json"
FIGURE_FORMATS, FIGURE_WIDTH = ("svg", "pdf"), 440


class Report(msgspec.Struct, frozen=True):
    """Tables of measurements, by key or title: `report["accuracy"]`. A notebook draws it."""

    about: str
    measurements: tuple[Measurement, ...]
    settings: dict[str, Any] = {}  # All that the figures depend on, besides the data.

    @classmethod
    def captioned(
        cls, about: str, measurements: Iterable[Measurement], settings: dict[str, Any]
    ) -> Report:
        """With `about` in every caption too, so that a table cannot be quoted without it."""
        tables = (replace(m, protocol=f"{m.protocol} {about}") for m in measurements)
        return cls(about, tuple(tables), settings)

    def __iter__(self) -> Iterator[Measurement]:
        return iter(self.measurements)

    def __getitem__(self, name: str) -> Measurement:
        """The table with this key or title."""
        for measurement in self:
            if name in (measurement.key, measurement.title):
                return measurement
        raise unknown("table", name, (measurement.key for measurement in self))

    def __contains__(self, name: str) -> bool:
        return any(name in (measurement.key, measurement.title) for measurement in self)

    def _repr_html_(self) -> str:
        parts = []
        for measurement in self:
            parts.append(measurement._repr_html_())
            parts += [_image(name, chart) for name, chart in figures_of([measurement]).items()]
        return "".join(parts)

    def to_json(self) -> str:
        text = msgspec.json.encode(self, enc_hook=operator.index)  # A seed may be NumPy's.
        return msgspec.json.format(text.decode(), indent=2) + "\n"

    def to_csv(self) -> str:
        return as_csv(self.measurements)

    def to_latex(self) -> str:
        return "\n".join(map(as_latex, self.measurements))

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write results.json, results.csv, results.tex, and each figure as SVG and PDF.

        Args:
            folder: A new or empty one.
            overwrite: Whether it may hold files already. An earlier report's are replaced.

        Example:
            >>> fvlc.evaluate("cifar10", "photos/").save("results/")
        """
        folder = Path(folder).expanduser()
        check_free(folder, overwrite)
        for stale in _figures_in(folder):
            stale.unlink(missing_ok=True)
        texts = {
            JSON_FILE: self.to_json(),
            "results.csv": self.to_csv(),
            "results.tex": self.to_latex(),
        }
        for name, text in texts.items():
            write_whole(folder / name, text.encode())
        for name, figure in figures_of(self.measurements).items():
            for suffix in FIGURE_FORMATS:
                figure.properties(width=FIGURE_WIDTH).save(folder / f"{name}.{suffix}")


def _image(name: str, chart: alt.LayerChart) -> str:
    """As an image, an SVG runs nothing and needs nothing from the network."""
    chart.properties(width=FIGURE_WIDTH).save(svg := StringIO(), format="svg")
    data = b64encode(svg.getvalue().encode()).decode()
    return f'<img alt="{escape(name)}" src="data:image/svg+xml;base64,{data}">'


def _figures_in(folder: Path) -> list[Path]:
    """Those of an earlier report, which would be taken for the next one's."""
    try:
        earlier = msgspec.json.decode((folder / JSON_FILE).read_bytes(), type=Report)
    except OSError, msgspec.DecodeError:
        return []
    names = figures_of(earlier.measurements)
    return [folder / f"{name}.{suffix}" for name in names for suffix in FIGURE_FORMATS]


def shipped_study(name: str) -> Report:
    file = storage.assets() / "studies" / f"{name}.json"
    return msgspec.json.decode(file.read_bytes(), type=Report)


def check_free(folder: Path, overwrite: bool) -> None:
    check_writable(folder)
    if not overwrite and folder.exists() and any(folder.iterdir()):
        raise FvlcError(f"{folder} is not empty. {OVERWRITE}")
