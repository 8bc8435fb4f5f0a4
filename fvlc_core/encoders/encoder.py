"""A frozen CLIP model: pixels and texts in, unit vectors out."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from hashlib import sha256
from threading import Lock
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor
from torch.func import functional_call
from torch.nn.functional import layer_norm, normalize

from fvlc_core.arrays import Floats, unit_rows
from fvlc_core.data.images import Preprocessing
from fvlc_core.encoders.devices import LINE, choose_device, fast_kernels
from fvlc_core.encoders.pretrained import Pretrained, tokenize
from fvlc_core.encoders.towers import Layer, numbered, timm_layers
from fvlc_core.errors import FvlcError
from fvlc_core.imports import Lazy
from fvlc_core.progress import in_batches

transforms = Lazy("torchvision.transforms.functional")

Rows = TypeVar("Rows", Floats, Tensor)

# Stored models depend on these three, so other values need a view of their own.
BLUR = 1.5 / 224  # As a share of the width.
CLIPPED = 0.01  # The share of pixels that turns black, and the share that turns white.
FIRST_VIEW_SHARE = 0.6

REMEMBERED_IMAGES = 2048

# From normalised images to their features and the feature map of the layer before the last.
Tower: TypeAlias = Callable[[Tensor], tuple[Tensor, Tensor]]
Key: TypeAlias = tuple[bytes, int]  # An image's digest, and a view.

TEXT_BATCH = 128
REMEMBERED_TEXTS = 30_000  # The most concepts that a model takes, and all its classes' prompts.


def softened(pixels: Tensor) -> Tensor:
    """Mirrored, blurred and stretched to full contrast: it errs where the plain view does not.

    Takes photos x RGB x rows x columns. It is written in torch so that attacks pass through it.
    """
    sigma = BLUR * pixels.shape[-1]
    width = 2 * round(3 * sigma) + 1
    soft: Tensor = pixels.flip(-1)
    for kernel in ([width, 1], [1, width]):
        soft = transforms.gaussian_blur(soft, kernel, [sigma, sigma])
    grey = soft[..., ::2, ::2].mean(dim=1).flatten(1)
    ends = torch.quantile(grey, grey.new_tensor([CLIPPED, 1 - CLIPPED]), dim=1)
    low, high = ends[..., None, None, None]
    # The floor keeps a blank photo's rounding errors from being stretched into a picture.
    stretched: Tensor = 0.5 + (soft - (low + high) / 2) / (high - low).clamp(min=0.02)
    return stretched.clamp(0, 1)


VIEWS: tuple[Callable[[Tensor], Tensor], ...] = (lambda pixels: pixels, softened)


def join(outputs: Sequence[Rows], size: int) -> Rows:
    """One view gives its `size` features. Two give their weighted mean, with the inner layer."""
    if len(outputs) == 1:
        return outputs[0][..., :size]
    first, second = outputs
    return FIRST_VIEW_SHARE * first + (1 - FIRST_VIEW_SHARE) * second


def laid_over(maps: Tensor) -> Tensor:
    """The sum of one map a view, each the same way round as the photo."""
    return maps[0] + maps[1:].flip(-1).sum(dim=0)


def second_of(joined: Floats, first: Floats) -> Floats:
    """The second view's features, from those of both and of the first."""
    return (joined[..., : first.shape[-1]] - FIRST_VIEW_SHARE * first) / (1 - FIRST_VIEW_SHARE)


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


class Encoder(Encoder):
    """A backbone whose features share their space with texts."""

    def __init__(
        self,
        name: str,
        network: torch.nn.Module,
        preprocessing: Preprocessing,
        device: torch.device,
    ) -> None:
        self._network: Any = network.to(device).eval().requires_grad_(False)
        size = network.get_parameter("text_projection").shape[1]
        super().__init__(name, self._run_image_tower, size, preprocessing, device)
        self._recent_texts: LRUCache[str, Floats] = LRUCache(REMEMBERED_TEXTS)
        visual: Any = self._network.visual
        if hasattr(visual, "transformer"):
            self.layers = numbered("block", list(visual.transformer.resblocks))
        elif hasattr(visual, "layer4"):
            self.layers = numbered("stage", [getattr(visual, f"layer{n}") for n in (1, 2, 3, 4)])
        else:
            self.layers = timm_layers(visual.trunk, preprocessing.size)

    def encode_texts(self, texts: Sequence[str]) -> Floats:
        """Recent ones are kept in memory, since each step of training asks for the same."""
        with self._lock:
            known = {text: self._recent_texts[text] for text in texts if text in self._recent_texts}
        new = list(dict.fromkeys(text for text in texts if text not in known))
        tokens = self._tokenize(new)
        # The end-of-text token has the highest id.
        lengths = tokens.argmax(dim=1) + 1
        order = lengths.argsort(stable=True).tolist()
        for batch in in_batches(order, TEXT_BATCH, "Embedding texts", "text"):
            longest = int(lengths[batch].max())
            rows = LINE.call(partial(self._run_text_tower, tokens[batch, :longest]))
            known.update((new[index], row.copy()) for index, row in zip(batch, rows, strict=True))
        with self._lock:
            self._recent_texts.update(known)
        return np.stack([known[text] for text in texts])

    def check_texts(self, texts: Sequence[str]) -> None:
        """Refuse a text that is too long now, before slow work that would end in the same."""
        self._tokenize(texts)

    def fits(self, texts: Sequence[str]) -> list[bool]:
        return [not last for last in self._padded(texts)[:, -1]]

    def _tokenize(self, texts: Sequence[str]) -> torch.Tensor:
        tokens = self._padded(texts)
        for text, last in zip(texts, tokens[:, -1], strict=True):
            if last:
                most = self._network.context_length - 2
                raise FvlcError(f"'{text[:60]}...' is over the encoder's limit of {most} tokens.")
        return tokens[:, :-1]

    def _padded(self, texts: Sequence[str]) -> torch.Tensor:
        # One place more than the network has shows which texts the tokenizer would cut short.
        return tokenize(texts, self._network.context_length + 1)

    def _run_image_tower(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        outputs = self._network.visual.forward_intermediates(images, indices=[-2])
        return outputs["image_features"], outputs["image_intermediates"][0]

    def _run_text_tower(self, tokens: torch.Tensor) -> Floats:
        # The tower is causal, so the padding after the longest text changes nothing.
        length = tokens.shape[1]
        with torch.inference_mode(), fast_kernels(self.device):
            shortened = {
                "positional_embedding": self._network.positional_embedding[:length],
                "attn_mask": self._network.attn_mask[:length, :length],
            }
            outputs = functional_call(
                self._network, shortened, kwargs={"text": tokens.to(self.device)}
            )
            return unit_rows(outputs[1].cpu().numpy())


def as_clip(backbone: Encoder) -> Encoder:
    if not isinstance(backbone, Encoder):
        raise FvlcError(
            f"{backbone.name} reads no text. Choose a CLIP encoder, or a method that learns its "
            "concepts from labels or from example photos."
        )
    return backbone


_loading = Lock()


def load_encoder(name: str, device: str = "auto") -> Encoder:
    """The process's one copy of a pretrained encoder."""
    with _loading:
        return _load(Pretrained.named(name), choose_device(device))


@cache
def _load(pretrained: Pretrained, device: torch.device) -> Encoder:
    config, network = pretrained.config, pretrained.network()
    size = network.visual.image_size
    side = size if isinstance(size, int) else size[0]
    preprocessing = Preprocessing(side, tuple(config["mean"]), tuple(config["std"]))
    return LINE.call(partial(Encoder, pretrained.name, network, preprocessing, device))
