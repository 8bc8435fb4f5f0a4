"""A tiny encoder that sees colours and reads their names, and photos for it."""

from pathlib import Path
from zlib import crc32

import numpy as np
import torch
from PIL import Image, ImageColor
from torch import nn

import fvlc_core as fvlc
from fvlc_core.arrays import unit_rows
from fvlc_core.data.photos import Photo
from fvlc_core.encoders.encoder import TextEncoder
from fvlc_core.encoders.samples import FeatureSamples

SIDE, FEATURES = 32, 24
CLASSES = {"cherry": "red", "leaf": "green", "sea": "blue"}
CONCEPTS = ["red", "orange", "green", "yellow", "blue", "purple"]


def network(seed=0):
    """It gives a 4 x 4 feature map."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return nn.Sequential(nn.Conv2d(3, 32, 8, 8), nn.Tanh(), nn.Conv2d(32, FEATURES, 1))


class ColourNames(TextEncoder):
    """A colour's name lies where a photo of that colour does. Other words lie anywhere."""

    def encode(self, texts):
        return unit_rows(np.array([sum(map(self._word, t.split() or [""])) for t in texts]))

    def _word(self, word):
        word = CLASSES.get(word := word.strip(".").lower(), word)
        if word not in ImageColor.colormap:
            return np.random.default_rng(crc32(word.encode())).normal(0, 0.03, FEATURES).astype("f")
        colour = (torch.tensor(ImageColor.getrgb(word)) / 255 - 0.5) / 0.25
        with torch.no_grad():
            return unit_rows(_NETWORK(colour[:, None, None].expand(3, 8, 8)).flatten().numpy())


_NETWORK = network()


def encoder():
    return fvlc.make_encoder(network(), SIDE, (0.5,) * 3, (0.25,) * 3, ColourNames())


def photo(colour, seed):
    """Blotches around one colour. No two are near copies."""
    blotches = np.random.default_rng(seed).normal(0, 45, (8, 8, 3)) + ImageColor.getrgb(colour)
    small = Image.fromarray(blotches.clip(0, 255).astype(np.uint8))
    return small.resize((48, 40), Image.Resampling.BICUBIC)


def write_photos(root, count=12, seed=0):
    """A folder for each of `CLASSES`."""
    for number, (label, colour) in enumerate(CLASSES.items()):
        (root / label).mkdir(parents=True)
        for index in range(count):
            photo(colour, [seed, number, index]).save(root / label / f"{index}.png")
    return root


def square_photo(colour, seed, side=22):
    """Grey blotches with one square of a colour, and the square's centre."""
    rng = np.random.default_rng(seed)
    blotches = Image.fromarray(rng.integers(100, 156, (6, 6), np.uint8)).convert("RGB")
    image, (left, top) = blotches.resize((64, 64)), rng.integers(0, 42, 2).tolist()
    image.paste(ImageColor.getrgb(colour), (left, top, left + side, top + side))
    return image, (left + side // 2, top + side // 2)


def write_squares(root, count=12, seed=0, side=22):
    """Photos by class, and two tables that mark each square: as a "spot", and by its colour."""
    spots, colours = ["image,part,x,y"], ["image,concept,x,y"]
    for number, (label, colour) in enumerate(CLASSES.items()):
        (root / "photos" / label).mkdir(parents=True)
        for index in range(count):
            image, (x, y) = square_photo(colour, [seed, number, index], side)
            image.save(root / "photos" / label / f"{index}.png")
            spots.append(f"{label}/{index}.png,spot,{x},{y}")
            colours.append(f"{label}/{index}.png,{colour},{x},{y}")
    (root / "points.csv").write_text("\n".join(spots))
    (root / "colours.csv").write_text("\n".join(colours))
    return root


class Hues(nn.Module):
    """An 8 x 8 map of how far each hue stands out there. Most of a photo's patches show none."""

    def forward(self, images):
        colours = nn.functional.avg_pool2d(images, 4)
        ahead = colours - torch.maximum(colours.roll(1, 1), colours.roll(2, 1))
        hues = (ahead - 1).relu() * 4 + colours.mean(dim=1, keepdim=True) / 20
        return torch.cat([hues, torch.ones_like(hues[:, :1]).expand(-1, 21, -1, -1) / 8], dim=1)


class HueNames(ColourNames):
    def _word(self, word):
        word = CLASSES.get(word := word.strip(".").lower(), word)
        if word not in ImageColor.colormap:
            return super()._word(word) * np.float32(np.arange(FEATURES) > 2) / 10
        return np.float32([*unit_rows(np.float32(ImageColor.getrgb(word))), *[0] * 21])


def encoder_of(size):
    """For features that are made up, and so have only to be as many as its own."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return fvlc.make_encoder(nn.Conv2d(3, size, 1), size=2)


def feature_samples(features, labels, seed=0):
    rng, clean = np.random.default_rng(seed), {"pooled": features.astype(np.float32)}
    photos = [Photo(Path(), rng.bytes(32).hex()) for _ in labels]
    return FeatureSamples(encoder_of(features.shape[1]), photos, labels, clean=clean)


fvlc.register_encoder("tiny", encoder)
fvlc.register_encoder(
    "tiny-squares", lambda: fvlc.make_encoder(Hues(), SIDE, (0.5,) * 3, (0.25,) * 3, HueNames())
)
fvlc.register_encoder("tiny-blind", lambda: fvlc.make_encoder(network(1), SIDE))  # Reads no text.
