"""Networks by name: "timm:" and any pretrained timm model, or an open_clip encoder."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from pickle import UnpicklingError
from typing import TYPE_CHECKING, Any
from urllib.request import getproxies

import torch
from huggingface_hub import constants, file_exists, hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fvlc_core.data.images import Preprocessing
from fvlc_core.encoders.devices import choose_device, on_device
from fvlc_core.encoders.encoder import Encoder
from fvlc_core.encoders.pretrained import load_encoder
from fvlc_core.encoders.towers import Layer, timm_layers
from fvlc_core.errors import FvlcError, plain_errors, unknown
from fvlc_core.imports import Lazy

if TYPE_CHECKING:
    import open_clip
else:
    open_clip = Lazy("open_clip")


WEIGHT_FILES = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
MISLABELLED = "ViT-B-16-plus-240:laion400m_e32"  # open_clip 4.3 gives it the weights of e31.


@dataclass(frozen=True)
class Pretrained:
    architecture: str
    tag: str

    @classmethod
    def named(cls, name: str) -> "Pretrained":
        """Parse "architecture:tag", as open_clip names them. The tag defaults to "openai"."""
        architecture, _, tag = name.partition(":")
        # The weights say which activation they need, so the suffix would only split the cache.
        found = cls(architecture.removesuffix("-quickgelu"), tag or "openai")
        if found.name not in (names := encoder_names()):
            raise unknown("encoder", name, names)
        return found

    @property
    def name(self) -> str:
        return f"{self.architecture}:{self.tag}"

    @property
    def config(self) -> dict[str, Any]:
        return dict(open_clip.get_pretrained_cfg(self.architecture, self.tag))

    @property
    def size(self) -> int:
        """How many features it gives."""
        return int(open_clip.get_model_config(self.architecture)["embed_dim"])

    def weights(self) -> str:
        """The file of weights, downloaded if this is their first use."""
        repository, _, named = self.config["hf_hub"].rpartition("/")
        return fetch_weights(repository, [named] if named else WEIGHT_FILES, self.name)

    def network(self) -> Any:
        """Its weights stay in their file, so the server and a training process share one copy."""
        weights, layout = self.weights(), open_clip.get_model_config(self.architecture)
        with _Undrawn():
            network = open_clip.CLIP(
                **layout | {"quick_gelu": self.config.get("quick_gelu", False)}
            )
        network.load_state_dict = partial(network.load_state_dict, assign=True)
        with loading(weights):
            open_clip.load_checkpoint(network, weights)
        return network.float()


class _Undrawn(TorchFunctionMode):
    """Skips drawing random weights, which would fill memory only to be replaced."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func.__name__.endswith(("uniform_", "normal_")):
            return args[0] if args else (kwargs or {})["tensor"]
        return func(*args, **(kwargs or {}))


def tokenize(texts: Sequence[str], length: int) -> Tensor:
    tokens: Tensor = open_clip.tokenize(list(texts), length)
    return tokens


@contextmanager
def loading(weights: str) -> Iterator[None]:
    try:
        with plain_errors():
            yield
    except (SafetensorError, UnpicklingError, EOFError, OSError, RuntimeError) as error:
        # The cache's name for it is a link, which a download would only point at it again.
        file = Path(weights).resolve()
        raise FvlcError(f"{file} is damaged. Delete it, and it is downloaded again.") from error


def fetch_weights(repository: str, files: Sequence[str], called: str) -> str:
    """The first of these files that a repository has."""
    for file in files:
        if isinstance(path := try_to_load_from_cache(repository, file), str):
            return path
    try:
        # Asking first fails at once without a network, where a download retries for a minute.
        for file in files:
            if file_exists(repository, file):
                return hf_hub_download(repository, file)
        raise FileNotFoundError(f"it has no {repository}/{files[0]}")
    except Exception as error:  # The hub's errors and its HTTP client's share no base.
        raise FvlcError(_why_not_downloaded(called, error)) from error


def _why_not_downloaded(name: str, error: Exception) -> str:
    # The hub wraps most faults in one that blames the connection.
    cause = error.__cause__ or error
    words = str(cause).strip().partition("\n")[0].rstrip(".")
    proxy = " A proxy is set." if getproxies().keys() & {"all", "http", "https"} else ""
    message = (
        f"The weights of {name} could not be downloaded from {constants.ENDPOINT} "
        f"({type(cause).__name__}: {words}).{proxy} Fix that, or name a mirror in HF_ENDPOINT. "
        f"Then run `fvlc download {name}`, or run `fvlc download` for all that the pages use."
    )
    # A visitor may read this, and a mirror's address may hold a password.
    return re.sub(r"//[^/\s]*@", "//", message)


@cache
def encoder_names() -> list[str]:
    """The open_clip models that share CLIP's tokenizer, causal text tower and centre crop."""

    def is_plain_clip(model: Pretrained) -> bool:
        network = open_clip.get_model_config(model.architecture) or {}
        text = network.get("text_cfg")
        plain_text = text and text.keys() <= {
            "context_length",
            "vocab_size",
            "width",
            "heads",
            "layers",
        }
        plain_image = "vision_cfg" in network and model.config.get("resize_mode") == "shortest"
        return bool(
            plain_text and plain_image and not network.get("custom_text") and model.config["hf_hub"]
        )

    models = (
        Pretrained(*pair) for pair in open_clip.list_pretrained() if "quickgelu" not in pair[0]
    )
    return [model.name for model in models if is_plain_clip(model) and model.name != MISLABELLED]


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


def load_encoder(name: str, device: str = "auto") -> Backbone:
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
        backbone = Encoder(name, tower, _size(network), preprocessing, device)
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
