"""Models from a compiled function, over a grid or explored from a start."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from bellmark.core import limits, memory, progress
from bellmark.core.arrays import NO_FLOATS, NO_INTS, Ints, largest, offsets, owners
from bellmark.core.errors import InputError
from bellmark.core.threads import in_order
from bellmark.core.words import is_compiled, is_plain, rows_of, states_of, table_of
from bellmark.model import expansion_kernels as kernels
from bellmark.model.builders.assemble import assemble
from bellmark.model.builders.function import Actions, place_of, require_distinct
from bellmark.model.expansion import Expansion, Selection, failure, inconstant
from bellmark.model.labels.base import Labels, ListLabels
from bellmark.model.labels.kinds import Grid
from bellmark.model.layout import Layout
from bellmark.model.outcome_rows import Rows
from bellmark.model.tabular import Tabular, Unstored

KEPT_OUTCOMES = 50_000_000  # past this, outcomes with one target are merged
_KEPT_BYTES = 80  # for each, at the peak of building
_BYTES = 17  # of a stored transition, with its share of what a solver needs
_PAIR_BYTES = 60
_STATE_BYTES = 80  # of a solve by blocks
_LABEL_BYTES = 250  # of an explored state as a Python object, while the states are sorted
_COMPONENT_BYTES = 70
_INDEX_BYTES = 24  # of a pair, while the pairs are listed
_NO_ROWS = np.empty((0, 0), np.int64)


class _Menus:
    """Each state's actions, numbered as they are first met."""

    def __init__(self, actions: Actions) -> None:
        self._actions = actions
        self.codes: dict[Any, int] = {}
        self.everywhere = None if callable(actions) else self._coded(actions)

    def _coded(self, actions: Iterable[Any] | None) -> list[int]:
        listed = limits.listed_within(() if actions is None else actions, limits.ACTIONS, "actions")
        return sorted({self.codes.setdefault(action, len(self.codes)) for action in listed})

    def of(self, states: Iterable[Any]) -> tuple[Ints, Ints]:
        ask: Any = self._actions
        menus = [self._coded(ask(state)) for state in states]
        first = offsets(np.fromiter(map(len, menus), np.int32, len(menus)))
        return first, np.array([code for menu in menus for code in menu], np.int32)

    def values(self) -> Any:
        if not all(is_plain(action) and not isinstance(action, tuple) for action in self.codes):
            raise _NotCompilable
        return np.array(list(self.codes) or [0])

    def layout(self, states: Labels, picture: Any) -> Layout:
        if self.everywhere is not None:
            return Layout.full(states, ListLabels("action", list(self.codes)), picture, True)
        first, codes = self.of(states)
        return Layout(states, ListLabels("action", list(self.codes)), first, codes, picture)


class _NotCompilable(Exception):
    """The states or the actions are of a kind that only the plain path can hold."""


def _require_exploration_memory(state_count: int, component_count: int, capacity: int) -> None:
    """Both the buffers for `capacity` states and the labels of those already found must fit."""
    table_bytes = 8 * (component_count + 1) * (2 << capacity.bit_length())
    buffer_bytes = table_bytes + (8 * component_count + 5) * capacity
    label_bytes = (_LABEL_BYTES + _COMPONENT_BYTES * component_count) * state_count
    task = f"exploration, which has found {state_count:,} states,"
    memory.require(max(buffer_bytes, label_bytes), task, "bound the states, or list them in a Grid")


def _explored(outcomes: Any, menus: _Menus, seeds: list[Any], most: int) -> tuple[Ints, Ints]:
    """The states' words in the order found, and the numbers of those that episodes go on from."""
    example = seeds[0]
    rows = rows_of(example, list(dict.fromkeys(seeds)))
    queue = np.arange(len(rows), dtype=np.int32)
    is_queued = np.ones(len(rows), bool)
    cursor = np.array([0, len(rows), len(rows), 0])
    has_room = False
    while cursor[0] < cursor[1]:
        if not has_room:
            advice = "bound the states, or raise max_states="
            limits.require_within(int(cursor[2]), most, "states reached", advice)
            more = min(3 * len(rows) + 1024, most + 1 - len(rows))
            _require_exploration_memory(int(cursor[2]), rows.shape[1], len(rows) + more)
            table = table_of(rows, len(rows) + more)
            rows = np.pad(rows, ((0, more), (0, 0)))
            queue, is_queued = np.pad(queue, (0, more)), np.pad(is_queued, (0, more))
        first, codes = NO_INTS, np.array(menus.everywhere or [], np.int32)
        if menus.everywhere is None:
            first, codes = menus.of(states_of(example, rows[queue[cursor[0] : cursor[1]][:20_000]]))
        actions = menus.values()[codes]
        try:
            given = rows, table, queue, is_queued, first, actions, cursor
            has_room = kernels.explore(outcomes, example, *given)
        except Exception as error:
            (state,) = states_of(example, rows[queue[cursor[:1]]])
            raise failure(place_of(state, actions[cursor[3] :][:1].tolist()[0]), error) from error
        progress.report(f"Exploring: {cursor[2]:,} states found", cursor[0] / cursor[1])
    limits.require_within(int(cursor[2]), most, "states reached", "raise max_states=")
    _require_exploration_memory(int(cursor[2]), rows.shape[1], 0)
    return rows[: cursor[2]], is_queued[: cursor[2]]


def _from_start(
    outcomes: Any, menus: _Menus, seeds: list[Any], names: Sequence[str], most: int, picture: Any
) -> Expansion:
    example = seeds[0]
    kinds = {tuple(map(type, seed)) if isinstance(seed, tuple) else type(seed) for seed in seeds}
    if not is_plain(example) or len(kinds) > 1:
        raise _NotCompilable
    (example,) = states_of(example, rows_of(example, [example]))
    rows, is_live = _explored(outcomes, menus, [example, *seeds], most)
    found = states_of(example, rows)
    require_distinct(found)
    order = np.array(sorted(range(len(found)), key=found.__getitem__))
    states = ListLabels("state", [found[at] for at in order.tolist()], names)
    layout = menus.layout(states, picture) if menus.everywhere is not None else None
    if layout is None or not is_live.all():
        live = np.flatnonzero(is_live[order])
        width = len(menus.codes)
        if layout is None:
            first, codes = menus.of(map(states.label, live.tolist()))
        else:
            memory.require(_INDEX_BYTES * len(live) * width, "the list of states and actions")
            first, codes = np.arange(len(live) + 1) * width, np.tile(np.arange(width), len(live))
        actions = ListLabels("action", list(menus.codes))
        layout = replace(
            Layout.of_pairs(states, actions, live[owners(first)], codes), picture=picture
        )
    rows = rows[order]
    no_axes = np.empty(0, np.int64)
    space = kernels.Space(no_axes, no_axes, rows, table_of(rows))
    return Expansion(outcomes, example, space, layout, menus.values())


def _over_grid(outcomes: Any, menus: _Menus, grid: Grid, picture: Any) -> Expansion:
    layout = menus.layout(grid, picture)
    low, size = np.array([[axis.start, len(axis)] for axis in grid.axes]).T.copy()
    space = kernels.Space(low, size, _NO_ROWS, _NO_ROWS)
    return Expansion(outcomes, grid[0], space, layout, menus.values())


def _measured(function: Expansion) -> tuple[Expansion, Rows]:
    """With the usual size of a row, from a sample. It also finds a function that draws."""
    pairs = Selection(function.layout.first_pair).sample()
    rows, again = function.rows(pairs), function.rows(pairs)
    if not all(np.array_equal(*both, equal_nan=True) for both in zip(rows, again, strict=True)):
        raise inconstant()
    return replace(function, width=max(len(rows.target) / len(pairs), 1.0)), rows


def _with_every_outcome(function: Expansion, whole: Selection) -> Tabular:
    n = len(function.layout.states)
    parts = list(in_order(lambda run: function.rows(whole.pairs_in(run)), function.runs(whole)))
    first = offsets(np.concatenate([np.diff(part.first) for part in parts]))
    target, probability, reward = (np.concatenate(x) for x in list(zip(*parts, strict=True))[1:])
    ended = target >= n
    rows = Rows(first, target % np.int32(n), probability, reward)
    return assemble(function.layout, rows, None, ended if ended.any() else None)


def _merged(function: Expansion, whole: Selection) -> Tabular:
    """Each row holds a target once. The function still knows the outcomes' own rewards."""
    block = function.joined(whole)
    d = block.dynamics
    return Tabular(
        function.layout,
        d,
        NO_FLOATS,
        block.arrival,
        int(np.diff(d.first_outcome).max()),
        block.ends,
        largest(d.reward),
        block.cancelled,
        function=function,
    )


def _unstored(function: Expansion, sample: Rows, size: int) -> Tabular:
    """Its widest row and largest reward are only the sample's, so no proof may rest on them."""
    layout = function.layout
    absent: Any = Unstored(layout.first_pair, size)
    widest = int(np.diff(sample.first).max())
    return Tabular(
        layout, absent, NO_FLOATS, absent, widest, True, largest(sample.reward), function=function
    )


def _pays_named_rewards(outcomes: Any, actions: Actions, state: Any) -> bool:
    with suppress(Exception):  # whatever goes wrong will again, where its place is reported
        action = next(iter((actions(state) if callable(actions) else actions) or ()))
        return hasattr(next(iter(outcomes(state, action)))[2], "_asdict")
    return False


def compiled_parts(
    outcomes: Any,
    actions: Actions,
    states: Grid | list[Any],
    names: Sequence[str],
    most: int,
    picture: Any,
    store: bool | None,
) -> Tabular | None:
    """None if the function, or its states or actions, are not for compiled code."""
    if not is_compiled(outcomes) or _pays_named_rewards(outcomes, actions, states[0]):
        return None
    menus = _Menus(actions)
    try:
        if isinstance(states, Grid):
            function = _over_grid(outcomes, menus, states, picture)
        else:
            function = _from_start(outcomes, menus, states, names, most, picture)
    except _NotCompilable:
        return None
    if not (pairs := function.layout.n_pairs):
        raise InputError("the model has no transitions")
    function, sample = _measured(function)
    whole = Selection(function.layout.first_pair)
    size = function.size(whole)
    outcome_count = pairs * function.width
    needed = _BYTES * size + _PAIR_BYTES * pairs
    free = memory.available()
    if store is None:
        store = needed <= free and size <= limits.TRANSITIONS and function.layout.is_listed
    if not store:
        limits.require_within(int(outcome_count), limits.UNSTORED_OUTCOMES, "outcomes")
        memory.require(_STATE_BYTES * len(function.layout.states), "the values of the states")
        return _unstored(function, sample, size)
    limits.require_within(size, limits.TRANSITIONS, "transitions", "leave out store=True")
    memory.require(needed, f"the model's {size:,} transitions", "leave out store=True")
    if outcome_count <= min(KEPT_OUTCOMES, free / _KEPT_BYTES):
        return _with_every_outcome(function, whole)
    return _merged(function, whole)
