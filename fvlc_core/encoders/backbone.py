"""A frozen image network: pixels in, features out."""

from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256
from threading import Lock
from typing import TypeAlias

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor
from torch.nn.functional import layer_norm, normalize

from fvlc_core.arrays import Floats
from fvlc_core.data.pixels import Preprocessing
from fvlc_core.encoders.devices import fast_kernels
from fvlc_core.encoders.layers import Layer
from fvlc_core.encoders.turns import LINE
from fvlc_core.encoders.views import VIEWS, join

REMEMBERED_IMAGES = 2048

# From normalised images to their features and the feature map of the layer before the last.
Tower: TypeAlias = Callable[[Tensor], tuple[Tensor, Tensor]]
Key: TypeAlias = tuple[bytes, int]  # An image's digest, and a view.


class Backbone:
    """Safe to share between threads, whose images wait in one line and share its batches."""

    def __init__(
        self, name: str, tower: Tower, size: int, preprocessing: Preprocessing, device: torch.device
    ) -> None:
        self.name = name
        self.size = size
        self.preprocessing = preprocessing
        self.device = device
        # A CPU is fastest while a batch's activations fit in its cache.
        self.batch_size = 8 if device.type == "cpu" else 128
        self.layers: dict[str, Layer] = {}  # The inner ones, for TCAV.
        self._tower = tower
        self._mean, self._std = (
            torch.tensor(values, device=device)[:, None, None]
            for values in (preprocessing.mean, preprocessing.std)
        )
        self._recent: LRUCache[Key, Floats] = LRUCache(REMEMBERED_IMAGES)
        self._lock = Lock()

    def encode(self, images: Sequence[Floats], views: int = 1) -> Floats:
        """Features of each image's pixels, read through one view or two."""
        return join(list(self.outputs(images, range(views))), self.size)

    def outputs(self, images: Sequence[Floats], views: Sequence[int]) -> Floats:
        """Views x images x all that the network gives. Recent ones are kept, in memory only."""
        digests = [sha256(pixels.tobytes()).digest() for pixels in images]
        wanted = {(d, view): x for view in views for d, x in zip(digests, images, strict=True)}
        known = self._recall(wanted)
        pending = [(key, image) for key, image in wanted.items() if key not in known]
        known.update(LINE.map(self._run_and_remember, pending, self.batch_size))
        return np.array([[known[digest, view] for digest in digests] for view in views])

    def run(self, shown: Sequence[tuple[Floats, int]]) -> list[Floats]:
        """The output for each image and view."""
        return LINE.map(self._run_within_memory, shown, self.batch_size)

    def differentiable(self, pixels: Tensor, views: int) -> Tensor:
        """`encode` for a tensor of images, with gradients. Call it through `on_device`."""
        images = pixels.permute(0, 3, 1, 2)
        shown = torch.cat([view(images) for view in VIEWS[:views]])
        return join(self._forward(shown).chunk(views), self.size)

    def _recall(self, keys: Iterable[Key]) -> dict[Key, Floats]:
        with self._lock:
            return {key: self._recent[key] for key in keys if key in self._recent}

    def _run_and_remember(self, batch: Sequence[tuple[Key, Floats]]) -> list[tuple[Key, Floats]]:
        # A class that follows a lesson asks for the same image at the same time.
        known = self._recall(key for key, _ in batch)
        new = {key: (image, key[1]) for key, image in batch if key not in known}
        known.update(zip(new, self._run_within_memory(list(new.values())), strict=True))
        with self._lock:
            self._recent.update(known)
        return [(key, known[key]) for key, _ in batch]

    def _run_within_memory(self, shown: Sequence[tuple[Floats, int]]) -> list[Floats]:
        """If a GPU runs out of memory, the batches halve."""
        rows: list[Floats] = []
        while batch := shown[len(rows) : len(rows) + self.batch_size]:
            try:
                rows += list(self._run(batch))
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                self.batch_size = len(batch) // 2
        return rows

    def _run(self, batch: Sequence[tuple[Floats, int]]) -> Floats:
        with torch.inference_mode(), fast_kernels(self.device):
            pinned = self.device.type == "cuda"
            pixels = torch.empty((len(batch), *batch[0][0].shape), pin_memory=pinned)
            np.stack([image for image, _ in batch], out=pixels.numpy())
            images = pixels.to(self.device, non_blocking=pinned).permute(0, 3, 1, 2)
            views = torch.tensor([view for _, view in batch])
            for view in set(views.tolist()) - {0}:
                images[views == view] = VIEWS[view](images[views == view])
            return self._forward(images.contiguous()).cpu().numpy()

    def _forward(self, images: Tensor) -> Tensor:
        """The unit-length features, then the inner layer's mean over the photo."""
        features, inner = self._tower((images - self._mean) / self._std)
        places = inner.flatten(2).transpose(1, 2)
        channels = places.shape[-1]
        pooled = layer_norm(places, [channels]).mean(dim=1) / channels**0.5
        return torch.cat([normalize(features), pooled], dim=1)
