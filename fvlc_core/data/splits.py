"""Seeded draws and splits of photos. They depend on content, not on names or order."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from hashlib import sha256
from math import ceil

from fvlc_core.data.photos import SPLITS, Example, Photo, Split

VALIDATION_SHARE = 0.2
MAX_VALIDATION_PHOTOS = 2000
# Validation and test photos together, where the data gives neither.
HELD_OUT_SHARE = 0.3
# Halves of fewer held-out groups would each say too little.
MIN_HALVED, MIN_HALVED_PER_CLASS = 50, 3


def sample(photos: Iterable[Photo], count: int, seed: int | str) -> list[Photo]:
    return sorted(photos, key=lambda photo: _lot(photo.digest, seed))[:count]


def sample_classes(examples: Sequence[Example], count: int) -> list[Example]:
    """All the examples, or if they are over `count`, about that many spread over the classes."""
    if len(examples) <= count:
        return list(examples)
    return _of_each_class(examples, ceil(count / len({example.label for example in examples})))


def capped(examples: Sequence[Example], max_trained: int, max_measured: int) -> list[Example]:
    """No more of each split than will be used. A large class gives way before a small one."""
    train, *others = ([e for e in examples if e.split == split] for split in SPLITS)
    counts = Counter(example.label for example in train).values()
    limit = bisect(
        range(1, len(train) + 1), max_trained, key=lambda n: sum(min(n, c) for c in counts)
    )
    kept = set(_of_each_class(train, max(1, limit)))
    for held_out in others:
        drawn = set(sample((example.photo for example in held_out), max_measured, "capped"))
        kept |= {example for example in held_out if example.photo in drawn}
    return [example for example in examples if example in kept]


def with_validation(
    examples: Sequence[Example],
    seed: int,
    share: float = VALIDATION_SHARE,
    max_photos: int = MAX_VALIDATION_PHOTOS,
) -> list[Example]:
    """Hold out a share of each class, by whole groups, unless the data came with that split."""
    if any(example.split == "validation" for example in examples):
        return list(examples)
    return _moved(examples, "train", "validation", share, max_photos, seed)


def with_held_out(examples: Sequence[Example], seed: int, max_photos: int) -> list[Example]:
    """`with_validation`, and where there are enough photos, test photos that will tune nothing."""
    if not any(example.split == "test" for example in examples):
        wide = with_validation(examples, seed, HELD_OUT_SHARE, 2 * max_photos)
        groups = {_group(example) for example in wide if example.split == "validation"}
        classes = {example.label for example in examples}
        if len(groups) >= max(MIN_HALVED, MIN_HALVED_PER_CLASS * len(classes)):
            return _moved(wide, "validation", "test", 0.5, max_photos, f"test {seed}")
    return with_validation(examples, seed, max_photos=max_photos)


def _moved(
    examples: Sequence[Example],
    source: Split,
    target: Split,
    share: float,
    max_photos: int,
    seed: int | str,
) -> list[Example]:
    """Each class that can spare a group gives one or more, and keeps one or more."""
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for example in examples:
        if example.split == source:
            groups[_group(example)][example.label] += 1
    sizes = Counter(example.label for example in examples if example.split == source)
    share = min(share, max_photos / max(1, sizes.total()))
    quota = {label: max(1, round(share * size)) for label, size in sizes.items()}
    taken: Counter[str] = Counter()
    chosen = set()

    def take(group: str) -> None:
        if all(taken[label] + count < sizes[label] for label, count in groups[group].items()):
            chosen.add(group)
            taken.update(groups[group])

    order = sorted(groups, key=lambda group: _lot(group, seed))
    for group in order:
        counts = groups[group]
        wanted = sum(min(n, max(0, quota[label] - taken[label])) for label, n in counts.items())
        if 2 * wanted >= counts.total():
            take(group)
    # Where every group of a class is too large for its quota, the smallest goes.
    for group in sorted(order, key=lambda group: groups[group].total()):
        if not all(taken[label] for label in groups[group]):
            take(group)
    return [
        replace(e, split=target) if e.split == source and _group(e) in chosen else e
        for e in examples
    ]


def _of_each_class(examples: Sequence[Example], max_photos: int) -> list[Example]:
    by_class: dict[str, dict[Photo, Example]] = defaultdict(dict)
    for example in examples:
        by_class[example.label][example.photo] = example
    return [
        members[photo]
        for members in by_class.values()
        for photo in sample(members, max_photos, seed=0)
    ]


def _group(example: Example) -> str:
    return example.group or example.photo.digest


def _lot(name: str, seed: int | str) -> bytes:
    return sha256(f"{seed}{name}".encode()).digest()
