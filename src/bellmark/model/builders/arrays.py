"""Models from dense arrays and from sparse rows of state-action pairs."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import sparse

from bellmark.core import limits, memory
from bellmark.core.arrays import (
    NO_FLOATS,
    Floats,
    Ints,
    as_floats,
    read_only,
    spans,
)
from bellmark.core.errors import InputError
from bellmark.core.indexing import gather, stable_order
from bellmark.core.threads import over_range
from bellmark.model.alignment.arrays import align_array
from bellmark.model.alignment.keys import Axis, has_labels
from bellmark.model.alignment.rewards import are_named_rewards
from bellmark.model.alignment.state_sets import align_flags
from bellmark.model.alignment.transitions import (
    align_pair_matrix,
    align_row_rewards,
    align_rows,
    align_transitions,
    find_row_index,
)
from bellmark.model.builders.assemble import (
    Reward,
    assemble,
    assemble_any,
    dense_rows,
    each_reward,
    rescaled,
)
from bellmark.model.builders.reward_arrays import (
    dense,
    dense_probabilities,
    is_sparse_list,
    read_rewards,
    spread,
    with_rewards,
)
from bellmark.model.builders.row_kernels import index_pairs
from bellmark.model.labels.keyed import is_frame
from bellmark.model.labels.kinds import given_labels, numbered
from bellmark.model.layout import Layout
from bellmark.model.outcome_rows import Rows
from bellmark.model.tabular import Tabular


@lru_cache(8)
def _numbered_layout(n: int, width: int) -> Layout:
    """Estimation loops build a small model of one shape over and over."""
    return Layout.full(numbered("state", n), numbered("action", width))


class Naming(NamedTuple):
    """The caller's labels, if any."""

    states: Sequence[Any] | None
    actions: Sequence[Any] | None
    state_names: Sequence[str]


def _layout(
    n: int, width: int, naming: Naming, terminal: Iterable[Any] | None, available: Any
) -> tuple[Layout, Ints | slice]:
    """Also gives its pairs' places in [state, action]."""
    if (
        naming.states is None
        and naming.actions is None
        and not naming.state_names
        and n * width < 10_000
    ):
        layout = _numbered_layout(n, width)
    else:
        states = given_labels("state", naming.states, n, naming.state_names)
        layout = Layout.full(states, given_labels("action", naming.actions, width))
    if terminal is None and available is None:
        return layout, slice(None)
    states = layout.states
    is_listed = align_flags("terminal", () if terminal is None else terminal, states)
    allowed = np.ones((n, width), bool)
    if available is not None:
        axes = Axis("state", states), Axis("action", layout.actions)
        flags = align_array("available", available, axes, np.nan)
        if (is_missing := np.isnan(flags) & ~is_listed[:, None]).any():
            location = layout.place(int(is_missing.argmax()))
            raise InputError(f"available is missing at {location}; give True or False")
        allowed = flags != 0
    if (is_dead_end := ~(is_listed | allowed.any(axis=1))).any():
        raise InputError(
            f"state {states.text(int(is_dead_end.argmax()))} has no available action. If an "
            "episode ends there at no cost, list it in terminal=; if it must be avoided, make "
            "the actions that lead to it unavailable"
        )
    allowed[is_listed] = False
    pairs = np.flatnonzero(allowed)
    return Layout.of_pairs(states, layout.actions, *np.divmod(pairs, width)), pairs


def _by_step_and_action(transitions: Any, by_step: bool) -> Floats:
    given = dense_probabilities("P", transitions)
    p = given if by_step else given[None]
    p = p[:, :, None] if p.ndim == 3 else p
    if p.ndim != 4 or p.shape[1] != p.shape[3] or not p.size:
        is_by_action = given.ndim == 3 and given.shape[1] == given.shape[2]
        hint = "; for P[a, s, s'] use P.transpose(1, 0, 2), and for P[step, s, s'] by_step=True"
        step = "step, " * by_step
        raise InputError(
            f"P must have the shape [{step}state, action, next state], or "
            f"[{step}state, next state] for a chain, not {given.shape}{hint * is_by_action}"
        )
    return p


def array_parts(
    transitions: Any,
    rewards: Any,
    naming: Naming,
    terminal: Iterable[Any] | None,
    available: Any,
    by_step: bool,
    rescale: bool,
) -> Tabular:
    transitions = [transitions] if hasattr(transitions, "tocsr") else transitions
    if is_sparse_list(transitions):
        if by_step:
            raise InputError("by_step=True takes dense arrays; a list of sparse ones is by action")
        return _sparse_parts(list(transitions), rewards, naming, terminal, available, rescale)
    if has_labels(transitions):
        transitions, states = align_transitions("P", transitions, *naming, by_step)
        naming = naming._replace(states=states)
    p = _by_step_and_action(transitions, by_step)
    step_count = None if not by_step else len(p) if len(p) > 1 else 0
    _, n, width, _ = p.shape
    layout, pairs = _layout(n, width, naming, terminal, available)

    def shaped(name: str, given: Any) -> Reward:
        array = read_rewards(name, given, layout, step_count)
        return Reward(array, array.ndim == 3)

    def listed(name: str, array: Floats) -> Floats:
        full = spread(name, array, steps, width)
        return full.reshape(steps, n * width, -1)[:, pairs].reshape(-1, *array.shape[3:])

    def flat(name: str, reward: Reward) -> Reward:
        values = listed(name, reward.values)
        return Reward(values.flatten() if reward.is_by_pair else values.ravel(), reward.is_by_pair)

    arrays = each_reward(np.zeros((1,) * by_step + (n,)) if rewards is None else rewards, shaped)
    each = [arrays] if isinstance(arrays, Reward) else arrays.values()
    steps = len(p) if len(p) > 1 else max(len(reward.values) for reward in each)
    limits.require_within(steps * p[0].size, limits.TRANSITIONS, "entries")
    memory.require(24 * steps * p[0].size, "the model of all the steps")
    rows = dense_rows(listed("P", p))
    rows = rescaled(rows) if rescale else rows
    return assemble_any(layout, rows, each_reward(arrays, flat), None, steps * by_step)


def _sparse_parts(
    matrices: list[Any],
    rewards: Any,
    naming: Naming,
    terminal: Iterable[Any] | None,
    available: Any,
    rescale: bool,
) -> Tabular:
    """pymdptoolbox's form: P[a] and any R[a] are matrices over states and next states."""
    n = matrices[0].shape[0]
    if any(matrix.shape != (n, n) for matrix in matrices) or not n:
        raise InputError("each action's sparse matrix must be square, and all of one size")
    limits.require_within(n, limits.STATES, "states")
    layout, _ = _layout(n, len(matrices), naming, terminal, available)
    order = layout.pair_action.astype(np.int64) * n + layout.pair_state
    rows = _sparse_rows(sparse.csr_array(sparse.vstack(matrices))[order])
    model = assemble(layout, rescaled(rows) if rescale else rows, np.zeros(layout.n_pairs))

    def by_state_first(reward: Any) -> Any:
        if hasattr(reward, "tocsr") or is_sparse_list(reward):
            return reward
        if has_labels(reward):
            if not (isinstance(reward, list | tuple) and is_frame(reward[0])):
                return reward
            axes = [Axis(name, layout.states) for name in ("state", "next_state")]
            reward = align_array("R", reward, [Axis("action", layout.actions), *axes], np.nan)
        array = dense("R", reward)
        return array.transpose(1, 0, 2) if array.ndim == 3 else array

    if are_named_rewards(rewards):
        return with_rewards(model, {name: by_state_first(own) for name, own in rewards.items()})
    return model if rewards is None else with_rewards(model, by_state_first(rewards))


def _sparse_rows(matrix: Any) -> Rows:
    limits.require_within(matrix.nnz, limits.TRANSITIONS, "transitions")
    matrix = matrix.tocsr()
    first = matrix.indptr
    target = matrix.indices
    data = as_floats("transitions", matrix.data)
    if matrix.dtype == np.float32:
        data = dense_probabilities("transitions", matrix.data)
    sound = len(first) == matrix.shape[0] + 1 and first[0] == 0 and (first[1:] >= first[:-1]).all()
    if not (sound and first[-1] <= min(len(target), len(data))):
        raise InputError("the index pointers of the sparse matrix are damaged")
    if target.dtype != np.int32:  # an index past 32 bits must stay out of range
        target = np.clip(
            target, -1, matrix.shape[1], out=np.empty(len(target), np.int32), casting="unsafe"
        )
    return Rows(
        np.ascontiguousarray(first, np.int32), np.ascontiguousarray(target), data, NO_FLOATS
    )


def _codes(name: str, given: Any, pairs: int) -> Ints:
    codes = np.asarray(given)
    if codes.shape != (pairs,) or codes.dtype.kind not in "iu":
        raise InputError(f"{name} must hold {pairs} integers, one for each row of transitions")
    return read_only(np.ascontiguousarray(codes, np.int64))


def _require_below(name: str, codes: Ints, size: int) -> None:
    if (outside := (codes < 0) | (codes >= size)).any():
        row = int(outside.argmax())
        raise InputError(f"{name}[{row}] is {codes[row]}, outside 0 to {size - 1}")


def pair_parts(
    transitions: Any,
    rewards: Any,
    state_of: Any,
    action_of: Any,
    terminal: Iterable[Any] | None,
    naming: Naming,
) -> Tabular:
    state_labels, action_labels, state_names = naming
    if (row_index := find_row_index(transitions, state_of, action_of)) is not None:
        state_of = align_rows("state_of", state_of, row_index)
        action_of = align_rows("action_of", action_of, row_index)
    if has_labels(transitions):
        transitions, state_labels = align_pair_matrix(transitions, state_labels, state_names)
    is_sparse = hasattr(transitions, "tocsr")
    matrix = transitions if is_sparse else dense_probabilities("transitions", transitions)
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise InputError(f"transitions must have the shape [pair, next state], not {matrix.shape}")
    pairs, n = matrix.shape
    limits.require_within(n, limits.STATES, "states")

    def by_row(name: str, given: Any) -> Reward:
        name = "rewards" if name == "R" else name
        paid = align_row_rewards(name, given, row_index, (states, actions), (state, action))
        if paid.shape != (pairs,):
            raise InputError(
                f"{name} must hold {pairs} numbers, one for each row, not shape {paid.shape}"
            )
        return Reward(paid.copy(), True)

    state, action = _codes("state_of", state_of, pairs), _codes("action_of", action_of, pairs)
    first_pair, narrow = np.empty(n + 1, np.int32), np.empty(pairs, np.int32)
    tops = over_range(index_pairs, pairs, pairs, state, action, first_pair, narrow)
    is_sorted = min(tops) >= 0
    most = limits.STATES if action_labels is None else len(action_labels)
    if not is_sorted or max(tops) >= most:
        _require_below("state_of", state, n)
        _require_below("action_of", action, most)
        tops = [int(action.max())]
    width = max(tops) + 1 if action_labels is None else most
    states = given_labels("state", state_labels, n, state_names)
    actions = given_labels("action", action_labels, width)
    reward = each_reward(rewards, by_row)
    rows = _sparse_rows(matrix) if is_sparse else dense_rows(matrix)
    if is_sorted and terminal is None:
        return assemble_any(Layout(states, actions, first_pair, narrow), rows, reward)
    order = stable_order(state, n, action)
    if terminal is not None:
        order = order[~align_flags("terminal", terminal, states)[state[order]]]
    state, action = gather(state, order), gather(action, order)
    reward = each_reward(reward, lambda _, own: Reward(gather(own.values, order), True))
    if (twice := np.flatnonzero((state[1:] == state[:-1]) & (action[1:] == action[:-1]))).size:
        a, b = order[twice[0] : twice[0] + 2]
        place = f"state {states.text(state[twice[0]])}, action {actions.text(action[twice[0]])}"
        raise InputError(f"rows {a} and {b} both belong to {place}")
    first, kept = spans(rows.first, order)
    rows = Rows(first, gather(rows.target, kept), gather(rows.probability, kept), NO_FLOATS)
    return assemble_any(Layout.of_pairs(states, actions, state, action), rows, reward)
