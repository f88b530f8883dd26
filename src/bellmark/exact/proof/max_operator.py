"""The Bellman optimality operator, (Tv)(s) = max_a q(s, a), on any range of states."""

from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import NO_FLOATS, Floats, Ints
from bellmark.core.compile import kernel, u64
from bellmark.core.threads import over_range
from bellmark.exact.proof.advantage import compute_two_advantages
from bellmark.exact.proof.pair_values import pair_value
from bellmark.exact.proof.problem import Problem
from bellmark.model.dynamics import Dynamics

Extremes = tuple[float, float, float, float, int]  # the first fields of a Sweep, for some states


class BackupArrays(NamedTuple):
    """The input and the output of a backup of a problem's states, which may be a block."""

    values: Floats  # of every state of the model
    state_values: Floats  # of the problem's states
    row_values: Floats | None  # expected next values by row, if they were computed beforehand
    choice: Ints
    weights: Floats  # by pair, the probabilities of a stochastic greedy policy
    out: Floats


@kernel
def back_up(
    begin: int,
    stop: int,
    dynamics: Dynamics,
    discount: float,
    values: Floats,
    own: Floats,
    by_row: Floats | None,
    ceiling: Floats | None,
    rise: float,
    margin: float,
    choice: Ints,
    out: Floats,
) -> Extremes:
    """A state keeps its choice unless another is better by `margin`.

    `own` holds the values of the states in hand, which may be a block of those in `values`.
    The compiler leaves out the branches that an argument of None rules out.
    """
    low = bottom = np.inf
    high = top = -np.inf
    changed = 0
    for state in range(u64(begin), u64(stop)):
        pair, last = u64(dynamics.first_pair[state]), u64(dynamics.first_pair[state + u64(1)])
        if pair == last:
            out[state] = 0.0
            choice[state] = -1
            high = high if own[state] == 0 else np.inf
            continue
        held = u64(choice[state])
        held = held if pair <= held < last else pair
        floor = -np.inf
        if ceiling is not None:
            floor = pair_value(dynamics, held, discount, values, by_row) - rise
        best = kept = -np.inf
        leader = pair
        while pair < last:
            if ceiling is None or pair == held or not ceiling[pair] < floor:
                value = pair_value(dynamics, pair, discount, values, by_row)
                if ceiling is not None:
                    ceiling[pair] = value - rise
                leader = pair if value > best else leader
                best = value if value > best else best
                kept = value if pair == held else kept
            pair += u64(1)
        stays = best < kept + margin
        leader = held if stays else leader
        kept = kept if stays else best
        choice[state] = leader
        out[state] = best
        changed += leader != held
        least, most = kept - own[state], best - own[state]
        low, high = least if least < low else low, most if most > high else high
        bottom, top = best if best < bottom else bottom, best if best > top else top
        if not abs(most) < np.inf:  # a NaN must not slip through the comparisons
            high = np.inf
    return low, high, bottom, top, changed


@kernel
def propagate_errors(
    begin: int,
    stop: int,
    dynamics: Dynamics,
    reward_error: Floats,
    discount: float,
    next_step: tuple[Floats, Floats],
    values: Floats,
    choice: Ints,
    errors: Floats,
) -> None:
    """Bound each state's error, given the values and errors of `next_step`."""
    next_values, next_errors = next_step
    for state in range(begin, stop):
        errors[state] = 0.0
        for pair in range(dynamics.first_pair[state], dynamics.first_pair[state + 1]):
            gain, carried, noise = compute_two_advantages(
                dynamics, reward_error, pair, discount, values[state], next_values, 0.0, next_errors
            )
            gain = abs(gain) if pair == choice[state] else gain
            errors[state] = max(errors[state], gain + noise + carried)


class MaxOperator:
    """What a back end needs of an operator. `SoftmaxOperator` overrides each member."""

    temperature = 0.0
    work_per_pair = 1  # in array entries read

    def allocate_weights(self, pair_count: int) -> Floats:
        return NO_FLOATS

    def back_up(
        self,
        begin: int,
        stop: int,
        problem: Problem,
        arrays: BackupArrays,
        margin: float = 0.0,
        ceiling: Floats | None = None,
        rise: float = 0.0,
    ) -> Extremes:
        values, state_values, by_row, choice, _, out = arrays
        d, discount = problem.dynamics, problem.discount
        return back_up(
            begin,
            stop,
            d,
            discount,
            values,
            state_values,
            by_row,
            ceiling,
            rise,
            margin,
            choice,
            out,
        )

    def bound_rounding(self, problem: Problem) -> float:
        """The rounding error of the reduction over actions. A maximum has none."""
        return 0.0

    def propagate_errors(
        self, problem: Problem, arrays: BackupArrays, next_errors: Floats, errors: Floats
    ) -> None:
        """Bound the error of each state's `arrays.out`, from those of `arrays.values`."""
        d = problem.dynamics
        inputs = d, problem.reward_error, problem.discount, (arrays.values, next_errors), arrays.out
        over_range(propagate_errors, d.n_states, d.unshared_size, *inputs, arrays.choice, errors)


MAX_OPERATOR = MaxOperator()
