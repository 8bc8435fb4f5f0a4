"""Networks by name: "timm:" and any pretrained timm model, or an open_clip encoder."""

from collections import Counter
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from fvlc_core.data.pixels import Preprocessing
from fvlc_core.encoders.backbone import Backbone
from fvlc_core.encoders.clip import load_encoder
from fvlc_core.encoders.devices import choose_device, on_device
from fvlc_core.encoders.layers import Layer, timm_layers
from fvlc_core.encoders.weights import Pretrained, fetch_weights, loading
from fvlc_core.errors import FvlcError, unknown
from fvlc_core.imports import Lazy

if TYPE_CHECKING:
    import timm
else:
    timm = Lazy("timm")


TIMM = "timm:"


@dataclass(frozen=True, eq=False)
class Classifier:
    """A whole network, from pixels to logits with gradients."""

    classes: tuple[str, ...]
    logits: Any  # Takes a tensor of photos x rows x columns x RGB.
    layers: dict[str, Layer]
    preprocessing: Preprocessing
    device: torch.device


def load_backbone(name: str, device: str = "auto") -> Backbone:
    if name.startswith(TIMM):
        return _timm_backbone(name, choose_device(device))
    return load_encoder(name, device)


def load_classifier(name: str, device: str = "auto") -> Classifier:
    return _timm_classifier(name, choose_device(device))


def weights_of(name: str) -> str:
    """The file of a network's weights, downloaded if this is their first use."""
    if not name.startswith(TIMM):
        return Pretrained.named(name).weights()
    config = timm.get_pretrained_cfg(_timm_name(name))
    if not (repository := config and config.hf_hub_id):
        raise FvlcError(f"The weights of {name} are not on Hugging Face. Choose another model.")
    return fetch_weights(repository, ["model.safetensors"], name)


def count_features(name: str) -> int:
    """It needs no weights."""
    if not name.startswith(TIMM):
        return Pretrained.named(name).size
    with torch.device("meta"):
        return _size(timm.create_model(_timm_name(name), num_classes=0))


@cache
def _timm_backbone(name: str, device: torch.device) -> Backbone:
    network, preprocessing = _timm_network(name, num_classes=0)

    def tower(images: Tensor) -> tuple[Tensor, Tensor]:
        # Not every timm model shows its layers, and only FVLC+ would read one.
        features = network(images)
        return features, features[:, :1, None]

    def placed() -> Backbone:
        backbone = Backbone(name, tower, _size(network), preprocessing, device)
        backbone.layers = timm_layers(network.to(device), preprocessing.size)
        return backbone

    return on_device(device, placed)


@cache
def _timm_classifier(name: str, device: torch.device) -> Classifier:
    network, preprocessing = _timm_network(name)
    from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset

    if not (subset := infer_imagenet_subset(network)):
        raise FvlcError(f"{name} is not an ImageNet classifier, so its classes have no names.")
    about = ImageNetInfo(subset)
    names = [about.index_to_description(n).partition(",")[0] for n in range(about.num_classes())]
    # A crane is a bird, and a machine.
    counts, ids = Counter(name.casefold() for name in names), about.label_names()
    classes = tuple(
        name if counts[name.casefold()] == 1 else f"{name} {id}"
        for name, id in zip(names, ids, strict=True)
    )

    def logits(pixels: Tensor) -> Any:
        mean, std = (pixels.new_tensor(v) for v in (preprocessing.mean, preprocessing.std))
        return network(((pixels - mean) / std).permute(0, 3, 1, 2))

    layers = on_device(device, lambda: timm_layers(network.to(device), preprocessing.size))
    return Classifier(classes, logits, layers, preprocessing, device)


def _timm_network(name: str, **changes: Any) -> tuple[Any, Preprocessing]:
    with loading(weights := weights_of(name)):
        network: Any = timm.create_model(
            _timm_name(name), pretrained=True, pretrained_cfg_overlay={"file": weights}, **changes
        )
    network.eval().requires_grad_(False)
    config = network.pretrained_cfg
    side, mean, std = config["input_size"][-1], config["mean"], config["std"]
    return network, Preprocessing(side, tuple(mean), tuple(std))


def _timm_name(name: str) -> str:
    if (bare := name.removeprefix(TIMM)) not in (names := timm.list_pretrained()):
        raise unknown("timm model", bare, names)
    return bare


def _size(network: Any) -> int:
    return int(network.head_hidden_size)
