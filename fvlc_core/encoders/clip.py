"""A frozen CLIP model: pixels and texts in, unit vectors out."""

from collections.abc import Sequence
from functools import cache, partial
from threading import Lock
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache
from torch.func import functional_call

from fvlc_core.arrays import Floats, unit_rows
from fvlc_core.data.pixels import Preprocessing
from fvlc_core.encoders.backbone import Backbone
from fvlc_core.encoders.devices import choose_device, fast_kernels
from fvlc_core.encoders.layers import numbered, timm_layers
from fvlc_core.encoders.turns import LINE
from fvlc_core.encoders.weights import Pretrained, tokenize
from fvlc_core.errors import FvlcError
from fvlc_core.progress import in_batches

TEXT_BATCH = 128
REMEMBERED_TEXTS = 30_000  # The most concepts that a model takes, and all its classes' prompts.


class Encoder(Backbone):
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


def as_clip(backbone: Backbone) -> Encoder:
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
