"""What is asked of a criterion: a solver, and how accurate the answer must be."""

import os
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np

from bellmark.core.arrays import NO_FLOATS, Floats, Ints, largest
from bellmark.core.compile import kernel
from bellmark.exact.proof.bounds import Answer
from bellmark.exact.proof.problem import Problem
from bellmark.exact.solvers.auto import AUTO
from bellmark.exact.solvers.base import Iterate, Lift, Solver, Trace
from bellmark.exact.solvers.statewise import refine_statewise, scales

OF_LARGEST = 1e-8  # the default bound, as a share of the largest value
OF_OWN_SCALE = 1e-6  # and each state's, as a share of the expected sum of |reward| from it
_UNDERFLOW = 1e-275  # scales this small are past resolving


@dataclass(frozen=True)
class Job:
    solver: Solver
    trace: Trace
    tol: float | None = None  # absolute; None for the defaults
    floor: float = 0.0  # the default's least, for values that are 0 only because rewards cancel
    executor: Executor | None = None  # these two are for a model that is not stored
    checkpoint: str | os.PathLike[str] | None = None

    @classmethod
    def aside(cls, tol: float | None = None) -> Job:
        """For a problem of our own making, which leaves no record."""
        return cls(AUTO, Trace(), tol)

    def within(self, lift: Lift) -> Job:
        return replace(self, trace=self.trace.within(lift))

    def tolerance(self, magnitude: float, floor: float = 0.0) -> float:
        """The bound that must be met, or else the answer is refused."""
        if self.tol is not None:
            return self.tol
        return max(OF_LARGEST * magnitude, floor, self.floor)

    def excess(self, problem: Problem, answer: Answer, is_final: bool = True) -> float:
        """How many times too large the worst error is; 1 or less if the job is done."""
        tolerance = self.tolerance(largest(answer.values))
        overall = answer.bound / tolerance if tolerance else np.inf if answer.bound else 0.0
        if self.tol is not None or not overall < np.inf:
            return overall
        error = NO_FLOATS if answer.by_state is None else answer.by_state
        if _is_within_own_value(answer.values, answer.choice, answer.bound, error):
            return overall
        own = _excess(answer, scales(problem, answer.values, answer.choice))
        if own > 1 >= overall and is_final:
            own = min(own, _excess(answer, _full_scales(problem, answer)))
        return max(overall, own)


@kernel
def _is_within_own_value(values: Floats, choice: Ints, bound: float, error: Floats) -> bool:
    is_within = True
    for state in range(len(choice)):
        own = error[state] if len(error) else bound
        is_within &= (own <= OF_OWN_SCALE * abs(values[state])) | (choice[state] < 0)
    return is_within


def _excess(answer: Answer, scale: Floats) -> float:
    with np.errstate(over="ignore"):
        return float((answer.error[:-1] / (OF_OWN_SCALE * scale + _UNDERFLOW)).max())


def _full_scales(problem: Problem, answer: Answer) -> Floats:
    """Where gains and losses cancel some steps ahead, a value is far below its scale."""
    chain = problem.following(answer.choice)
    reward = chain.dynamics.reward
    if not reward.min(initial=0.0) < 0 < reward.max(initial=0.0):
        return np.zeros(problem.n_states)
    sizes = Iterate(chain.with_rewards(np.abs(reward)))
    refine_statewise(sizes, 1e-12)
    return np.abs(sizes.values[:-1]) / 2
