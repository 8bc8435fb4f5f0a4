"""Methods and perturbations are found by their files, so that a new one needs no other edit."""

from collections.abc import Iterable, Sequence
from pkgutil import iter_modules


def modules_in(package_path: Iterable[str], first: Sequence[str]) -> list[str]:
    """Their names, in order after the `first`. None is imported."""
    return list(dict.fromkeys([*first, *sorted(m.name for m in iter_modules(package_path))]))
