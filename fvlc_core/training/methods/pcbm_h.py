"""Hybrid Post-hoc CBM (Yuksekgonul et al., ICLR 2023)."""

from dataclasses import replace

from fvlc_core.models.bottleneck import Head
from fvlc_core.models.checkpoint import Checkpoint
from fvlc_core.models.families import Hybrid
from fvlc_core.options import Options
from fvlc_core.stability.metrics import balanced_accuracy
from fvlc_core.training.concepts import Concepts
from fvlc_core.training.methods import pcbm
from fvlc_core.training.packaging import package
from fvlc_core.training.probe import fit_probe
from fvlc_core.training.splits import Splits


def train_hybrid(splits: Splits, concepts: Concepts, options: Options) -> Checkpoint:
    """The PCBM keeps its answers, and a residual head on the raw features learns what it misses.

    On its training photos a PCBM is so sure that little is left to learn from. So it is also tried
    with its logits halved, and the validation photos choose.
    """
    (parts, concept_map), validation = pcbm.fit_parts(splits, concepts, options), splits.validation

    def with_residual(head: Head) -> Checkpoint:
        residual = fit_probe(
            splits.train,
            validation,
            len(splits.classes),
            balanced=True,
            on_top_of=lambda features: head(concept_map(features)),
        )
        # The bias takes its mean, so an average photo has no residual.
        head = Head(head.weights, head.bias + residual(concept_map.mean))
        hybrid = replace(parts, adjustment=Hybrid(residual.weights), head=head)
        return package(hybrid, splits, options)

    def accuracy(checkpoint: Checkpoint) -> float:
        answers = checkpoint.bottleneck("base").logits(validation.features).argmax(axis=1)
        return float(balanced_accuracy(answers, validation.labels))

    return max(map(with_residual, [parts.head, parts.head.at_temperature(2)]), key=accuracy)


METHOD = replace(
    pcbm.METHOD,
    title="PCBM-h",
    about="A Post-hoc CBM, and a residual that no concept explains.",
    train=train_hybrid,
)
