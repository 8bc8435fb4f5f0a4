"""Rebuild the pair statistics that ship for the default encoder: `python -m recipes.pairs`."""

from fvlc_core.config import DEFAULT_ENCODER
from fvlc_core.encoders.pretrained import load_encoder
from fvlc_core.training.fvlc_plus import PairStatistics, encode_pairs, ship_statistics
from fvlc_core.training.methods.label_free import hold_out
from recipes.everyday_photos import calibration_photos

COPIES = 2


def main() -> None:
    encoder, photos = load_encoder(DEFAULT_ENCODER), calibration_photos()
    # Without the photos that the everyday and scenes models are tuned on.
    train, *_ = hold_out(photos, encoder, seed=0)
    ship_statistics(PairStatistics.of(*encode_pairs(train, COPIES, seed=0)), encoder.name)


if __name__ == "__main__":
    main()
