"""The backup row by row, with each row's own rounding: for bounds state by state.

The advantage q(s, a) - v(s) is summed as r + discount * sum p (v(s') - v(s)) - (1 - discount) v(s).
Its rounding is then a share of those differences, and exactly 0 where there are none.
"""

import numpy as np

from bellmark.core.arrays import Floats
from bellmark.core.compile import i64, inline, kernel, u32
from bellmark.core.threads import over_range
from bellmark.exact.proof import rounding
from bellmark.exact.proof.problem import Problem
from bellmark.model.dynamics import Dynamics, outcomes_of

_Sums = tuple[float, float, bool]  # of p (v(s') - v(s)), of its size, and whether any differs


@inline
def _add_outcome(sums: _Sums, probability: float, difference: float) -> _Sums:
    term = probability * difference
    return sums[0] + term, sums[1] + abs(term), sums[2] | (difference != 0)


@inline
def _finish_advantage(
    sums: _Sums, outcome_count: int, reward: float, discount: float, own: float
) -> tuple[float, float]:
    drift, spread, differs = sums
    differs |= (reward != 0) | ((own != 0) & (discount != 1))
    lost = (1 - discount) * own
    size = abs(reward) + discount * spread + abs(lost)
    noise = rounding.of_row(outcome_count, size) if differs else 0.0
    return reward + discount * drift - lost, noise


@inline
def advantage(
    dynamics: Dynamics, pair: int, reward: float, discount: float, own: float, values: Floats
) -> tuple[float, float]:
    """Of a pair with this reward, in a state worth `own`; and a bound on its rounding."""
    sums = 0.0, 0.0, False
    outcomes = outcomes_of(dynamics, pair)
    for k in outcomes:
        sums = _add_outcome(sums, dynamics.probability[k], values[u32(dynamics.target[k])] - own)
    return _finish_advantage(sums, i64(len(outcomes)), reward, discount, own)


@inline
def compute_two_advantages(
    dynamics: Dynamics,
    reward_error: Floats,
    pair: int,
    discount: float,
    own: float,
    values: Floats,
    own_error: float,
    errors: Floats,
) -> tuple[float, float, float]:
    """In one pass: the advantage under `values`, that under `errors` without the reward, and a
    bound on the rounding of both."""
    value_sums = error_sums = 0.0, 0.0, False
    outcomes = outcomes_of(dynamics, pair)
    for k in outcomes:
        target, probability = u32(dynamics.target[k]), dynamics.probability[k]
        value_sums = _add_outcome(value_sums, probability, values[target] - own)
        error_sums = _add_outcome(error_sums, probability, errors[target] - own_error)
    count = i64(len(outcomes))
    gain, noise = _finish_advantage(value_sums, count, dynamics.reward[u32(pair)], discount, own)
    growth, more_noise = _finish_advantage(error_sums, count, 0.0, discount, own_error)
    return (
        gain,
        growth,
        noise + (reward_error[u32(pair)] if len(reward_error) else 0.0) + more_noise,
    )


@inline
def own_advantage(
    dynamics: Dynamics, reward_error: Floats, pair: int, discount: float, own: float, values: Floats
) -> tuple[float, float]:
    """The same with the pair's own reward, and that reward's error."""
    gain, noise = advantage(dynamics, pair, dynamics.reward[u32(pair)], discount, own, values)
    return gain, noise + (reward_error[u32(pair)] if len(reward_error) else 0.0)


@kernel
def _advantages(
    begin: int,
    stop: int,
    dynamics: Dynamics,
    reward_error: Floats,
    discount: float,
    values: Floats,
    state_values: Floats,
    gain: Floats,
    noise: Floats,
) -> None:
    for state in range(begin, stop):
        for pair in range(dynamics.first_pair[state], dynamics.first_pair[state + 1]):
            gain[pair], noise[pair] = own_advantage(
                dynamics, reward_error, pair, discount, state_values[state], values
            )


def advantages(
    problem: Problem, values: Floats, state_values: Floats | None = None
) -> tuple[Floats, Floats]:
    """Each pair's q less its state's `state_values`, by default `values`; and its error bound."""
    d = problem.dynamics
    gain, noise = np.empty((2, len(d.row)))
    given = (
        d,
        problem.reward_error,
        problem.discount,
        values,
        values if state_values is None else state_values,
    )
    over_range(_advantages, d.n_states, d.unshared_size, *given, gain, noise)
    return gain, noise
