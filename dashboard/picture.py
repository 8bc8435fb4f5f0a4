"""A photo on show, with what has been worked out about it. That goes when the photo does."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar
from uuid import uuid4

from PIL import Image

from .waiting import Results

Value = TypeVar("Value")

REMEMBERED = 16  # A sweep takes six.
YOURS = "Your photo, held in memory only"


@dataclass(frozen=True, eq=False)
class Picture:
    image: Image.Image
    credit: str = YOURS
    name: str = ""  # Only a shipped one has a name, and so can be linked to.
    id: str = field(default_factory=lambda: uuid4().hex)
    _results: Results[Any] = field(default_factory=lambda: Results(REMEMBERED))

    def recall(self, key: Hashable, make: Callable[[], Value]) -> Value:
        value: Value = self._results.get(key, make)
        return value
