"""Rewards given as arrays or functions, for a new model or for one that is already built."""

from dataclasses import replace
from typing import Any

import numpy as np
lazy from scipy import sparse

from bellmark.core import limits, memory
from bellmark.core.arrays import Floats, as_floats, owners
from bellmark.core.errors import InputError
from bellmark.model.alignment.keys import has_labels
from bellmark.model.alignment.rewards import align_rewards
from bellmark.model.builders.assemble import Reward, each_reward, outcome_rewards, pair_rewards
from bellmark.model.builders.row_kernels import SUM_TOLERANCE
from bellmark.model.layout import Layout, stacked
from bellmark.model.tabular import Rewards, Tabular

_ENTRY_BYTES = 8  # at the least, since the model keeps a copy or an index


def dense(name: str, given: Any, advice: str = "use MDP.from_pairs with a sparse matrix") -> Floats:
    def require_room(size: int) -> None:
        limits.require_within(size, limits.TRANSITIONS, "entries", advice)
        memory.require(_ENTRY_BYTES * size, f"a model with the entries of {name}", advice)

    if isinstance(given, np.ndarray):  # before it is copied
        require_room(given.size)
        return as_floats(name, given)
    array = as_floats(name, given)
    require_room(array.size)
    return array


def is_sparse_list(given: Any) -> bool:
    """A sparse matrix for each action, as pymdptoolbox takes them."""
    is_list = isinstance(given, list | tuple) or getattr(given, "dtype", None) == np.dtype(object)
    return is_list and len(given) > 0 and all(hasattr(part, "tocsr") for part in given)


def dense_probabilities(name: str, probabilities: Any) -> Floats:
    """Like `dense`. In single precision, rounding error below 0 is larger, and is removed here."""
    array = dense(name, probabilities)
    if getattr(probabilities, "dtype", None) == np.float32:
        array[(array < 0) & (array >= -SUM_TOLERANCE)] = 0.0
    return array


def read_rewards(name: str, rewards: Any, layout: Layout, step_count: int | None) -> Floats:
    """The array that `align_rewards` describes, if it fits in memory."""
    rewards = rewards if has_labels(rewards) else dense(name, rewards)
    return align_rewards(name, rewards, layout.states, layout.actions, step_count)


def spread(name: str, array: Floats, steps: int, width: int) -> Floats:
    """With its axes of steps and of actions at full length."""
    if len(array) not in (1, steps):
        raise InputError(f"{name} has {len(array)} steps, and the model has {steps}")
    shape = steps, array.shape[1], width, *array.shape[3:]
    return array if array.shape == shape else np.broadcast_to(array, shape)


def with_own_rows(model: Tabular) -> Tabular:
    """Pairs that share a row could not have different rewards for its outcomes."""
    d = model.dynamics
    every = np.arange(len(d.row), dtype=np.int32)
    if len(d.first_outcome) == len(d.row) + 1 and np.array_equal(d.row, every):
        return model
    limits.require_within(d.unshared_size, limits.LISTED_OUTCOMES, "outcomes with their own reward")
    first, kept = d.outcomes(every)
    own = d._replace(
        row=every, first_outcome=first, target=d.target[kept], probability=d.probability[kept]
    )

    def moved(rewards: Rewards) -> Rewards:
        paid = rewards.by_outcome
        return rewards._replace(by_outcome=paid[kept]) if len(paid) else rewards

    named = {name: moved(rewards) for name, rewards in model.named.items()}
    return replace(model, dynamics=own, arrival=model.arrival[kept]).paying(
        moved(model.rewards), named
    )


def with_rewards(model: Tabular, given: Any) -> Tabular:
    layout = model.layout
    n = len(layout.states)
    width = len(layout.actions)
    steps = model.horizon or 1
    model = replace(model, function=None) if model.function else model

    def by_outcome(look_up: Any) -> Reward:
        nonlocal model
        model = with_own_rows(model)
        step, pair = np.divmod(owners(model.dynamics.first_outcome), layout.n_pairs)
        paid = look_up(step, layout.pair_state[pair], layout.pair_action[pair], model.arrival)
        return Reward(as_floats("R", paid).ravel(), False)

    def convert(name: str, reward: Any) -> Reward:
        if callable(reward):
            labels = list(layout.states), list(layout.actions)
            pairs = zip(layout.pair_state.tolist(), layout.pair_action.tolist(), strict=True)
            paid = as_floats(name, [reward(labels[0][s], labels[1][a]) for s, a in pairs])
            if paid.ndim != 1:
                raise InputError(f"{name} must return one number for a state and an action")
            return Reward(np.tile(paid, steps), True)
        reward = [reward] if hasattr(reward, "tocsr") else reward
        if is_sparse_list(reward):
            if [part.shape for part in reward] != [(n, n)] * width:
                raise InputError(f"{name} needs a matrix of shape {(n, n)} for each action")
            matrix = sparse.csr_array(sparse.vstack(list(reward)))
            return by_outcome(lambda _, s, a, after: matrix[a.astype(np.int64) * n + s, after])
        array = spread(
            name, read_rewards(name, reward, layout, model.horizon or None), steps, width
        )
        if array.ndim == 4:
            return by_outcome(lambda *index: array[index])
        return Reward(array[:, layout.pair_state, layout.pair_action].ravel(), True)

    def checked(reward: Reward) -> Rewards:
        if reward.is_by_pair:
            return pair_rewards(stacked(layout, model.horizon), reward.values)
        return outcome_rewards(model, reward.values)

    rewards = each_reward(given, convert)
    if isinstance(rewards, Reward):
        return model.paying(checked(rewards))
    return model.naming({name: checked(reward) for name, reward in rewards.items()})
