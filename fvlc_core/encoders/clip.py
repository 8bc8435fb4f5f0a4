"""A frozen CLIP model: pixels and texts in, unit vectors out."""

from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from threading import Lock

import numpy as np
import open_clip
import torch
from cachetools import LRUCache
from safetensors import SafetensorError
from torch.func import functional_call

from fvlc_core.arrays import Floats, unit_rows
from fvlc_core.data.pixels import Preprocessing
from fvlc_core.encoders.devices import choose_device, fast_kernels
from fvlc_core.encoders.weights import Pretrained
from fvlc_core.errors import FvlcError
from fvlc_core.progress import in_batches

REMEMBERED_IMAGES = 2048
TEXT_BATCH = 128


class Encoder:
    """Safe to share between threads: one call runs at a time, since each uses every core."""

    def __init__(
        self,
        name: str,
        network: torch.nn.Module,
        preprocessing: Preprocessing,
        device: torch.device,
    ) -> None:
        self.name = name
        self.preprocessing = preprocessing
        self.device = device
        # A CPU is fastest while a batch's activations fit in its cache.
        self._batch_size = 8 if device.type == "cpu" else 128
        self._network: open_clip.CLIP = network.to(device).eval().requires_grad_(False)
        self._mean = torch.tensor(preprocessing.mean, device=device)
        self._std = torch.tensor(preprocessing.std, device=device)
        self._recent: LRUCache[bytes, Floats] = LRUCache(REMEMBERED_IMAGES)
        self._lock = Lock()

    def encode(self, images: Sequence[Floats]) -> Floats:
        """Features of each image's pixels. Recent ones are remembered, in memory only."""
        keys = [sha256(pixels.tobytes()).digest() for pixels in images]
        with self._lock:
            features = {key: self._recent[key] for key in keys if key in self._recent}
            new = {
                key: pixels for key, pixels in zip(keys, images, strict=True) if key not in features
            }
            pending = list(new)
            for start in range(0, len(pending), self._batch_size):
                batch = pending[start : start + self._batch_size]
                features.update(
                    zip(batch, self._run_image_tower([new[key] for key in batch]), strict=True)
                )
            self._recent.update(features)
        return np.stack([features[key] for key in keys])

    def encode_texts(self, texts: Sequence[str]) -> Floats:
        tokens = self._tokenize(texts)
        # The end-of-text token has the highest id.
        lengths = tokens.argmax(dim=1) + 1
        order = lengths.argsort(stable=True).tolist()
        embeddings = [
            self._run_text_tower(tokens[batch, : int(lengths[batch].max())])
            for batch in in_batches(order, TEXT_BATCH, "Embedding texts", "text")
        ]
        return np.concatenate(embeddings)[np.argsort(order)]

    def _tokenize(self, texts: Sequence[str]) -> torch.Tensor:
        # One place more than the network has shows which texts the tokenizer would cut short.
        room = self._network.context_length
        tokens: torch.Tensor = open_clip.tokenize(list(texts), context_length=room + 1)
        for text, last in zip(texts, tokens[:, -1], strict=True):
            if last:
                raise FvlcError(
                    f"'{text[:60]}...' is over the encoder's limit of {room - 2} tokens."
                )
        return tokens[:, :-1]

    def _run_image_tower(self, images: Sequence[Floats]) -> Floats:
        with torch.inference_mode(), fast_kernels(self.device):
            batch = torch.from_numpy(np.stack(images)).to(self.device, torch.float32)
            normalised = ((batch - self._mean) / self._std).permute(0, 3, 1, 2)
            return unit_rows(self._network.encode_image(normalised).cpu().numpy())

    def _run_text_tower(self, tokens: torch.Tensor) -> Floats:
        # The tower is causal, so the padding after the longest text changes nothing.
        length = tokens.shape[1]
        with self._lock, torch.inference_mode(), fast_kernels(self.device):
            shortened = {
                "positional_embedding": self._network.positional_embedding[:length],
                "attn_mask": self._network.attn_mask[:length, :length],
            }
            outputs = functional_call(
                self._network, shortened, kwargs={"text": tokens.to(self.device)}
            )
            return unit_rows(outputs[1].cpu().numpy())


_loading = Lock()


def load_encoder(name: str, device: str = "auto") -> Encoder:
    """The process's one copy of a pretrained encoder."""
    with _loading:
        return _load(Pretrained.named(name), choose_device(device))


@cache
def _load(pretrained: Pretrained, device: torch.device) -> Encoder:
    config, weights = pretrained.config, pretrained.weights()
    try:
        network = open_clip.create_model(
            pretrained.architecture, weights, force_quick_gelu=config.get("quick_gelu", False)
        )
    except SafetensorError as error:
        raise FvlcError(f"{weights} is damaged. Delete it and run `fvlc download`.") from error
    size = network.visual.image_size
    side = size if isinstance(size, int) else size[0]
    preprocessing = Preprocessing(side, tuple(config["mean"]), tuple(config["std"]))
    return Encoder(pretrained.name, network, preprocessing, device)
