"""Any material as training, validation and test samples."""

import logging
from collections.abc import Sequence

from fvlc_core.data.draws import capped
from fvlc_core.data.examples import Dataset, training_classes
from fvlc_core.data.material import Demo, Material
from fvlc_core.encoders.backbone import Backbone
from fvlc_core.encoders.clip import as_clip
from fvlc_core.options import Options
from fvlc_core.training.from_names import taught_splits
from fvlc_core.training.splits import Splits, assign_splits, readable
from fvlc_core.training.stock import DEMO_CLASSES, shipped_samples

log = logging.getLogger(__name__)


def classes_of(material: Material) -> Sequence[str]:
    if isinstance(material, Dataset):
        return training_classes(material.examples)
    return DEMO_CLASSES if isinstance(material, Demo) else material.names


def splits_of(
    material: Material, encoder: Backbone, options: Options, checked: bool = False
) -> Splits:
    """Unless the photos are `checked`, all are encoded now, and their faults are reported."""
    if isinstance(material, Dataset):
        if checked:
            return assign_splits(material.examples, options).splits(encoder)
        # Capped first, so that no photo is encoded in vain.
        used = capped(material.examples, options.most_photos, options.most_measured)
        assignment = assign_splits(readable(used, encoder), options)
        for notice in assignment.notices:
            log.warning("%s", notice)
        return assignment.splits(encoder)
    if isinstance(material, Demo):
        return Splits(DEMO_CLASSES, *shipped_samples(encoder, "demo"))
    return taught_splits(material.names, as_clip(encoder), *shipped_samples(encoder, "stock"))
