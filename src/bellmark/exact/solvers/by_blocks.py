"""Policy iteration for a model that is not stored, where a full backup costs a hundred sweeps."""

import math
from dataclasses import replace

import numpy as np

from bellmark.core import progress
from bellmark.core.arrays import Floats
from bellmark.exact.checkpoint import Checkpoint
from bellmark.exact.implicit_backend import BlockBellman
from bellmark.exact.proof.advantage import advantages
from bellmark.exact.proof.bellman import Bellman, Sweep
from bellmark.exact.proof.problem import Problem
from bellmark.exact.solvers import tuning
from bellmark.exact.solvers.auto import automatic
from bellmark.exact.solvers.base import Iterate, Search


class _Chain:
    """One policy's rows: held if they fit, and otherwise made again for each sweep."""

    def __init__(self, blocks: BlockBellman) -> None:
        room = blocks.room()
        self._task = blocks.task
        self._bellman = Bellman(blocks.held()) if room > 1 else blocks
        self._can_solve = room > tuning.ROOM_TO_SOLVE

    def evaluate(self, values: Floats, aim: float) -> Floats:
        bellman = self._bellman
        out = np.zeros(len(values))
        choice = np.full(len(values) - 1, -1, np.int32)
        spans: list[float] = []
        while True:
            sweep = bellman.once(values, choice, out)
            values, out = _stepped(bellman, values, out), values
            spans.append(sweep.span)
            if not max(aim, sweep.rounding / 8) < sweep.span < math.inf:
                break
            if len(spans) >= tuning.MOST_CHAIN_SWEEPS:
                break
            progress.report(self._task, 1.0)
            if self._can_solve and _is_slow(spans, aim):
                values = _solved(bellman.problem, values, aim)
                sweep = bellman.once(values, choice, out)
                values = _stepped(bellman, values, out)
                break
        discount = bellman.discount
        if discount < 1 and not bellman.problem.ends and sweep.span < math.inf:
            # The span ignores a constant error, which matters if another action terminates.
            values[:-1] += discount / (1 - discount) * (sweep.low + sweep.high) / 2
        return values


def _stepped(bellman: Bellman, values: Floats, backed_up: Floats) -> Floats:
    """With no discount, part of a step damps any period, and only differences matter."""
    if bellman.discount == 1:
        backed_up += tuning.DAMPING * (values - backed_up)
        backed_up[:-1] -= backed_up[0]
    return backed_up


def _is_slow(spans: list[float], aim: float) -> bool:
    if len(spans) <= tuning.TRIAL_SWEEPS:
        return False
    rate = math.log(spans[-1] / spans[-1 - tuning.TRIAL_SWEEPS]) / tuning.TRIAL_SWEEPS
    return rate * (tuning.SWEEPS_PER_CHAIN_SOLVE - len(spans)) > math.log(aim / spans[-1])


def _solved(chain: Problem, values: Floats, aim: float) -> Floats:
    """By the methods for stored models. With no discount, a slight leak stands in for one."""
    residual = advantages(chain, values)[0]
    if not chain.ends:
        residual -= np.median(residual)
    discount = chain.discount if chain.discount < 1 else 1 - tuning.CHAIN_LEAK
    step = Iterate(replace(chain.with_rewards(residual), discount=discount))
    automatic(step, Search(aim))
    if not chain.ends:
        step.values[:-1] -= step.values[0]
    return values + step.values


def _aim(sweep: Sweep, goal: float) -> float:
    """The nearer the policy is to the best, the more exactly it is worth evaluating."""
    share = sweep.span / max(sweep.top - sweep.bottom, sweep.span)
    return max(sweep.span * min(share * share, tuning.CHAIN_FORCING), goal / 4)


def by_blocks(
    iterate: Iterate,
    search: Search,
    checkpoint: Checkpoint,
    is_plain: bool,
    pass_limit: float = math.inf,
) -> None:
    """A round depends on nothing but the values, so they are all that a checkpoint needs."""
    bellman = iterate.bellman
    assert isinstance(bellman, BlockBellman)
    search.trace.used(f"{'value' if is_plain else 'policy'} iteration by blocks")
    chain = None
    followed = np.zeros(0, np.int32)
    least = math.inf
    stalls = pass_count = 0
    while not search.is_over(iterate):
        sweep = search.sweep
        unit = 2 * abs(bellman.scale) * (1 - bellman.discount or 1)
        bellman.task = (
            f"Solving: bound {sweep.span / unit:.1e}, aiming for {search.goal / unit:.1e}"
        )
        is_settled = np.array_equal(followed, iterate.choice)
        stalls = 0 if sweep.span < (1 - 1e-6) * least else stalls + 1
        least = min(least, sweep.span)
        is_stuck = is_settled and not is_plain and stalls > tuning.SETTLED_STALLS
        pass_count += 1
        is_stuck |= pass_count > pass_limit
        if is_stuck or (stalls > tuning.MOST_STALLS and (bellman.discount == 1 or not is_plain)):
            search.gave_up = True
            return
        _stepped(bellman, iterate.values, iterate.backed_up)
        iterate.advance()
        if not is_plain:
            if not is_settled or chain is None:
                chain = None  # so that two are never held
                chain = _Chain(
                    bellman.following(iterate.choice) if bellman.has_choices else bellman
                )
            aim = _aim(sweep, search.goal) if bellman.has_choices else search.goal / 4
            iterate.values = chain.evaluate(iterate.values, aim)
        followed = iterate.choice.copy()
        checkpoint.save({"values": iterate.values})
