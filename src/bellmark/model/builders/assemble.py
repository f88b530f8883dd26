"""Every constructor ends here: rows of outcomes are checked, copied and given their endings."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bellmark.core import limits
from bellmark.core.arrays import NO_FLOATS, Flags, Floats, Ints, offsets, owners, read_only
from bellmark.core.errors import InputError
from bellmark.core.indexing import gather, stable_order
from bellmark.core.text import some
from bellmark.core.threads import over_range
from bellmark.model.alignment.rewards import are_named_rewards
from bellmark.model.builders.row_kernels import add_up, copy_rows, count_outcomes, magnitude
from bellmark.model.builders.row_sharing import distinct_rows
from bellmark.model.dynamics import Dynamics
from bellmark.model.labels.base import Labels
from bellmark.model.layout import Layout, stacked
from bellmark.model.outcome_rows import RESCALE_TOLERANCE, Rows, explain, raise_invalid_reward
from bellmark.model.tabular import Rewards, Tabular


class Reward(NamedTuple):
    """The caller's numbers, by pair or by outcome."""

    values: Floats
    is_by_pair: bool


def _every_entry(rows: int, n: int) -> tuple[Ints, Ints]:
    first = np.arange(0, rows * n + 1, n, dtype=np.int32)
    return first, np.tile(np.arange(n, dtype=np.int32), rows)


_remembered_entries = lru_cache(8)(_every_entry)


def dense_rows(chances: Floats) -> Rows:
    """Every entry is an outcome; the impossible ones are dropped in copying."""
    places = _every_entry if chances.size > 100_000 else _remembered_entries
    return Rows(*places(*chances.shape), chances.ravel(), NO_FLOATS)


def assemble(
    layout: Layout,
    rows: Rows,
    pair_reward: Floats | None = None,
    ended: Flags | None = None,
    may_share: bool = True,
) -> Tabular:
    n = len(layout.states)
    pairs = layout.n_pairs
    if not pairs:
        raise InputError("the model has no transitions")
    limits.require_within(n, limits.STATES, "states")
    limits.require_within(len(rows.target), limits.TRANSITIONS, "transitions")
    if ended is not None:  # so that sharing and copying keep the flag with its outcome
        rows = rows._replace(target=(rows.target + n * ended).astype(np.int32))
    # One compiled form, whatever the caller's arrays allow.
    given: Any = tuple([read_only(column) for column in rows])
    row, sample = distinct_rows(given, may_share)
    distinct, first = len(sample), np.zeros(len(sample) + 1, np.int32)
    work = len(rows.target) * distinct // pairs
    widest = max(over_range(count_outcomes, distinct, work, sample, given[0], given[2], first[1:]))
    add_up(first)
    size = int(first[-1])
    has_rewards = pair_reward is None
    arrival, probability = np.empty(size, np.int32), np.empty(size)
    reward = np.empty(size) if has_rewards else NO_FLOATS
    mean, cancelled = np.empty((2, distinct * has_rewards))
    kept = (first, arrival, probability, reward)
    targets = n if ended is None else 2 * n
    for bad in over_range(
        copy_rows, distinct, work, sample, given, kept, mean, cancelled, targets, limits.REWARD
    ):
        if bad >= 0:
            explain(layout.place(sample[bad]), rows, sample[bad], targets)
    pair_reward = mean[row] if pair_reward is None else pair_reward
    largest_reward = pair_rewards(layout, pair_reward).largest
    target = arrival
    ends = bool(np.count_nonzero(layout.terminal))
    if ends or ended is not None:
        ending = np.append(layout.terminal, np.ones(n, bool))[arrival]
        target = np.where(ending, np.int32(n), arrival)
        arrival = arrival % np.int32(n)
        ends = ends or bool(ending.any())
    dynamics = Dynamics(layout.first_pair, row, pair_reward, first, target, probability)
    cancelled = cancelled[row] if has_rewards and cancelled.any() else NO_FLOATS
    return Tabular(layout, dynamics, reward, arrival, widest, ends, largest_reward, cancelled)


def assemble_named(
    layout: Layout, rows: Rows, rewards: Mapping[str, Reward], ended: Flags | None = None
) -> Tabular:
    """With several rewards. Any that is by outcome keeps pairs from sharing their rows."""
    may_share = all(reward.is_by_pair for reward in rewards.values())
    model = None
    named = {}
    for name, (values, is_by_pair) in rewards.items():
        try:
            if model is not None and is_by_pair:
                named[name] = pair_rewards(layout, values)
                continue
            if model is not None:
                named[name] = outcome_rewards(model, values[rows.probability > 0])
                continue
            given = rows._replace(reward=NO_FLOATS if is_by_pair else values)
            model = assemble(layout, given, values if is_by_pair else None, ended, may_share)
        except InputError as error:
            raise InputError(f"{name}: {error}" if "reward" in str(error) else error) from None
        named[name] = model.rewards
    if model is None:
        return assemble(layout, rows, np.zeros(layout.n_pairs), ended)
    return model.naming(named)


def assemble_any(
    layout: Layout,
    rows: Rows,
    rewards: Reward | Mapping[str, Reward],
    ended: Flags | None = None,
    horizon: int = 0,
) -> Tabular:
    """With one reward or named ones, and with `horizon` steps' rows one after another."""
    whole = stacked(layout, horizon)
    if not isinstance(rewards, Reward):
        model = assemble_named(whole, rows, rewards, ended)
    elif rewards.is_by_pair:
        model = assemble(whole, rows, rewards.values, ended)
    else:
        model = assemble(whole, rows._replace(reward=rewards.values), None, ended)
    return model.but(layout=layout, horizon=horizon) if horizon else model


def each_reward(given: Any, convert: Callable[[str, Any], Reward]) -> Reward | dict[str, Reward]:
    """The caller's one reward, or each of {name: reward}."""
    if not are_named_rewards(given):
        return convert("R", given)
    if not given or not all(isinstance(name, str) and name for name in given):
        raise InputError(f"rewards must be named by text, as in {{'cost': ...}}, not {some(given)}")
    return {name: convert(f"the reward {name}", reward) for name, reward in given.items()}


def rescaled(rows: Rows) -> Rows:
    """Rows that were rounded in print, as chances or as percentages. Others stay, to be refused."""
    row = owners(rows.first)
    total = np.bincount(row, rows.probability[: len(row)], len(rows.first) - 1)
    whole = 100 if np.median(total) > 50 else 1
    is_near = np.abs(total / whole - 1) <= RESCALE_TOLERANCE
    return rows._replace(
        probability=rows.probability[: len(row)] / np.where(is_near, total, 1)[row]
    )


def pair_rewards(layout: Layout, reward: Floats) -> Rewards:
    size = magnitude(reward)
    if not size <= limits.REWARD:
        pair = int(np.argmin(np.abs(reward) <= limits.REWARD))
        raise_invalid_reward(layout.place(pair), reward[pair])
    return Rewards(reward, NO_FLOATS, NO_FLOATS, size)


def outcome_rewards(model: Tabular, reward: Floats) -> Rewards:
    """Other rewards for the outcomes that a model already holds."""
    d = model.dynamics
    given: Any = tuple(map(read_only, (d.first_outcome, model.arrival, d.probability, reward)))
    kept = d.first_outcome, np.empty_like(d.target), np.empty(len(reward)), np.empty(len(reward))
    rows = len(d.first_outcome) - 1
    mean, cancelled = np.empty((2, rows))
    every = np.arange(rows, dtype=np.int32)
    checked = given, kept, mean, cancelled, len(model.layout.states), limits.REWARD
    if (bad := max(over_range(copy_rows, rows, len(reward), every, *checked))) >= 0:
        paid = reward[d.first_outcome[bad] : d.first_outcome[bad + 1]]
        place = stacked(model.layout, model.horizon).place(int(np.argmax(d.row == bad)))
        raise_invalid_reward(place, paid[np.argmin(np.abs(paid) <= limits.REWARD)])
    cancelled = cancelled[d.row] if cancelled.any() else NO_FLOATS
    return Rewards(mean[d.row], kept[3], cancelled, magnitude(mean))


def from_outcomes(
    states: Labels,
    actions: Labels,
    codes: tuple[Ints, Ints, Ints],
    probability: Floats,
    reward: Floats | Mapping[str, Floats],
    ended: Flags | None,
    picture: Any = None,
    step: Ints | None = None,
    rescale: bool = False,
) -> Tabular:
    """A model from outcomes in any order. `codes` holds their states, actions and next states."""
    state, action, target = codes
    horizon = 0 if step is None else int(step.max()) + 1
    key = state.astype(np.int64) * len(actions) + action
    cells = len(states) * len(actions)
    key = key if step is None else key + step.astype(np.int64) * cells
    order = None
    if (key[1:] < key[:-1]).any():
        order = (
            stable_order(state, len(states), action) if step is None else key.argsort(kind="stable")
        )

    def ordered(column: Any) -> Any:
        return np.ascontiguousarray(column) if order is None else gather(column, order)

    key = ordered(key)
    starts = np.flatnonzero(np.diff(key, prepend=-1))
    pairs = np.unique(key[starts] % cells) if horizon else key[starts]
    state_of, action_of = np.divmod(pairs, max(len(actions), 1))
    first_pair = offsets(np.bincount(state_of, minlength=len(states)))
    layout = Layout(states, actions, first_pair, action_of.astype(np.int32), picture)
    if len(starts) < horizon * len(pairs):
        position = key[starts] // cells * len(pairs) + pairs.searchsorted(key[starts] % cells)
        absent = int(np.argmax(np.append(position, -1) != np.arange(len(starts) + 1)))
        raise InputError(f"{stacked(layout, horizon).place(absent)} has no rows, as other steps do")
    first = np.append(starts, len(key)).astype(np.int32)
    rows = Rows(
        first, ordered(target).astype(np.int32, copy=False), ordered(probability), NO_FLOATS
    )
    rewards = each_reward(reward, lambda _, paid: Reward(ordered(paid), False))
    ended = ordered(ended) if ended is not None and ended.any() else None
    return assemble_any(layout, rescaled(rows) if rescale else rows, rewards, ended, horizon)
