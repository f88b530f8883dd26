"""A policy's equations, (I - discount * P) x = b, in a form cheap to sweep and to update."""

from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import Floats, Ints
from bellmark.core.compile import i64, kernel, prefetch, u32, u64
from bellmark.core.sparse import Sparse, row_times
from bellmark.core.threads import interruptibly, over_range
from bellmark.model.dynamics import Dynamics, outcomes_of

_LOOKAHEAD = 12
_BRANCH_MISS_COST = 5.5  # in entries
_SHORT_ROW = 12  # longer rows are not searched for a step back


class Outflows(NamedTuple):
    """What leaves each state. Self-loops, endings and spare room are zeros on the diagonal."""

    onward: Sparse  # discounted chances of the other states
    leak: Floats  # what the discount and the end take
    leaving: Floats  # the sum of those: the diagonal, found without subtracting


@kernel
def _make_room(dynamics: Dynamics, choice: Ints, least: int, first: Ints) -> int:
    size = 0
    for state in range(len(choice)):
        length = len(outcomes_of(dynamics, choice[state])) if choice[state] >= 0 else 0
        size += max(i64(length), least)
        first[state + 1] = size
    return size


@kernel
def write_rows(
    begin: int,
    stop: int,
    dynamics: Dynamics,
    discount: float,
    choice: Ints,
    held: Ints,
    flows: Outflows,
    reward: Floats,
) -> int:
    """Write the rows whose choice is not yet `held`. Returns a count, or -1 if one does not fit."""
    first, column, value = flows.onward
    n = len(choice)
    written = 0
    for state in range(u64(begin), u64(stop)):
        soon = u64(min(i64(state) + _LOOKAHEAD, stop - 1))
        if choice[soon] != held[soon] and choice[soon] >= 0:
            row = dynamics.row[u32(choice[soon])]
            for edge in (i64(dynamics.first_outcome[row]), dynamics.first_outcome[row + 1] - 1):
                prefetch(dynamics.target, edge)
                prefetch(dynamics.probability, edge)
        pair = choice[state]
        if pair == held[state]:
            continue
        at, end = u64(first[state]), u64(first[state + u64(1)])
        leak = 1.0
        moving = 0.0
        reward[state] = 0.0
        if pair >= 0:
            if u64(len(outcomes_of(dynamics, pair))) > end - at:
                return -1
            leak = 1 - discount
            reward[state] = dynamics.reward[u32(pair)]
            for k in outcomes_of(dynamics, pair):
                target = i64(dynamics.target[k])
                weight = discount * dynamics.probability[k]
                leak += weight if target == n else 0.0
                target = i64(state) if target == n else target
                weight = 0.0 if target == i64(state) else weight
                column[at] = target
                value[at] = weight
                moving += weight
                at += u64(1)
        while at < end:
            column[at] = state
            value[at] = 0.0
            at += u64(1)
        flows.leak[state] = leak
        flows.leaving[state] = leak + moving
        held[state] = pair
        written += 1
    return written


@kernel
def _multiply(begin: int, stop: int, flows: Outflows, x: Floats, out: Floats) -> None:
    for i in range(u64(begin), u64(stop)):
        out[i] = flows.leaving[i] * x[i] - row_times(flows.onward, i, x)


def multiply(flows: Outflows, x: Floats, out: Floats) -> None:
    """(I - discount * P) x."""
    over_range(_multiply, len(out), len(out) + int(flows.onward.first[-1]), flows, x, out)


@kernel
def _find_pivots(flows: Outflows, inverse: Floats) -> None:
    """Take from each diagonal what comes straight back from an earlier state."""
    first, column, value = flows.onward
    for i in range(u64(len(inverse))):
        returning = 0.0
        begin = u64(first[i])
        stop = u64(first[i + u64(1)])
        if stop - begin <= u64(_SHORT_ROW):
            for k in range(begin, stop):
                j = u64(u32(column[k]))
                if j < i and first[j + u64(1)] - first[j] <= _SHORT_ROW:
                    back = 0.0
                    for m in range(u64(first[j]), u64(first[j + u64(1)])):
                        back += value[m] if u64(u32(column[m])) == i else 0.0
                    returning += value[k] * back * inverse[j]
        inverse[i] = 1 / (flows.leaving[i] - returning)


@kernel
def _there_and_back(
    begin: int, stop: int, onward: Sparse, inverse: Floats, b: Floats, apart: Floats, out: Floats
) -> None:
    """Each block of states has a row of `apart` to itself, which stays 0 outside that block."""
    n = len(b)
    for block in range(begin, stop):
        low, high = n * block // len(apart), n * (block + 1) // len(apart)
        x = apart[block]
        for i in range(u64(low), u64(high)):
            x[i] = 0.0
        for i in range(u64(low), u64(high)):
            x[i] = (b[i] + row_times(onward, i, x)) * inverse[i]
        for step in range(high - low):
            i = u64(high - 1 - step)
            out[i] = x[i] = (b[i] + row_times(onward, i, x)) * inverse[i]


def compute_pivots(flows: Outflows) -> Floats:
    """The inverse pivots of a diagonal incomplete LU."""
    inverse = np.empty(len(flows.leak))
    interruptibly(_find_pivots, int(flows.onward.first[-1]), flows, inverse)
    return inverse


def apply_gauss_seidel(
    flows: Outflows, pivots: Floats, apart: Floats, b: Floats, x: Floats
) -> None:
    """Symmetric Gauss-Seidel with these pivots, in a block of states for each row of `apart`."""
    work = len(b) + int(flows.onward.first[-1])
    over_range(_there_and_back, len(apart), work, flows.onward, pivots, b, apart, x)


def _is_padding_faster(dynamics: Dynamics, width: int) -> bool:
    """Whether to give every row this width. A row of unexpected length costs a missed branch."""
    mean_length = len(dynamics.target) / (len(dynamics.first_outcome) - 1)
    if not 1.5 * mean_length < width <= mean_length + _BRANCH_MISS_COST:
        return width <= 1.5 * mean_length
    middle = dynamics.n_states // 2
    rows = dynamics.row.take(dynamics.first_pair[middle : middle + 300], mode="clip")
    lengths = dynamics.first_outcome[rows + 1] - dynamics.first_outcome[rows]
    miss_rate = np.count_nonzero(np.diff(lengths)) / len(lengths)
    return bool(width <= mean_length + _BRANCH_MISS_COST * miss_rate)


class System:
    """Each state has its own room, so a change of policy rewrites only the states that changed."""

    def __init__(self, dynamics: Dynamics, discount: float, widest: int = 0) -> None:
        self.dynamics = dynamics
        self.discount = discount
        n = dynamics.n_states
        self._least_room = widest if widest and _is_padding_faster(dynamics, widest) else 0
        self.reward, self._held = np.empty(n), np.empty(n, np.int32)
        nothing = Sparse(np.zeros(n + 1, np.int32), np.empty(0, np.int32), np.empty(0))
        self.flows = Outflows(nothing, np.empty(n), np.empty(n))
        self.size = 0
        self.written_count = 0  # of rows, in all

    def replace_rewards(self, dynamics: Dynamics) -> None:
        """`dynamics` has the same transitions."""
        self.dynamics = dynamics
        if self.size:
            self.reward = np.where(self._held >= 0, dynamics.reward[self._held], 0.0)

    def follow(self, choice: Ints) -> None:
        """Take one pair in each state."""
        given = (self.dynamics, self.discount, choice, self._held)
        n = len(choice)
        if self.size:
            written = over_range(write_rows, n, self.size, *given, self.flows, self.reward)
            if min(written) >= 0:
                self.written_count += sum(written)
                return
        first, column, value = self.flows.onward
        entries = _make_room(self.dynamics, choice, self._least_room, first)
        if entries > len(column):
            room = entries + entries // 4 * (not self._least_room)
            column = np.zeros(room, np.int32)
            value = np.empty(room)
        self.flows = self.flows._replace(onward=Sparse(first, column, value))
        self.size = n + entries
        self._held[:] = -2
        over_range(write_rows, n, self.size, *given, self.flows, self.reward)
        self.written_count += n

    @property
    def row_width(self) -> int:
        """The length of every row, or 0 if that varies."""
        return self._least_room if self.size == len(self.reward) * (1 + self._least_room) else 0
