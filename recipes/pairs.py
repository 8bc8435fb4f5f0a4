"""Rebuild the pair statistics that ship for the default encoder: `python -m recipes.pairs`."""

from fvlc_core.concepts.vocabulary import shipped_vocabulary
from fvlc_core.config import DEFAULT_ENCODER, Options
from fvlc_core.data.photos import ClassNames
from fvlc_core.encoders.pretrained import load_encoder
from fvlc_core.training.fvlc_plus import PairStatistics, encode_pairs, ship_statistics
from fvlc_core.training.splits import splits_of
from recipes.everyday_photos import calibration_photos
from recipes.shipping import use_own_home

COPIES = 2


def main() -> None:
    use_own_home()
    encoder = load_encoder(DEFAULT_ENCODER)
    data = ClassNames(tuple(shipped_vocabulary("everyday")), tuple(calibration_photos()))
    # Without the photos that the everyday and scenes models are tuned on.
    train = splits_of(data, encoder, Options()).train
    ship_statistics(PairStatistics.of(*encode_pairs(train, COPIES, seed=0)), encoder.name)


if __name__ == "__main__":
    main()
