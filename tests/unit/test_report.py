"""Measurements: their keys, and their tables in each format."""

import csv
import json
from base64 import b64decode
from io import StringIO

import msgspec
import pytest
from msgspec.structs import replace

import fvlc_core as fvlc
from fvlc_core import storage
from fvlc_core.evaluation.charts import figures_of
from fvlc_core.evaluation.report import Report, shipped_study
from fvlc_core.models.card import Measurement, read_card
from tests.conftest import AWKWARD, SHIPPED, STORED


def without_keys(measurement):
    """As version 0.1.0 would have stored it, and read again."""
    stored = msgspec.to_builtins(measurement)
    del stored["key"], stored["row_keys"]
    return msgspec.json.decode(json.dumps(stored), type=Measurement)


def test_every_shipped_and_stored_table_has_a_key():
    folders = [storage.shipped_models() / name for name in SHIPPED]
    folders += STORED.glob("format-1/home/runs/*/model/pets")
    tables = [table for folder in folders for table in read_card(folder).results]
    assert {table.key for table in tables} == {
        *(f"audit.{name}" for name in ("reasons", "covering", "anec", "parts", "edge")),
        *("accuracy", "concept-accuracy", "interventions", "trade-off", "rejection"),
        *(f"stability.{name}" for name in ("seen", "unseen", "kinds", "paper", "attack")),
    }
    for table in (*shipped_study("methods"), *shipped_study("shortcut")):
        assert table.key != table.title
        assert table.key == "methods.lambda" or table.row_keys.keys() == table.figures.keys()


def test_a_table_with_no_keys_gets_those_that_it_would_have_today(tiny_model, colours):
    for table in (*read_card(tiny_model).results, *fvlc.evaluate(tiny_model, colours)):
        assert without_keys(table) == table


@pytest.mark.parametrize(
    ("title", "key"),
    [
        ("Table 1: accuracy", "paper.accuracy"),
        ("Table 2: TOPC", "paper.topc"),
        ("Corrections: most uncertain order", "interventions.uncertain"),
        (r"TCAV: a\1 (b", r"tcav.a\1 (b"),
        ("Somebody's own", "Somebody's own"),
    ],
)
def test_an_earlier_report_is_read_with_keys(title, key):
    table = {"title": title, "photos": "", "count": 1, "protocol": "", "figures": {}}
    report = msgspec.convert({"about": "", "measurements": [table]}, Report)
    assert report[key] is report[title] and key in report


def test_a_users_class_is_never_taken_for_a_baseline():
    assert Measurement("TCAV: x", "", 1, "", {"Linear probe": {}}).rows("probe") == []


def test_charts_are_chosen_by_key_whatever_the_words_are():
    def drawn(table):
        return [
            [(type(layer.mark), layer.encoding.y) for layer in chart.layer]
            for chart in figures_of([table]).values()
        ]

    trade_off = read_card(storage.shipped_models() / "cifar10").result("trade-off")
    for table in (trade_off, shipped_study("methods")["methods.accuracy"]):
        reworded = replace(
            table,
            title="Anders",
            figures={row.upper(): figures for row, figures in table.figures.items()},
            row_keys={row.upper(): table.row_keys.get(row, row) for row in table.figures},
        )
        assert drawn(reworded) == drawn(table)


def test_a_report_draws_itself_and_users_words_stay_text():
    figures = {name: {"accuracy": 0.5} for name in AWKWARD}
    table = Measurement("<i>T", "<u>", 1, "<script>", figures, {"=1+1": {"accuracy": (0.25, 1)}})
    html, _, image = Report("", (table,))._repr_html_().partition("<img ")
    assert html == table._repr_html_()
    assert "&lt;b&gt;x" in b64decode(image.partition("base64,")[2][:-2]).decode()
    assert "<td>=1+1</td><td>0.500 (0.250 to 1.00)</td>" in html and "&lt;b&gt;x" in html
    assert not any(tag in html for tag in ("<i>", "<u>", "<script>", "<b>x"))


def test_a_wide_latex_table_is_cut_into_blocks_and_loses_no_figure():
    figures = {f"row {r}": {f"column {c}": 100.0 + 10 * r + c for c in range(7)} for r in range(8)}
    latex = Report("", (Measurement("T", "", 1, "", figures),)).to_latex()
    assert r"row 1 & 110 & 111 & 112 & 113 & 114 \\" in latex and r"row 1 & 115 & 116 \\" in latex


def test_users_words_stay_text_in_tables():
    figures = {name: {"=x": 0.5} for name in [*AWKWARD, r"\input{x} 5% & ~"]}
    report = Report("", (Measurement("T", "=photos", 1, "", figures),))
    cells = [cell for row in csv.reader(StringIO(report.to_csv())) for cell in row]
    assert not any(cell.startswith("=") for cell in cells)
    assert r"\textbackslash{}input\{x\} 5\% \& \textasciitilde{} &" in report.to_latex()
