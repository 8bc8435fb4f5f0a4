"""About how long a run will take."""

from collections import Counter

from fvlc_core.data.draws import capped, with_held_out
from fvlc_core.data.examples import SPLITS, Dataset
from fvlc_core.data.material import Material
from fvlc_core.encoders.backbone import Backbone
from fvlc_core.encoders.cache import count_cached
from fvlc_core.options import Options
from fvlc_core.training.methods import settings_used


def count_encodings(material: Material, backbone: Backbone, options: Options) -> int:
    """The images that the encoder has yet to see: photos, second views and perturbed copies."""
    if not isinstance(material, Dataset):
        return 0
    examples = capped(material.examples, options.most_photos, options.most_measured)
    new = len(examples) - count_cached(backbone, [example.photo for example in examples])
    counts = Counter(e.split for e in with_held_out(examples, options.seed, options.most_measured))
    trained, validated, tested = (counts[split] for split in SPLITS)
    more = options.perturbed_among(tested or validated)
    if "most_pairs" in settings_used(options):  # FVLC+ reads pairs, and all through two views.
        more = 2 * more + 3 * min(trained, options.pairs_among(trained)) + validated + tested
    # Photos that the concepts were chosen with are cached, but their perturbed copies are not.
    return new + (more if new else 0)


def estimate_seconds(encodings: int, speed: float, concepts: int, options: Options) -> float:
    """`speed` is the worker's measured images a second. The fitting is timed for two cores."""
    step = (0.008 + 3e-5 * concepts) * options.attack_steps / 10
    used = settings_used(options)
    fitting = used.get("steps", 0) * step + used.get("cem_steps", 0) * 5e-5 * concepts
    return 3 + float(fitting) + 1.15 * encodings / speed
