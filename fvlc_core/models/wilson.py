"""Wilson's (1927) score interval, and its extension to the mean of any bounded values."""

from math import sqrt

Z = 1.959964  # For 95%.


def wilson(share: float, count: int) -> tuple[float, float]:
    variance = share * (1 - share) / count
    return score_limit(share, variance, count, 0), score_limit(share, variance, count, 1)


def score_limit(mean: float, variance: float, count: float, bound: float) -> float:
    """How far toward `bound` the true mean may lie. `variance` is that of the measured mean.

    A few trials can miss a rare outcome altogether. So a share t of all outcomes is supposed to
    lie unseen at the bound, and t grows until the measured mean is Z standard errors away:
    (t d)^2 = Z^2 (1 - t) (variance + t d^2 / count), where d is the distance to the bound.
    For outcomes of 0 and 1, that is exactly Wilson's equation.
    """
    if (distance := bound - mean) == 0:
        return bound
    unseen, seen = Z**2 / count, Z**2 * variance / distance**2
    slack = unseen - seen
    share = (slack + sqrt(slack**2 + 4 * (1 + unseen) * seen)) / (2 * (1 + unseen))
    return mean + share * distance
