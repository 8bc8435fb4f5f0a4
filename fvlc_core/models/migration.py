"""Reading checkpoint format 1, in which the names of a variant's tensors implied its type."""

import msgspec
import numpy as np

from fvlc_core.arrays import Floats, Tensors, part, under, unpack_symmetric
from fvlc_core.models.card import Card, StoredPart
from fvlc_core.models.layers import (
    ConceptEmbeddings,
    ConceptLayer,
    EmbeddingResidual,
    FeatureStatistics,
    LinearResidual,
    Logistic,
    Part,
    Projection,
    WienerProjection,
)


def from_format_1(card: Card, old: Tensors) -> tuple[Card, Tensors]:
    """The same model's card and tensors, as format 2 has them."""
    statistics, base = _statistics(part("features", old)), part("base", old)
    weights = np.zeros((len(old["head.bias"]), len(card.concepts)), np.float32)
    weights[tuple(old["head.indices"].T)] = old["head.values"]
    tensors: Tensors = {
        **under("features", vars(statistics)),
        **under("head", {"weight": weights, "bias": old["head.bias"]}),
        **under("photos", {**part("photos", old), "are_all": np.array([True])}),
    }
    modules: dict[str, Part] = {}
    if "readout" in base:
        modules["residual"] = EmbeddingResidual(base["readout"], base["usual"])
    elif "residual" in base:
        modules["residual"] = LinearResidual(base["residual"], statistics.mean)
    for name in card.variants:
        own = part(name, old)
        modules[f"{name}.concept_layer"] = _concept_layer(old["directions"], statistics, own)
        percentiles = own["percentiles"].astype(float)
        calibration = dict(
            zip(("lowest", "absent", "present", "highest"), percentiles, strict=True)
        )
        calibration["mean"] = own.get("usual_activations", np.zeros(len(card.concepts)))
        calibration["min_scores"] = own["least_support"]
        tensors |= under(f"{name}.calibration", calibration)
        tensors[f"{name}.temperature"] = own["temperature"]
    parts = {"head": StoredPart("linear")}
    for prefix, module in modules.items():
        parts[prefix] = StoredPart(module.type_name, module.settings)
        tensors |= under(prefix, {key: t.numpy() for key, t in module.state_dict().items()})
    return msgspec.structs.replace(card, parts=parts), tensors


def _statistics(old: Tensors) -> FeatureStatistics:
    return FeatureStatistics(old["mean"], unpack_symmetric(old["covariance"]))


def _concept_layer(directions: Floats, statistics: FeatureStatistics, own: Tensors) -> ConceptLayer:
    if "concept_bias" in own:
        return Logistic(directions, own["concept_bias"], statistics.mean)
    if "generator" in own:
        layers = (own[name] for name in ("generator", "generator_bias", "scorer", "scorer_bias"))
        generator, generator_bias, scorer, scorer_bias = layers
        return ConceptEmbeddings(
            directions, generator, generator_bias, scorer, scorer_bias, statistics.mean
        )
    if "basis" not in own:
        return Projection.along(directions.astype(float) + own.get("change", 0), statistics)
    light, firm, threshold = own["strengths"].tolist()
    layer = WienerProjection.unfiltered(
        directions,
        own["basis"],
        own["loadings"],
        own["wobble"],
        _statistics(part("components", own)),
        own["spread"],
        "two-view" if own["basis"].shape[1] > own["loadings"].shape[1] else "pooled",
    )
    return layer.at_shrinkage(light, firm).replace(threshold=np.array(threshold))
