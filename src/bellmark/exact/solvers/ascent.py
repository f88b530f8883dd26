"""An upper bound for a plateau, where many free actions tie and episodes may be endlessly long.

No margin can be paid on every step there. But an action that pays nothing is worth no more than its
best successor, and that needs no allowance for rounding.
"""

from weakref import WeakSet

import numpy as np

from bellmark.core.arrays import Floats
from bellmark.core.compile import kernel, u32, u64
from bellmark.core.threads import interruptibly
from bellmark.exact.proof.advantage import own_advantage
from bellmark.exact.proof.problem import Problem
from bellmark.exact.solvers import tuning
from bellmark.linalg.work_counter import WorkCounter
from bellmark.model.dynamics import Dynamics, outcomes_of
from bellmark.model.graph import Graph


@kernel
def _raise(
    dynamics: Dynamics, reward_error: Floats, step: Floats, backward: bool, ceiling: Floats
) -> int:
    """One in-place sweep, which lifts each state a `step` past what it needs. Counts the lifts."""
    raised = 0
    for turn in range(len(step)):
        state = u64(len(step) - 1 - turn if backward else turn)
        for pair in range(dynamics.first_pair[state], dynamics.first_pair[state + u64(1)]):
            own = ceiling[state]
            gain, noise = own_advantage(dynamics, reward_error, pair, 1.0, own, ceiling)
            if noise and gain + noise >= 0:
                highest = -np.inf
                moving = 0.0
                for k in outcomes_of(dynamics, pair):
                    highest = max(highest, ceiling[u32(dynamics.target[k])])
                    moving += dynamics.probability[k] if u64(dynamics.target[k]) != state else 0.0
                needed = own + (gain + 2 * noise) / moving + step[state] + 4e-16 * abs(own)
                is_capped = dynamics.reward[pair] <= 0 and highest > own
                ceiling[state] = min(needed, highest) if is_capped else needed
                raised += 1
    return raised


_slow_graphs: WeakSet[Graph] = WeakSet()  # on which an ascent has used up its sweeps


def ceiling_above(problem: Problem, start: Floats, step: Floats, most: float) -> Floats:
    """Raise `start` until no backup raises it further, or it has risen by more than `most`."""
    ceiling = start.copy()
    graph = problem.graph
    given = problem.dynamics, problem.reward_error, step
    sweep_limit = int(tuning.ASCENT_SWEEPS * (10 + graph.n**0.5))
    counter = WorkCounter()
    for sweep in range(tuning.ASCENT_SWEEPS if graph in _slow_graphs else sweep_limit):
        counter.charge(graph.work)
        if not interruptibly(_raise, graph.work, *given, sweep % 2 == 0, ceiling):
            return ceiling
        if sweep % 16 == 15 and not (ceiling - start).max() <= most:
            return ceiling
    _slow_graphs.add(graph)
    return ceiling
