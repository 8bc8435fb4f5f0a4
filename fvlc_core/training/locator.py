"""Teaching a locator where parts lie: from a detector's boxes, or from marked points."""

from collections.abc import Sequence
from math import isqrt

import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, dropout

from fvlc_core.arrays import Floats
from fvlc_core.concepts.parts import by_part
from fvlc_core.data.marks import Marks
from fvlc_core.encoders.cache import encode_all
from fvlc_core.encoders.samples import Samples
from fvlc_core.errors import FvlcError
from fvlc_core.models.grounding import Locator
from fvlc_core.progress import track

HIDDEN, BATCH, LEARNING_RATE, DECAY, DROPOUT = 256, 16, 3e-3, 0.1, 0.2
MIN_STEPS, MAX_STEPS = 200, 1500
# A part covers few patches. Unweighted, the locator would seldom dare to name one.
POSITIVE_WEIGHT = 3
MIN_PHOTOS, MAX_PHOTOS = 10, 2000


def masks_of(boxes: Floats, side: int) -> Floats:
    """Rows of (x, y, width, height), as shares of the photo, to a soft mask over its patches.

    Each box gives a bell that is at least a patch wide, so a point is a box of no size.
    """
    centres = (np.arange(side) + 0.5) / side
    spreads = np.maximum(boxes[:, 2:] / 3, 0.6 / side)
    across, down = (
        np.exp(-np.square((centres - boxes[:, [axis]]) / spreads[:, [axis]]) / 2) for axis in (0, 1)
    )
    bells = (down[:, :, None] * across[:, None]).reshape(len(boxes), side * side)
    return np.asarray((1.25 * bells).max(axis=0, initial=0).clip(max=1), np.float32)


def locator_from(marks: Marks, photos: Samples, seed: int) -> Locator:
    """From those of the photos that are marked."""
    marked = photos.where(np.array([photo.digest in marks for photo in photos.photos]))
    if len(marked) < MIN_PHOTOS:
        raise FvlcError(f"Points teach from {MIN_PHOTOS} training photos up, not {len(marked)}.")
    marked = marked.drawn(MAX_PHOTOS, seed)
    patches = encode_all(marked.encoder, marked.photos, None, "patches", _patches_alone)
    points = [by_part(marks[photo.digest]) for photo in marked.photos]
    parts, side = sorted({part for named in points for part in named}), isqrt(patches.shape[1])

    def mask(at: Floats) -> Floats:
        return masks_of(np.column_stack([at, np.zeros_like(at)]), side)

    masks = [[mask(named.get(part, np.empty((0, 2)))) for part in parts] for named in points]
    return fit_locator(patches, np.swapaxes(masks, 1, 2), parts, marked.encoder.device, seed)


def _patches_alone(features: Floats) -> Floats:
    return features[:, 1:].astype(np.float16)


def fit_locator(
    patches: Floats, masks: Floats, parts: Sequence[str], device: torch.device, seed: int = 0
) -> Locator:
    """From photos x patches x features, and photos x patches x parts."""
    inputs, wanted = torch.as_tensor(patches), torch.as_tensor(masks)
    sample = inputs[:: 1 + len(inputs) // 100].float()
    mean = sample.mean(dim=(0, 1)).to(device)
    scale = float(1 / sample.std(dim=(0, 1)).mean())
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        hidden = nn.Linear(len(mean), HIDDEN).to(device)
        output = nn.Linear(HIDDEN, len(parts)).to(device)
        nn.init.constant_(output.bias, -4)
        optimiser = torch.optim.AdamW(
            [*hidden.parameters(), *output.parameters()], 0, weight_decay=DECAY
        )
        steps = min(MAX_STEPS, MIN_STEPS + len(inputs))
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, steps)
        for _ in track(range(steps), "Fitting the locator", "step"):
            rows = torch.randint(len(inputs), [BATCH])
            batch, targets = (side[rows].to(device, torch.float32) for side in (inputs, wanted))
            logits = output(dropout(hidden((batch - mean) * scale).relu(), DROPOUT))
            loss = binary_cross_entropy_with_logits(
                logits, targets, pos_weight=logits.new_tensor(POSITIVE_WEIGHT)
            )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
    weight = (hidden.weight * scale).half().float()  # Half precision is all that is stored.
    state = weight, hidden.bias - weight @ mean, output.weight, output.bias
    return Locator(tuple(parts), *(values.detach().cpu().numpy() for values in state))
