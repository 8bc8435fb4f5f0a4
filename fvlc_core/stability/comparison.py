"""One photo before and after a perturbation, as one model sees it."""

from collections.abc import Collection
from dataclasses import dataclass

from PIL import Image

from fvlc_core.data.images import Source
from fvlc_core.data.pixels import to_image
from fvlc_core.models.explanation import Explanation
from fvlc_core.models.model import Model
from fvlc_core.stability.metrics import TOP_K, relative_change, top_k_overlap
from fvlc_core.stability.perturbations import Perturbation


@dataclass(frozen=True, eq=False)
class Comparison:
    """With one photo there is no set to centre on, so activations count from the training mean."""

    clean_image: Image.Image
    perturbed_image: Image.Image
    before: Explanation
    after: Explanation

    @property
    def tcpc(self) -> float:
        return float(relative_change(self.before.activations, self.after.activations))

    @property
    def topc(self) -> float:
        return float(relative_change(self.before.probabilities, self.after.probabilities))

    def top_concepts(self, k: int = TOP_K) -> tuple[list[str], list[str]]:
        """The k most active concepts, before and after."""
        before, after = (
            list(side.top_concepts(k, "activation")) for side in (self.before, self.after)
        )
        return before, after

    def overlap(self, k: int = TOP_K) -> float:
        return float(top_k_overlap(self.before.activations, self.after.activations, k))


def compare(model: Model, image: Image.Image | Source, perturbation: Perturbation) -> Comparison:
    """Explain a photo as it is and perturbed."""
    return compare_variants([model], image, perturbation)[model.variant]


def compare_variants(
    variants: Collection[Model], image: Image.Image | Source, perturbation: Perturbation
) -> dict[str, Comparison]:
    """`compare` for several variants of one model, which share the pixels and their features."""
    first, *_ = variants
    clean = first.pixels(image)
    pair = [clean, perturbation.apply(clean, first.encoder.preprocessing)]
    clean_image, perturbed_image = map(to_image, pair)
    return {
        model.variant: Comparison(clean_image, perturbed_image, *model.explain_pixels(pair))
        for model in variants
    }
