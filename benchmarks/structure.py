"""How much of the core a reader has to follow: `python -m benchmarks.structure [PHOTOS]`.

It counts the files in which a function runs. PHOTOS is a folder to train on, and by default the
shipped photos are dealt out to two classes. It uses only public names, so it runs on any revision.
"""

import os
import pkgutil
import shutil
import sys
import threading
from collections.abc import Callable
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from types import FrameType

import fvlc_core as fvlc

[CORE] = map(Path, fvlc.__path__)
ASSETS = Path(str(files("fvlc_assets")))
PHOTOS = 24

_called: set[str] = set()


def _record(frame: FrameType, event: str, _: object) -> None:
    if event == "call":
        _called.add(frame.f_code.co_filename)


def files_run(work: Callable[[], object]) -> list[str]:
    _called.clear()
    sys.setprofile(_record)
    work()
    sys.setprofile(None)
    paths = map(Path, _called.copy())
    return sorted(path.relative_to(CORE).as_posix() for path in paths if path.is_relative_to(CORE))


def two_classes(folder: Path) -> Path:
    for number, photo in enumerate(sorted(ASSETS.glob("photos/*.jpg"))[:PHOTOS]):
        (label := folder / ("indoors", "outdoors")[number % 2]).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, label)
    return folder


def main(scratch: Path) -> None:
    os.environ["FVLC_HOME"] = str(scratch / "home")
    threading.setprofile(_record)  # Now, since a pool's threads outlive the work that started them.
    for module in pkgutil.walk_packages(fvlc.__path__, "fvlc_core."):
        import_module(module.name)  # So that what runs on import is not counted.
    photos = Path(sys.argv[1]) if sys.argv[1:] else two_classes(scratch / "photos")
    model = fvlc.load()
    model.explain([ASSETS / "gallery" / "dog.jpg"])  # Some revisions load their encoder here.
    counted = {
        "explain": files_run(lambda: model.explain([ASSETS / "gallery" / "cat.jpg"])),
        "train": files_run(lambda: fvlc.train(photos, scratch / "model")),
    }
    for name, paths in counted.items():
        print(f"{name} runs in {len(paths)} files: {', '.join(paths)}\n")
    lengths = [len(path.read_text("utf-8").splitlines()) for path in CORE.rglob("*.py")]
    modules = sum(length > 1 for length in lengths)  # A package's docstring alone is none.
    print(f"The core has {modules} modules and {sum(lengths):,} lines.")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder))
