"""Policy iteration with exact elimination, for episodes of 1e14 to about 1e20 steps.

Neither the values nor their errors can then be checked as doubles. Each is a sum of several
vectors, and is checked through its compensated residuals.
"""

import numpy as np

from bellmark.core.arrays import Floats, Ints
from bellmark.exact.proof.bounds import Answer, unproven
from bellmark.exact.proof.compensated import (
    VectorSum,
    add_correction,
    build_error_problem,
    certify_sums,
)
from bellmark.exact.proof.end_components import made_proper
from bellmark.exact.proof.problem import Problem
from bellmark.linalg.auto_solver import factorise_exactly

_MAX_POLICIES = 50
_MAX_REFINEMENTS = 6


def _iterate_policies(problem: Problem, choice: Ints, allowed: Floats) -> VectorSum:
    """Improves `choice` in place, until the residuals are within `allowed` or their errors."""
    d, owner = problem.dynamics, problem.graph.owner
    is_live = choice >= 0
    for _ in range(_MAX_POLICIES):
        factors = factorise_exactly(d, choice, problem.discount)
        solution = VectorSum.from_problem(problem)
        for _ in range(_MAX_REFINEMENTS):
            residual = np.where(is_live, solution.remainder.dynamics.reward[choice], 0.0)
            solution = add_correction(solution, factors.apply_factors(residual))
            remainder = solution.remainder
            gain, limit = remainder.dynamics.reward, allowed[owner] + 2 * remainder.reward_error
            if not (np.abs(gain) > limit)[choice[is_live]].any():
                break
        pairs = np.flatnonzero((gain > 2 * limit) & (choice[owner] != np.arange(len(owner))))
        if not len(pairs):
            break
        pairs = pairs[np.argsort(gain[pairs])]
        choice[owner[pairs]] = pairs
    return solution


@np.errstate(all="ignore")
def solve_by_elimination(problem: Problem, choice: Ints) -> Answer:
    """For a discounted or shortest-path problem, from the policy `choice`."""
    choice = (made_proper(problem.graph, choice) if problem.discount == 1 else choice).copy()
    values = _iterate_policies(problem, choice, np.zeros(problem.n_states))
    if not np.isfinite(values.total).all():
        return unproven(values.total, choice)
    error_problem, padding = build_error_problem(values, choice)
    errors = _iterate_policies(error_problem, choice.copy(), padding / 8)
    return certify_sums(values, errors, padding, choice)
