"""The shipped locator of animals' parts. A detector teaches it, on photos of Caltech-101."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.ops import box_convert, nms
from transformers import AutoTokenizer, OwlViTForObjectDetection

from fvlc_core.arrays import Floats
from fvlc_core.data.images import Preprocessing
from fvlc_core.data.photos import Photo
from fvlc_core.data.splits import sample
from fvlc_core.encoders.cache import encode_all
from fvlc_core.encoders.encoder import Encoder, View
from fvlc_core.models.grounding import Locator
from fvlc_core.progress import track
from fvlc_core.training.locator import fit_locator, masks_of
from recipes.everyday_photos import caltech, reference_photos
from recipes.sources import evenly

DETECTOR = "google/owlvit-base-patch32"
DETECTOR_INPUT = Preprocessing(768, (0.481, 0.458, 0.408), (0.269, 0.261, 0.276), "squash")

# A model-written table: which parts each of Caltech's animals has. The detector would find a
# wing on a llama.
MAMMAL = ("ear", "eye", "nose", "mouth", "head", "neck", "leg", "foot", "tail")
BIRD = ("eye", "beak", "head", "neck", "wing", "leg", "foot", "tail")
REPTILE = ("eye", "nose", "mouth", "head", "leg", "foot", "tail")
BODIES = {
    MAMMAL: "beaver cougar_body cougar_face dalmatian elephant gerenuk hedgehog kangaroo Leopards "
    "llama okapi panda rhino wild_cat",
    BIRD: "emu flamingo flamingo_head ibis pigeon rooster",
    REPTILE: "crocodile crocodile_head hawksbill",
    ("eye", "mouth", "head", "tail"): "bass dolphin",
    ("wing",): "butterfly dragonfly",
}
PARTS_OF = {name: parts for parts, names in BODIES.items() for name in names.split()}
# How many of each an animal has, and the most of a photo that one covers.
PARTS = {
    "ear": (2, 0.15),
    "eye": (2, 0.04),
    "nose": (1, 0.1),
    "mouth": (1, 0.1),
    "beak": (1, 0.15),
    "head": (1, 0.7),
    "neck": (1, 0.2),
    "wing": (2, 0.5),
    "leg": (4, 0.15),
    "foot": (4, 0.05),
    "tail": (1, 0.2),
}
LIFELESS = [
    "accordion",
    "anchor",
    "barrel",
    "binocular",
    "bonsai",
    "camera",
    "cannon",
    "ceiling_fan",
    "cellphone",
    "chair",
    "chandelier",
    "cup",
    "electric_guitar",
    "ewer",
    "ferry",
    "grand_piano",
    "joshua_tree",
    "ketch",
    "lamp",
    "laptop",
    "lotus",
    "pagoda",
    "pizza",
    "pyramid",
    "scissors",
    "stapler",
    "sunflower",
    "umbrella",
    "watch",
    "water_lilly",
    "windsor_chair",
    "wrench",
]

PHOTOS_PER_CLASS, NEGATIVES = 20, 300
# A box counts if its logit is over the first, and its score within the second of the part's best.
MIN_LOGIT, NEAR_BEST = -4.5, 0.6
ZOOMS = 0.35, 0.75  # The share of each side that a crop keeps.
SHRINKS = 0.4, 0.7


class Detector:
    def __init__(self) -> None:
        self.network: Any = OwlViTForObjectDetection.from_pretrained(DETECTOR)
        texts = [*(f"the {part} of an animal" for part in PARTS), "an animal"]
        tokens = AutoTokenizer.from_pretrained(DETECTOR)(texts, padding=True, return_tensors="pt")
        self.queries = self.network.owlvit.get_text_features(**tokens).pooler_output[None]

    def embed(self, photo: Photo) -> torch.Tensor:
        pixels = (DETECTOR_INPUT.pixels(photo.read()) - DETECTOR_INPUT.mean) / DETECTOR_INPUT.std
        grid, _ = self.network.image_embedder(torch.tensor(pixels).float().movedim(-1, 0)[None])
        return torch.as_tensor(grid)

    def boxes(self, photo: Photo) -> dict[str, Floats]:
        """For each part that it finds, rows of (x, y, width, height)."""
        grid = self.embed(photo)
        boxes = self.network.box_predictor(grid.flatten(1, 2), grid)[0]
        logits = self.network.class_predictor(grid.flatten(1, 2), self.queries)[0][0]
        own = PARTS_OF[photo.path.parent.name]
        logits = logits[:, [*map(list(PARTS).index, own), -1]]
        scores, found = logits - 0.5 * logits.mean(dim=1, keepdim=True), {}
        for index, part in enumerate(own):
            count, max_area = PARTS[part]
            likely = (logits.argmax(dim=1) == index) & (logits[:, index] > MIN_LOGIT)
            likely &= boxes[:, 2:].prod(dim=1) < max_area
            rows, ranks = boxes[likely], scores[likely, index]
            kept = nms(box_convert(rows, "cxcywh", "xyxy"), ranks, 0.2)[:count]
            found[part] = rows[kept[ranks[kept] > ranks[kept[:1]] - NEAR_BEST]].numpy()
        return found


def framings(
    image: Image.Image, boxes: dict[str, Floats], backdrop: Image.Image, rng: np.random.Generator
) -> Iterator[tuple[Image.Image, Floats]]:
    """The photo whole, cropped about a part, and shrunk onto another. Each with its window."""
    size = np.array(image.size)
    yield image, np.array([0, 0, 1, 1.0])

    share = rng.uniform(*ZOOMS, 2)
    centres = [rng.choice(rows)[:2] for rows in boxes.values() if len(rows)] or [share / 2]
    corner = (rng.choice(centres) - share * rng.uniform(0.2, 0.8, 2)).clip(0, 1 - share)
    yield image.crop((*corner * size, *(corner + share) * size)), np.array([*corner, *share])

    share = rng.uniform(*SHRINKS, 2)
    corner, canvas = rng.uniform(0, 1 - share), backdrop.resize(image.size)
    canvas.paste(
        image.resize(tuple((share * size).astype(int))), tuple((corner * size).astype(int))
    )
    yield canvas, np.array([*-corner / share, *1 / share])


@torch.no_grad()
def examples(encoder: Encoder) -> tuple[Floats, Floats]:
    """Photos x patches x features, and the masks of their parts."""
    animals = [path for path in caltech(range(31, 1000)) if path.parent.name in PARTS_OF]
    lifeless = [photo for photo in reference_photos() if _is_lifeless(photo)]
    negatives = sample(lifeless, NEGATIVES, "locator")
    patches = list(encode_all(encoder, negatives, reads="patches")[:, 1:].astype(np.float16))
    masks = [np.zeros((len(rows), len(PARTS)), np.float32) for rows in patches]
    detector, rng, side = Detector(), np.random.default_rng(0), round(len(patches[0]) ** 0.5)
    for photo in track(evenly(animals, PHOTOS_PER_CLASS), "Detecting parts", "photo"):
        boxes, backdrop = detector.boxes(photo), lifeless[rng.integers(len(lifeless))].read()
        shown = []
        for image, window in framings(photo.read(), boxes, backdrop, rng):
            shown.append((encoder.preprocessing.pixels(image), View(patches=True)))
            origin, extent = np.array([*window[:2], 0, 0]), np.tile(window[2:], 2)
            moved = ((boxes.get(part, np.empty((0, 4))) - origin) / extent for part in PARTS)
            masks.append(np.column_stack([masks_of(rows, side) for rows in moved]))
        patches += [rows[1:].astype(np.float16) for rows in encoder.run(shown)]
    return np.stack(patches), np.stack(masks)


def _is_lifeless(photo: Photo) -> bool:
    return photo.path.parent.name in LIFELESS or "train" in photo.path.parts


def animal_locator(encoder: Encoder) -> Locator:
    return fit_locator(*examples(encoder), list(PARTS), encoder.device)
