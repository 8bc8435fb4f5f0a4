"""Each photo's class. Every source of classes is collected, and none is taken over another."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from fvlc_core.data.folders import Folders, says_nothing
from fvlc_core.data.listings import Listing, Listings
from fvlc_core.data.photos import split_named
from fvlc_core.data.tables import GROUP, LABEL, MISSING, SEVERAL, SPLIT, Column, Table, as_boolean
from fvlc_core.data.text import (
    ChoiceError,
    Choices,
    as_list,
    plain_name,
    spelling,
    usual_spellings,
    words_of,
)
from fvlc_core.errors import FvlcError, some, unknown

FOLDER_READINGS = {
    "folders": "the folders' names",
    "subfolders": "the subfolders' names",
    "both": "the names of the folders and subfolders together",
    "names": "the photos' own names",
}
SEVERAL_LABELS = {
    "first": "Take each photo's first label",
    "skip": "Leave those photos out",
    "combine": "Make each combination a class",
}
MARKED = "marked columns"
# Beside class folders, a column with one of these words in its heading is no rival to them.
ABOUT_THE_PHOTO = re.compile(
    "(author|photographer|creator|owner|annotator|labell?er|user|credit|licen[cs]e|copyright|right"
    "|source|url|link|note|comment|remark|caption|description|title|text|width|height|size|byte"
    "|format|mode|channel|dpi|camera|device|date|time|timestamp|year|month|day|created|updated|lat"
    "|latitude|lon|longitude|location|site|country|age|sex|gender|fold|kfold|hash|md|sha|checksum"
    "|x|y|xmin|xmax|ymin|ymax|id|index|unnamed)s?"
)


@dataclass(frozen=True, eq=False)
class LabelSource:
    name: str  # What `labels` takes to choose it.
    about: str
    labels: Mapping[Path, str]
    listing: Listing | None = None
    column: Column | None = None

    def summary(self) -> str:
        classes = sorted(set(self.labels.values()))
        return f"{self.about}, for {len(self.labels):,} photos: {some(classes)}"


def label_sources(listings: Listings, folders: Folders, choices: Choices) -> list[LabelSource]:
    """Those to take the classes from, which agree. Any other reading of the data is a question."""
    if reading := folder_reading(choices):
        if reading not in folders.readings:
            raise FvlcError(f"The classes cannot be read from {FOLDER_READINGS[reading]}.")
        return [source for source in _folder_sources(folders) if source.name == reading]

    among = listings.chosen or listings.found
    is_explicit = bool(listings.chosen or choices.get("label_column"))
    has_folders = folders.are_classes and not is_explicit
    columns = _label_columns(among, choices.get("label_column"))
    if not columns and not has_folders:
        columns = _only_plausible(among)
    if not columns and listings.chosen:
        raise FvlcError(f"{among[0].name} has no column of classes. Add one, headed 'label'.")
    sources = [_column_source(*pair, choices.get("several_labels")) for pair in columns]
    if not sources:
        return [_from_folders(listings, folders)]

    if has_folders and (rival := _folders_beside(sources, folders, among)):
        sources.append(rival)
    _check_agreement(sources, are_chosen=bool(listings.chosen))
    if sources[-1].listing is None and sources[-1].labels.keys() - merged(sources[:-1]).keys():
        _check_leftovers(folders)
    return sources


def folder_reading(choices: Choices) -> str | None:
    """What `labels` says, if it names no table."""
    named = as_list(choices.get("labels"))
    return named[0] if len(named) == 1 and named[0] in FOLDER_READINGS else None


def merged(sources: Sequence[LabelSource]) -> dict[Path, str]:
    """What agreeing sources say: in words if any has them, and in each class's usual spelling."""
    labels: dict[Path, str] = {}
    in_words: dict[str, str] = {}
    for source in sorted(sources, key=lambda source: _are_numbers(source.labels.values())):
        in_words |= {own: labels[path] for path, own in source.labels.items() if path in labels}
        labels = {path: in_words.get(own, own) for path, own in source.labels.items()} | labels
    usual = usual_spellings(labels.values())
    return {path: usual[label] for path, label in labels.items()}


def coincide(one: Mapping[Path, str], other: Mapping[Path, str]) -> bool:
    """Whether they sort the photos that both have into the same sets, under whatever names."""
    pairs = {(_key(one[path]), _key(other[path])) for path in one.keys() & other.keys()}
    return all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))


# Classes from a table's columns.


def _label_columns(listings: Sequence[Listing], chosen: str | None) -> list[tuple[Listing, Column]]:
    """Those that the user names, or that plainly hold classes."""
    if not chosen:
        trusted = [own for own in listings if not own.holds_guesses]
        return [(own, column) for own in trusted for column in _plain_columns(own.table)]
    every = [(own, column) for own in listings for column in _candidates(own.table)]
    if not (named := [pair for pair in every if pair[1].name.casefold() == chosen.casefold()]):
        if not every:
            raise FvlcError(f"No table names the photos, so there is no column {chosen!r}.")
        raise unknown("column", chosen, dict.fromkeys(column.name for _, column in every))
    return [pair for pair in named if not pair[0].holds_guesses] or named


def _plain_columns(table: Table) -> list[Column]:
    if headed := table.headed(LABEL):
        return [column for column in headed if set(column.cells) - MISSING] or headed
    marked = _marked(table)
    is_one_hot = marked and all(cell and SEVERAL not in cell for cell in marked.cells)
    rivals = [c for c in table.columns if not _is_binary(c) and _is_plausible([c])]
    return [marked] if marked and is_one_hot and not rivals else []


def _candidates(table: Table) -> list[Column]:
    return [*filter(None, [_marked(table)]), *table.columns]


def _marked(table: Table) -> Column | None:
    """In a table with a column for each class, the headings of those that each row marks."""
    # "is_test" marks a split, but "train" may be a class.
    columns = [
        column
        for column in table.columns
        if column.heading
        and _is_binary(column)
        and not (split_named(column.heading) and column.heading.lower() != "train")
    ]
    if len(columns) < 2:
        return None
    marks = ([own.heading if as_boolean(cell) else "" for cell in own.cells] for own in columns)
    rows = [SEVERAL.join(filter(None, row)) for row in zip(*marks, strict=True)]
    return Column("", MARKED, rows, columns)


def _is_binary(column: Column) -> bool:
    return all(as_boolean(cell) is not None for cell in set(column.cells) - {""})


def _is_plausible(columns: Sequence[Column]) -> bool:
    """Whether a column, in all the tables that have it, may hold classes despite its heading."""
    cells = [cell for column in columns for cell in column.cells if cell not in MISSING]
    distinct = set(cells)
    words = words_of(columns[0].heading)
    return (
        1 < len(distinct) <= 0.75 * len(cells)
        and not (_is_structure(columns[0]) or all(map(split_named, distinct)))
        and (any(map(LABEL.fullmatch, words)) or not any(map(ABOUT_THE_PHOTO.fullmatch, words)))
    )


def _is_structure(column: Column) -> bool:
    """Whether its heading says that it holds splits or groups. A "group" may be a class."""
    is_group = column.is_headed(GROUP) and column.heading.lower() != "group"
    return is_group or column.is_headed(SPLIT) or bool(split_named(column.heading))


def _by_name(listings: Sequence[Listing]) -> dict[str, list[tuple[Listing, Column]]]:
    found = defaultdict(list)
    for listing in listings:
        for column in _candidates(listing.table):
            found[column.name].append((listing, column))
    return found


def _only_plausible(listings: Sequence[Listing]) -> list[tuple[Listing, Column]]:
    """With no heading to go by, the one column that is left."""
    every = _by_name([own for own in listings if not own.holds_guesses])
    every = every or _by_name(listings)
    left = {name: pairs for name, pairs in every.items() if not _is_structure(pairs[0][1])}
    likely = {name: pairs for name, pairs in left.items() if _is_plausible([c for _, c in pairs])}
    if len(left) == 1 and not any(map(ABOUT_THE_PHOTO.fullmatch, words_of(*left))):
        return left.popitem()[1]
    if not (offered := likely | left):
        return []
    options = {_column_summary(pairs): Choices(label_column=n) for n, pairs in offered.items()}
    raise ChoiceError("No column is headed 'label'. Which one holds the classes?", options)


def _column_summary(pairs: Sequence[tuple[Listing, Column]]) -> str:
    listing, column = pairs[0]
    cells = Counter(cell for _, own in pairs for cell in own.cells if cell)
    return f"{_about(listing, column)}: {some([f'{c:.30}' for c, _ in cells.most_common(3)])}"


def _about(listing: Listing, column: Column) -> str:
    called = f"column {column.name!r}" if column.name == column.heading else column.name
    return f"the {called} of {listing.name}"


def _column_source(listing: Listing, column: Column, several: str | None) -> LabelSource:
    if several not in (None, *SEVERAL_LABELS):
        raise unknown("way to treat several labels named", several, SEVERAL_LABELS)
    cells = [(path, _unlisted(cell)) for path, cell in listing.cells(column)]
    sign = _separator({cell for _, cell in cells})
    about = _about(listing, column)
    given: dict[Path, dict[str, str]] = defaultdict(dict)
    for path, cell in cells:
        for label in filter(None, map(str.strip, cell.split(sign))):
            given[path].setdefault(spelling(label), label)

    many = [path for path, labels in given.items() if len(labels) > 1]
    if many and not several:
        raise ChoiceError(
            f"A model gives a photo one class, but {about} gives several labels to {len(many):,} "
            f"of {len(given):,}, such as {many[0].name}: {some([*given[many[0]].values()])}.",
            {gives: Choices(several_labels=name) for name, gives in SEVERAL_LABELS.items()},
        )
    labels = {}
    combined: dict[frozenset[str], str] = {}
    for path, own in given.items():
        if len(own) == 1 or several == "first":
            labels[path] = next(iter(own.values()))
        elif several == "combine":
            joiner = {SEVERAL: " + ", ",": ", ", ";": " + "}.get(sign, sign)
            labels[path] = combined.setdefault(frozenset(own), joiner.join(own.values()))
    return LabelSource(listing.name, about, labels, listing, column)


def _unlisted(cell: str) -> str:
    """A list that a program printed, such as "['cat', 'dog']", as its entries."""
    if cell.startswith("[") and cell.endswith("]"):
        return SEVERAL.join(part.strip("'\" ") for part in re.split(r",|(?<=') (?=')", cell[1:-1]))
    return cell


def _separator(cells: Collection[str]) -> str:
    """What parts the labels of a cell. "Hot dog" and "tench, Tinca tinca" are one label each."""
    for sign in (SEVERAL, ";"):
        if any(sign in cell for cell in cells):
            return sign
    whole = set(map(spelling, cells))
    for sign in ",+/ ":
        lists = [set(map(spelling, cell.split(sign))) - {""} for cell in cells]
        parts = Counter(part for own in lists for part in own)
        if not (long := [own for own in lists if len(own) > 1]):
            continue
        if sign in ",+":
            is_list = any(parts[part] > 1 for own in long for part in own)
        else:
            is_varied = len(lists) > len(parts) and len(set(map(len, lists))) > 1
            is_list = is_varied or 2 * sum(own <= whole for own in long) > len(long)
        if is_list:
            return sign
    return SEVERAL


# Classes from the folders.


def _folder_sources(folders: Folders) -> list[LabelSource]:
    return [LabelSource(name, FOLDER_READINGS[name], own) for name, own in folders.readings.items()]


def _from_folders(listings: Listings, folders: Folders) -> LabelSource:
    """With no table of labels, unless another file may be one."""
    readings = _folder_sources(folders)
    options = {source.summary(): Choices(labels=source.name) for source in readings}
    if not folders.are_classes and listings.faults:
        raise listings.faults[0]
    if listings.unread:
        advice = "Give its labels as a table, with an 'image' and a 'label' column"
        if not options:
            raise FvlcError(f"{listings.unread[0]} {advice}.")
        raise ChoiceError(f"{listings.unread[0]} {advice}, or take the classes elsewhere.", options)
    if not readings:
        return LabelSource("folders", FOLDER_READINGS["folders"], {})

    rivals, confirmed = {}, []
    for name, pairs in _by_name(listings.found).items():
        # A table of concepts has many columns of yes and no.
        is_concept = name == MARKED or (_is_binary(pairs[0][1]) and _marked(pairs[0][0].table))
        if not is_concept and _is_plausible([column for _, column in pairs]):
            said = {path: cell for own, column in pairs for path, cell in own.cells(column)}
            alike = [s for s in readings if said.keys() & s.labels and coincide(said, s.labels)]
            confirmed += alike
            if not alike:
                rivals[_column_summary(pairs)] = Choices(label_column=name)
    # A column that confirms the folders settles how to read them, but outvotes no other column.
    doubt = "" if confirmed else folders.doubt
    if doubt or rivals:
        doubt = doubt or "A table sorts the photos otherwise than the folders do."
        raise ChoiceError(f"{doubt} Where are the classes?", options | rivals)
    _check_leftovers(folders)
    return (confirmed or readings)[0]


def _check_leftovers(folders: Folders) -> None:
    if names := list(folders.leftovers):
        raise ChoiceError(
            f"These folders are not named like classes: {some(names)}. Are they?",
            {"Leave them out": Choices(skip=names), "They are classes": Choices(labels="folders")},
        )


def _folders_beside(
    tables: Sequence[LabelSource], folders: Folders, listings: Sequence[Listing]
) -> LabelSource | None:
    """What the folders say, unless they only hold the photos: by site, by patient or one each."""
    readings = _folder_sources(folders)
    for source in readings:
        if any(source.labels.keys() & table.labels.keys() for table in tables) and not any(
            _disputed(source, table) for table in tables
        ):
            return source
    labels = readings[0].labels
    names = set(labels.values())
    if all(map(says_nothing, names)) or len(names) > 0.75 * len(labels) > 3:
        return None
    for listing in listings:
        for column in (listing.table.key, *listing.table.columns):
            if _is_structure(column) or listing.is_of_groups:
                said = dict(listing.cells(column))
                if said and all(
                    _key(labels.get(p, cell)) == _key(cell) for p, cell in said.items()
                ):
                    return None
    return readings[0]


# Whether the sources agree.


def _check_agreement(sources: Sequence[LabelSource], are_chosen: bool) -> None:
    options = {source.summary(): _choice_of(source, sources) for source in sources}
    for one, other in combinations(sources, 2):
        if path := _disputed(one, other):
            raise ChoiceError(
                f"{path.name} is {one.labels[path]!r} by {one.about}, and {other.labels[path]!r} "
                f"by {other.about}. Which gives the classes?",
                _with_the_rest(options, sources, one, other),
            )
    for source in sources if len(sources) > 1 and not are_chosen else ():
        rest = merged([other for other in sources if other is not source])
        if source.labels.keys() & rest.keys() or not (source.labels and rest):
            continue
        own, known = set(map(_key, source.labels.values())), set(map(_key, rest.values()))
        is_dummy = len(own) == 1 and len(source.labels) > 2 * len(known) > 2
        if is_dummy or not own & known:
            fault = "gives all its photos one class" if is_dummy else "has classes of its own"
            others = [other for other in sources if other is not source]
            for about, some_of in {f"All but {source.about}": others, "All": sources}.items():
                if len(some_of) > 1 and all(each.listing for each in some_of):
                    options[about] = Choices(labels=[each.name for each in some_of])
            raise ChoiceError(
                f"{source.about[0].upper()}{source.about[1:]} {fault}. Which are right?", options
            )


def _with_the_rest(
    options: dict[str, Choices], sources: Sequence[LabelSource], *disputants: LabelSource
) -> dict[str, Choices]:
    """A table is also offered with those that list the other photos, such as a test split's."""
    for source in disputants:
        kept = [source]
        for other in sources:
            if other.listing and not any(other.labels.keys() & own.labels.keys() for own in kept):
                kept.append(other)
        if source.listing and len(kept) > 1:
            names = [own.name for own in kept]
            options = {f"The tables {some(names)}": Choices(labels=names)} | options
    return options


def _choice_of(source: LabelSource, sources: Sequence[LabelSource]) -> Choices:
    if source.column and sum(other.listing is source.listing for other in sources) > 1:
        return Choices(label_column=source.column.name)
    return Choices(labels=source.name)


def _disputed(one: LabelSource, other: LabelSource) -> Path | None:
    """A photo that they class differently. Numbers agree with any words that they stand for."""
    shared = [path for path in one.labels if path in other.labels]
    is_coded = _are_numbers(one.labels.values()) != _are_numbers(other.labels.values())
    if is_coded and coincide(one.labels, other.labels):
        return None
    return next((p for p in shared if _key(one.labels[p]) != _key(other.labels[p])), None)


def _are_numbers(labels: Iterable[str]) -> bool:
    return all(spelling(label).lstrip("-").isdigit() for label in set(labels))


def _key(label: str) -> str:
    return spelling(label if len(label) == 1 else plain_name(label))
