"""Models in the economists' form: the action is the next own state, and a shock has its own chain.

A pair's outcomes depend only on its action and its shock, so the product is never written out.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from bellmark.core.arrays import NO_FLOATS, Floats, Ints, offsets, read_only
from bellmark.core.compile import kernel
from bellmark.core.errors import InputError
from bellmark.core.threads import over_range
from bellmark.model.alignment.arrays import align_array
from bellmark.model.alignment.keys import Axis, has_labels
from bellmark.model.alignment.transitions import align_transitions
from bellmark.model.builders.assemble import assemble, dense_rows, pair_rewards
from bellmark.model.builders.reward_arrays import dense, dense_probabilities, with_rewards
from bellmark.model.dynamics import Dynamics
from bellmark.model.labels.base import ListLabels
from bellmark.model.labels.kinds import GridLabels, numbered
from bellmark.model.layout import Layout
from bellmark.model.tabular import Tabular


@kernel
def _count_allowed(begin: int, stop: int, table: Floats, counts: Ints) -> None:
    for state in range(begin, stop):
        count = 0
        for action in range(table.shape[1]):
            count += table[state, action] != -np.inf
        counts[state] = count


@kernel
def _list_allowed(
    begin: int, stop: int, table: Floats, shocks: int, d: Dynamics, action: Ints
) -> None:
    for state in range(begin, stop):
        pair = d.first_pair[state]
        first_row = state % shocks * table.shape[1]
        for choice in range(table.shape[1]):
            if table[state, choice] != -np.inf:
                action[pair] = choice
                d.row[pair] = first_row + choice
                d.reward[pair] = table[state, choice]
                pair += 1


def _shock_chain(chain: Floats) -> Tabular:
    shocks = len(chain)
    layout = Layout.full(numbered("state", shocks), ListLabels("action", ["any"]))
    try:
        return assemble(layout, dense_rows(chain), np.zeros(shocks), may_share=False)
    except InputError as error:
        raise InputError(f"in Q, {str(error).replace(', action any', '')}") from None


def choice_parts(rewards: Any, chain: Any, names: Sequence[str]) -> Tabular:
    if has_labels(chain):
        chain, shock_labels = align_transitions("Q", chain, None, None, (), sorts_integers=True)
    else:
        chain = dense_probabilities("Q", chain)
        shock_labels = numbered("state", len(chain) if chain.ndim else 0)

    def read_table(name: str, table: Any) -> Floats:
        if not (has_labels(table) and isinstance(table, list | tuple)):
            return dense(name, table, "")
        levels = numbered("action", len(table))
        axes = Axis("action", levels), Axis("state", shock_labels), Axis("next_state", levels)
        return align_array(name, table, axes, np.nan)

    if isinstance(rewards, Mapping):
        tables = {name: read_table(f"the reward {name}", own) for name, own in rewards.items()}
        return _named_choice_parts(tables, chain, names)
    table = read_table("R", rewards)
    if table.ndim != 3 or table.shape[0] != table.shape[2] or not table.size:
        raise InputError(f"R must have the shape [x, z, next x], not {table.shape}")
    levels, shocks, _ = table.shape
    if chain.shape != (shocks, shocks):
        raise InputError(f"Q must have the shape {(shocks, shocks)}, not {chain.shape}")
    if len(set(names)) != 2:
        raise InputError("state_names needs two names: the own state's and the shock's")
    shock = _shock_chain(chain)
    states = GridLabels("state", [range(levels), range(shocks)], True, names)
    table = read_only(table.reshape(-1, levels))
    counts = np.empty(len(table), np.int32)
    over_range(_count_allowed, len(table), table.size, table, counts)
    if not counts.all():
        raise InputError(f"every choice is -inf in state {states.text(int(counts.argmin()))}")
    first_pair = offsets(counts)
    first, outcomes = shock.dynamics.outcomes(np.repeat(np.arange(shocks), levels))
    chosen = np.repeat(np.tile(np.arange(levels, dtype=np.int32), shocks), np.diff(first))
    target = chosen * np.int32(shocks) + shock.dynamics.target[outcomes]
    pairs = first_pair[-1]
    by_pair = np.empty(pairs, np.int32), np.empty(pairs)
    dynamics = Dynamics(first_pair, *by_pair, first, target, shock.dynamics.probability[outcomes])
    layout = Layout(states, numbered("action", levels), first_pair, np.empty(pairs, np.int32))
    over_range(_list_allowed, len(table), table.size, table, shocks, dynamics, layout.pair_action)
    size = pair_rewards(layout, dynamics.reward).largest
    return Tabular(layout, dynamics, NO_FLOATS, target, shock.widest, False, size)


def _named_choice_parts(tables: Mapping[str, Floats], chain: Any, names: Sequence[str]) -> Tabular:
    """A choice that any of the rewards rules out is not open."""
    if len({table.shape for table in tables.values()}) != 1:
        raise InputError("the rewards must all have one shape, [x, z, next x]")
    is_closed = reduce(or_, (table == -np.inf for table in tables.values()))
    model = choice_parts(np.where(is_closed, -np.inf, 0.0), chain, names)
    width = len(model.layout.actions)
    return with_rewards(model, {name: table.reshape(-1, width) for name, table in tables.items()})
