"""The value of a pair, q(s, a) = r(s, a) + discount * sum_s' p(s' | s, a) v(s').

Both Bellman operators reduce these values. The kernels have no fast-math, so the analysis in
`rounding` holds for them.
"""

import numpy as np

from bellmark.core.arrays import Floats
from bellmark.core.compile import inline, kernel, u32
from bellmark.core.sparse import dot
from bellmark.core.threads import over_range
from bellmark.model.dynamics import Dynamics


@inline
def expected(dynamics: Dynamics, row: int, values: Floats) -> float:
    return dot(dynamics.first_outcome, dynamics.target, dynamics.probability, u32(row), values)


@kernel
def _expect_rows(begin: int, stop: int, dynamics: Dynamics, values: Floats, out: Floats) -> None:
    for row in range(begin, stop):
        out[row] = expected(dynamics, row, values)


@inline
def pair_value(
    dynamics: Dynamics, pair: int, discount: float, values: Floats, by_row: Floats | None
) -> float:
    row = dynamics.row[u32(pair)]
    ahead = expected(dynamics, row, values) if by_row is None else by_row[u32(row)]
    return float(dynamics.reward[u32(pair)] + discount * ahead)


def row_values(dynamics: Dynamics, values: Floats) -> Floats:
    out = np.empty(len(dynamics.first_outcome) - 1)
    over_range(_expect_rows, len(out), len(dynamics.target), dynamics, values, out)
    return out


def expected_next(dynamics: Dynamics, values: Floats) -> Floats:
    """By pair."""
    return row_values(dynamics, values).take(dynamics.row)


def pair_values(dynamics: Dynamics, discount: float, values: Floats) -> Floats:
    return dynamics.reward + discount * expected_next(dynamics, values)
