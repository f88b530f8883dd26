"""Policy improvement by local search, for many actions whose values have one broad peak.

That is usual where an action is a quantity, such as an order or next period's assets. The search
reads a few pairs of each state, so it stands in for full backups until it has converged.
"""

import numpy as np

from bellmark.core.arrays import Floats, Ints
from bellmark.core.compile import i64, kernel, prefetch, u64
from bellmark.core.threads import over_range
from bellmark.exact.proof.bellman import Sweep, summed_up
from bellmark.exact.proof.max_operator import Extremes
from bellmark.exact.proof.pair_values import pair_value, row_values
from bellmark.exact.proof.problem import Problem
from bellmark.exact.solvers import tuning
from bellmark.model.dynamics import Dynamics

_LOOKAHEAD = 4  # states
_SAMPLE_SIZE = 200
_MIN_SAMPLE_STRIDE = 29


@kernel
def _search_neighbours(
    begin: int,
    stop: int,
    stride: int,
    radius: int,
    d: Dynamics,
    discount: float,
    values: Floats,
    by_row: Floats | None,
    margin: float,
    choice: Ints,
    out: Floats,
) -> Extremes:
    """In every `stride`-th state, read on from its pair until `radius` pairs past the best."""
    low = bottom = np.inf
    high = top = -np.inf
    changed = 0
    for index in range(begin, stop):
        soon = i64(choice[min(index + _LOOKAHEAD, stop - 1)])
        for offset in (-12, -4, 4, 12):
            prefetch(d.reward, soon + offset)
            prefetch(d.row, soon + offset)
        state = u64(index * stride)
        held = leader = i64(choice[index])
        if held < 0:
            out[index] = 0.0
            continue
        first, last = i64(d.first_pair[state]), i64(d.first_pair[state + u64(1)])
        best = kept = pair_value(d, held, discount, values, by_row)
        left, right = held, held + 1
        while True:
            if right < min(leader + radius + 1, last):
                pairs = range(right, min(leader + radius + 1, last))
                right = pairs.stop
            elif left > max(leader - radius, first):
                pairs = range(max(leader - radius, first), left)
                left = pairs.start
            else:
                break
            for pair in pairs:
                value = pair_value(d, pair, discount, values, by_row)
                leader = pair if value > best else leader
                best = value if value > best else best
        stays = best < kept + margin
        choice[index] = held if stays else leader
        changed += choice[index] != held
        out[index] = best
        low = min(low, (kept if stays else best) - values[state])
        high = max(high, best - values[state]) if abs(best) < np.inf else np.inf
        bottom, top = min(bottom, best), max(top, best)
    return low, high, bottom, top, changed


def is_worthwhile(problem: Problem) -> bool:
    d = problem.dynamics
    return len(d.row) >= tuning.MIN_SEARCH_ACTIONS * d.n_states and d.size > tuning.MIN_SEARCH_SIZE


def improve_locally(
    problem: Problem, values: Floats, choice: Ints, out: Floats, margin: float
) -> tuple[Sweep, int] | None:
    """Like a backup over the pairs that the search visits, with its work.

    None, with nothing changed, if a sample of states shows that a full backup would gain more.
    """
    d, n = problem.dynamics, problem.n_states
    pair_work = 1 + len(d.target) // (len(d.first_outcome) - 1)
    work = (2 * tuning.SEARCH_RADIUS + 1) * n
    by_row = row_values(d, values) if len(d.first_outcome) < work else None
    work = work * pair_work if by_row is None else work + len(d.target)
    inputs = d, problem.discount, values, by_row
    stride = max(n // _SAMPLE_SIZE, _MIN_SAMPLE_STRIDE) | 1
    count = len(choice[::stride])
    held, local, full = sampled = np.empty((3, count))
    for radius, row in zip((0, tuning.SEARCH_RADIUS, len(d.row)), sampled, strict=True):
        _search_neighbours(0, count, stride, radius, *inputs, 0.0, choice[::stride].copy(), row)
    if (local - held + margin).sum() < tuning.MIN_SEARCH_GAIN * (full - held).sum():
        return None
    pieces = over_range(
        _search_neighbours, n, work, 1, tuning.SEARCH_RADIUS, *inputs, margin, choice, out
    )
    return summed_up(pieces, problem.widest, problem.ends, 0.0), work
