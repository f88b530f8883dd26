"""Rules that move a value a step toward a target. The last entry of `value` is the end, worth 0."""

from typing import NamedTuple

from bellmark.core.arrays import Flags, Floats, Ints
from bellmark.core.compile import as_number, i64, inline, kernel, u32, u64
from bellmark.experience.steps import ENDED
from bellmark.learning.schedules import Schedule, rate

ACCUMULATING, REPLACING, TRUE_ONLINE = range(3)
_FADED = 1e-12


class Memory(NamedTuple):
    value: Floats
    visits: Floats
    starts: Floats
    clock: Floats  # steps so far, and endings so far with each discounted step as part of one
    pending: Floats  # offline: the errors held back, and how many visits they came from
    held: Floats
    trace: Floats
    active: Ints  # the cells with a trace, and those with errors held back
    waiting: Ints


@inline
def _hold(memory: Memory, waiting: int, cell: int, error: float, visits: float) -> int:
    if memory.held[cell] == 0:
        memory.waiting[waiting] = cell
        waiting += 1
    memory.pending[cell] += error
    memory.held[cell] += visits
    return waiting


@inline
def _release(memory: Memory, waiting: int, plan: Schedule, steps: float, endings: float) -> None:
    for i in range(waiting):
        cell = memory.waiting[i]
        size = rate(plan, memory.visits[cell], steps, endings)
        if plan.scale == 0:  # many visits at a large step would overshoot
            size = min(size, 1 / memory.held[cell])
        memory.value[cell] += size * memory.pending[cell]
        memory.pending[cell] = memory.held[cell] = 0.0


@kernel
def follow_returns(
    cell: Ints,
    last: Flags,
    following: Ints,
    returns: Floats,
    mass: Floats,
    discount: float,
    plan: Schedule,
    memory: Memory,
) -> None:
    """Monte Carlo with a step size: v(s) += step * (G - v(s)). No `following` means no cuts."""
    value = memory.value
    is_head = 1.0
    cut_value = 0.0
    stop = 0
    for t in range(u64(len(cell))):
        c = u32(cell[t])
        target = returns[t]
        if len(following):
            if is_head:
                stop = i64(t)
                while not last[stop]:
                    stop += 1
                cut_value = value[following[stop]]
            if cut_value:
                target += discount ** (stop + 1 - i64(t)) * cut_value
        memory.starts[c] += is_head
        is_head = as_number(last, t)
        if len(mass) == 0 or mass[t]:
            memory.visits[c] += 1
            value[c] += rate(plan, memory.visits[c], 1.0, 1.0) * (target - value[c])


@kernel
def look_ahead(
    cell: Ints,
    reward: Floats,
    following: Ints,
    last: Flags,
    discount: float,
    n: int,
    offline: bool,
    plan: Schedule,
    memory: Memory,
) -> None:
    """n-step TD: v(s) += step * (r_1 + ... + discount^n v(s_n) - v(s))."""
    value = memory.value
    steps = memory.clock[0]
    endings = memory.clock[1]
    is_head = 1.0
    waiting = 0
    for t in range(u64(len(cell))):
        c = u32(cell[t])
        k = t
        target = reward[t]
        weight = discount
        if n > 1:
            while not last[k] and k - t < u64(n - 1):
                k += u64(1)
                target += weight * reward[k]
                weight = weight * discount
        error = target + weight * value[following[k]] - value[c]
        steps += 1
        endings += n * (1 - discount * (following[t] != ENDED))
        memory.visits[c] += 1
        memory.starts[c] += is_head
        is_head = as_number(last, t)
        if not offline:
            value[c] += rate(plan, memory.visits[c], steps, endings) * error
        else:
            waiting = _hold(memory, waiting, c, error, 1.0)
            if last[t]:
                _release(memory, waiting, plan, steps, endings)
                waiting = 0
    memory.clock[0] = steps
    memory.clock[1] = endings


@kernel
def with_traces(
    cell: Ints,
    reward: Floats,
    following: Ints,
    last: Flags,
    discount: float,
    lam: float,
    kind: int,
    offline: bool,
    plan: Schedule,
    memory: Memory,
) -> None:
    """TD(lambda). An online trace carries the step size of the visit that laid it."""
    value = memory.value
    trace = memory.trace
    steps = memory.clock[0]
    endings = memory.clock[1]
    active = 0
    waiting = 0
    is_head = True
    before = 0.0
    for t in range(len(cell)):
        c = cell[t]
        here = value[cell[t]]
        ahead = value[following[t]]
        steps += 1
        endings += (1 - discount * (following[t] != ENDED)) / max(1 - lam, 1e-9)
        memory.visits[c] += 1
        memory.starts[c] += is_head
        size = 1.0 if offline else rate(plan, memory.visits[c], steps, endings)
        error = reward[t] + discount * ahead - here
        if trace[c] == 0:
            memory.active[active] = c
            active += 1
        if offline:
            waiting = _hold(memory, waiting, c, 0.0, 1.0)
        if kind == TRUE_ONLINE:
            trace[c] += size * (1 - trace[c])
            drift = 0.0 if is_head else here - before
            error += drift
            before = ahead
            value[c] -= size * drift
        elif kind == REPLACING:
            trace[c] = size
        else:
            trace[c] = (
                min(trace[c] + size, 1.0) if plan.scale == 0 and not offline else trace[c] + size
            )
        kept = 0
        changing = memory.pending if offline else value
        for i in range(active):
            other = memory.active[i]
            changing[other] += trace[other] * error
            trace[other] *= discount * lam
            if last[t] or trace[other] <= _FADED * size:
                trace[other] = 0.0
            else:
                memory.active[kept] = other
                kept += 1
        active = kept
        is_head = last[t]
        if offline and last[t]:
            _release(memory, waiting, plan, steps, endings)
            waiting = 0
    memory.clock[0] = steps
    memory.clock[1] = endings
