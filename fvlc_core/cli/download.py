"""`fvlc download`."""

from fvlc_core.encoders.catalogue import weights_of
from fvlc_core.models.registry import model_cards
from fvlc_core.settings import PLAIN_CLASSIFIER


def run() -> None:
    for name in sorted({PLAIN_CLASSIFIER, *(card.encoder for card in model_cards().values())}):
        print(f"{name} is ready in {weights_of(name)}")
