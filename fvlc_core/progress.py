"""Progress bars, on standard error so that results can be piped."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")

# Work that is over at once shows no bar.
_bar = partial(tqdm, delay=0.5, mininterval=0.5)


def track(items: Iterable[Item], task: str, unit: str) -> Iterable[Item]:
    return _bar(items, desc=task, unit=unit)


def in_batches(items: Sequence[Item], size: int, task: str, unit: str) -> Iterator[Sequence[Item]]:
    """Yield `items` a batch at a time, while the bar counts single items."""
    with _bar(total=len(items), desc=task, unit=unit) as bar:
        for start in range(0, len(items), size):
            batch = items[start : start + size]
            yield batch
            bar.update(len(batch))
