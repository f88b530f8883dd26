"""Modified policy iteration, for as long as plain sweeps shrink the residual's spread fast."""

import math

import numpy as np

from bellmark.core.arrays import Floats, Ints, largest
from bellmark.core.compile import kernel
from bellmark.exact.proof.pair_values import row_values
from bellmark.exact.solvers import tuning
from bellmark.exact.solvers.base import Iterate, Search
from bellmark.exact.solvers.gauss_seidel import Relaxation
from bellmark.exact.solvers.policy_iteration import Forcing
from bellmark.linalg.bicgstab import inner_products
from bellmark.linalg.jacobi import run_sweeps
from bellmark.linalg.system import System


@kernel
def _add_row_values(
    begin: int,
    stop: int,
    row: Ints,
    reward: Floats,
    discount: float,
    by_row: Floats,
    values: Floats,
    out: Floats,
) -> tuple[float, float]:
    low, high = np.inf, -np.inf
    for state in range(begin, stop):
        out[state] = reward[state] + discount * by_row[row[state]] if row[state] >= 0 else 0.0
        change = out[state] - values[state]
        low, high = change if change < low else low, change if change > high else high
    return low, high


class Follower:
    """Sweeps an iterate's values under its current choices."""

    def __init__(self, iterate: Iterate, system: System) -> None:
        self._iterate = iterate
        self._system = system
        d, choice = iterate.problem.dynamics, iterate.choice
        row_count = len(d.first_outcome) - 1
        # Then all rows cost little more than the chosen ones, which would have to be copied.
        self._shares_rows = row_count <= min(len(choice), len(d.row) / 2, len(d.target) / 16)
        self._shares_rows |= 2 * row_count <= len(choice)
        if self._shares_rows:
            self._row = np.where(choice >= 0, d.row.take(choice), np.int32(-1))
            self._reward = d.reward.take(choice)
            self.work = len(d.target) + 2 * len(choice)
        else:
            system.follow(choice)
            self.work = system.size

    def _sweep_shared_rows(self) -> float:
        iterate, problem = self._iterate, self._iterate.problem
        by_row = row_values(problem.dynamics, iterate.values)
        inputs = self._row, self._reward, problem.discount, by_row, iterate.values
        low, high = _add_row_values(0, len(self._row), *inputs, iterate.backed_up)
        iterate.advance()
        return max(high, 0.0) - min(low, 0.0) if problem.ends else high - low

    def sweep(self, count: int = 1, tolerance: float = -math.inf) -> list[float]:
        """The span of each sweep's changes. It stops early at one that is within `tolerance`."""
        iterate = self._iterate
        if self._shares_rows:
            spans = [self._sweep_shared_rows()]
            while len(spans) < count and spans[-1] > tolerance:
                spans.append(self._sweep_shared_rows())
            return spans
        vectors = iterate.values, iterate.backed_up
        spans = run_sweeps(self._system, *vectors, count, tolerance, iterate.problem.ends)
        if len(spans) % 2:
            iterate.advance()
        return spans

    def _change(self) -> Floats:
        return self._iterate.values - self._iterate.backed_up

    def leap(self) -> bool:
        """Aitken's extrapolation: where changes shrink by one factor, sum those to come."""
        before = self._change()
        misfit = math.inf
        while True:
            self.sweep()
            change = self._change()
            mixed, square = inner_products(before, change)
            if not 0 < mixed < square:
                return False
            factor = mixed / square
            last_misfit = misfit
            misfit = largest(change - factor * before) / ((1 - factor) * largest(change))
            if misfit < 0.05:
                self._iterate.values += change * (factor / (1 - factor))
                return True
            if not misfit < 0.85 * last_misfit:
                return False
            before = change


def sweep_policies(
    iterate: Iterate, search: Search, system: System, relaxation: Relaxation
) -> bool:
    """Goes on from the search's last backup. False as soon as a linear solve looks cheaper."""
    search.trace.used("modified policy iteration")
    forcing = Forcing(search, is_for_sweeps=True)
    last = math.inf
    creeps = False
    stalls = 0
    is_short = iterate.problem.discount <= tuning.SHORT_SIGHTED
    fewest, most_stalls, plain_rounds = tuning.PATIENT if is_short else tuning.IMPATIENT
    may_relax = iterate.problem.discount < 1 or iterate.problem.ends
    for rounds in range(tuning.MOST_ROUNDS):
        aim = forcing.aim(iterate)
        spans = [search.sweep.span]
        creeps |= (
            rounds >= plain_rounds + relaxation.pays_after and spans[0] > tuning.CREEPING * last
        )
        if creeps and may_relax:
            iterate.shift(search.sweep.low)
            relaxation.both_ways(search.margin)
        else:
            iterate.advance()
        last = spans[0]
        follower = Follower(iterate, system)
        for _ in range(tuning.MOST_LEAPS):
            while spans[-1] > aim and (len(spans) < fewest or _is_quick(spans, aim)):
                spans += follower.sweep(max(fewest - len(spans), tuning.SWEEPS_PER_CHECK), aim)
            search.counter.charge(len(spans) * follower.work)
            if spans[-1] <= aim or not (iterate.problem.ends and follower.leap()):
                break
            spans = spans[-1:]
        if search.is_over(iterate):
            return True
        if spans[-1] > aim:
            stalls += 1
            is_settled = search.sweep.changed < tuning.UNSETTLED * len(iterate.choice)
            if is_settled or stalls >= most_stalls:
                break
    return False


def _is_quick(spans: list[float], aim: float) -> bool:
    rate = math.log(spans[-1] / spans[-4]) / 3
    return rate * max(tuning.SWEEPS_PER_SOLVE - len(spans) / 2, 0) < math.log(aim / spans[-1])
