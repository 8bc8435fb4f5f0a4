"""A frozen encoder: pixels in, pooled and patch features out. It may read text too."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from functools import partial
from hashlib import sha256
from itertools import groupby
from math import isqrt, prod
from threading import Lock, RLock
from typing import Any, Literal, NamedTuple
from uuid import uuid4
from weakref import WeakSet

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import normalize
from xxhash import xxh3_128_digest
lazy from torchvision.transforms import functional as transforms

from fvlc_core.arrays import Floats
from fvlc_core.data.images import Preprocessing
from fvlc_core.encoders import devices
from fvlc_core.encoders.devices import fast_kernels, full_precision, on_device
from fvlc_core.encoders.towers import Features, Layer, Tower
from fvlc_core.errors import FvlcError

# What a concept layer reads of each photo:
# - "pooled": its pooled features.
# - "two-view": pooled and hidden features, averaged over the photo and a softened copy of it.
# - "patches": a row for its pooled features, then a row for each patch.
# - "two-view-patches": the same, averaged over the photo and a softened copy of it.
type Reads = Literal["pooled", "two-view", "patches", "two-view-patches"]

# Stored models depend on these three, so other values need a view of their own.
BLUR = 1.5 / 224  # As a share of the width.
CLIPPED = 0.01  # The share of pixels that turns black, and the share that turns white.
FIRST_VIEW_SHARE = 0.6

RECENT_BYTES = 128 * 2**20  # About 200 passes with patches, so a full class keeps its photos.
SAMPLED_WHOLE = 2**16  # The most values in a tensor that every call reads in full.


class View(NamedTuple):
    """One pass over a photo."""

    softened: bool = False
    patches: bool = False


VIEWS: dict[Reads, tuple[View, ...]] = {
    "pooled": (View(),),
    "two-view": (View(), View(softened=True)),
    "patches": (View(patches=True),),
    "two-view-patches": (View(patches=True), View(softened=True, patches=True)),
}

type Key = tuple[str, bytes, View]  # The encoder's fingerprint, an image's digest, a view.

_recent: LRUCache[Key, Floats] = LRUCache(RECENT_BYTES, getsizeof=lambda row: row.nbytes)
_recent_lock = Lock()
_adapting = RLock()  # An adapter's weights stand in the shared network while it runs.
# The process's own networks. Nobody changes them, so they need no watching.
shared_towers: WeakSet[Tower] = WeakSet()


class _Known(NamedTuple):
    """A network's digests, which hold while its stamp stays the same."""

    stamp: object
    weights: str
    structure: str


class TextEncoder(ABC):
    """Puts texts in the space of an encoder's features."""

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> Floats:
        """A unit vector for each."""

    @property
    def max_tokens(self) -> int | None:
        return None

    def fits(self, texts: Sequence[str]) -> list[bool]:
        """Whether each can be read whole."""
        return [True] * len(texts)

    def check(self, texts: Sequence[str]) -> None:
        """Refuse a text that is too long now, before slow work that would end in the same."""
        for text, fits in zip(texts, self.fits(texts), strict=True):
            if not fits:
                raise FvlcError(
                    f"'{text[:60]}...' is over the encoder's limit of {self.max_tokens} tokens."
                )


class Adapter(nn.Module):
    """LoRA (Hu et al. 2022): W + up @ down for some of a network's weights W, which stay frozen."""

    def __init__(self, shapes: Mapping[str, Sequence[int]], rank: int) -> None:
        super().__init__()
        self.shapes, self.rank = dict(shapes), rank
        rng, widths = torch.Generator().manual_seed(0), [prod(s[1:]) for s in shapes.values()]
        self.down = nn.ParameterList(torch.randn(rank, n, generator=rng) / n**0.5 for n in widths)
        self.up = nn.ParameterList(torch.zeros(shape[0], rank) for shape in shapes.values())

    @classmethod
    def of(cls, tower: Tower, rank: int, targets: str | None) -> Adapter:
        matrices = {
            name: list(weight.shape)
            for name, weight in tower.named_parameters()
            if name.endswith("weight") and weight.ndim > 1
        }
        last_quarter = list(matrices)[3 * len(matrices) // 4 :]
        try:
            names = [n for n in matrices if re.search(targets, n)] if targets else last_quarter
        except (re.error, TypeError) as error:
            raise FvlcError(f"Targets are one regular expression, not {targets!r}.") from error
        if not names or not isinstance(rank, int | np.integer) or rank < 1:
            raise FvlcError("An adapter takes a rank of 1 or more, and targets that name weights.")
        return cls({name: matrices[name] for name in names}, int(rank))

    @property
    def settings(self) -> dict[str, object]:
        return {"shapes": self.shapes, "rank": self.rank}

    def forward(self, tower: Tower) -> dict[str, Tensor]:
        return {
            name: (weight := tower.get_parameter(name)) + (up @ down).to(weight).view_as(weight)
            for name, up, down in zip(self.shapes, self.up, self.down, strict=True)
        }


class Encoder(nn.Module):
    """An image network with its preprocessing.

    Called as a module, it is differentiable. `encode` gives the same features as arrays, and keeps
    recent ones in memory under its `fingerprint`. Threads may share it.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        name: str,
        tower: Tower,
        preprocessing: Preprocessing,
        text: TextEncoder | None = None,
    ) -> None:
        super().__init__()
        self.name = name
        self.tower = tower.eval().requires_grad_(False)
        self.adapter: Adapter | None = None
        self._text = text
        self._set_preprocessing(preprocessing, next(tower.parameters(), torch.zeros(())).device)
        self._known: _Known | None = None
        self._max_batch_size = 128
        self._own_hooks = self._hooks()
        self.note_as_loaded()

    def forward(self, pixels: Tensor, patches: bool = True) -> Features:
        """From photos x RGB x rows x columns, between 0 and 1, to features of unit length."""
        images = (pixels.to(self.mean) - self.mean) / self.std
        with full_precision() if images.is_cuda else nullcontext():
            if self.adapter is None:
                pooled, tokens, hidden = self.tower(images, patches)
            else:
                with _adapting:
                    adapted = self.adapter(self.tower)
                    pooled, tokens, hidden = functional_call(self.tower, adapted, (images, patches))
        tokens = None if tokens is None else normalize(tokens, dim=-1)
        return Features(normalize(pooled), tokens, hidden)

    def read(self, pixels: Tensor, reads: Reads) -> Tensor:
        """What a concept layer reads of these photos, with gradients."""
        views = VIEWS[reads]
        shown = torch.cat([soften(pixels) if view.softened else pixels for view in views])
        return join(self._outputs(shown, views[0].patches).chunk(len(views)), reads, self.size)

    def encode(self, images: Sequence[Floats], reads: Reads = "pooled") -> Floats:
        """`read` for arrays of rows x columns x RGB."""
        fingerprint = self.fingerprint
        digests = [sha256(pixels.tobytes()).digest() for pixels in images]
        keys = [[(fingerprint, digest, view) for digest in digests] for view in VIEWS[reads]]
        wanted = {key: image for row in keys for key, image in zip(row, images, strict=True)}
        known = _recall(wanted)
        pending = [(key, image) for key, image in wanted.items() if key not in known]
        known.update(devices.scheduler.map(self._run_and_remember, pending, self.batch_size))
        return join([np.array([known[key] for key in row]) for row in keys], reads, self.size)

    def run(self, shown: Sequence[tuple[Floats, View]]) -> list[Floats]:
        """The output for each image and view, with nothing kept."""
        return devices.scheduler.map(self._run_within_memory, shown, self.batch_size)

    def train(self, mode: bool = True) -> Encoder:
        """The network stays in evaluation mode, or a loop would move its batch statistics."""
        self.training = mode
        return self

    def adapted(self, adapter: Adapter | None, preprocessing: Preprocessing) -> Encoder:
        """An encoder that shares this one's network, with this adapter and preprocessing."""
        if adapter is self.adapter and preprocessing == self.preprocessing:
            return self
        other = copy(self)
        other._modules, other._buffers = dict(self._modules), {}
        other.adapter = adapter
        on_device(self.device, partial(other._set_preprocessing, preprocessing, self.device))
        return other

    def on_whole_frames(self) -> Encoder:
        """One that squeezes all of a photo into its square, and cuts nothing off."""
        whole = replace(self.preprocessing, resize_mode="squash", crop_ratio=1.0)
        return self.adapted(self.adapter, whole)

    @property
    def size(self) -> int:
        """How many pooled features it gives."""
        return self.tower.size

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def batch_size(self) -> int:
        # A CPU is fastest while a batch's activations fit in its cache.
        return min(self._max_batch_size, 8 if self.device.type == "cpu" else 128)

    @property
    def reads_text(self) -> bool:
        return self._text is not None

    @property
    def text(self) -> TextEncoder:
        if self._text is None:
            raise FvlcError(
                f"{self.name} reads no text. Choose a CLIP or SigLIP encoder, or a method that "
                "learns its concepts from a teacher, from labels or from example photos."
            )
        return self._text

    @property
    def layers(self) -> dict[str, Layer]:
        """The inner ones, by name."""
        return on_device(self.device, partial(self.tower.inner_layers, self.preprocessing.size))

    @property
    def weights_sha256(self) -> str:
        return self._network_now().weights

    @property
    def fingerprint(self) -> str:
        """Of all that its features depend on. Both caches are keyed by it."""
        network, adapter = self._network_now(), ""
        if self.adapter is not None:
            adapter = on_device(self.device, partial(checksum, self.adapter))
        if self.tower not in shared_towers and self._is_unrepeatable():
            return uuid4().hex
        parts = network.weights, network.structure, adapter, self.preprocessing
        return sha256(repr(parts).encode()).hexdigest()

    @property
    def is_as_loaded(self) -> bool:
        """Whether features that ship under its name are its own."""
        return self.fingerprint == self._as_loaded

    @property
    def network_has_changed(self) -> bool:
        """Whether its name no longer stands for its network."""
        self.finds_a_change()
        return self._network_now()[1:] != self._loaded_network

    def note_as_loaded(self) -> None:
        self._as_loaded = self.fingerprint
        self._loaded_network = self._network_now()[1:]

    def finds_a_change(self) -> bool:
        """Reads every weight, for a change that `fingerprint` had missed. It then has it too."""
        if self.tower in shared_towers:
            return False
        known, self._known = self._network_now(), None
        return self.weights_sha256 != known.weights

    def _hooks(self) -> set[int]:
        return {key for m in self.modules() for key in (*m._forward_pre_hooks, *m._forward_hooks)}

    def _is_unrepeatable(self) -> bool:
        """A user's hook may do anything, and dropout does something else each time."""
        return self._hooks() != self._own_hooks or any(m.training for m in self.tower.modules())

    def _network_now(self) -> _Known:
        stamp = _stamp(self.tower)
        if self._known is None or self._known.stamp != stamp:
            weights = on_device(self.device, partial(checksum, self.tower))
            self._known = _Known(stamp, weights, sha256(repr(self.tower).encode()).hexdigest())
        return self._known

    def _set_preprocessing(self, preprocessing: Preprocessing, device: torch.device) -> None:
        self.preprocessing = preprocessing
        for name, values in {"mean": preprocessing.mean, "std": preprocessing.std}.items():
            channels = torch.tensor(values, dtype=torch.float32, device=device)
            self.register_buffer(name, channels[:, None, None], persistent=False)

    def _outputs(self, pixels: Tensor, patches: bool) -> Tensor:
        features = self(pixels, patches)
        if not patches:
            return torch.cat([features.pooled, features.hidden], dim=1)
        if features.patches is None:
            raise FvlcError(f"{self.name} gives no patch features. Choose another encoder.")
        return torch.cat([features.pooled[:, None], features.patches], dim=1)

    def _run_and_remember(self, batch: Sequence[tuple[Key, Floats]]) -> list[tuple[Key, Floats]]:
        # A class that follows a lesson asks for the same image at the same time.
        known = _recall(key for key, _ in batch)
        new = {key: (image, key[2]) for key, image in batch if key not in known}
        known.update(zip(new, self._run_within_memory(list(new.values())), strict=True))
        with _recent_lock:
            _recent.update(known)
        return [(key, known[key]) for key, _ in batch]

    def _run_within_memory(self, shown: Sequence[tuple[Floats, View]]) -> list[Floats]:
        """If a GPU runs out of memory, the batches halve."""
        rows: list[Floats] = []
        while batch := shown[len(rows) : len(rows) + self.batch_size]:
            # Callers may share a batch, and only some of them want patches.
            batch = list(next(groupby(batch, key=lambda item: item[1].patches))[1])
            try:
                rows += list(self._run(batch))
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                self._max_batch_size = len(batch) // 2
        return rows

    def _run(self, batch: Sequence[tuple[Floats, View]]) -> Floats:
        # The caches hold these, so a caller's autocast must not round them.
        unrounded = torch.autocast(self.device.type, enabled=False)
        with torch.inference_mode(), unrounded, fast_kernels(self.device):
            pinned = self.device.type == "cuda"
            pixels = torch.empty(
                (len(batch), *batch[0][0].shape), dtype=torch.float32, pin_memory=pinned
            )
            np.stack([image for image, _ in batch], out=pixels.numpy())
            images = pixels.to(self.device, non_blocking=pinned).permute(0, 3, 1, 2)
            if softened := [index for index, (_, view) in enumerate(batch) if view.softened]:
                images[softened] = soften(images[softened])
            return self._outputs(images.contiguous(), batch[0][1].patches).float().cpu().numpy()


def soften(pixels: Tensor) -> Tensor:
    """Mirrored, blurred and stretched to full contrast: it errs where the plain view does not.

    This is FVLC+'s test-time augmentation. It is in torch so that attacks pass through it.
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


def join[Rows: (Floats, Tensor)](outputs: Sequence[Rows], reads: Reads, size: int) -> Rows:
    """From the output for each of its `VIEWS` to what a concept layer reads."""
    if len(outputs) == 1:
        return outputs[0][..., :size]
    first, second = outputs
    if reads_patches(reads):  # The softened view is mirrored.
        side = isqrt(second.shape[-2] - 1)
        mirrored: Any = np.append(0, 1 + np.fliplr(np.arange(side**2).reshape(side, side)))
        second = second[..., mirrored, :]
    return FIRST_VIEW_SHARE * first + (1 - FIRST_VIEW_SHARE) * second


def reads_patches(reads: Reads) -> bool:
    return VIEWS[reads][0].patches


def pooled_part[Rows: (Floats, Tensor)](features: Rows, size: int) -> Rows:
    """Of what a concept layer reads, or of its summary, for rows of photos."""
    return features[:, 0] if features.ndim == 3 else features[:, :size]


def softened_part(two_view: Floats, pooled: Floats) -> Floats:
    """The pooled features of the softened view alone."""
    return (two_view[:, : pooled.shape[1]] - FIRST_VIEW_SHARE * pooled) / (1 - FIRST_VIEW_SHARE)


def _recall(keys: Iterable[Key]) -> dict[Key, Floats]:
    with _recent_lock:
        return {key: _recent[key] for key in keys if key in _recent}


def checksum(module: nn.Module) -> str:
    """Of its weights. SHA-256 over them all would take ten times as long."""
    digest = sha256()
    for name, tensor in module.state_dict().items():
        digest.update(name.encode() + xxh3_128_digest(_values(tensor).data))
    return digest.hexdigest()


def _stamp(tower: Tower) -> object:
    """Quick to take, and different once it is changed. Weights in training are never the same."""
    if tower in shared_towers:
        return None
    modules = list(tower.modules())
    held = (t for m in modules for t in (*m._parameters.values(), *m._buffers.values()))
    tensors = [t for t in held if t is not None]
    versions = [object() if t.requires_grad else (t.data_ptr(), t._version) for t in tensors]
    sample = on_device(tensors[0].device, partial(_sample, tensors)) if tensors else None
    return list(map(id, modules)), versions, sample


def _sample(tensors: Sequence[Tensor]) -> bytes:
    """A change through `.data` leaves no version. This sees any that takes in a row or a column."""
    values: list[Tensor] = []
    for tensor in tensors:
        if tensor.ndim < 2 or tensor.numel() <= SAMPLED_WHOLE:
            values.append(tensor.flatten())
        else:
            rows = tensor.flatten(1)
            values += [rows[0], rows[:, 0]]
    return xxh3_128_digest(_values(torch.cat(values)).data)


def _values(tensor: Tensor) -> Floats:
    return tensor.detach().float().cpu().contiguous().numpy()
