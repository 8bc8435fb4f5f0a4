"""Would another runtime encode faster, in float32? One is kept only if it gains 20%."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import onnxruntime
import torch
from torch import Tensor

import fvlc_core as fvlc
from benchmarks.stock import LABEL_FREE_MODEL, usual_seconds
from fvlc_core.cli.output import print_table
from fvlc_core.data.photos import pool
from fvlc_core.encoders.devices import fast_kernels

BATCHES, REPEATS = (1, 2, 8), 15


def ours(tower: torch.nn.Module) -> Callable[[Tensor], Tensor]:
    def run(images: Tensor) -> Tensor:
        with fast_kernels(images.device):
            return torch.as_tensor(tower(images))

    return run


def compiled(tower: torch.nn.Module) -> Callable[[Tensor], Tensor]:
    return torch.compile(tower, options={"freezing": True}, dynamic=False)


def onnx(tower: torch.nn.Module) -> Callable[[Tensor], Tensor]:
    with TemporaryDirectory() as scratch:
        file, example = Path(scratch, "tower.onnx"), torch.zeros(2, 3, 224, 224)
        torch.onnx.export(tower, (example,), file, dynamic_shapes=[{0: "batch"}], verbose=False)
        session = onnxruntime.InferenceSession(file)
    name = session.get_inputs()[0].name
    return lambda images: torch.as_tensor(session.run(None, {name: images.numpy()})[0])


@torch.no_grad()
def main() -> None:
    model = fvlc.load(LABEL_FREE_MODEL, "base")
    tower = model.encoder.tower.network
    pixels = torch.stack([model.preprocess(photo.path) for photo in pool()[:8]])
    images = (pixels - model.encoder.mean) / model.encoder.std
    reference, rows = ours(tower), []

    def activations(run: Callable[[Tensor], Tensor]) -> Tensor:
        features = torch.nn.functional.normalize(run(images)).numpy()
        return torch.tensor(model.bottleneck.activations(features))

    for name, prepare in {"torch.compile": compiled, "ONNX Runtime": onnx}.items():
        start, run = perf_counter(), prepare(tower)
        for size in BATCHES:
            run(images[:size])
        setup, ratios = perf_counter() - start, []
        for size in BATCHES:
            theirs, own = (
                usual_seconds(one, [images[:size]] * REPEATS) for one in (run, reference)
            )
            ratios.append(f"{theirs / own:.2f}")
        moved = (activations(run) - activations(reference)).abs().max()
        rows.append([name, *ratios, f"{setup:.0f}", f"{moved:.0e}"])
    sizes = [f"Time of {size}, as a share of ours" for size in BATCHES]
    print_table(["", *sizes, "Seconds to set up", "Largest move of an activation"], rows)


if __name__ == "__main__":
    main()
