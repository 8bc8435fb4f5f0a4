"""Choosing a device, and working on it: one piece of work at a time, in full float32."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from threading import RLock
from typing import Any

import torch
from torch import backends
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

from fvlc_core.errors import FvlcError

VARIABLE = "FVLC_DEVICE"
# Torch's settings for float32, each before those that inherit from it. Two have no type hints.
PRECISIONS: tuple[Any, ...] = (
    backends,
    backends.cudnn,
    backends.cudnn.conv,  # type: ignore[attr-defined]
    backends.cuda.matmul,
    backends.mkldnn.matmul,  # type: ignore[attr-defined]
)


def choose_device(name: str = "auto") -> torch.device:
    """The named device. "auto" is $FVLC_DEVICE, or else the first usable of CUDA, MPS and CPU."""
    if name == "auto":
        name = os.environ.get(VARIABLE) or "auto"
    if name == "cpu":  # Asking about a GPU would start its driver.
        return torch.device(name)
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = ["cuda", *gpus] if gpus and torch.cuda.is_available() else []
    present += ["mps", "cpu"] if backends.mps.is_available() else ["cpu"]
    if name == "auto":
        return next(filter(_has_kernels, map(torch.device, present)))
    if name not in present:
        raise FvlcError(f"This machine has no device {name!r}. It has: {', '.join(present)}.")
    if not _has_kernels(device := torch.device(name)):
        major, minor = torch.cuda.get_device_capability(device)
        raise FvlcError(
            f"The {torch.cuda.get_device_name(device)} has compute capability {major}.{minor}, but "
            f"torch {torch.__version__} is built for {', '.join(torch.cuda.get_arch_list())}. "
            "Install a build of torch that supports it, or use --device cpu."
        )
    return device


def _has_kernels(device: torch.device) -> bool:
    """Torch calls a GPU available even if it holds no code that the GPU can run."""
    if device.type != "cuda" or torch.version.hip:
        return True
    major, minor = torch.cuda.get_device_capability(device)
    for architecture in torch.cuda.get_arch_list():
        kind, _, version = architecture.rstrip("af").partition("_")
        built_for = divmod(int(version), 10)
        # Machine code ("sm") runs within its major version, and PTX ("compute") on any later one.
        if built_for <= (major, minor) and (kind == "compute" or built_for[0] == major):
            return True
    return False


def identify(name: str) -> tuple[str, str]:
    """The device that a name stands for, and its hardware."""
    if (device := choose_device(name)).type == "cuda":
        return str(device), torch.cuda.get_device_name(device)
    cores = torch.get_num_threads()
    cpu = "1 CPU core" if cores == 1 else f"{cores} CPU cores"
    return str(device), "Apple GPU" if device.type == "mps" else cpu


class Scheduler:
    """Runs one piece of work at a time, since each uses every core. A server brings a fair one."""

    def __init__(self) -> None:
        self._lock = RLock()

    def call[Result](self, work: Callable[[], Result]) -> Result:
        """`work` may itself `call`, within its turn."""
        with self._lock:
            return work()

    def map[Item, Result](
        self, work: Callable[[Sequence[Item]], Sequence[Result]], items: Sequence[Item], size: int
    ) -> list[Result]:
        """Each item's result, from batches of at most `size`."""
        batches = (items[start : start + size] for start in range(0, len(items), size))
        return [result for batch in batches for result in self.call(partial(work, batch))]


scheduler = Scheduler()


def on_device[Result](device: torch.device, work: Callable[[], Result]) -> Result:
    """Run `work` in a turn: two threads that use MPS at once can kill the process.

    Moving a tensor to or from the device is such work too.
    """
    return scheduler.call(fast_kernels(device)(work))


@contextmanager
def fast_kernels(device: torch.device) -> Iterator[None]:
    """The fastest that keep all of float32."""
    has_onednn = device.type == "cpu" and backends.mkldnn.is_available()
    with full_precision(), _OneDnnLinear() if has_onednn else nullcontext():
        yield


@contextmanager
def full_precision() -> Iterator[None]:
    """TensorFloat-32's rounding is a perturbation itself."""
    with ExitStack() as changes:
        # They are the process's, so they also reach the threads that run a backward pass.
        for setting in PRECISIONS:
            # One that inherits is left alone: putting its value back would end the inheritance.
            if setting.fp32_precision != "ieee":
                changes.callback(setattr, setting, "fp32_precision", setting.fp32_precision)
                setting.fp32_precision = "ieee"
        yield


class _OneDnnLinear(TorchFunctionMode):
    """Sends linear layers to oneDNN: torch's default, MKL, is half as fast on AMD processors."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is linear and args[0].dtype == torch.float32 and not args[0].requires_grad:
            return linear(args[0].to_mkldnn(), *args[1:], **(kwargs or {})).to_dense()
        return func(*args, **(kwargs or {}))
