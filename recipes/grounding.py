"""Rebuild what ships for grounded concepts: `python -m recipes.grounding`."""

from dataclasses import replace

from fvlc_core.concepts.parts import parse
from fvlc_core.concepts.vocabulary import built_in, concepts_of, reference_concepts, ship_embeddings
from fvlc_core.config import GROUNDED_ENCODER
from fvlc_core.data.splits import sample
from fvlc_core.encoders.pretrained import load_encoder
from fvlc_core.training.background import Background
from recipes.everyday_photos import reference_photos
from recipes.locator import animal_locator
from recipes.shipping import use_own_home

PAIRS = 400


def main() -> None:
    use_own_home()
    encoder, photos = load_encoder(GROUNDED_ENCODER), reference_photos()
    background = Background.measured(encoder, photos, sample(photos, PAIRS, "pairs"))
    locator = animal_locator(encoder)
    replace(background, locator=locator).ship(encoder)

    known, topics = built_in(plain=True)
    concepts = concepts_of({**known, **topics})
    rivals = [text for concept in concepts for text in parse(concept, locator.parts).rivals]
    texts = [*concepts, *rivals, *known, *topics, *reference_concepts()]
    ship_embeddings(encoder, list(dict.fromkeys(texts)))


if __name__ == "__main__":
    main()
