"""Is a concept read where it shows? Tests that cover a place, cut a part off, or follow a map."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from PIL import Image
from scipy.ndimage import binary_dilation

from fvlc_core.arrays import Floats, Mask
from fvlc_core.concepts.parts import by_part, part_named
from fvlc_core.data.marks import Marks
from fvlc_core.data.photos import Photo
from fvlc_core.models.card import Measurement
from fvlc_core.models.explanation import Explanation
from fvlc_core.models.model import Model
from fvlc_core.progress import track
from fvlc_core.stability.attribution import ConceptAttribution
from fvlc_core.stability.metrics import Estimator

REASONS = 5
CELLS, MAX_COVERED = 14, 0.2
COVER_RADIUS, CUT_MARGIN, MIN_KEPT = 0.09, 0.08, 0.25  # As shares of the photo's sides.
NEAR = 0.1  # Of the diagonal.
ALL_PARTS = "All parts"

# By row and figure, the outcome of each trial, beside the number of the photo that it was on.
Trials = dict[str, dict[str, list[tuple[int, float]]]]


@dataclass(frozen=True, eq=False)
class Shown:
    """One photo, and what a model makes of it."""

    model: Model
    image: Image.Image

    @cached_property
    def pixels(self) -> Floats:
        return self.model.pixels(self.image)

    @cached_property
    def result(self) -> Explanation:
        return self.model.explain_pixels([self.pixels])[0]

    def heat(self, concept: int) -> Floats:
        return ConceptAttribution(self.model, self.pixels, self.model.concepts[concept]).heat

    def falls_under(self, cover: Mask) -> Floats:
        """How far each activation falls when these pixels turn the photo's mean colour."""
        covered = np.where(cover[..., None], self.pixels.mean(axis=(0, 1)), self.pixels)
        [after] = self.model.explain_pixels([covered.astype(np.float32)])
        return np.asarray(self.result.activations - after.activations)

    def falls_most(self, falls: Floats) -> int | None:
        """Among the answer's own concepts."""
        own = np.where(self.result.weights[self.result.class_index] > 0, falls, 0)
        return int(own.argmax()) if own.max() > 0 else None

    def as_seen(self, points: Floats) -> Floats:
        """From shares of the photo to shares of what the model sees, which may be a crop."""
        left, top, right, bottom = self.model.encoder.preprocessing.crop_box(*self.image.size)
        return np.asarray((points * self.image.size - [left, top]) / [right - left, bottom - top])


def measure_covering(model: Model, photos: Sequence[Photo], about: str, seed: int) -> Measurement:
    trials: Trials = defaultdict(lambda: defaultdict(list))
    for number, photo in enumerate(track(photos, "Covering places", "photo")):
        shown, rng = Shown(model, photo.read()), np.random.default_rng([seed, number])
        result = shown.result
        top = result.ranked(REASONS)
        if not len(top := top[(result.activations[top] > 0) & (result.contributions[top] > 0)]):
            continue
        concept = int(rng.choice(top))
        place = hottest_cells(shown.heat(concept))
        for row, cells in {"Its own place": place, "A place elsewhere": moved_off(place)}.items():
            falls = shown.falls_under(_resized(cells, len(shown.pixels)))
            lost = (falls[concept] / result.activations[concept]).clip(0, 1)
            trials[row]["falls_most"].append((number, shown.falls_most(falls) == concept))
            trials[row]["share_lost"].append((number, lost))
    how = (
        f"One of each photo's top {REASONS} reasons is drawn, and the hottest part of its map is "
        "covered. Then the same shape is covered elsewhere."
    )
    keys = {"Its own place": "own", "A place elsewhere": "elsewhere"}
    return _tallied("audit.covering", "Covering a reason", about, how, trials, len(photos), keys)


def hottest_cells(heat: Floats) -> Mask:
    """Those over half the peak, with their neighbours, but no more than a fifth of the photo."""
    cells = np.asarray(Image.fromarray(heat).resize((CELLS, CELLS), Image.Resampling.BOX))
    near = binary_dilation(cells > cells.max() / 2)
    return np.asarray(near & (cells >= np.quantile(cells, 1 - MAX_COVERED)))


def moved_off(place: Mask) -> Mask:
    """The same shape, wrapped round to where it least overlaps itself, and then lies farthest."""
    shifts = sorted(
        product(range(CELLS), repeat=2), key=lambda s: np.abs(np.array(s) - CELLS / 2).sum()
    )
    return min((np.roll(place, s, (0, 1)) for s in shifts), key=lambda moved: (moved & place).sum())


def _resized(cells: Mask, side: int) -> Mask:
    return np.asarray(Image.fromarray(cells).resize((side, side), Image.Resampling.NEAREST))


def measure_marks(
    model: Model, photos: Sequence[Photo], marks: Marks, about: str, seed: int, near: float = NEAR
) -> Measurement:
    """A part's concept is the most active of those that name it."""
    trials: Trials = defaultdict(lambda: defaultdict(list))
    naming = concepts_naming(model.concepts, marks)
    for number, photo in enumerate(track(photos, "Testing marked parts", "photo")):
        shown, rng = Shown(model, photo.read()), np.random.default_rng([seed, number])
        marked = {**marks[photo.digest], **by_part(marks[photo.digest])}
        points = {part: at for part, at in marked.items() if part in naming}
        for part, figure, outcome in _marked_trials(shown, points, naming, rng, near):
            for row in (ALL_PARTS, part):
                trials[row][figure].append((number, outcome))
    how = (
        f"A part's concept is the most active that names it. It points well if its map peaks "
        f"within {near:g} of the diagonal from a mark, and never if it is not visible. In each "
        "photo, one part is covered and one is cut off. A ghost keeps half its activation after."
    )
    return _tallied(
        "audit.parts", "Marked parts", about, how, trials, len(photos), {ALL_PARTS: "all"}
    )


def concepts_naming(concepts: Sequence[str], marks: Marks) -> dict[str, list[int]]:
    """For each marked part or concept, the concepts that are about it."""
    names = {name for named in marks.values() for name in named}
    parts = sorted({part for named in marks.values() for part in by_part(named)})
    whole, naming = {name.casefold(): name for name in names}, defaultdict(list)
    for index, concept in enumerate(concepts):
        # Only its last word, or "a wing bar" would count, and so would "a tail light".
        *_, noun = re.findall(r"\w+", re.sub(r"( \w+)?:.*", "", concept.casefold())) or [""]
        if name := part_named(noun, parts) or whole.get(concept.casefold()):
            naming[name].append(index)
    return dict(naming)


def _marked_trials(
    shown: Shown,
    points: Mapping[str, Floats],
    naming: Mapping[str, list[int]],
    rng: np.random.Generator,
    near: float,
) -> Iterator[tuple[str, str, bool]]:
    activations, weights = shown.result.activations, shown.result.weights[shown.result.class_index]
    best = {part: max(naming[part], key=activations.__getitem__) for part in points}
    for part, concept in best.items():
        yield part, "pointing", _points_at(shown, concept, points[part], near)

    reasons = [p for p in points if ((activations > 0) & (weights > 0))[naming[p]].any()]
    if reasons:
        part = str(rng.choice(reasons))
        falls = shown.falls_under(_discs(shown.as_seen(points[part]), len(shown.pixels)))
        yield part, "falls_most", shown.falls_most(falls) in naming[part]

    named = [part for part in points if activations[best[part]] > 0]
    windows = (cut_off(points, str(part)) for part in rng.permutation(named))
    if (window := next((w for w in windows if w is not None), None)) is None:
        return
    box = tuple((window * np.tile(shown.image.size, 2)).tolist())
    after = Shown(shown.model, shown.image.crop(box)).result.activations
    for part in named:
        stays = bool(after[best[part]] >= activations[best[part]] / 2)
        if not _inside(points[part], window, -CUT_MARGIN).any():
            yield part, "ghosts", stays
        elif _inside(points[part], window, CUT_MARGIN / 2).all():
            yield part, "still_named", stays


def _points_at(shown: Shown, concept: int, points: Floats, near: float) -> bool:
    if not (heat := shown.heat(concept)).any():
        return False
    peak = (np.array(np.unravel_index(heat.argmax(), heat.shape))[::-1] + 0.5) / len(heat)
    left, top, right, bottom = shown.model.encoder.preprocessing.crop_box(*shown.image.size)
    gaps = (shown.as_seen(points) - peak) * [right - left, bottom - top]
    return bool(np.linalg.norm(gaps, axis=1).min() <= near * np.hypot(*shown.image.size))


def _discs(points: Floats, side: int) -> Mask:
    down, across = (np.indices((side, side)) + 0.5) / side
    return np.asarray(np.any([np.hypot(across - x, down - y) < COVER_RADIUS for x, y in points], 0))


def cut_off(points: Mapping[str, Floats], part: str) -> Floats | None:
    """Left, top, right and bottom of the crop that loses this part, and keeps most others."""
    (left, top), (right, bottom) = points[part].min(axis=0), points[part].max(axis=0)
    margin = 1.01 * CUT_MARGIN
    windows = np.array(
        [
            [0, 0, left - margin, 1],
            [right + margin, 0, 1, 1],
            [0, 0, 1, top - margin],
            [0, bottom + margin, 1, 1],
        ]
    )
    wide = windows[(windows[:, 2:] - windows[:, :2]).min(axis=1) >= MIN_KEPT]
    kept = [sum(_inside(at, window, 0).all() for at in points.values()) for window in wide]
    # With no other part left, the whole animal may be gone, which would prove nothing.
    return np.asarray(wide[np.argmax(kept)]) if any(kept) else None


def _inside(points: Floats, window: Floats, margin: float) -> Mask:
    return np.asarray(((points > window[:2] + margin) & (points < window[2:] - margin)).all(axis=1))


def _tallied(
    key: str, title: str, about: str, how: str, trials: Trials, count: int, keys: Mapping[str, str]
) -> Measurement:
    """The trials on one photo count as one group."""
    rows = {
        row: {
            figure: Estimator(np.unique(numbers, return_inverse=True)[1]).share(outcomes)
            for figure, tried in sorted(figures.items())
            for numbers, outcomes in [zip(*tried, strict=True)]
        }
        for row, figures in sorted(trials.items(), key=lambda item: (item[0] not in keys, item[0]))
    }
    return Estimator(np.arange(count)).measurement(key, title, about, how, rows, keys)
