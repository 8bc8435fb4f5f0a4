"""Which split each photo is in, and which photos belong together, from every source that says."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, permutations
from pathlib import Path

lazy from scipy.cluster.hierarchy import DisjointSet

from fvlc_core.data.folders import Place
from fvlc_core.data.labels import coincide
from fvlc_core.data.listings import Listing
from fvlc_core.data.photos import SPLITS, Split, split_named, split_of_word
from fvlc_core.data.tables import GROUP, MISSING, NUMBER, SPLIT, Column, as_boolean, is_heading
from fvlc_core.data.text import ChoiceError, Choices, spelling, words_of
from fvlc_core.errors import some, unknown

NONE, FOLDERS = "none", "folders"
ONLY_SPLITS = re.compile(".*split|partition")  # A "set" may as well be a hospital's.
FLAG_WORDS = {"is", "in", "for", "use", "used", "set", "split", "flag", "image", "img", "data"}
WIDE_GROUP = re.compile("(patient|subject|participant|individual|person|animal).*")
MIN_TRAINING_SHARE = 0.4  # Under it, a column of yes and no may be the wrong way round.
MAX_CODES = 10  # The most different values in a column of splits.


@dataclass(frozen=True, eq=False)
class SplitSource:
    name: str  # What `splits` takes to choose it.
    about: str
    splits: Mapping[Path, Split]
    doubt: str = ""  # Why it is not taken without asking.

    def summary(self, photos: Collection[Path]) -> str:
        counts = Counter(self.splits.get(path, "train") for path in photos)
        return f"{self.about}: {', '.join(f'{counts[s]:,} {s}' for s in SPLITS if counts[s])}"


def read_splits(
    photos: Collection[Path],
    places: Mapping[Path, Place],
    listings: Sequence[Listing],
    taken: Collection[Column],
    chosen: str | None,
) -> tuple[dict[Path, Split], list[str]]:
    """Each photo's split, and a sentence on where they come from. `taken` columns hold classes."""
    in_folders = {path: split for path in photos if (split := places[path].split)}
    sources = [SplitSource(FOLDERS, "the folders' names", in_folders)]
    sources += [*_from_names(listings), *_from_columns(listings, taken)]
    # One that puts all the photos in one split parts nothing.
    sources = [s for s in sources if len({s.splits.get(path, "train") for path in photos}) > 1]
    if chosen:
        if chosen not in (names := [*(source.name for source in sources), NONE]):
            raise unknown("source of splits named", chosen, dict.fromkeys(names))
        sources = [source for source in sources if source.name == chosen]
    elif question := next(_doubts(sources), None):
        options = {source.summary(photos): Choices(splits=source.name) for source in sources}
        options["Draw the splits at random"] = Choices(splits=NONE)
        raise ChoiceError(f"{question} Which split is right?", options)
    splits: dict[Path, Split] = dict.fromkeys(photos, "train")
    for source in sources:
        splits |= {path: split for path, split in source.splits.items() if split != "train"}
    return splits, [f"The splits come from {s.about}." for s in sources if s.name != FOLDERS]


def _doubts(sources: Sequence[SplitSource]) -> Iterator[str]:
    yield from (source.doubt for source in sources if source.doubt)
    for one, other in combinations(sources, 2):
        # Validation photos are often taken from the training photos of a coarser split.
        coarse = any("validation" not in source.splits.values() for source in (one, other))
        for path, split in one.splits.items():
            said = {split, other.splits.get(path, split)}
            if len(said) > 1 and not (coarse and "test" not in said):
                yield (
                    f"{path.name} is for {split} by {one.about}, and for {other.splits[path]} by "
                    f"{other.about}."
                )


def _from_names(listings: Sequence[Listing]) -> Iterator[SplitSource]:
    """Tables such as train1.txt and test1.txt make one split, and train2.txt starts another."""
    sets: dict[tuple[object, ...], list[Listing]] = defaultdict(list)
    for listing in listings:
        has_column = any(_named_splits(column) for column in listing.table.columns)
        if listing.split and not has_column and not listing.holds_guesses:
            name = listing.name.rpartition("/")[2]
            rest = [word for word in words_of(name) if not split_of_word(word)]
            sets[listing.path.parent, *rest].append(listing)
    for members in sets.values():
        splits: dict[Path, Split] = {}
        # A list for training may hold the photos that another holds out.
        for split in SPLITS:
            listed = (paths for own in members if own.split == split for paths in own.photos)
            splits |= {path: split for paths in listed for path in paths}
        names = [listing.name for listing in members]
        about = f"the {'names' if len(names) > 1 else 'name'} of {some(names)}"
        yield SplitSource(names[0], about, splits)


def _from_columns(listings: Sequence[Listing], taken: Collection[Column]) -> Iterator[SplitSource]:
    for listing in listings:
        columns = [column for column in listing.table.columns if column not in taken]
        if flags := {column: split for column in columns if (split := _flagged_split(column))}:
            yield _from_flags(listing, flags)
        for column in columns:
            named = _named_splits(column)
            if not (named or _holds_codes(column)):
                continue
            about = f"the column {column.name!r} of {listing.name}"
            cells = dict(listing.cells(column))
            if not (unnamed := Counter(cell for cell in cells.values() if cell not in named)):
                splits = {path: named[cell] for path, cell in cells.items()}
                yield SplitSource(f"{listing.name}:{column.name}", about, splits)
                continue
            doubt = (
                f"In {about}, {some(sorted(map(repr, unnamed)))} is none of train, val and test."
            )
            for codes in _readings(unnamed, are_all=not named):
                spelled = ",".join(f"{code}={split}" for code, split in codes.items())
                splits = {path: (named | codes).get(cell, "train") for path, cell in cells.items()}
                yield SplitSource(f"{column.name}:{spelled}", spelled, splits, doubt)


def _from_flags(listing: Listing, flags: Mapping[Column, Split]) -> SplitSource:
    """A photo that no column marks is for training, or for testing if one marks those."""
    unmarked: Split = "test" if "train" in flags.values() else "train"
    splits = {path: unmarked for paths in listing.photos for path in paths}
    for split in SPLITS:
        for column in (column for column in flags if flags[column] == split):
            splits |= {path: split for path, cell in listing.cells(column) if as_boolean(cell)}
    names = [column.name for column in flags]
    about = f"the column {some(list(map(repr, names)))} of {listing.name}"
    is_odd = Counter(splits.values())["train"] < MIN_TRAINING_SHARE * len(splits)
    doubt = f"By {about}, few photos are for training." if is_odd else ""
    return SplitSource(f"{listing.name}:{names[0]}", about, splits, doubt)


def _named_splits(column: Column) -> dict[str, Split]:
    """The split that each cell names, if this is a column of such names."""
    cells = set(column.cells) - MISSING
    if len(cells) > MAX_CODES:
        return {}
    named = {cell: split for cell in cells if (split := split_named(cell))}
    is_plain = len(named) == len(cells) and len(set(named.values())) > 1
    return named if is_plain or column.is_headed(SPLIT) else {}


def _flagged_split(column: Column) -> Split | None:
    """The split that a column such as "is_test" marks."""
    words = [word for word in words_of(column.heading) if word not in FLAG_WORDS]
    cells = set(column.cells) - MISSING
    is_flag = cells and all(as_boolean(cell) is not None for cell in cells)
    return split_of_word("".join(words).removeprefix("is")) if is_flag else None


def _holds_codes(column: Column) -> bool:
    cells = set(column.cells) - MISSING
    are_numbers = all(NUMBER.fullmatch(cell) or as_boolean(cell) is not None for cell in cells)
    is_headed = column.is_headed(ONLY_SPLITS) or (are_numbers and column.is_headed(SPLIT))
    return is_headed and 1 < len(cells) <= MAX_CODES


def _readings(counts: Counter[str], are_all: bool) -> Iterator[dict[str, Split]]:
    """What the codes could mean, the likeliest first. Those that are left out mean training."""
    codes = sorted(counts, key=lambda code: (-counts[code], code))
    if not are_all:
        for split in reversed(SPLITS):
            yield dict.fromkeys(sorted(codes), split)
        return
    if len(codes) > len(SPLITS):
        for code in sorted(codes):
            yield {code: "test"}
        return
    meanings: list[tuple[Split, ...]] = [("train", "test"), ("train", "validation")]
    for order in permutations(codes):
        for splits in meanings if len(codes) == 2 else [SPLITS]:
            yield dict(sorted(zip(order, splits, strict=False)))


def read_groups(
    labels: Mapping[Path, str],
    places: Mapping[Path, Place],
    listings: Sequence[Listing],
    taken: Collection[Column],
    chosen: str | None,
) -> tuple[dict[Path, str], list[str]]:
    """Photos that any source puts together are one group, so sources cannot disagree."""
    sources: dict[str, dict[Path, str]] = defaultdict(dict)
    sources[FOLDERS] = {path: group for path in labels if (group := places[path].group)}
    for listing in listings:
        grouped: set[Path] = set()
        for column in _group_columns(listing, chosen):
            # Lesions may be numbered anew for each patient, so only the widest group counts.
            cells = {p: spelling(c) for p, c in listing.cells(column) if p not in grouped}
            if column not in taken:
                sources[column.name] |= cells
                grouped |= cells.keys()
    if chosen == FOLDERS and not sources[FOLDERS]:
        sources[FOLDERS] = {path: str(path.parent) for path in labels}
    if chosen and chosen not in (NONE, FOLDERS) and len(sources) == 1:
        names = (column.name for listing in listings for column in listing.table.columns)
        raise unknown("source of groups named", chosen, dict.fromkeys([*names, FOLDERS, NONE]))
    kept = {
        name: groups
        for name, groups in sources.items()
        if (spelling(name) == spelling(chosen) if chosen else _parts_classes(groups, labels))
    }
    called = {name: "a folder" if name == FOLDERS else f"a {name!r}" for name in kept}
    notices = [
        f"Photos that share {what} stay on one side of the split." for what in called.values()
    ]
    return _joined(kept), notices


def _group_columns(listing: Listing, chosen: str | None) -> list[Column]:
    columns = [listing.table.key, *listing.table.columns]
    if chosen:
        return [column for column in columns if spelling(column.name) == spelling(chosen)]
    groups = [column for column in columns if column.is_headed(GROUP)]
    if listing.is_of_groups and listing.table.key not in groups:
        groups.append(listing.table.key)
    return sorted(groups, key=lambda column: not is_heading(column.heading, WIDE_GROUP))


def _parts_classes(groups: Mapping[Path, str], labels: Mapping[Path, str]) -> bool:
    """A "group" that is the class under another heading would hold out whole classes."""
    is_the_class = groups.keys() >= labels.keys() and coincide(groups, labels)
    return bool(groups) and not is_the_class


def _joined(sources: Mapping[str, Mapping[Path, str]]) -> dict[Path, str]:
    """Each photo's group, where groups that share a photo are one."""

    sets = DisjointSet()
    first: dict[Path, str] = {}
    for source, groups in sources.items():
        for path, group in groups.items():
            sets.add(name := f"{spelling(source)} {group}")
            sets.merge(first.setdefault(path, name), name)
    return {path: sets[name] for path, name in first.items()}
