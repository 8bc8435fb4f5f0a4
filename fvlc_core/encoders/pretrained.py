"""Encoders by name: from open_clip, from timm, or registered. Cached weights need no request."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from operator import index
from pathlib import Path
from pickle import UnpicklingError
from threading import Lock
from typing import Any
from urllib.request import getproxies

import numpy as np
import torch
from cachetools import LRUCache
from huggingface_hub import (
    constants,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    snapshot_download,
    try_to_load_from_cache,
)
from huggingface_hub.errors import RemoteEntryNotFoundError
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.func import functional_call
from torch.overrides import TorchFunctionMode
lazy import open_clip
lazy import timm
lazy from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset

from fvlc_core.arrays import Floats, unit_rows
from fvlc_core.data.images import Preprocessing
from fvlc_core.encoders.devices import choose_device, on_device
from fvlc_core.encoders.encoder import Encoder, TextEncoder, shared_towers
from fvlc_core.encoders.towers import ClipTower, Layer, ModuleTower, TimmTower, Tower
from fvlc_core.errors import FvlcError, plain_errors, unknown
from fvlc_core.imports import load_plugins
from fvlc_core.progress import in_batches

TIMM, HUB, FOLDER, MODULE = "timm:", "hf-hub:", "local-dir:", "module:"
CONFIG_FILE = "open_clip_config.json"
WEIGHT_FILES = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
TIMM_FILES = ("model.safetensors", "pytorch_model.bin")
# The config is fetched last, so it shows that the others are there.
TOKENIZER_CONFIG = "tokenizer_config.json"
TOKENIZER_FILES = [
    "config.json",
    "tokenizer.json",
    "*tokens*.json",
    "vocab.*",
    "merges.txt",
    "*.model",
]
MISLABELLED = "ViT-B-16-plus-240:laion400m_e32"  # open_clip 4.3 gives it the weights of e31.
TIMM_RESIZING: dict[str, Any] = {"center": "shortest", "squash": "squash", "border": "longest"}
IMAGENET = Preprocessing(224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))

# open_clip asserts that some of the shapes match.
UNLOADABLE = (SafetensorError, UnpicklingError, EOFError, OSError, RuntimeError, AssertionError)

# People set it to years to mean "no limit". The hub's client overflows on more than 24 days.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 60 * 60)

TEXT_BATCH = 128
RECENT_TEXTS = 30_000  # The most concepts that a model takes, and all its classes' prompts.

_registered: dict[str, Callable[[], Encoder | nn.Module]] = {}
_recent_texts: LRUCache[tuple[str, str], Floats] = LRUCache(RECENT_TEXTS)
_texts_lock, _sharing_lock = Lock(), Lock()


def register_encoder(name: str, factory: Callable[[], Encoder | nn.Module]) -> None:
    """Let a name stand for your own encoder, so that a model that was trained on it can be opened.

    Args:
        name: What `encoder=` and `--encoder` call it.
        factory: Builds it, with its weights: a module, or what `fvlc.make_encoder` gives.

    Example:
        >>> fvlc.register_encoder("my-net", lambda: torch.nn.Conv2d(3, 16, 32, stride=32))
    """
    if not isinstance(name, str) or not callable(factory) or isinstance(factory, nn.Module):
        raise FvlcError("register_encoder takes a name, and a function that builds the encoder.")
    _registered[name] = factory
    _shared.cache_clear()


def make_encoder(
    module: nn.Module,
    size: int = IMAGENET.size,
    mean: Sequence[float] = IMAGENET.mean,
    std: Sequence[float] = IMAGENET.std,
    text: TextEncoder | None = None,
) -> Encoder:
    """Your own module as an encoder. A frozen copy is used, so yours stays as it is.

    Args:
        module: From normalised photos x 3 x `size` x `size` to a vector, tokens or a feature map
            for each. It may also give a tuple of vectors and tokens.
        size: The side of the centre crop that it takes.
        mean: Each colour's mean, for values from 0 to 1. ImageNet's by default.
        std: Each colour's standard deviation.
        text: What puts texts in the same space, if anything does.

    Returns:
        An encoder for `fvlc.train` and `fvlc.load`.

    Example:
        >>> encoder = fvlc.make_encoder(torch.nn.Conv2d(3, 16, 8, stride=8), size=64)
    """
    if not isinstance(text, TextEncoder | None):
        raise FvlcError(f"text is a TextEncoder, not {type(text).__name__}.")
    try:
        means, stds = (np.broadcast_to(values, 3).tolist() for values in (mean, std))
        preprocessing = Preprocessing(index(size), tuple(means), tuple(stds))
    except (TypeError, ValueError) as error:
        raise FvlcError("An encoder takes one size, and a mean and a std for RGB.") from error
    return as_encoder(module, preprocessing, text)


def as_encoder(
    module: nn.Module, preprocessing: Preprocessing = IMAGENET, text: TextEncoder | None = None
) -> Encoder:
    if isinstance(module, Encoder):
        own = deepcopy(module)
        if own.network_has_changed:
            own.name = MODULE + type(own.tower.network).__name__
            own.note_as_loaded()
        return own
    if not isinstance(module, nn.Module):
        raise FvlcError(f"An encoder is a torch module, not {type(module).__name__}.")
    tower = ModuleTower(deepcopy(module), preprocessing.size)
    return Encoder(MODULE + type(module).__name__, tower, preprocessing, text)


def load_encoder(name: str, device: str = "auto") -> Encoder:
    """The process's one copy of an encoder."""
    with _sharing_lock:
        return _shared(full_name(name), choose_device(device))


@cache
def _shared(name: str, device: torch.device) -> Encoder:
    encoder = new_encoder(name, device)
    shared_towers.add(encoder.tower)
    return encoder


def new_encoder(name: str, device: torch.device) -> Encoder:
    """One that its owner may change. Its weights stay in their file, and are copied on writing."""
    with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
        if (name := full_name(name)) in _registered:
            encoder = as_encoder(_registered[name]())
            encoder.name = name
        elif name.startswith(TIMM):
            network, preprocessing = _timm_network(name, num_classes=0)
            size = getattr(network, "head_hidden_size", network.num_features)
            encoder = Encoder(name, TimmTower(network, size), preprocessing)
        else:
            encoder = _open_clip_encoder(name, device)
        return on_device(device, lambda: encoder.to(device))


def full_name(name: str) -> str:
    """The one spelling of an encoder's name, which is the same from any folder."""
    if not isinstance(name, str):
        raise FvlcError(f"An encoder is a name or a torch module, not {type(name).__name__}.")
    load_plugins()
    if name.startswith(MODULE):
        raise FvlcError(
            f"This model reads photos through its trainer's own {name.removeprefix(MODULE)}. "
            "Open it in Python, with fvlc.load(folder, encoder=module)."
        )
    if name in _registered or name.startswith((TIMM, HUB)):
        return name
    if name.startswith(FOLDER):
        return FOLDER + str(Path(name.removeprefix(FOLDER)).expanduser().resolve())
    architecture, _, tag = name.partition(":")
    if (file := Path(tag).expanduser()).is_file() and architecture in open_clip.list_models():
        return f"{architecture}:{file.resolve()}"
    # The weights say which activation they need, so the suffix would only split the cache.
    full = f"{architecture.removesuffix('-quickgelu')}:{tag or 'openai'}"
    if full not in (names := encoder_names()):
        raise unknown("encoder", name, [*names, *_registered])
    return full


def is_new_repository(name: str) -> bool:
    """Whether it is anybody's on the hub, and no weights of it have been downloaded yet."""
    files, repository = (*WEIGHT_FILES, *TIMM_FILES), name.partition(HUB)[2]
    cached = (isinstance(try_to_load_from_cache(repository, file), str) for file in files)
    return bool(repository) and not any(cached)


def is_published(name: str) -> bool:
    """Whether the name alone says which weights are meant."""
    if name in _registered or name.startswith(MODULE):
        return False
    return name.startswith((TIMM, HUB)) or name in encoder_names()


@cache
def encoder_names() -> list[str]:
    """The pretrained image models that open_clip lists, as architecture:tag."""
    return [
        name
        for architecture, tag in open_clip.list_pretrained()
        if "quickgelu" not in architecture
        and "vision_cfg" in (open_clip.get_model_config(architecture) or {})
        and open_clip.get_pretrained_cfg(architecture, tag)["hf_hub"]
        and (name := f"{architecture}:{tag}") != MISLABELLED
    ]


def weights_of(name: str) -> str:
    """The file of a network's weights, downloaded if this is their first use."""
    if not (name := full_name(name)).startswith(TIMM):
        return _locate(name).weights
    bare = name.removeprefix(TIMM)
    if bare.startswith(HUB):
        return _fetch(bare.removeprefix(HUB), TIMM_FILES, name)
    if bare not in (names := [*timm.list_pretrained(), *timm.list_models(pretrained=False)]):
        raise unknown("timm model", bare, names)
    config = timm.get_pretrained_cfg(bare)
    if not (repository := config and config.hf_hub_id):
        raise FvlcError(f"The weights of {name} are not on Hugging Face. Choose another model.")
    return _fetch(repository, ["model.safetensors"], name)


@dataclass(frozen=True)
class _OpenClip:
    architecture: str  # As `create_model` and `get_tokenizer` take it.
    weights: str
    config: dict[str, Any]  # What these weights need, beyond the architecture.


def _locate(name: str) -> _OpenClip:
    if name.startswith(HUB):
        weights = _fetch(repository := name.removeprefix(HUB), WEIGHT_FILES, name)
        # As a folder, since open_clip would ask the hub about a repository at every start.
        return _OpenClip(
            FOLDER + str(Path(_fetch(repository, [CONFIG_FILE], name)).parent), weights, {}
        )
    if name.startswith(FOLDER):
        folder = Path(name.removeprefix(FOLDER))
        files = [folder / file for file in WEIGHT_FILES if (folder / file).is_file()]
        if not files or not (folder / CONFIG_FILE).is_file():
            raise FvlcError(f"{folder} needs an {CONFIG_FILE} and an {WEIGHT_FILES[0]}.")
        return _OpenClip(name, str(files[0]), {})
    architecture, _, tag = name.partition(":")
    if Path(tag).is_absolute():
        return _OpenClip(architecture, tag, {})
    config = dict(open_clip.get_pretrained_cfg(architecture, tag))
    repository, _, file = config["hf_hub"].rpartition("/")
    return _OpenClip(
        architecture, _fetch(repository, [file] if file else WEIGHT_FILES, name), config
    )


def _open_clip_network(name: str) -> Any:
    source = _locate(name)
    quiet = logging.getLogger("open_clip")  # It would warn that the weights are random.
    level = quiet.level
    quiet.setLevel(logging.ERROR)
    try:
        with _Undrawn():
            network = open_clip.create_model(
                source.architecture,
                load_weights=False,
                pretrained_text=False,
                force_quick_gelu=source.config.get("quick_gelu", False),
                force_preprocess_cfg=source.config,
            )
    finally:
        quiet.setLevel(level)
    # Assigned, the weights stay in their file, and every process shares one copy.
    network.load_state_dict = partial(network.load_state_dict, assign=True)
    with _loading(source.weights):
        open_clip.load_checkpoint(network, source.weights)
    return network.float().eval().requires_grad_(False)


def _open_clip_encoder(name: str, device: torch.device) -> Encoder:
    visual = _open_clip_network(name).visual
    config, size = (
        visual.preprocess_cfg,
        open_clip.get_model_config(_locate(name).architecture)["embed_dim"],
    )
    preprocessing = Preprocessing(
        int(np.max(config["size"])),
        tuple(config["mean"]),
        tuple(config["std"]),
        config["resize_mode"],
        config["interpolation"],
    )
    tower: Tower = ClipTower(visual, size)
    if hasattr(visual, "trunk"):
        tower = TimmTower(visual.trunk, size, visual.head)
    return Encoder(name, tower, preprocessing, _OpenClipText(name, device))


@dataclass(frozen=True)
class _OpenClipText(TextEncoder):
    """Its network is loaded at its first use, and is no part of any model's weights."""

    name: str
    device: torch.device

    def encode(self, texts: Sequence[str]) -> Floats:
        """Recent ones are kept in memory, since each step of training asks for the same."""
        with _texts_lock:
            keys = [(self.name, text) for text in texts]
            known = {key: _recent_texts[key] for key in keys if key in _recent_texts}
        new = sorted({text for _, text in set(keys) - set(known)}, key=lambda t: (len(t), t))
        self.check(new)
        for batch in in_batches(new, TEXT_BATCH, "Embedding texts", "text"):
            rows = on_device(self.device, partial(self._run, _tokenizer(self.name)(list(batch))))
            known |= {(self.name, text): row.copy() for text, row in zip(batch, rows, strict=True)}
        with _texts_lock:
            _recent_texts.update(known)
        return np.stack([known[key] for key in keys])

    @property
    def max_tokens(self) -> int:
        return int(_tokenizer(self.name).context_length) - 2  # Less the marks of its start and end.

    def fits(self, texts: Sequence[str]) -> list[bool]:
        if not texts:
            return []
        # With one place more than the network has, only a text that is too long reaches the end.
        tokenizer = _tokenizer(self.name)
        *ends, padding = tokenizer([*texts, ""], tokenizer.context_length + 1)[:, -2:].tolist()
        return [end == padding or end[1] == padding[1] == 0 for end in ends]  # 0 only ever pads.

    @torch.inference_mode()
    def _run(self, tokens: Tensor) -> Floats:
        network, tokens = _text_network(self.name, self.device), tokens.to(self.device)
        if getattr(network, "text_pool_type", "") != "argmax" or network.attn_mask is None:
            return unit_rows(network.encode_text(tokens).cpu().numpy())
        # CLIP's tower is causal and reads the highest token, so what follows that changes nothing.
        length = int(tokens.argmax(dim=1).max()) + 1
        shortened = {
            "positional_embedding": network.positional_embedding[:length],
            "attn_mask": network.attn_mask[:length, :length],
        }
        outputs = functional_call(network, shortened, kwargs={"text": tokens[:, :length]})
        return unit_rows(outputs[1].cpu().numpy())


@cache
def _text_network(name: str, device: torch.device) -> Any:
    with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
        network = _open_clip_network(name)
        del network.visual
        return network.to(device)


@cache
def _tokenizer(name: str) -> Any:
    architecture = _locate(name).architecture
    text = open_clip.get_model_config(architecture).get("text_cfg", {})
    if name.startswith(FOLDER) or not (repository := text.get("hf_tokenizer_name")):
        return open_clip.get_tokenizer(architecture)
    # From its cached folder. By name, transformers would ask the hub at every start.
    if not isinstance(try_to_load_from_cache(repository, TOKENIZER_CONFIG), str):
        with _downloading(name):
            snapshot_download(repository, allow_patterns=TOKENIZER_FILES)
    return open_clip.tokenizer.HFTokenizer(
        str(Path(_fetch(repository, [TOKENIZER_CONFIG], name)).parent),
        text.get("context_length", 77),
        tokenizer_mode=text.get("tokenizer_mode"),
        **text.get("tokenizer_kwargs", {}) | {"trust_remote_code": False},
    )


def _timm_network(name: str, **changes: Any) -> tuple[Any, Preprocessing]:
    with _loading(weights := weights_of(name)):
        network: Any = timm.create_model(
            name.removeprefix(TIMM),
            pretrained=True,
            pretrained_cfg_overlay={"file": weights},
            **changes,
        )
    config = network.pretrained_cfg
    preprocessing = Preprocessing(
        config["input_size"][-1],
        tuple(config["mean"]),
        tuple(config["std"]),
        TIMM_RESIZING[config.get("crop_mode", "center")],
        config["interpolation"],
        min(1.0, config.get("crop_pct", 1.0)),
    )
    return network.eval().requires_grad_(False), preprocessing


@dataclass(frozen=True, eq=False)
class Classifier:
    """A whole network, for TCAV."""

    classes: tuple[str, ...]
    logits: Callable[[Tensor], Tensor]  # Of photos x RGB x rows x columns, between 0 and 1.
    layers: dict[str, Layer]
    preprocessing: Preprocessing
    device: torch.device


def load_classifier(name: str, device: str = "auto") -> Classifier:
    """A timm network with its ImageNet classes."""
    return _classifier(name, choose_device(device))


@cache
def _classifier(name: str, device: torch.device) -> Classifier:

    network, preprocessing = _timm_network(name)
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
        mean, std = (
            pixels.new_tensor(v)[:, None, None] for v in (preprocessing.mean, preprocessing.std)
        )
        return network((pixels - mean) / std)

    tower = TimmTower(network, len(classes))
    layers = on_device(device, lambda: tower.to(device).inner_layers(preprocessing.size))
    return Classifier(classes, logits, layers, preprocessing, device)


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


@contextmanager
def _loading(weights: str) -> Iterator[None]:
    try:
        with plain_errors():
            yield
    except UNLOADABLE as error:
        # The cache's name for it is a link, which a download would only point at it again.
        file = Path(weights).resolve()
        if not file.is_relative_to(Path(constants.HF_HUB_CACHE).resolve()):
            raise FvlcError(f"{file} is damaged, or holds another network's weights.") from error
        raise FvlcError(f"{file} is damaged. Delete it, and it is downloaded again.") from error


def _fetch(repository: str, files: Sequence[str], called: str) -> str:
    """The first of these files that a repository has."""
    for file in files:
        if isinstance(path := try_to_load_from_cache(repository, file), str):
            return path
    with _downloading(called):
        # Asking first fails at once without a network, where a download retries for a minute.
        for file in files:
            with suppress(RemoteEntryNotFoundError):
                url = hf_hub_url(repository, file)
                get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
                return hf_hub_download(repository, file)
        raise FileNotFoundError(f"it has no {repository}/{files[0]}")


@contextmanager
def _downloading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub's errors and its HTTP client's share no base.
        raise FvlcError(_why_not_downloaded(name, error)) from error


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
