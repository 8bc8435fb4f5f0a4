"""The smallest change of activations that makes another class win."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from fvlc_core.arrays import Floats

# The new class's lead, in logits: enough to show in rounded percentages.
MARGIN = 0.25


def smallest_move(
    weights: Floats, logits: Floats, target: int, low: Floats, high: Floats
) -> Floats | None:
    """The move between `low` and `high` of least L1 norm, which also moves few concepts.

    It is a linear programme in the move's rising and falling parts. None if no move will do.
    """
    rivals = np.arange(len(logits)) != target
    rivals_gain = sparse.csr_array(weights[rivals] - weights[target])
    solution = linprog(
        np.ones(2 * len(low)),
        A_ub=sparse.hstack([rivals_gain, -rivals_gain]),
        b_ub=logits[target] - logits[rivals] - MARGIN,
        bounds=np.column_stack([np.zeros(2 * len(low)), np.concatenate([high, -low])]),
    )
    if not solution.success:
        return None
    rise, fall = np.split(solution.x, 2)
    return np.asarray((rise - fall).round(9))
