"""The back end of a stored problem: applies a Bellman operator to all of its states."""

from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import Floats, Ints
from bellmark.core.compile import kernel
from bellmark.core.threads import over_range
from bellmark.exact.proof import rounding
from bellmark.exact.proof.action_elimination import Ceilings
from bellmark.exact.proof.max_operator import MAX_OPERATOR, BackupArrays, Extremes, MaxOperator
from bellmark.exact.proof.pair_values import row_values
from bellmark.exact.proof.problem import Problem

_FEW_ROWS = 10_000  # a backup of zeros is not worth a shortcut, which must be compiled


class Sweep(NamedTuple):
    """What one backup saw. The end of an episode counts as a state whose value stays 0."""

    low: float  # the least change, under the chosen actions
    high: float  # the greatest change, under the best actions
    bottom: float  # the range of the new values
    top: float
    changed: int  # states whose choice moved
    span: float  # high - low
    rounding: float  # no computed change is further than this from the true one


def summed_up(pieces: list[Extremes], widest: int, ends: bool, operator_error: float) -> Sweep:
    low, high, bottom, top, changed = pieces[0]
    if len(pieces) > 1:
        lows, highs, bottoms, tops, changes = zip(*pieces, strict=True)
        low, high = min(lows), max(highs)
        bottom, top = min(bottoms), max(tops)
        changed = sum(changes)
    if ends:
        low, high = min(low, 0.0), max(high, 0.0)
        bottom, top = min(bottom, 0.0), max(top, 0.0)
    magnitude = (top if top > -bottom else -bottom) + (high if high > -low else -low)
    error = rounding.of_backup(widest, magnitude) + operator_error
    return Sweep(low, high, bottom, top, changed, high - low, error)


class Backup(NamedTuple):
    """A backup whose arrays nobody else holds, so that they are still what it saw."""

    values: Floats
    choice: Ints
    sweep: Sweep


class Bellman:
    """A problem's backup. A checker may reuse the last one, to save a pass."""

    def __init__(self, problem: Problem, operator: MaxOperator = MAX_OPERATOR) -> None:
        self.problem = problem
        self.operator = operator
        self.discount = problem.discount
        self.reward_error = problem.largest_reward_error
        self.weights = operator.allocate_weights(len(problem.dynamics.row))
        """Under the softmax operator, the policy of the last backup."""
        self._operator_error = operator.bound_rounding(problem)
        self._ceilings = Ceilings(problem, is_enabled=not operator.temperature)
        self._is_fresh = True
        self._last: Backup | None = None

    def __call__(self, values: Floats, choice: Ints, out: Floats, margin: float = 0.0) -> Sweep:
        """Write Tv to `out`, and improve `choice` in place."""
        sweep = self.once(values, choice, out, margin)
        if self._last is None:
            self._last = Backup(values.copy(), choice.copy(), sweep)
        else:
            self._last.values[:] = values
            self._last.choice[:] = choice
            self._last = Backup(self._last.values, self._last.choice, sweep)
        return sweep

    def checked(self, values: Floats, choice: Ints) -> Backup:
        """The backup of just these values, which is made now unless it was the last."""
        last = self._last
        self._last = None
        if last is not None and _are_same(last.values, values, last.choice, choice):
            return last
        values = np.append(values[: len(choice)], 0.0)
        choice = choice.astype(np.promote_types(self.problem.dynamics.first_pair.dtype, np.int32))
        return Backup(values, choice, self.once(values, choice, np.empty(len(values))))

    def once(self, values: Floats, choice: Ints, out: Floats, margin: float = 0.0) -> Sweep:
        """A backup that is not kept."""
        problem = self.problem
        dynamics = problem.dynamics
        rows = len(dynamics.first_outcome) - 1
        work = self.operator.work_per_pair * len(dynamics.row)
        by_row: Floats | None = None
        if self._is_fresh and rows > _FEW_ROWS and not values.any():
            by_row = np.zeros(rows)
        elif 2 * rows <= len(dynamics.row):
            by_row = row_values(dynamics, values)
        else:
            work += dynamics.unshared_size - len(dynamics.row)
        self._is_fresh = False
        ceilings = self._ceilings
        ceilings.move_to(values)
        arrays = BackupArrays(values, values, by_row, choice, self.weights, out)
        options = margin, ceilings.table, ceilings.rise
        pieces = over_range(self.operator.back_up, len(choice), work, problem, arrays, *options)
        return summed_up(pieces, problem.widest, problem.ends, self._operator_error)

    def back_up_with_errors(
        self, values: Floats, errors: Floats, choice: Ints, out: Floats, out_errors: Floats
    ) -> Sweep:
        """A backup of `values`, which also bounds each state's error, given their `errors`."""
        sweep = self.once(values, choice, out)
        arrays = BackupArrays(values, values, None, choice, self.weights, out)
        self.operator.propagate_errors(self.problem, arrays, errors, out_errors)
        return sweep

    def compute_weights(self, values: Floats) -> Floats:
        """By pair, the probabilities of the softmax policy for `values`."""
        weights = self.weights = np.empty(len(self.weights))
        self.once(values, np.zeros(len(values) - 1, np.int32), np.empty(len(values)))
        self.weights = np.empty(len(weights))
        return weights


@kernel
def _are_same(values: Floats, other_values: Floats, choice: Ints, other_choice: Ints) -> bool:
    is_same = values[len(choice)] == 0
    for state in range(len(choice)):
        is_same &= (values[state] == other_values[state]) & (choice[state] == other_choice[state])
    return bool(is_same)
