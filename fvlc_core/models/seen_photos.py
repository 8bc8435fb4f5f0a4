"""The photos that a model was fitted and tuned on, to fit baselines on. No export carries them."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from fvlc_core.data.examples import Example, Split
from fvlc_core.models.card import Card
from fvlc_core.models.review import Shown, review_file
from fvlc_core.storage import write_json

_Rows = list[tuple[Shown, str, Split]]


def read_seen_photos(card: Card) -> list[Example]:
    with suppress(OSError, msgspec.DecodeError):
        rows = msgspec.json.decode(_file(card).read_bytes(), type=_Rows)
        return [Example(shown.photo, label, split) for shown, label, split in rows]
    return []


def write_seen_photos(examples: Iterable[Example], card: Card) -> None:
    write_json(_file(card), [(Shown.of(e.photo), e.label, e.split) for e in examples])


def _file(card: Card) -> Path:
    return review_file(card).with_suffix(".photos.json")
