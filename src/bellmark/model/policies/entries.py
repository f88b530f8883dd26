"""A list of (state, action, probability) is checked against a layout, and becomes a Policy."""

from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import Flags, Floats, Ints
from bellmark.core.errors import InputError
from bellmark.core.text import label_text, some
from bellmark.model.builders.row_kernels import NEGATIVE_TOLERANCE, SUM_TOLERANCE
from bellmark.model.labels.base import Labels
from bellmark.model.layout import Layout
from bellmark.model.policies.policy import Policy


class Entries(NamedTuple):
    """States are positions in the layout, or -1; actions are positions in `actions`."""

    state: Ints
    action: Ints
    probability: Floats
    actions: Labels


class Needs(NamedTuple):
    """How closely a policy must fit the source."""

    every_state: bool = True  # false for an environment, whose spaces hold impossible states
    known_actions: bool = True  # false for a log, where an unseen action is a matter of support
    places: Labels | None = None  # a log's states, with those that it only arrives at


_STRAYS = "; some of its own states are not in the source"


def no_action(layout: Layout, absent: Flags, hint: str = "") -> InputError:
    first = layout.states.text(int(absent.argmax()))
    others = np.count_nonzero(absent) - 1
    more = f" and {others:,} more" if others else ""
    return InputError(f"the policy has no action for state {first}{more}{hint}")


def from_entries(layout: Layout, entries: Entries, needs: Needs) -> Policy:
    state, action, chance, actions = entries
    matched = state >= 0
    keep = matched & ~layout.terminal[state] & ~((chance <= 0) & (chance >= -NEGATIVE_TOLERANCE))
    if not keep.all():
        state = state[keep]
        action = action[keep]
        chance = chance[keep]
    if not (usable := (chance > 0) & (chance <= 2)).all():
        at = int(usable.argmin())
        raise InputError(
            f"the policy has the probability {chance[at]} at state "
            f"{layout.states.text(state[at])}, "
            f"action {actions.text(action[at])}"
        )
    totals = np.bincount(state, chance, len(layout.states))
    absent = (totals == 0) & ~layout.terminal
    if absent.any() and (needs.every_state or not len(state)):
        raise no_action(layout, absent, "" if matched.all() else _STRAYS)
    if (wrong := (totals > 0) & (np.abs(totals - 1) > SUM_TOLERANCE)).any():
        at = int(wrong.argmax())
        raise InputError(
            f"the policy's probabilities at state {layout.states.text(at)} sum to "
            f"{totals[at]:.10g}, not 1"
        )
    codes = action if actions is layout.actions else layout.actions.positions_of(actions)[action]
    pairs = layout.pairs_of(state, codes)
    if (pairs < 0).any() and needs.known_actions:
        at = int(pairs.argmin())
        offered = [layout.action_label(pair) for pair in layout.pairs_in(state[at])]
        raise InputError(
            f"the policy takes action {label_text(actions[action[at]])} in state "
            f"{layout.states.text(state[at])}, whose actions are {some(offered)}"
        )
    known = pairs >= 0
    if known.all() and len(state) == np.count_nonzero(totals):
        choice = np.full(len(totals), -1, pairs.dtype)
        choice[state] = pairs
        return Policy(layout, choice)
    layout.require_listed()
    weights = np.bincount(pairs[known], (chance / totals[state])[known], layout.n_pairs)
    return Policy(layout, weights=weights.astype(float))
