"""The audit, on photos in which a coloured square is all that shows."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw

import fvlc_core as fvlc
from fvlc_core.cli.main import main
from fvlc_core.data.marks import read_masks, read_points
from fvlc_core.data.photos import Photo
from fvlc_core.errors import FvlcError
from fvlc_core.evaluation.audit import mean_auroc
from fvlc_core.evaluation.places import concepts_naming, cut_off, hottest_cells, moved_off
from tests import tiny

LABELS = "class,red,green\ncherry,1,0\nleaf,0,1\nsea,0,0\n"


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    """With squares small enough for one cover to hide."""
    return tiny.write_squares(tmp_path_factory.mktemp("new"), count=4, seed=1, side=14)


def test_a_grounded_model_passes_and_scores_nothing_against_wrong_marks(
    grounded_model, new, tmp_path
):
    (labels := tmp_path / "labels.csv").write_text(LABELS)
    report = fvlc.audit(
        grounded_model, new / "photos", points=new / "colours.csv", concept_labels=labels
    )
    assert report["audit.reasons"].row("fvlc-plus")["accuracy"] == 1
    covering = report["audit.covering"]
    assert covering.row("own")["share_lost"] > 0.6 > 0.2 > covering.row("elsewhere")["share_lost"]
    assert report["audit.parts"].row("all")["pointing"] > 0.7
    assert report["audit.anec"].row("concepts")["5"] == 1
    assert report["audit.concepts"].row("fvlc-plus") == {"auroc": 1}
    assert report["interventions.audit"].row("random")["2"] == 1
    report.save(tmp_path / "report")

    rows = (new / "colours.csv").read_text().replace(",red,", ",blue,").splitlines()
    (wrong := tmp_path / "wrong.csv").write_text(
        "\n".join([rows[0], *(r for r in rows if "cherry" in r)])
    )
    assert fvlc.audit(grounded_model, new / "photos", points=wrong)["audit.parts"].row("all") == {
        "pointing": 0
    }


@pytest.mark.parametrize("method", ["label-free", "cem", "pcbm-h"])
def test_any_method_is_audited_on_unlabelled_photos(trained_by, method, tmp_path, capsys):
    for number, colour in enumerate(["red", "green", "blue"] * 3):
        tiny.photo(colour, [7, number]).save(tmp_path / f"{number}.png")
    assert main(["audit", str(trained_by(method)), str(tmp_path), "--photos", "3", "--json"]) == 0
    tables = {table["key"]: table for table in json.loads(capsys.readouterr().out)["measurements"]}
    assert list(tables) == ["audit.reasons", "audit.covering", "audit.anec"]
    assert tables["audit.anec"]["protocol"].startswith("Agreement with its own answers")
    assert all("accuracy" not in row for row in tables["audit.reasons"]["figures"].values())


@pytest.mark.parametrize("labelled", [True, False])
def test_concept_labels_need_no_training_photos(grounded_model, new, tmp_path, labelled):
    (labels := tmp_path / "labels.csv").write_text(LABELS)
    photos = shutil.copytree(new / "photos", tmp_path / "data" / "test")
    data = photos.parent if labelled else sorted(photos.glob("*/*"))
    report = fvlc.audit(grounded_model, data, concept_labels=labels, photos=0)
    assert report["audit.concepts"].row("fvlc-plus") == {"auroc": 1}


def test_photos_that_the_model_has_seen_are_refused(grounded_model, squares):
    with pytest.raises(FvlcError, match="new to the model"):
        fvlc.audit(grounded_model, squares / "photos" / "leaf")


def test_a_cover_elsewhere_has_the_same_size_and_no_overlap():
    heat = np.zeros((28, 28), np.float32)
    heat[4:6, 4:6] = 1
    place = hottest_cells(heat)
    assert place.sum() == moved_off(place).sum() == 5 and not (place & moved_off(place)).any()


def test_a_cut_loses_its_part_and_keeps_the_others():
    points = {"bill": np.array([[0.2, 0.5]]), "tail": np.array([[0.9, 0.5]])}
    assert cut_off(points, "bill") == pytest.approx([0.28, 0, 1, 1], abs=0.01)
    assert cut_off({"bill": points["bill"]}, "bill") is None


def test_a_concept_is_about_the_part_that_it_ends_in():
    marks = {"photo": dict.fromkeys(["beak", "left wing", "snow"], np.zeros((1, 2)))}
    concepts = ["a red bill", "wing color: black", "a white wing bar", "Snow", "grass"]
    assert concepts_naming(concepts, marks) == {"beak": [0], "wing": [1], "snow": [3]}


def test_a_score_that_only_knows_the_class_is_at_chance_within_it():
    classes, truth = np.array([0, 0, 0, 1, 1, 1]), np.array([[0], [0], [1], [0], [1], [1.0]])
    scores = classes[:, None].astype(float)
    assert mean_auroc(scores, truth, [classes >= 0]) == pytest.approx(2 / 3)
    assert mean_auroc(scores, truth, [classes == 0, classes == 1]) == 0.5


@pytest.fixture
def large(tmp_path):
    """Stored on its side, and far larger than it is read."""
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (3000, 1500)).save(tmp_path / "a.jpg", exif=exif)
    return Photo.at(tmp_path / "a.jpg")


@pytest.mark.parametrize(
    "table",
    [
        "image,part,x,y\na.jpg,eye,750,750\na.jpg,tail,,\n",
        "\ufeffFile name;Part;X;Y;Visible\r\nA;eye;750,0;750;yes\r\nA;tail;0;0;no\r\n",
        "x,y,concept,photo\n0.5,0.25,eye,old/a.jpg\n",
    ],
)
def test_points_are_read_as_people_save_them(large, tmp_path, table):
    (file := tmp_path / "points.csv").write_text(table, "utf-8")
    [named] = read_points(file, [large]).values()
    assert {name: at.tolist() for name, at in named.items()} == {"eye": [[0.5, 0.25]]}


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("image,part,x,y\na.jpg,eye,2000,5\n", "outside a.jpg, which is 1500 x 3000"),
        ("image,part,x\na.jpg,eye,2\n", "headed image, part, x and y"),
        ("image,part,x,y\na.jpg,eye,left,5\n", "is no number"),
        ("image,part,x,y\nb.jpg,eye,2,5\n", "marks none of these photos"),
    ],
)
def test_wrong_points_are_named(large, tmp_path, table, cause):
    (file := tmp_path / "points.csv").write_text(table)
    with pytest.raises(FvlcError, match=cause):
        read_points(file, [large])


def test_cubs_own_points_and_masks_are_read(large, tmp_path):
    (parts := tmp_path / "parts").mkdir()
    (tmp_path / "images.txt").write_text("7 001.Bird/a.jpg\n8 001.Bird/b.jpg\n")
    (parts / "parts.txt").write_text("1 left eye\n2 tail\n")
    (parts / "part_locs.txt").write_text("7 1 750.0 750.0 1\n7 2 0.0 0.0 0\n8 1 5.0 5.0 1\n")
    assert list(read_points(parts, [large])[large.digest]) == ["left eye"]

    (tmp_path / "masks" / "tail").mkdir(parents=True)
    mask = Image.new("L", (100, 100))
    ImageDraw.Draw(mask).rectangle((50, 0, 99, 24), 1)
    mask.save(tmp_path / "masks" / "tail" / "a.png")
    points = read_masks(tmp_path / "masks", [large])[large.digest]["tail"]
    assert points.mean(axis=0) == pytest.approx([0.75, 0.125])
