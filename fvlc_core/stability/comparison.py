"""One photo before and after a perturbation, as one model sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from PIL import Image

from fvlc_core.arrays import Floats
from fvlc_core.data.images import Source
from fvlc_core.data.pixels import to_image
from fvlc_core.encoders.views import join
from fvlc_core.models.explanation import Explanation
from fvlc_core.models.model import Model
from fvlc_core.stability.effects import perturb_model, perturb_pixels
from fvlc_core.stability.metrics import TOP_K, relative_change, top_k_overlap
from fvlc_core.stability.perturbations import KINDS, Perturbation


@dataclass(frozen=True, eq=False)
class Comparison:
    """With one photo there is no set to centre on, so activations count from the training mean."""

    clean_image: Image.Image
    perturbed_image: Image.Image
    before: Explanation
    after: Explanation

    @property
    def tcpc(self) -> float:
        usual = self.before.bottleneck.marks.usual
        return float(relative_change(*(s.activations - usual for s in (self.before, self.after))))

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

    def ranks(self, concepts: Sequence[str]) -> list[tuple[int, int]]:
        """Each concept's place by activation, from 1, before and after."""
        before, after = (
            [1 + int((side.activations > value).sum()) for value in side.activations_of(concepts)]
            for side in (self.before, self.after)
        )
        return list(zip(before, after, strict=True))


def compare(model: Model, image: Source, perturbation: Perturbation) -> Comparison:
    """Explain a photo as it is and perturbed."""
    variants = {model.variant: model}
    return compare_variants(variants, model.pixels(image), perturbation)[model.variant]


def compare_variants(
    variants: Mapping[str, Model], clean: Floats, perturbation: Perturbation
) -> dict[str, Comparison]:
    """Only an attack gives each variant a photo of its own. The others share one, and its pass."""
    if KINDS[perturbation.kind].attack and len(variants) > 1:
        return {
            name: compare_variants({name: model}, clean, perturbation)[name]
            for name, model in variants.items()
        }
    widest = max(variants.values(), key=lambda model: model.views)
    [pixels] = perturb_pixels(widest, [clean], perturbation)
    outputs = widest.encoder.outputs([clean, pixels], range(widest.views))
    images = to_image(clean), to_image(pixels)

    def seen_by(model: Model) -> Comparison:
        before, after = join(list(outputs[: model.views]), model.encoder.size)[:, None]
        readings = model.bottleneck.read(before), perturb_model(model, after, perturbation)
        shown = zip(readings, (clean, pixels), strict=True)
        return Comparison(*images, *(model.result(f[0], a[0], seen) for (f, a), seen in shown))

    return {name: seen_by(model) for name, model in variants.items()}
