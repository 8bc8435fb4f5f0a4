"""Reading checkpoint format 1, in which the names of a variant's tensors implied its type."""

import msgspec
import numpy as np

from fvlc_core.arrays import Floats, Tensors, part, under, unpack_symmetric
from fvlc_core.encoders.encoder import Reads
from fvlc_core.models.card import Card, StoredPart
from fvlc_core.models.layers import (
    ConceptEmbeddings,
    ConceptLayer,
    EmbeddingResidual,
    FeatureStatistics,
    FixedWienerProjection,
    LinearResidual,
    Logistic,
    Part,
    Projection,
    WienerProjection,
    as_array,
)


def from_format_1(card: Card, old: Tensors) -> tuple[Card, Tensors]:
    """The same model's card and tensors, as format 2 has them."""
    statistics, base = _statistics(part("features", old)), part("base", old)
    weights = np.zeros((len(old["head.bias"]), len(card.concepts)), np.float32)
    weights[tuple(old["head.indices"].T)] = old["head.values"]
    knows_photos = "photos.fitted_on" in old  # An export has only those that it met later.
    seen = part("photos" if knows_photos else "later_photos", old)
    tensors: Tensors = {
        **under("features", vars(statistics)),
        **under("head", {"weight": weights, "bias": old["head.bias"]}),
        **under("photos", {**seen, "are_all": np.array([knows_photos])}),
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
    plain = Projection.along(directions.astype(float) + own.get("change", 0), statistics)
    # An export's statistics are blurred, so it holds the factors that restore each scale.
    scales = as_array(plain.scale) * own.get("scales", np.ones((1, 1)))
    if "span" in own:
        return _fixed_filters(directions, statistics.mean, scales, own)
    if "basis" not in own:
        return Projection(plain.directions, plain.mean, scales[0])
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


def _fixed_filters(directions: Floats, mean: Floats, scales: Floats, own: Tensors) -> ConceptLayer:
    """Each filter was stored as an average gain, and what it adds within the directions' span."""
    span, gains, width = own["span"], own["kept"], own["basis"].shape[1]
    added = span.T @ own["basis"].reshape(2, len(span), width)
    filters = gains[:, None, None] * np.eye(len(mean), width) + added
    means = gains[:, None] * mean + own["mean"].reshape(2, len(span)) @ span
    reads: Reads = "two-view" if width > len(mean) else "pooled"
    threshold = own["threshold"].reshape(())
    return FixedWienerProjection(
        directions, means, scales, filters, threshold, own["spread"], reads
    )
