"""`fvlc download`."""

from fvlc_core.encoders.weights import Pretrained
from fvlc_core.models.registry import model_cards


def run() -> None:
    for encoder in sorted({card.encoder for card in model_cards().values()}):
        print(f"{encoder} is ready in {Pretrained.named(encoder).weights()}")
