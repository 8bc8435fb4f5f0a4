"""Evaluation as users call it: a model and labelled photos in, a report out."""

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Unpack

from fvlc_core.data.choices import Choices
from fvlc_core.data.datasets import log_report, read_dataset
from fvlc_core.encoders.catalogue import load_backbone
from fvlc_core.errors import FvlcError
from fvlc_core.evaluation.baselines import Teaching, fair_teaching, measure_baselines
from fvlc_core.evaluation.held_out import hold_out, in_classes
from fvlc_core.evaluation.report import Report
from fvlc_core.evaluation.stress import measure_attack, measure_papers_perturbations
from fvlc_core.models.card import Measurement
from fvlc_core.models.checkpoint import read_checkpoint
from fvlc_core.models.model import Model, variants_of
from fvlc_core.models.registry import find_model
from fvlc_core.stability import protocol
from fvlc_core.stability.samples import Samples
from fvlc_core.training.splits import readable

# The paper's perturbations move every photo alike, so few photos pin their figures down.
PAPERS_PHOTOS = 200
NO_BASELINES = (
    "No baseline is fitted, since neither the model's training photos nor as many others are here."
)


@dataclass(frozen=True)
class Effort:
    stability_photos: int = protocol.STABILITY_PHOTOS
    attack_photos: int = 0
    concepts_per_class: int | None = None

    def __post_init__(self) -> None:
        # TCPC is centred on the photos, so one photo alone has none.
        for what, count in {
            "stability": self.stability_photos,
            "attack": self.attack_photos,
        }.items():
            if count < 0 or count == 1:
                raise FvlcError(f"The number of {what} photos is 0, or 2 or more, not {count}.")
        if self.concepts_per_class is not None and self.concepts_per_class < 1:
            raise FvlcError("A class needs at least one concept.")


def evaluate(
    model: Model | str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    stability_photos: int = protocol.STABILITY_PHOTOS,
    attack_photos: int = 0,
    concepts_per_class: int | None = None,
    own_classes: bool = False,
    seed: int = 0,
    device: str = "auto",
    **choices: Unpack[Choices],
) -> Report:
    """Measure every variant of a model on a folder that has a subfolder for each class.

    With `own_classes`, the model chooses among only the classes that the data has.
    """
    effort = Effort(stability_photos, attack_photos, concepts_per_class)
    if seed < 0:
        raise FvlcError(f"The seed must be 0 or more, not {seed}.")
    checkpoint = (
        model.checkpoint if isinstance(model, Model) else read_checkpoint(find_model(model))
    )
    dataset = read_dataset(data, **choices)
    log_report(dataset)
    examples = in_classes(dataset.examples, checkpoint.card.classes)
    encoder = load_backbone(checkpoint.card.encoder, device)
    if not (examples := readable(examples, encoder)):
        raise FvlcError(f"None of the photos in {data} can be read.")
    if own_classes:
        checkpoint = checkpoint.among(sorted({example.label for example in examples}))
    held_out = hold_out(examples, checkpoint)
    measured = Samples.of(encoder, held_out.measured, checkpoint.card.classes)
    trial = protocol.Trial(variants_of(checkpoint, device), measured, held_out.photos, seed)
    teaching = fair_teaching(trial, held_out.others)
    accuracy = measure_beside_baselines(trial, teaching, effort.concepts_per_class)
    card, name = checkpoint.card, "" if isinstance(model, Model) else Path(model).resolve().name
    about = (
        f"The {card.method} model {name or 'given'} (weights {card.weights_sha256[:8]}), on "
        f"{card.encoder}, measured with seed {seed}."
    )
    settings = {**asdict(effort), "own_classes": own_classes, "seed": seed}
    return Report.captioned(about, (accuracy, *measure_all_stability(trial, effort)), settings)


def measure_beside_baselines(
    trial: protocol.Trial, teaching: Teaching | None, concepts_per_class: int | None = None
) -> Measurement:
    note = NO_BASELINES
    if teaching:
        note = f"The baselines are fitted on {teaching.about}."
        if (taught := len(set(teaching.samples.labels))) < len(trial.variants["base"].classes):
            note += f" They choose among only {taught} classes, so theirs is an easier task."
    baselines = measure_baselines(trial, teaching, concepts_per_class)
    return protocol.measure_accuracy(trial, baselines, note)


def measure_all_stability(trial: protocol.Trial, effort: Effort) -> Iterator[Measurement]:
    if effort.stability_photos:
        some = trial.on_at_most(effort.stability_photos)
        for group in protocol.GROUPS:
            yield protocol.measure_stability(some, group)
        if (by_kind := protocol.measure_kinds(some)).figures["base"]:
            yield by_kind
        yield protocol.measure_trade_off(some)
        yield measure_papers_perturbations(some.on_at_most(PAPERS_PHOTOS))
    if effort.attack_photos:
        yield measure_attack(trial.on_at_most(effort.attack_photos))
