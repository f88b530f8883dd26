"""Every way of writing a policy: a name, a file, a mapping, a function or an array."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from bellmark.core.arrays import Ints, as_floats
from bellmark.core.errors import InputError
from bellmark.core.text import counted, some
from bellmark.model.alignment.arrays import align_array
from bellmark.model.alignment.keys import Axis, has_labels
from bellmark.model.alignment.policies import align_policy, is_labelled_policy
from bellmark.model.labels.base import Labels, ListLabels
from bellmark.model.labels.keyed import is_pandas
from bellmark.model.labels.kinds import numbered
from bellmark.model.layout import Layout
from bellmark.model.policies.entries import Entries, Needs, from_entries
from bellmark.model.policies.policy import Policy, StepPolicy
from bellmark.model.policies.randomness import Watch, tabulate
lazy from bellmark.model.policies.files import read_policy, require_known_spelling

_A_MODELS_NEEDS = Needs()


def as_policy(
    given: Any, layout: Layout, named: Mapping[str, Any], needs: Needs = _A_MODELS_NEEDS
) -> Policy:
    if isinstance(given, str) and given in named:
        given = named[given]
    if isinstance(getattr(given, "policy", None), Policy):
        given = given.policy
    if isinstance(given, Policy) and given.layout is layout:
        return given
    if isinstance(given, StepPolicy):
        steps = [as_policy(given.at(t), layout, named, needs) for t in range(given.horizon)]
        return StepPolicy(steps, layout)
    if isinstance(given, Policy) and given.layout.numbers and not layout.numbers:
        theirs = given.layout
        model = given.layout.numbers
        labelled = replace(theirs, states=model.states, actions=model.actions, numbers=None)
        given = Policy(labelled, weights=given.weights)
    if given is None:
        if layout.only_pairs is None:
            raise InputError(f"a policy is needed: {_forms(named)}")
        return Policy(layout, layout.only_pairs)
    if isinstance(given, str) and given == "uniform":
        counts = np.diff(layout.first_pair)
        if not needs.known_actions:
            counts = np.full_like(counts, len(layout.actions))
        return Policy(layout, weights=1.0 / counts[layout.pair_state])
    if is_labelled_policy(given):
        indices, answers = align_policy(given, layout.states, layout.actions)
        return from_entries(layout, _from_answers(indices, answers, layout), needs)
    if isinstance(given, str | os.PathLike) or hasattr(given, "columns"):
        if isinstance(given, str) and not os.path.exists(os.path.expanduser(given)):
            raise InputError(f"there is no policy or file called {given!r}; give {_forms(named)}")
        return as_policy(read_policy(given), layout, named, needs)
    return from_entries(layout, _entries(given, layout, needs), needs)


def _forms(named: Mapping[str, Any]) -> str:
    names = some(["uniform", *named], 8)
    return f"a name ({names}), a file, {{state: action}}, a function of the state or an array"


def _entries(given: Any, layout: Layout, needs: Needs) -> Entries:
    if isinstance(given, Policy):
        theirs = given.layout
        used = np.flatnonzero(given.weights)
        if theirs.states.is_tabular:
            if "" in theirs.actions and "" not in layout.actions:  # a quoted blank cell
                used = used[theirs.pair_action[used] != theirs.actions.index("")]
            require_known_spelling(theirs.states, layout.states)
            require_known_spelling(theirs.actions, layout.actions)
        states = layout.states.positions_of(theirs.states)[theirs.pair_state[used]]
        return Entries(states, theirs.pair_action[used], given.weights[used], theirs.actions)
    if isinstance(given, Mapping):
        positions = layout.states.positions_of_keys(given)
        if not hasattr(given, "__missing__"):
            return _from_answers(positions, given.values(), layout)
        keys = dict(zip(positions, given, strict=True))
        live = np.flatnonzero(~layout.terminal).tolist()
        asked = [keys[at] if at in keys else layout.states[at] for at in live]
        return _from_answers(live, tabulate(given.__getitem__, asked, Watch(given)), layout)
    if callable(given):
        asked = list(compress(layout.states, ~layout.terminal))
        answers = tabulate(layout.states.asking(given), asked, Watch(given))
        return _from_answers(np.flatnonzero(~layout.terminal).tolist(), answers, layout)
    return _from_array(given, layout, needs)


def answer_chances(answer: Any, actions: Labels) -> Iterable[tuple[Any, Any]]:
    """(action, probability) for what a policy says in one state."""
    if isinstance(answer, Mapping):
        return answer.items()
    if is_pandas(answer):
        probabilities = align_array("a policy's answer", answer, [Axis("action", actions)], 0.0)
        return zip(actions, probabilities, strict=True)
    if isinstance(answer, np.ndarray) and answer.ndim == 0:
        answer = answer.item()
    if isinstance(answer, list | np.ndarray):
        if np.shape(answer) != (len(actions),):
            raise InputError(
                f"a policy's list of probabilities needs one for each of {len(actions)} actions"
            )
        return zip(actions, answer, strict=True)
    return () if answer is None and None not in actions else ((answer, 1.0),)


def _from_answers(positions: list[int], answers: Iterable[Any], layout: Layout) -> Entries:
    states = []
    actions = []
    chances = []
    codes = dict[Any, int]()
    for position, answer in zip(positions, answers, strict=True):
        plain = type(answer) is int or type(answer) is str
        for action, chance in ((answer, 1.0),) if plain else answer_chances(answer, layout.actions):
            try:
                actions.append(codes.setdefault(action, len(codes)))
            except TypeError as error:
                raise InputError(f"the policy's answer {action!r} is not an action") from error
            states.append(position)
            chances.append(chance)
    probability = as_floats("the policy's probabilities", chances)
    if probability.ndim != 1:
        raise InputError("each of the policy's probabilities must be one number")
    return Entries(
        np.array(states, np.int32),
        np.array(actions, np.int32),
        probability,
        ListLabels("action", list(codes)),
    )


def _from_array(given: Any, layout: Layout, needs: Needs) -> Entries:
    """Rows follow the source's states. A log may lack some, so there they follow the labels."""
    if isinstance(given, list | tuple) and has_labels(given):
        given = np.fromiter(given, object, len(given))  # each item is one state's answer
    try:
        table = np.asarray(given)
    except ValueError as error:
        raise InputError(f"the policy is not a rectangular array: {error}") from error
    if table.ndim not in (1, 2):
        raise InputError(f"{given!r} is not a policy; give {_forms({})}")
    states = np.arange(len(table), dtype=np.int32)
    actions = layout.actions
    if not needs.known_actions:
        states = _by_label(layout.states, len(table), needs.places or layout.states)
        width = table.shape[1] if table.ndim == 2 else None
        if width is not None and _rows_needed(layout.actions) <= width:
            actions = numbered("action", width)
    elif len(table) != len(layout.states):
        raise InputError(f"the policy has {len(table)} rows for {len(layout.states)} states")
    if table.ndim == 2:
        if table.shape[1] != len(actions):
            raise InputError(f"the policy has {table.shape[1]} columns for {len(actions)} actions")
        chances = as_floats("the policy", table)
        rows, columns = np.nonzero(chances)
        return Entries(states[rows], columns, chances[rows, columns], actions)
    if table.dtype.kind not in "iubf":
        return _from_answers(states.tolist(), list(given), layout)
    # Numbers are positions in `actions`, as `to_numpy` gives them; in a log of numbers, labels.
    live = np.flatnonzero((states >= 0) & ~layout.terminal[states] & (table != -1))
    if not needs.known_actions and _rows_needed(actions) <= 2**31:
        distinct, codes = np.unique(table[live], return_inverse=True)
        return Entries(
            states[live], codes, np.ones(len(live)), ListLabels("action", distinct.tolist())
        )
    picks = table[live]
    if len(outside := picks[~((picks >= 0) & (picks < len(actions)) & (picks == np.floor(picks)))]):
        raise InputError(
            f"an array policy holds action positions 0 to {len(actions) - 1}, not {outside[0]}"
        )
    return Entries(states[live], picks.astype(np.int32), np.ones(len(live)), actions)


def _rows_needed(labels: Labels) -> float:
    """One more than the highest label, if all are whole numbers from 0 on."""
    texts = list(map(str, labels))
    return max(map(int, texts)) + 1 if all(map(str.isdecimal, texts)) else math.inf


def _by_label(states: Labels, rows: int, places: Labels) -> Ints:
    """A row for each of the log's states, or for each number up to the highest that it shows."""
    needed = _rows_needed(states)
    if needed == rows or (places is not states and _rows_needed(places) == rows):
        return states.positions_of(numbered("state", rows))
    if rows != len(states):
        advice = "; if row i is for state i, pass dict(enumerate(policy))" * (needed <= rows)
        raise InputError(f"the policy has {rows} rows for {counted(len(states), 'state')}{advice}")
    return np.arange(rows, dtype=np.int32)
