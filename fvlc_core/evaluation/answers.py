"""Many photos' answers, as records and as CSV."""

from collections.abc import Sequence
from dataclasses import dataclass

from fvlc_core.evaluation.tables import csv_text
from fvlc_core.models.explanation import Explanation


@dataclass(frozen=True)
class Reason:
    concept: str
    activation: float
    contribution: float


@dataclass(frozen=True)
class Answer:
    image: str
    label: str
    probability: float
    fits: bool
    classes: dict[str, float]
    concepts: list[Reason]
    residual: float | None  # What CEM or PCBM-h adds that no concept explains.

    @classmethod
    def of(cls, image: str, result: Explanation, top: int) -> "Answer":
        names, contributions = result.bottleneck.concepts, result.contributions
        reasons = [
            Reason(names[i], float(result.activations[i]), float(contributions[i]))
            for i in result.ranked(top)
        ]
        classes = result.top_classes()
        answer = result.label, classes[result.label], result.fits
        return cls(image, *answer, classes, reasons, result.residual)


def answers_csv(answers: Sequence[Answer]) -> str:
    most = max(len(answer.concepts) for answer in answers)
    headings = ["image", "label", "probability", "fits"]
    bypassed = answers[0].residual is not None
    headings += ["residual"] * bypassed
    headings += [
        f"{part}_{rank + 1}" for rank in range(most) for part in ("concept", "contribution")
    ]
    rows = []
    for answer in answers:
        reasons = [
            cell for reason in answer.concepts for cell in (reason.concept, reason.contribution)
        ]
        row: list[object] = [answer.image, answer.label, answer.probability, answer.fits]
        row += [answer.residual] * bypassed + reasons
        rows.append(row + [""] * (len(headings) - len(row)))
    return csv_text(headings, rows)
