"""Choosing a device, and getting the most out of a CPU."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

from fvlc_core.errors import FvlcError


def choose_device(name: str = "auto") -> torch.device:
    """The named device; for "auto", CUDA, then MPS, then the CPU."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = ["cuda", *gpus] if gpus and torch.cuda.is_available() else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if name != "auto" and name not in present:
        raise FvlcError(f"This machine has no device {name!r}. It has: {', '.join(present)}.")
    return torch.device(present[0] if name == "auto" else name)


def identify(name: str) -> tuple[str, str]:
    """The device that a name stands for, and its hardware."""
    if (device := choose_device(name)).type == "cuda":
        return str(device), torch.cuda.get_device_name(device)
    hardware = "Apple GPU" if device.type == "mps" else f"{torch.get_num_threads()} CPU cores"
    return str(device), hardware


def fast_kernels(device: torch.device) -> AbstractContextManager[object]:
    """A context for float32 linear layers on `device`."""
    if device.type == "cuda":
        # By default convolutions round to TensorFloat-32, which is a perturbation in itself.
        return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
    usable = device.type == "cpu" and torch.backends.mkldnn.is_available()
    return _OneDnnLinear() if usable else nullcontext()


class _OneDnnLinear(TorchFunctionMode):
    """Sends linear layers to oneDNN: torch's default, MKL, is half as fast on AMD processors."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is linear and not args[0].requires_grad:
            return linear(args[0].to_mkldnn(), *args[1:], **(kwargs or {})).to_dense()
        return func(*args, **(kwargs or {}))
