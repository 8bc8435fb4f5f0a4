"""How often answers are right, which classes that says nothing of, and whether it beats chance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from fvlc_core.arrays import Indices
from fvlc_core.errors import some
from fvlc_core.models.card import Measurement
from fvlc_core.stability.intervals import Estimator, Figures
from fvlc_core.stability.metrics import balanced_accuracy

SHUFFLES, SIGNIFICANCE = 999, 0.025
# While the photos leave room for this balanced accuracy, they are too few to condemn a model.
GOOD = 0.8
VERDICTS = {
    True: "",
    False: "The model does no better than chance on these photos.",
    None: "These photos cannot tell the model from a guess.",
}


@dataclass(frozen=True, eq=False)
class Scorer:
    """Labelled photos, against which answers are held."""

    labels: Indices
    classes: Sequence[str]
    estimator: Estimator

    @property
    def unmeasured(self) -> list[str]:
        counts = np.bincount(self.labels, minlength=len(self.classes))
        return [name for name, count in zip(self.classes, counts, strict=True) if not count]

    def accuracies(self, answers: Indices) -> Figures:
        """Balanced accuracy speaks of every class, so it takes a photo of each."""
        right = answers == self.labels
        figures = {"accuracy": self.estimator.share(right)}
        if len(np.unique(self.labels)) > 1:
            name = "mean_recall" if self.unmeasured else "balanced_accuracy"
            figures[name] = self.estimator.mean_recall(right, self.labels)
        return figures

    def measurement(
        self, photos: str, note: str, rows: Mapping[str, Figures], answers: Indices
    ) -> Measurement:
        """The table of accuracy. `answers` are those of the model that it gives a verdict on."""
        verdict = beats_chance(answers, self.labels, self.estimator.groups)
        sentences = ["Clean photos.", note, VERDICTS[verdict]]
        if unmeasured := self.unmeasured:
            sentences.append(
                f"No photo shows {len(unmeasured):,} of the {len(self.classes):,} classes "
                f"({some(unmeasured)}), so there is no balanced accuracy."
            )
        protocol = " ".join(filter(None, sentences))
        table = self.estimator.measurement("Accuracy", photos, protocol, rows)
        return replace(table, beats_chance=verdict)


def beats_chance(answers: Indices, labels: Indices, groups: Indices) -> bool | None:
    """By a permutation test on balanced accuracy. None if the photos cannot tell."""
    if (shown := len(np.unique(labels))) < 2:
        return None
    # One photo for each class in a group, since only independent ones may be shuffled.
    _, kept = np.unique(np.column_stack([groups, labels]), axis=0, return_index=True)
    if _p_value(answers[kept], labels[kept]) <= SIGNIFICANCE:
        return True
    recall = Estimator(groups).mean_recall(answers == labels, labels)
    return False if recall.value <= 1 / shown + 1e-9 or recall.high < GOOD else None


def _p_value(answers: Indices, labels: Indices) -> float:
    rng, measured = np.random.default_rng(0), balanced_accuracy(answers, labels)
    by_luck = [balanced_accuracy(rng.permutation(answers), labels) for _ in range(SHUFFLES)]
    return (1 + sum(score >= measured - 1e-9 for score in by_luck)) / (1 + SHUFFLES)
