"""The paper's perturbations and the pixel attack, over a set of photos."""

from dataclasses import replace

import numpy as np

from fvlc_core.models.bottleneck import Reading
from fvlc_core.models.card import Measurement
from fvlc_core.models.model import Model
from fvlc_core.progress import in_batches
from fvlc_core.stability.effects import kinds_for, perturb_model, perturb_pixels
from fvlc_core.stability.intervals import Estimate
from fvlc_core.stability.perturbations import CONDITIONS, Perturbation, papers_noise_for
from fvlc_core.stability.protocol import Trial, summarise

IN_THE_PAPER = {**CONDITIONS, "delta": Perturbation("delta"), "rho": Perturbation("rho")}
ATTACK = Perturbation("attack", 0.25)
ATTACK_BATCH = 4


def measure_papers_perturbations(trial: Trial) -> Measurement:
    rows: dict[str, dict[str, Estimate]] = {name: {} for name in trial.variants}
    for condition, perturbation in IN_THE_PAPER.items():
        if perturbation.kind not in kinds_for(trial.variants["base"].card):
            continue
        samples = trial.samples
        if perturbation == CONDITIONS["IP"]:
            samples = samples.perturbed(papers_noise_for)
        seeded = replace(perturbation, seed=trial.seed)
        after = {
            name: perturb_model(model, samples.read(model.views), seeded)
            for name, model in trial.variants.items()
        }
        for name, outcome in trial.outcomes(after).items():
            rows[name][f"TCPC, {condition}"] = trial.estimator.tcpc(outcome.tcpc)
            rows[name][f"TOPC, {condition}"] = trial.estimator.topc(outcome.topc)
    protocol = "Same model, at the paper's strengths. No variant is trained again."
    return trial.estimator.measurement("The paper's perturbations", trial.photos, protocol, rows)


def measure_attack(trial: Trial) -> Measurement:
    attack = replace(ATTACK, seed=trial.seed)

    def attacked(model: Model) -> Reading:
        rows = []
        task = f"Attacking {model.variant}"
        for photos in in_batches(trial.samples.photos, ATTACK_BATCH, task, "photo"):
            clean = [model.pixels(photo.path) for photo in photos]
            rows.append(model.features(perturb_pixels(model, clean, attack)))
        return model.bottleneck.read(np.concatenate(rows))

    after = {name: attacked(model) for name, model in trial.variants.items()}
    protocol = (
        f"Same model. Ten steps of PGD, of up to {255 * attack.amount:g} in 255 on each pixel, "
        "aimed at each variant's own concepts through all its views."
    )
    return summarise(trial, "Stability: pixel attack", protocol, trial.outcomes(after))
