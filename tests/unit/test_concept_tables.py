"""Concepts by class, from tables as people lay them out."""

import json

import pytest

import fvlc_core as fvlc
from fvlc_core.cli.main import main
from fvlc_core.concepts.tables import read_by_class
from fvlc_core.errors import FvlcError
from tests import tiny

CLASSES = ["stapler", "tape_dispenser"]
LISTS = {"stapler": ["a hinge", "a spring"], "tape_dispenser": ["a roll", "a blade"]}
PAIRS = "stapler,a hinge\nstapler,a spring\nTape Dispenser,a roll\ntape dispenser,a blade\n"


def read(tmp_path, text, name="concepts.csv"):
    (tmp_path / name).write_text(text)
    return read_by_class(tmp_path / name, CLASSES, None)


@pytest.mark.parametrize(
    "text",
    [
        PAIRS,
        f"class,concept\n{PAIRS}",
        f"Office things\n\nThing,Feature\n{PAIRS}",
        f"Office things\n{PAIRS}",
        "no;concept;label;note\n1;a hinge;stapler;ok\n2;a spring;stapler;\n"
        "3;a roll;tape dispenser;\n4;a blade;tape dispenser;sharp\n",
        "stapler,a hinge,a spring\ntape dispenser,a roll,a blade\n",
        'class,concepts\nstapler,"a hinge, a spring"\ntape dispenser,a roll | a blade\n',
        "stapler\ttape dispenser\na hinge\ta roll\na spring\ta blade\n",
    ],
)
def test_every_layout_gives_the_same_lists(tmp_path, text):
    assert read(tmp_path, text) == LISTS


def test_json_may_hold_lists_or_records(tmp_path):
    records = [{"class": name, "concept": c} for name, listed in LISTS.items() for c in listed]
    for content in (LISTS, records):
        assert read(tmp_path, json.dumps(content), "concepts.json") == LISTS


def test_a_comma_stays_in_a_concept_that_has_its_own_row(tmp_path):
    assert "a long, flat arm" in read(tmp_path, f'{PAIRS}stapler,"a long, flat arm"')["stapler"]


@pytest.mark.parametrize("text", ["a hinge\na long, flat arm\n", "stapler\na hinge\n"])
def test_a_plain_list_stays_one(tmp_path, text):
    assert read(tmp_path, text) is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"stapeler,a pin\n{PAIRS}", "stapeler"),
        (f"class,concept\nstapeler,a pin\n{PAIRS}", "stapeler"),
        (f"{PAIRS},a base", "no class beside them: 'a base'"),
        ("class,concept\nowl,a beak\n", "names none of the classes"),
        ("class,concept\nstapler,\ntape dispenser,\n", "no concept beside"),
        ("class,hinge,roll\nstapler,1,0\ntape dispenser,0,1\n", "--concept-labels"),
    ],
)
def test_what_cannot_be_placed_is_named(tmp_path, text, cause):
    with pytest.raises(FvlcError, match=cause):
        read(tmp_path, text)


def test_the_command_gives_each_class_its_own_concepts(colours, fresh_home, tmp_path):
    table = tmp_path / "concepts.csv"
    table.write_text("class,concept\n" + "\n".join(map(",".join, tiny.CLASSES.items())))
    flags = ["--concepts", str(table), "--encoder", "tiny", "--steps", "2"]
    assert main(["train", str(colours), "--out", str(tmp_path / "model"), *flags]) == 0
    model = fvlc.load(tmp_path / "model")
    heaviest = [model.concepts[index] for index in model.head.weights.argmax(axis=1)]
    assert dict(zip(model.classes, heaviest, strict=True)) == tiny.CLASSES
