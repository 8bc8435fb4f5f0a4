"""A photo on show, with what has been worked out about it. That goes when the photo does."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar
from uuid import uuid4

from PIL import Image

from .waiting import Results

Value = TypeVar("Value")

QUICK_RESULTS, SLOW_RESULTS = 3, 8  # A sweep takes six.
YOURS = "Your photo, held in memory only"


@dataclass(frozen=True, eq=False)
class Picture:
    image: Image.Image
    credit: str = YOURS
    name: str = ""  # Only a shipped one has a name, and so can be linked to.
    results: Results[Any] = field(default_factory=lambda: Results(QUICK_RESULTS))
    # Apart, so that quick work never pushes them out.
    slow_results: Results[Any] = field(default_factory=lambda: Results(SLOW_RESULTS))
    id: str = field(default_factory=lambda: uuid4().hex)

    def recall(self, key: Hashable, make: Callable[[], Value], slow: bool = False) -> Value:
        value: Value = (self.slow_results if slow else self.results).get(key, make)
        return value
