"""Backward induction over consecutive steps. The only error is rounding, which is added up."""

from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import Floats, Ints
from bellmark.core.compile import kernel
from bellmark.exact.proof.bellman import Bellman
from bellmark.exact.proof.max_operator import back_up, propagate_errors
from bellmark.exact.proof.pair_values import expected_next
from bellmark.exact.proof.problem import Problem
from bellmark.exact.proof.rounding import UP, of_backup
from bellmark.model.dynamics import Dynamics


class StepRows(NamedTuple):
    """A row for each of some consecutive steps. `values` and `errors` have the next step's too."""

    values: Floats
    errors: Floats | None  # by state, if they are computed
    choices: Ints
    magnitudes: Floats  # the largest absolute value
    rounding_errors: Floats  # a bound on what the step adds to any state's error


@kernel
def _back_up_steps(
    first_step: int,
    d: Dynamics,
    reward_error: Floats,
    discount: float,
    values: Floats,
    errors: Floats | None,
    choices: Ints,
    magnitudes: Floats,
    changes: Floats,
) -> None:
    pair_count = d.first_pair[-1] if len(d.row) > d.first_pair[-1] else 0
    n = choices.shape[1]
    for i in range(len(choices) - 1, -1, -1):
        offset = (first_step + i) * pair_count
        row, reward = d.row[offset:], d.reward[offset:]
        step = Dynamics(d.first_pair, row, reward, d.first_outcome, d.target, d.probability)
        later = values[i + 1]
        low, high, bottom, top, _ = back_up(
            0, n, step, discount, later, later, None, None, 0.0, 0.0, choices[i], values[i]
        )
        magnitudes[i] = max(top, -bottom, 0.0)
        changes[i] = max(high, -low, 0.0) if high < np.inf else np.inf
        if errors is not None:
            next_step, own_error = (later, errors[i + 1]), reward_error[offset:]
            propagate_errors(
                0, n, step, own_error, discount, next_step, values[i], choices[i], errors[i]
            )


def back_up_steps(problem: Problem, first_step: int, rows: StepRows) -> None:
    """Fill `rows` from their last values in one kernel call, under the maximum operator."""
    _back_up_steps(first_step, problem.dynamics, problem.reward_error, problem.discount, *rows)
    sizes = rows.magnitudes + rows.rounding_errors
    rows.rounding_errors[:] = of_backup(problem.widest, sizes) + problem.largest_reward_error


def back_up_step(bellman: Bellman, index: int, rows: StepRows) -> None:
    """Fill row `index` from the next one, with any operator and back end."""
    later, choice, out = rows.values[index + 1], rows.choices[index], rows.values[index]
    if (errors := rows.errors) is None:
        sweep = bellman.once(later, choice, out)
    else:
        sweep = bellman.back_up_with_errors(later, errors[index + 1], choice, out, errors[index])
    is_finite = sweep.span < np.inf
    rows.rounding_errors[index] = sweep.rounding + bellman.reward_error if is_finite else np.inf
    rows.magnitudes[index] = max(sweep.top, -sweep.bottom)


@kernel
def accumulate_rounding(
    rounding_errors: Floats, discount: float, bound: float
) -> tuple[float, float]:
    """From the next step's `bound`: that of the first of these steps, and the largest of any."""
    largest_bound = 0.0
    for step in range(len(rounding_errors) - 1, -1, -1):
        bound = (discount * bound + rounding_errors[step]) * UP
        largest_bound = max(largest_bound, bound) if bound < np.inf else np.inf
    return bound, largest_bound


def add_merging_error(problem: Problem, next_values: Floats, merged_count: int) -> Problem:
    """For a backup of `next_values`, where a probability may be a sum of `merged_count` others."""
    d = problem.dynamics
    error = of_backup(merged_count, expected_next(d, np.abs(next_values)))
    error += problem.reward_error if len(problem.reward_error) else 0.0
    return problem.with_rewards(d.reward, error)
