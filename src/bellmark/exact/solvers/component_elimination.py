"""Policy iteration with exact sparse elimination, for one component that sweeps are slow on."""

from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import Flags, Floats, Ints
from bellmark.core.compile import kernel, u64
from bellmark.core.sparse import Sparse, empty_sparse
from bellmark.exact.proof.rounding import TINY
from bellmark.exact.solvers.gauss_seidel import update_state
from bellmark.exact.solvers.topological_kernels import (
    Component,
    Whole,
    copy_block,
    keep_errors,
    keep_values,
    price_errors,
)
from bellmark.exact.solvers.tuning import (
    COMPONENT_FILL,
    COMPONENT_POLICIES,
    COMPONENT_RELAXATIONS,
    COMPONENT_WORK,
    PADDING_FRACTION,
)
from bellmark.linalg.ilu_kernels import arrange, factorise, precondition
from bellmark.linalg.system import Outflows, write_rows
from bellmark.model.dynamics import outcomes_of
from bellmark.model.graph_kernels import strong_components

_TIE_MARGIN = 1e-14  # relative: a smaller gain is rounding
# The rows of a workspace's `integers` and `numbers` that outlast a factorisation.
_EDGES, _ORDER, _RANK, _PIVOTS = 4, 5, 6, 3


class Workspace(NamedTuple):
    """A policy's chain in the block's order, in the order of its components, and its factors."""

    flows: Outflows
    ordered_flows: Outflows
    lower: Sparse
    upper: Sparse
    is_chosen: Flags  # by pair
    numbers: Floats  # by state, like `integers`
    integers: Ints
    path: Ints


def allocate_workspace(state_count: int, pair_count: int, outcome_count: int) -> Workspace:
    """Memory that is never written costs nothing."""
    capacity = min(COMPONENT_FILL * outcome_count + 1024, 2**31 - 1)
    flows, ordered_flows = (
        Outflows(empty_sparse(state_count, outcome_count + 1), *np.empty((2, state_count)))
        for _ in range(2)
    )
    return Workspace(
        flows,
        ordered_flows,
        empty_sparse(state_count, capacity),
        empty_sparse(state_count, capacity),
        np.empty(pair_count, bool),
        np.empty((4, state_count)),
        np.empty((7, state_count + 1), np.int32),
        np.empty((state_count, 4), np.int32),
    )


@kernel
def _factorise_policy(
    block: Component, size: int, discount: float, space: Workspace
) -> tuple[int, int]:
    """Returns the number of the chain's components, and the work.

    The work is -1 if the policy never leaves the block or too much fills in.
    """
    d, choice, integers = block.dynamics, block.choice[:size], space.integers
    flows, first = space.flows, space.flows.onward.first
    component, hint, cursor = integers[2, : size + 1], integers[3, :size], integers[1]
    for pair in range(d.first_pair[size]):
        space.is_chosen[pair] = False
    for state in range(size):
        first[state + 1] = first[state] + len(outcomes_of(d, choice[state]))
        space.is_chosen[choice[state]] = True
        integers[0, state] = cursor[state] = -1
    write_rows(0, size, d, discount, choice, cursor, flows, space.numbers[0])
    edges = integers[_EDGES]
    edges[0] = 0
    count = strong_components(
        d, space.is_chosen, False, size, (0, size), 0, component, hint, edges, space.path
    )
    for index in range(count):
        cursor[index] = edges[index]
    onward, leak, leaving = space.ordered_flows
    ordered = Outflows(onward, leak[:size], leaving[:size])
    arrange(flows, hint, component, cursor, integers[_ORDER, :size], integers[_RANK], ordered)
    work_limit = COMPONENT_WORK * (size + first[size]) + 30_000
    factors = space.lower, space.upper, space.numbers[_PIVOTS], space.numbers, integers
    _, row_count, work = factorise(
        ordered, edges[: count + 1], 0, 0, 0.0, 0.0, work_limit, *factors
    )
    return count, work if row_count == size else -1


@kernel
def _iterate_policies(
    block: Component, size: int, discount: float, component_count: int, space: Workspace
) -> tuple[int, int]:
    """Howard's policy iteration, with in-place improvement.

    Takes and returns the number of components of the factors in `space`, or 0 if there are none.
    Also returns the work, or -1.
    """
    d, values, choice = block.dynamics, block.values, block.choice
    order, x = space.integers[_ORDER], space.numbers[0]
    total_work = 0
    for _ in range(COMPONENT_POLICIES):
        if not component_count:
            component_count, work = _factorise_policy(block, size, discount, space)
            if work < 0:
                break
            total_work += 4 * work
        for index in range(size):
            x[index] = d.reward[choice[order[index]]]
        edges = space.integers[_EDGES, : component_count + 1]
        precondition(edges, space.lower, space.upper, space.numbers[_PIVOTS], x, x)
        for index in range(size):
            values[order[index]] = x[index]
        change_count = 0
        for _ in range(COMPONENT_RELAXATIONS):
            total_work += d.first_pair[size] + d.first_outcome[d.first_pair[size]]
            for state in range(u64(size)):
                pair, value = choice[state], values[state]
                margin = 2 * block.allowed[state] + _TIE_MARGIN * abs(value) + TINY
                update_state(d, discount, block.repeats, margin, values, choice, state)
                change_count += choice[state] != pair
                values[state] = values[state] if change_count else value
            if not change_count:
                return component_count, total_work
        component_count = 0
    return 0, -1


@kernel
def eliminate_block(
    whole: Whole, begin: int, stop: int, share: float, block: Component, space: Workspace
) -> int:
    """Finish a component from the choices that its sweeps reached. Returns the work, or -1."""
    size = stop - begin
    for state in range(size):
        space.integers[0, state] = block.choice[state] - block.dynamics.first_pair[state]
    if not copy_block(whole, begin, stop, block):  # its rewards may be those of the errors
        return -1
    for state in range(size):
        pair = block.choice[state] + space.integers[0, state]
        if block.choice[state] <= pair < block.dynamics.first_pair[state + 1]:
            block.choice[state] = pair
    component_count, work = _iterate_policies(block, size, whole.discount, 0, space)
    if work < 0:
        return -1
    keep_values(whole, begin, stop, block)
    if len(whole.error):
        price_errors(whole, size, share * PADDING_FRACTION, block)
        _, more_work = _iterate_policies(block, size, whole.discount, component_count, space)
        if more_work < 0:
            return -1
        keep_errors(whole, begin, stop, block)
        work += more_work
    return work
