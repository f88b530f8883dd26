"""Models explored from a function that lists each action's outcomes."""

from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from inspect import isgenerator
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np
lazy import polars as pl

from bellmark.core import limits, memory, progress
from bellmark.core.arrays import Ints
from bellmark.core.errors import InputError
from bellmark.core.rounded import representatives
from bellmark.core.text import label_text
from bellmark.model.builders.assemble import from_outcomes
from bellmark.model.builders.row_kernels import NEGATIVE_TOLERANCE
from bellmark.model.expansion import inconstant, outside
from bellmark.model.labels.base import ListLabels
from bellmark.model.labels.kinds import Grid
from bellmark.model.layout import Layout
from bellmark.model.policies.randomness import Watch
from bellmark.model.tabular import Tabular
lazy from bellmark.tables.encoding import natural_order

Outcomes = Callable[[Any, Any], Iterable[Sequence[Any]]]
Actions = Iterable[Any] | Callable[[Any], Iterable[Any] | None]

_FLAGS = (False, True)
_COMPILE = "put @numba.njit on the function, with states that are numbers or tuples of them"
_MEMORY_CHECK_INTERVAL = 50_000  # outcomes
# What assembling the model takes at its peak, beyond what exploration already holds.
_OUTCOME_BYTES = 80
_STATE_BYTES = 200
_ASKED_AGAIN = 200  # pairs, spread over the model


def _sorted(labels: list[Any]) -> tuple[list[Any], Ints]:
    """Labels in order if they have one, else as found; and each one's new position."""
    order = list(range(len(labels)))
    if all(isinstance(label, str) for label in labels) and any(map(str.isdigit, "".join(labels))):
        order = natural_order(pl.DataFrame({"label": labels})).tolist()
    else:
        with suppress(TypeError):
            order = sorted(order, key=labels.__getitem__)
    return [labels[i] for i in order], np.argsort(order).astype(np.int32)


class _NamedRewards:
    """Collects {name: amount}, or named tuples. A name left out, or a bare 0, pays nothing."""

    def __init__(self, earlier: Any) -> None:
        if any(earlier):  # and a TypeError too, if these are named ones already
            raise TypeError
        self._size = len(earlier)
        self._paid: dict[str, tuple[array[int], array[float]]] = {}

    def append(self, reward: Any) -> None:
        amounts = reward._asdict() if hasattr(reward, "_asdict") else {} if reward == 0 else reward
        if not isinstance(amounts, Mapping):
            raise TypeError
        for name, amount in amounts.items():
            if name not in self._paid:
                self._paid[name] = array("q"), array("d")
            self._paid[name][0].append(self._size)
            self._paid[name][1].append(amount)
        self._size += 1

    def columns(self) -> Any:
        named = {name: np.bincount(*paid, self._size) for name, paid in self._paid.items()}
        return named or np.zeros(self._size)


def explored_parts(
    outcomes: Outcomes,
    actions: Actions,
    seeds: Grid | list[Any],
    state_names: Sequence[str],
    max_states: int,
    picture: Any,
) -> Tabular:
    if not callable(outcomes) or not (callable(actions) or isinstance(actions, Iterable)):
        raise InputError(
            "outcomes must be a function, and actions a list or a function of the state"
        )
    everywhere = (
        () if callable(actions) else limits.listed_within(actions, limits.ACTIONS, "actions")
    )
    if isinstance(seeds, Grid):
        limits.require_within(len(seeds), max_states, "states", _COMPILE)
    try:
        found = {state: code for code, state in enumerate(dict.fromkeys(seeds))}
    except TypeError as error:
        raise InputError(
            f"start must be a hashable state or {{state: probability}}: {error}"
        ) from error
    states, action_codes = list(found), dict[Any, int]()
    pair_state, pair_action, lengths, targets = (array("i") for _ in range(4))
    probabilities = array("d")
    rewards: Any = array("d")
    endings = array("q")
    expanded = bytearray([1]) * len(states)
    queue = list(range(len(states)))
    known = len(states)
    size = 0
    most_transitions = limits.EXPLORED_TRANSITIONS
    min_probability = -NEGATIVE_TOLERANCE
    next_memory_check = _MEMORY_CHECK_INTERVAL
    watch = Watch(outcomes, actions)
    for done, code in enumerate(queue):  # grows as states are found
        state = states[code]
        offered = actions(state) if callable(actions) else everywhere
        for action in () if offered is None else offered:
            before = size
            try:
                listed: Any = outcomes(state, action)
                if isgenerator(listed):
                    listed = list(islice(listed, most_transitions + 1))
            except Exception as error:
                error.add_note(f"The model's function raised this at {place_of(state, action)}.")
                raise
            if type(listed) is not list and not _is_listing(listed):
                raise _malformed(state, action, listed)
            for outcome in listed:
                try:
                    if len(outcome) == 3:
                        probability, target, reward = outcome
                        is_over = False
                    else:
                        probability, target, reward, is_over = outcome
                        if is_over not in _FLAGS:
                            raise TypeError
                    if min_probability <= probability <= 0:
                        continue
                    probabilities.append(probability)
                    try:
                        rewards.append(reward)
                    except TypeError:
                        rewards = _NamedRewards(rewards)
                        rewards.append(reward)
                    position = found.setdefault(target, known)
                except (TypeError, ValueError, OverflowError) as error:
                    raise _malformed(state, action, outcome) from error
                if position == known:
                    if isinstance(seeds, Grid):
                        raise outside(place_of(state, action), target)
                    states.append(target)
                    expanded.append(0)
                    if (known := known + 1) > max_states:
                        require_distinct(states)
                        advice = "bound the states, or raise max_states="
                        limits.require_within(known, max_states, "states reached", advice)
                if is_over:
                    endings.append(size)
                elif not expanded[position]:
                    expanded[position] = 1
                    queue.append(position)
                targets.append(position)
                if (size := size + 1) > most_transitions:
                    limits.require_within(size, most_transitions, "transitions", _COMPILE)
            if size == before:
                raise InputError(f"the probabilities of {place_of(state, action)} sum to 0, not 1")
            try:
                pair_action.append(action_codes.setdefault(action, len(action_codes)))
            except TypeError as error:
                raise InputError(f"the action {action!r} must be hashable, like a tuple") from error
            if len(action_codes) > limits.ACTIONS:
                limits.require_within(len(action_codes), limits.ACTIONS, "actions")
            pair_state.append(code)
            lengths.append(size - before)
        if size >= next_memory_check:
            next_memory_check = size + _MEMORY_CHECK_INTERVAL
            memory.require(
                _OUTCOME_BYTES * size + _STATE_BYTES * known,
                f"a model with the {known:,} states and {size:,} transitions found so far",
                f"bound the states, or {_COMPILE}",
            )
        if done % 4096 == 4095:
            task = f"{len(states):,} states found; @numba.njit on the function would be faster"
            progress.report(task, done / len(queue))
    require_distinct(states)
    ordered, rank = _sorted(states)
    state_of, action_of = (
        np.repeat(np.asarray(x, np.int32), lengths) for x in (pair_state, pair_action)
    )
    ended_flags = np.zeros(len(targets), bool)
    ended_flags[np.asarray(endings)] = True
    parts = from_outcomes(
        seeds if isinstance(seeds, Grid) else ListLabels("state", ordered, state_names),
        ListLabels("action", list(action_codes)),
        (rank[state_of], action_of, rank[np.asarray(targets, np.int32)]),
        np.asarray(probabilities),
        rewards.columns() if isinstance(rewards, _NamedRewards) else np.asarray(rewards),
        ended_flags,
        picture,
    )
    _require_no_draws(outcomes, parts.layout, watch)
    return parts


def _require_no_draws(outcomes: Outcomes, layout: Layout, watch: Watch) -> None:
    def ask(pair: tuple[Any, Any]) -> list[tuple[Any, ...]]:
        return [tuple(outcome) for outcome in outcomes(*pair) if outcome[0] != 0]

    spread = np.unique(np.linspace(0, layout.n_pairs - 1, _ASKED_AGAIN).astype(int)).tolist()
    pairs = [(layout.states[layout.pair_state[p]], layout.action_label(p)) for p in spread]
    if cause := watch.chance_in(ask, pairs, list(map(ask, pairs))):
        raise inconstant(cause)


def require_distinct(states: list[Any]) -> None:
    """0.1 + 0.2 and 0.3 are meant as one state, and would be explored as two."""
    rows = [state if isinstance(state, tuple) else (state,) for state in states]
    if not any(issubclass(kind, float) for kind in set(map(type, chain.from_iterable(rows)))):
        return
    columns = [list(column) for column in zip_longest(*rows, fillvalue=object())]
    for column in columns:
        places = [at for at, part in enumerate(column) if isinstance(part, float | int)]
        values = np.array([column[at] for at in places], float)
        alike = representatives(values)
        for at in np.flatnonzero(alike != values).tolist():
            column[places[at]] = alike[at]
    first: dict[Any, Any] = {}
    for state, key in zip(states, zip(*columns, strict=True), strict=True):
        if (twin := first.setdefault((key, isinstance(state, tuple)), state)) is not state:
            raise InputError(
                f"the states {twin!r} and {state!r} differ only by rounding; use whole numbers, "
                "or round() the next state"
            )


def _is_listing(listed: Any) -> bool:
    return isinstance(listed, Iterable) and not isinstance(listed, Mapping)


def place_of(state: Any, action: Any) -> str:
    return f"state {label_text(state)}, action {label_text(action)}"


def _malformed(state: Any, action: Any, outcome: Any) -> InputError:
    return InputError(
        f"at {place_of(state, action)}, outcomes must list tuples (probability, next_state, reward"
        f"[, terminated]) with a hashable next state, always a number or always "
        f"{{name: number}} for the reward, and True or False last, not {outcome!r}"
    )
