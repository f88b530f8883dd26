"""Kernels that finish one strongly connected component at a time."""

import math
from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import ROUNDOFF, Floats, Ints
from bellmark.core.compile import i64, inline, kernel, prefetch, u32, u64
from bellmark.exact.proof.advantage import advantage, own_advantage
from bellmark.exact.proof.rounding import TINY, of_row
from bellmark.exact.solvers.gauss_seidel import update_state
from bellmark.exact.solvers.tuning import (
    ACTIVE_FRACTION,
    COMPONENT_ACCURACIES,
    COMPONENT_SWEEPS,
    COMPONENT_TRIAL,
    FEWEST_FROM_BELOW,
    MAIN_COMPONENT_SWEEPS,
    MAX_BACK_EDGES,
    PADDING_FRACTION,
)
from bellmark.model.dynamics import Dynamics, outcomes_of

_SPARE = 1 + 1e-9  # leaves room for the checker's rounding of the errors themselves


class Whole(NamedTuple):
    """A problem, its states in topological order, and what is known of them."""

    dynamics: Dynamics
    reward_error: Floats
    discount: float
    must_end: bool
    max_row_length: int
    order: Ints
    place: Ints  # one more than the index in `order`, for each state of a block; otherwise 0
    values: Floats
    choice: Ints
    error: Floats  # empty if no witness is wanted


class Component(NamedTuple):
    """Room for a run of states as a problem of their own, in which every way out is the end."""

    dynamics: Dynamics
    repeats: Floats
    exit_error: Floats  # by pair, the error that its outcomes outside the block bring in
    values: Floats
    choice: Ints
    allowed: Floats  # each state's residual
    change: Floats
    active: Ints  # the states whose values still change


@inline
def _elsewhere(d: Dynamics, pair: int, state: int, values: Floats) -> tuple[float, float]:
    """The sum of p(s') v(s') over the other states, and their chance."""
    ahead = moving = 0.0
    for k in outcomes_of(d, pair):
        chance = d.probability[k] if d.target[k] != state else 0.0
        ahead += chance * values[u32(d.target[k])]
        moving += chance
    return ahead, moving


@inline
def _settle_state(whole: Whole, state: int, is_precise: bool) -> bool:
    """A state that leads only to itself and to finished ones. False if its value is infinite.

    Its error is estimated in the same pass, with a rounding error that is relative to the values.
    If `is_precise`, a second pass makes that relative to their differences, as the checker's is.
    """
    d = whole.dynamics
    discount = whole.discount
    has_witness = len(whole.error) > 0
    first, last = d.first_pair[u32(state)], d.first_pair[u32(state + 1)]
    best = highest = 0.0 if first == last else -np.inf
    leader = -1
    leader_error = 0.0
    for pair in range(first, last):
        ahead = moving = size = carried = 0.0
        outcomes = outcomes_of(d, pair)
        for k in outcomes:
            target = u32(d.target[k])
            probability = d.probability[k] if d.target[k] != state else 0.0
            ahead += probability * whole.values[target]
            size += probability * abs(whole.values[target])
            carried += probability * whole.error[target] if has_witness else 0.0
            moving += probability
        reward = d.reward[u32(pair)]
        leaving = 1 - discount + discount * moving
        value = reward + discount * ahead
        size += abs(reward)
        error = (8 * i64(len(outcomes)) + 40) * ROUNDOFF * size + _SPARE * discount * carried
        error += 2 * whole.reward_error[u32(pair)] if len(whole.reward_error) else 0.0
        error += 4 * TINY if error or size else 0.0
        if leaving == 0 and (whole.must_end or reward == 0):
            value = -np.inf if whole.must_end else 0.0
        elif leaving != 1:
            value, error = value / leaving, error / leaving if leaving else 0.0
        leader, leader_error = (pair, error) if value > best else (leader, leader_error)
        best = max(best, value)
        highest = max(highest, value + error)
    if not abs(best) < np.inf:
        return False
    whole.values[u32(state)] = best
    whole.choice[u32(state)] = leader
    if has_witness:
        error = max(leader_error, highest - best)
        error += 40 * ROUNDOFF * abs(best) if last - first > 1 else 0.0
        whole.error[u32(state)] = _bound_state_error(whole, state) if is_precise else error
    return True


@kernel
def _bound_state_error(whole: Whole, state: int) -> float:
    d, discount, value = whole.dynamics, whole.discount, whole.values[u32(state)]
    error = 0.0
    for pair in range(d.first_pair[u32(state)], d.first_pair[u32(state + 1)]):
        gain, noise = own_advantage(d, whole.reward_error, pair, discount, value, whole.values)
        ahead, moving = _elsewhere(d, pair, state, whole.error)
        leaving = 1 - discount + discount * moving
        if leaving and (noise or ahead):
            gain = abs(gain) if pair == whole.choice[u32(state)] else gain
            needed = gain + 2 * noise + _SPARE * discount * ahead + 2 * TINY
            error = max(error, _SPARE * needed / leaving)
    return error


@inline
def _is_unrewarded(whole: Whole, begin: int, stop: int) -> bool:
    """Whether these states have no reward and lead only to zeros, so that they keep their own."""
    d = whole.dynamics
    for i in range(begin, stop):
        state = u32(whole.order[u64(i)])
        for pair in range(d.first_pair[state], d.first_pair[state + 1]):
            size = abs(d.reward[u32(pair)])
            size += whole.reward_error[u32(pair)] if len(whole.reward_error) else 0.0
            for k in outcomes_of(d, pair):
                size += abs(whole.values[u32(d.target[k])])
                size += whole.error[u32(d.target[k])] if len(whole.error) else 0.0
            if size != 0:
                return False
    return not whole.must_end


@kernel
def copy_block(whole: Whole, begin: int, stop: int, block: Component) -> bool:
    """What the finished states are worth becomes part of the rewards. False if there is no room."""
    d, own = whole.dynamics, block.dynamics
    size = stop - begin
    has_witness = len(whole.error) > 0
    pairs = at = 0
    for i in range(size):
        whole.place[u32(whole.order[begin + i])] = begin + i + 1
    for i in range(size):
        _fetch_ahead(whole, begin + i)
        state = u32(whole.order[begin + i])
        block.values[i] = whole.values[state]
        block.allowed[i] = 0.0
        block.choice[i] = -1 if whole.choice[state] < 0 else pairs
        for pair in range(d.first_pair[state], d.first_pair[state + 1]):
            if at + i64(len(outcomes_of(d, pair))) > len(own.target):
                return False
            ahead = away = moving = exit_size = carried = 0.0
            for k in outcomes_of(d, pair):
                target = u32(d.target[k])
                inside = whole.place[target] - 1 - begin
                moving += d.probability[k] if inside != i else 0.0
                if inside >= 0:
                    own.target[u64(at)] = inside
                    own.probability[u64(at)] = d.probability[k]
                    at += 1
                else:
                    ahead += d.probability[k] * whole.values[target]
                    away += d.probability[k]
                    exit_size += d.probability[k] * abs(whole.values[target])
                    carried += d.probability[k] * whole.error[target] if has_witness else 0.0
            if away:
                own.target[u64(at)] = size
                own.probability[u64(at)] = away
                at += 1
            leaving = 1 - whole.discount + whole.discount * moving
            block.repeats[pairs] = 1 / leaving if leaving > 0 else np.nan
            own.reward[pairs] = d.reward[pair] + whole.discount * ahead
            if has_witness:
                exit_size += abs(d.reward[pair])
                error = 3 * of_row(whole.max_row_length, exit_size) if exit_size or carried else 0.0
                error += 2 * whole.reward_error[pair] if len(whole.reward_error) else 0.0
                block.exit_error[pairs] = error + _SPARE * whole.discount * carried
            own.row[pairs] = pairs
            pairs += 1
            own.first_outcome[pairs] = at
        own.first_pair[i + 1] = pairs
    block.values[size] = 0.0
    return True


@kernel
def keep_values(whole: Whole, begin: int, stop: int, block: Component) -> None:
    for i in range(stop - begin):
        state = u32(whole.order[begin + i])
        shift = whole.dynamics.first_pair[state] - block.dynamics.first_pair[i]
        whole.values[state] = block.values[i]
        whole.choice[state] = block.choice[i] + shift if block.choice[i] >= 0 else -1


@kernel
def price_errors(whole: Whole, size: int, min_share: float, block: Component) -> None:
    """Make the block's rewards those of its errors: each step's residual, and a little more."""
    d, values = block.dynamics, block.values
    share = max(min_share, 4 * ROUNDOFF)
    for state in range(u64(size)):
        value = values[state]
        scale = abs(value)
        residual = 0.0
        for pair in range(d.first_pair[state], d.first_pair[state + u64(1)]):
            reward = d.reward[u32(pair)]
            gain, noise = advantage(d, pair, reward, whole.discount, value, values)
            noise *= (whole.max_row_length + 4) / (i64(len(outcomes_of(d, pair))) + 3)
            if pair == block.choice[state]:
                gain = abs(gain)
                scale = max(scale, abs(reward))
            d.reward[u32(pair)] = gain + 3 * noise + block.exit_error[u32(pair)]
            block.repeats[u32(pair)] *= _SPARE
            residual = max(residual, gain)
        block.allowed[state] = scale
        share = max(share, min(residual / scale, 1e-9)) if residual > share * scale > 0 else share
    for state in range(u64(size)):
        values[state] = 0.0
        block.allowed[state] *= share / 2
        for pair in range(d.first_pair[state], d.first_pair[state + u64(1)]):
            d.reward[u32(pair)] += 4 * block.allowed[state]


@kernel
def keep_errors(whole: Whole, begin: int, stop: int, block: Component) -> None:
    for i in range(stop - begin):
        whole.error[u32(whole.order[begin + i])] = block.values[i]


@kernel
def _has_many_back_edges(block: Component, size: int) -> bool:
    """Whether, in a sample of states, many outcomes lead to states that a sweep reaches later."""
    d = block.dynamics
    back_count = count = 0
    for state in range(0, size, size // 500 + 1):
        for k in range(
            d.first_outcome[d.first_pair[state]], d.first_outcome[d.first_pair[state + 1]]
        ):
            back_count += state < d.target[k] < size
            count += 1
    return back_count > MAX_BACK_EDGES * count


@kernel
def _lowest_exit(block: Component, size: int) -> float:
    """Where only leaving the block pays, no state is worth less than its worst way out."""
    d = block.dynamics
    lowest = 0.0
    for pair in range(d.first_pair[size]):
        if d.reward[pair] < 0:
            last = d.first_outcome[pair + 1] - 1
            if d.target[last] != size:
                return 0.0
            lowest = min(lowest, d.reward[pair] / d.probability[last])
    return lowest


@inline
def _update_value(
    block: Component, state: int, discount: float, accuracy: float, share: float, may_exceed: bool
) -> tuple[float, bool]:
    """The change of one state's value, and whether that is more than its tolerance."""
    values = block.values
    before = values[state]
    update_state(block.dynamics, discount, block.repeats, 0.0, values, block.choice, state)
    change = values[state] - before
    allowed = accuracy + block.allowed[state] + share * abs(values[state]) + TINY
    return change, not (change if may_exceed else abs(change)) <= allowed


@kernel
def _sweep_active(
    block: Component,
    count: int,
    work_limit: int,
    discount: float,
    accuracy: float,
    share: float,
    may_exceed: bool,
) -> None:
    """Sweep only the first `count` active states, and drop each one once its value is stable."""
    while count and work_limit > 0:
        work_limit -= count
        remaining = 0
        for index in range(count):
            state = u64(block.active[index])
            block.active[remaining] = state
            remaining += _update_value(block, state, discount, accuracy, share, may_exceed)[1]
        count = remaining


@kernel
def _converge(
    whole: Whole, block: Component, size: int, accuracy: float, share: float, may_exceed: bool
) -> bool:
    """Gauss-Seidel sweeps with Aitken's extrapolation. False as soon as they look too slow.

    If the values `may_exceed` the solution, they are doubled until a sweep only lowers them.
    """
    values = block.values
    change, discount = block.change, whole.discount
    sweep_limit = MAIN_COMPONENT_SWEEPS if 2 * size > len(whole.order) else COMPONENT_SWEEPS
    last_square = trial_square = first_square = 0.0
    for sweeps in range(1, sweep_limit + 1):
        mixed = square = 0.0
        active_count = 0
        for i in range(u64(size)):
            moved, is_active = _update_value(block, i, discount, accuracy, share, may_exceed)
            block.active[active_count] = i
            active_count += is_active
            mixed += moved * change[i] if last_square else 0.0
            square += moved * moved
            change[i] = moved
        if not active_count or not square < np.inf:
            return square < np.inf
        first_square = max(first_square, square)
        factor = mixed / last_square if last_square else 0.0
        last_square = square
        if size > FEWEST_FROM_BELOW and active_count < ACTIVE_FRACTION * size:
            _sweep_active(block, active_count, 2 * size, discount, accuracy, share, may_exceed)
            last_square = 0.0
        if may_exceed and sweeps % 3 == 0:
            for i in range(size):
                values[i] *= 2
        elif (
            last_square
            and 0 < factor < 1
            and 1 - factor * mixed / square < 0.003 * (1 - factor) ** 2
        ):
            for i in range(size):
                values[i] += change[i] * (factor / (1 - factor))
            last_square = 0.0
        elif sweeps % COMPONENT_TRIAL == COMPONENT_TRIAL // 2:
            trial_square = square
        elif sweeps % COMPONENT_TRIAL == 0 and trial_square and square:
            rate = math.log(trial_square / square) / COMPONENT_TRIAL
            if rate * (sweep_limit - sweeps) < 20 + math.log(square / first_square) / 2:
                return False
    return False


@kernel
def _settle_block(
    whole: Whole, begin: int, stop: int, accuracy: float, share: float, block: Component
) -> bool:
    size = stop - begin
    discount = whole.discount
    if not copy_block(whole, begin, stop, block):
        return False
    if 2 * size > len(whole.order) > FEWEST_FROM_BELOW and _has_many_back_edges(block, size):
        return False
    # From below, a state takes the best news that has come. From above it waits for all of it.
    is_done = False
    if size > FEWEST_FROM_BELOW and discount == 1 and not block.values[0]:
        lowest = _lowest_exit(block, size)
        for i in range(size if lowest else 0):
            block.values[i] = lowest
        is_done = lowest < 0 and _converge(whole, block, size, accuracy, share, False)
        for i in range(size if lowest and not is_done else 0):
            block.values[i] = 0.0
    if not (is_done or _converge(whole, block, size, accuracy, share, False)):
        return False
    keep_values(whole, begin, stop, block)
    if len(whole.error):
        price_errors(whole, size, share * PADDING_FRACTION, block)
        is_one_of_few = 8 * size > len(whole.order)  # doubling many in turn would compound
        if not _converge(whole, block, size, 0.0, 1e-10, is_one_of_few):
            return False
        keep_errors(whole, begin, stop, block)
    return True


@inline
def _fetch_ahead(whole: Whole, place: int) -> None:
    d = whole.dynamics
    last = len(whole.order) - 1
    far = i64(whole.order[u64(min(place + 24, last))])
    prefetch(d.first_pair, far)
    prefetch(whole.values, far)
    prefetch(whole.error, far)
    pair = i64(d.first_pair[u32(whole.order[u64(min(place + 16, last))])])
    prefetch(d.row, pair)
    prefetch(d.reward, pair)
    prefetch(d.first_outcome, pair)  # rows are mostly numbered as their pairs are
    pair = min(i64(d.first_pair[u32(whole.order[u64(min(place + 8, last))])]), len(d.row) - 1)
    outcome = i64(d.first_outcome[u32(d.row[u64(pair)])])
    prefetch(d.target, outcome)
    prefetch(d.probability, outcome)


@kernel
def settle(
    whole: Whole, edges: Ints, start: int, accuracy: float, share: float, block: Component
) -> int:
    """Finish components from `start` on. Returns the first that needs more than sweeps."""
    for component in range(start, len(edges) - 1):
        begin, stop = i64(edges[component]), i64(edges[component + 1])
        if stop - begin == 1:
            _fetch_ahead(whole, begin)
            if not _settle_state(whole, i64(whole.order[begin]), share < COMPONENT_ACCURACIES[0]):
                return component
        elif _is_unrewarded(whole, begin, stop):
            continue
        elif not _settle_block(whole, begin, stop, accuracy, share, block):
            return component
    return len(edges) - 1
