"""Choosing a device, and working on it: one piece of work at a time, in full float32."""

import os
from bisect import insort
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from threading import Condition, get_ident, local
from time import monotonic
from typing import Any, TypeVar

import torch
from torch import backends
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

from fvlc_core import progress
from fvlc_core.errors import FvlcError

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_WAITING = 100
# Each second of work puts a caller this many seconds back in the line, up to a limit.
SETBACK, LONGEST_SETBACK = 20, 60
PATIENCE = 0.4  # Seconds between reports of a wait.
BUSY = "The server is busy just now. Wait a few seconds, and try again."

VARIABLE = "FVLC_DEVICE"
# Torch's settings for float32, each before those that inherit from it. Two have no type hints.
PRECISIONS: tuple[Any, ...] = (
    backends,
    backends.cudnn,
    backends.cudnn.conv,  # type: ignore[attr-defined]
    backends.cuda.matmul,
    backends.mkldnn.matmul,  # type: ignore[attr-defined]
)


@dataclass(eq=False)
class _Request:
    work: Callable[[Sequence[Any]], Sequence[Any]]
    items: Sequence[Any]
    due: float
    results: Future[Sequence[Any]] = field(default_factory=Future)


class Line:
    """A bounded queue, fair between threads by a virtual clock (Zhang, SIGCOMM 1990).

    Long work comes a batch at a time, and falls further back with each. So short work soon
    passes it, and yet the long work is never starved.
    """

    def __init__(self) -> None:
        self._changed = Condition()
        self._waiting: list[_Request] = []
        self._leader: int | None = None  # The thread whose turn it is.
        self._caller = local()

    def call(self, work: Callable[[], Result]) -> Result:
        """Run `work` alone, in the caller's own thread. It may itself `call`, within its turn."""
        if self._leader == get_ident():
            return work()
        [result] = self.map(lambda _: [work()], [None], 1)
        return result

    def map(
        self, work: Callable[[Sequence[Item]], Sequence[Result]], items: Sequence[Item], size: int
    ) -> list[Result]:
        """Each item's result. A batch is filled to `size` from others who wait with that `work`."""
        results: list[Result] = []
        for start in range(0, len(items), size):
            due = max(monotonic(), getattr(self._caller, "due", 0))
            results += self._serve(_Request(work, items[start : start + size], due), size)
        return results

    def _serve(self, request: _Request, size: int) -> Sequence[Any]:
        with self._changed:
            if len(self._waiting) >= MAX_WAITING:
                raise FvlcError(BUSY)
            insort(self._waiting, request, key=lambda other: other.due)
        try:
            while not request.results.done():
                if batch := self._wait_to_lead(request, size):
                    self._lead(batch)
                elif not request.results.done():
                    progress.wait(1 + sum(other.due < request.due for other in self._waiting[:]))
        finally:
            # A watcher raises when its visitor has moved on, and then nobody needs this work.
            with self._changed:
                self._waiting = [other for other in self._waiting if other is not request]
                self._changed.notify_all()
        return request.results.result()

    def _wait_to_lead(self, request: _Request, size: int) -> list[_Request]:
        def is_next() -> bool:
            return self._leader is None and self._waiting[:1] == [request]

        with self._changed:
            self._changed.wait_for(lambda: is_next() or request.results.done(), PATIENCE)
            if not is_next():
                return []
            batch = []
            for other in self._waiting:
                if other is request or (other.work == request.work and len(other.items) <= size):
                    batch.append(other)
                    size -= len(other.items)
            self._waiting = [other for other in self._waiting if other not in batch]
            self._leader = get_ident()
            return batch

    def _lead(self, batch: Sequence[_Request]) -> None:
        own, start = batch[0], monotonic()
        items = [item for request in batch for item in request.items]
        try:
            results = iter(own.work(items))
            for request in batch:
                request.results.set_result(list(islice(results, len(request.items))))
        except BaseException as error:
            for request in batch:
                request.results.set_exception(error)
        finally:
            setback = SETBACK * (monotonic() - start) * len(own.items) / len(items)
            self._caller.due = min(own.due + setback, monotonic() + LONGEST_SETBACK)
            with self._changed:
                self._leader = None
                self._changed.notify_all()


LINE = Line()


class waited_for(cached_property[Result]):
    """A cached property whose value takes a turn in the line.

    Python 3.11's has one lock for all instances, which would keep other visitors out of the line.
    """

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        super().__init__(compute)
        self.lock = nullcontext()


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
    hardware = "Apple GPU" if device.type == "mps" else f"{torch.get_num_threads()} CPU cores"
    return str(device), hardware


def on_device(device: torch.device, work: Callable[[], Result]) -> Result:
    """Run `work` in a turn of the line: two threads that use MPS at once can kill the process.

    Moving a tensor to or from the device is such work too.
    """
    return LINE.call(fast_kernels(device)(work))


@contextmanager
def fast_kernels(device: torch.device) -> Iterator[None]:
    """The fastest that keep all of float32. TensorFloat-32's rounding is a perturbation itself."""
    with ExitStack() as changes:
        # They are the process's, so they also reach the threads that run a backward pass.
        for setting in PRECISIONS:
            # One that inherits is left alone: putting its value back would end the inheritance.
            if setting.fp32_precision != "ieee":
                changes.callback(setattr, setting, "fp32_precision", setting.fp32_precision)
                setting.fp32_precision = "ieee"
        if device.type == "cpu" and backends.mkldnn.is_available():
            changes.enter_context(_OneDnnLinear())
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
        if func is linear and not args[0].requires_grad:
            return linear(args[0].to_mkldnn(), *args[1:], **(kwargs or {})).to_dense()
        return func(*args, **(kwargs or {}))
