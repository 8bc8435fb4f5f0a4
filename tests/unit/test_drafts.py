"""A draft is the owner's work: no proposal, tab or restart undoes it."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from fvlc_core import FvlcError
from fvlc_core.concepts.proposal import BUILT_IN, Candidate, Shortlist, kept_vocabulary
from fvlc_core.jobs.drafts import DRAFT_FILE, Draft, StoredDraft, all_drafts
from tests.conftest import STORED

CLASSES = "cat", "moose"
FUR, PAWS, ANTLERS, FOREST = PROPOSED = (
    Candidate("fur", CLASSES, BUILT_IN),
    Candidate("paws", ("cat",), BUILT_IN),
    Candidate("antlers", ("moose",), BUILT_IN),
    Candidate("a forest", ("moose",), BUILT_IN, kept=False, filter="Not in the photos"),
)


def proposed(shortlist, found=PROPOSED, classes=CLASSES, typed=()):
    found = [*map(Candidate, typed), *found]
    return shortlist.with_proposal(found, classes, typed, replacing=lambda source: True)


def edited(shortlist, words, **changes):
    row = next(row for row in shortlist.offered() if row.text == words)
    return shortlist.with_edit(row, replace(row, **changes))


def kept(shortlist):
    return {row.text: row.classes for row in shortlist.offered() if row.kept}


@pytest.mark.parametrize(
    ("words", "changes"),
    [
        ("paws", {"kept": False}),
        ("paws", {"text": "soft paws"}),
        ("paws", {"text": "Paws"}),
        ("paws", {"text": ""}),
        ("a forest", {"kept": True}),
        ("fur", {"classes": ("cat",)}),
        ("fur", {"classes": ()}),
    ],
)
def test_proposing_again_undoes_no_edit(words, changes):
    start = proposed(Shortlist())
    shortlist = edited(start, words, **changes)
    assert kept(shortlist) != kept(start)
    shouted = [
        replace(row, text=row.text.upper()) if row.text == words else row for row in PROPOSED
    ]
    for found in (PROPOSED, shouted):
        assert kept(proposed(shortlist, found)) == kept(shortlist)


def test_an_edit_outlasts_a_proposal_that_lacks_its_concept():
    shortlist = edited(proposed(Shortlist()), "paws", kept=False)
    shortlist = edited(edited(shortlist, "fur", text="hair"), "hair", text="a coat")
    shortlist = proposed(shortlist, [FOREST])
    assert list(kept(shortlist)) == ["a coat"]
    assert list(kept(proposed(shortlist, [*PROPOSED, Candidate("hair", (), BUILT_IN)]))) == [
        "a coat",
        "antlers",
    ]


def test_the_own_list_brings_a_concept_back_only_when_it_is_typed_anew():
    shortlist = edited(proposed(Shortlist()), "paws", kept=False)
    shortlist = proposed(shortlist, typed=["paws", "a tail"])
    assert {"paws", "a tail"} <= kept(shortlist).keys()
    shortlist = edited(edited(shortlist, "paws", kept=False), "a tail", text="a long tail")
    assert list(kept(proposed(shortlist, typed=["paws", "a tail"]))) == [
        "a long tail",
        "fur",
        "antlers",
    ]


def test_edits_for_a_class_that_is_taken_away_return_with_it():
    shortlist = edited(proposed(Shortlist()), "a forest", kept=True)
    other = proposed(shortlist, [replace(FUR, classes=("cat", "dog")), PAWS], ["cat", "dog"])
    assert kept_vocabulary(other.offered()) == {"cat": ["fur", "paws"], "dog": ["fur"]}
    assert kept(proposed(other)) == kept(shortlist)


def test_two_tabs_edit_one_row_and_one_list_from_the_same_start():
    shortlist = proposed(Shortlist()).with_edit(FUR, replace(FUR, classes=("cat",)))
    [row, *_] = shortlist.with_edit(FUR, replace(FUR, kept=False)).offered()
    assert (row.classes, row.kept) == (("cat",), False)
    draft = Draft(own_list="a\nb").with_own_list("a\nb", "b\nc").with_own_list("a\nb", "a\nb\nd")
    assert draft.own_list == "b\nc\nd"


def test_changes_at_the_same_time_all_count(fresh_home):
    def add(number):
        StoredDraft.for_classes(CLASSES).change(lambda now: now.with_own_list("", str(number)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(12)))
    own_list = StoredDraft.for_classes(["Moose", "cat"]).read().own_list
    assert sorted(map(int, own_list.split())) == list(range(12))


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b'{"format_ver', "damaged"),
        (b'{"a": "\xff"}', "damaged"),
        (b'{"format_version": 2}', "newer"),
    ],
)
def test_a_draft_that_cannot_be_read_is_not_overwritten(fresh_home, content, said):
    bad, good = StoredDraft.for_classes("ab"), StoredDraft.for_classes("cd")
    for stored in (bad, good):
        stored.change(lambda draft: draft)
    (bad.folder / DRAFT_FILE).write_bytes(content)
    with pytest.raises(FvlcError, match=said):
        bad.change(lambda draft: draft)
    assert (bad.folder / DRAFT_FILE).read_bytes() == content
    assert list(all_drafts()) == [good]


def test_a_stored_draft_opens_whole_in_a_home_that_has_moved(fresh_home):
    shutil.copytree(STORED / "format-1" / "home", fresh_home)
    [stored] = all_drafts()
    assert stored == StoredDraft.for_photos(fresh_home / "datasets" / "pets")
    draft = stored.read()
    assert (draft.name, draft.method, draft.teacher) == ("my pets", "pcbm", "examples")
    assert (draft.preset, draft.settings) == ("quick", {"seed": 7, "quick.steps": 20})
    assert [answer.choices for answer in draft.answers] == [{"label_column": "animal"}]
    assert draft.own_list == "a tail"
    found = [Candidate(words, ("cat",), BUILT_IN) for words in ("fur", "paws", "whiskers")]
    again = proposed(draft.shortlist, found, ["cat", "dog"], ["a tail"])
    assert kept(again) == {"a tail": (), "soft paws": ("cat",), "whiskers": ("cat",)}
    assert stored.given("labels").values.tolist() == [[1, 0], [0, 1]]
    assert stored.given("examples").positives["whiskers"][0].read().size == (64, 64)
