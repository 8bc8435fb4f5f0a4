"""`fvlc download`."""

from collections.abc import Sequence

from fvlc_core.config import PLAIN_CLASSIFIER
from fvlc_core.encoders.pretrained import weights_of
from fvlc_core.models.registry import model_cards


def run(encoders: Sequence[str]) -> None:
    for name in encoders or _used_by_the_pages():
        print(f"{name} is ready in {weights_of(name)}")


def _used_by_the_pages() -> list[str]:
    return sorted({PLAIN_CLASSIFIER, *(card.encoder for card in model_cards().values())})
