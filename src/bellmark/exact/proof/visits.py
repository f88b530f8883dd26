"""The error of proposed visits, x = start + discount * x P, in each state."""

import numpy as np

from bellmark.core.arrays import Floats
from bellmark.exact.proof.compensated import flow_residual
from bellmark.exact.proof.problem import Problem
from bellmark.exact.proof.rounding import UP


@np.errstate(all="ignore")
def bound_visit_errors(chain: Problem, start: Floats, visits: Floats, witness: Floats) -> Floats:
    """`visits` and `witness` each have two rows, whose sum is the number.

    If w >= 0 and w - discount * w P is at least |residual| in each state, the error is at most w.
    The least multiple of `witness` for which that holds is returned; infinity if there is none.
    """
    residual, noise, _ = flow_residual(chain, start, visits)
    growth, growth_noise, _ = flow_residual(chain, np.zeros(len(start)), witness)
    decrease, total = -growth - growth_noise, witness.sum(axis=0)
    if not ((decrease > 0).all() and (total >= 0).all()):
        return np.full(len(start), np.inf)
    return np.asarray(((np.abs(residual) + noise) / decrease).max() * total * UP)
