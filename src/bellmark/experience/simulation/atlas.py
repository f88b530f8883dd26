"""One thread's map from a simulator's states to their options, in arrays that kernels can read."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from bellmark.core.arrays import NO_FLOATS, Floats, Ints, offsets
from bellmark.core.compile import i64, inline, kernel
from bellmark.core.errors import BellmarkError, InputError
from bellmark.core.text import label_text
from bellmark.core.words import enter, is_compiled, is_plain, number_of, table_of
from bellmark.experience.simulation.catalogue import Option
from bellmark.experience.simulator import Simulator
from bellmark.model import expansion_kernels
from bellmark.model.builders.function import place_of
from bellmark.model.expansion import failure
from bellmark.model.tabular import Tabular

_CHECKED_PAIRS = 1_000_003


class Map(NamedTuple):
    """States are numbered in the order that this thread met them."""

    table: Ints  # empty if states are their own numbers
    key: Ints  # the words of the last state that was not there
    first: Ints  # by state, where its options start
    code: Ints  # by state, its number in the catalogue
    total: Floats  # by option, the chance of it or an earlier one
    action: Any


@inline
def find(known: Map, key: Any) -> int:
    if not len(known.table):
        return i64(key[0])
    number = number_of(known.table, key)
    if number < 0:
        for i in range(len(key)):
            known.key[i] = key[i]
    return number


@kernel
def _enter(table: Ints, key: Ints, number: int) -> None:
    enter(table, key, number)


def can_compile(simulator: Simulator, state: Any, action: Any) -> bool:
    is_number = is_plain(action) and not isinstance(action, tuple)
    return is_compiled(simulator.reset, simulator.step) and is_plain(state) and is_number


class Atlas:
    def __init__(self, options: Callable[[Any], list[Option]], example: Any, action: Any) -> None:
        self._options_in = options
        self.example = example
        self.states: Any = []
        self.options: list[Option] = []
        width = len(example) if isinstance(example, tuple) else 1
        self._rows = np.empty((256, width), np.int64)
        by_state = np.zeros(257, np.int32), np.empty(256, np.int32)
        by_option = (
            np.empty(256),
            np.empty(256, np.asarray(action).dtype if is_plain(action) else object),
        )
        table = table_of(self._rows[:0], 1023)
        self.map = Map(table, np.empty(width, np.int64), *by_state, *by_option)

    def add(self, state: Any, code: int) -> int:
        """Number a state. A kernel that missed it has left its words in the map."""
        options = self._options_in(state)
        known = self.map
        number = len(self.states)
        if number == len(known.code):
            self._rows = np.pad(self._rows, ((0, number), (0, 0)))
            first, codes = np.pad(known.first, (0, number)), np.pad(known.code, (0, number))
            table = table_of(self._rows[:number], 2 * number)
            known = known._replace(table=table, first=first, code=codes)
        begin, stop = len(self.options), len(self.options) + len(options)
        if stop > len(known.total):
            known = known._replace(
                total=np.resize(known.total, 2 * stop), action=np.resize(known.action, 2 * stop)
            )
        total = 0.0
        for at, option in enumerate(options, begin):
            known.total[at] = total = total + option.chance
            if known.action.dtype != object:
                known.action[at] = option.action
                if known.action[at] != option.action:
                    raise InputError("a compiled simulator's actions must all be of one type")
        self._rows[number] = known.key
        _enter(known.table, known.key, number)
        known.first[number + 1] = stop
        known.code[number] = code
        self.states.append(state)
        self.options += options
        self.map = known
        return number

    def place(self, option: int) -> str:
        """Where a function was called: for an option, or for -1 at the start of an episode."""
        if option < 0:
            return "the start of an episode"
        number = self.map.first[: len(self.states) + 1].searchsorted(option, "right") - 1
        return place_of(self.states[number], self.options[option].action)

    def failure(self, option: int, error: Exception) -> BellmarkError:
        return failure(self.place(option), error)

    def bad_reward(self, option: int, reward: Any) -> InputError:
        return InputError(f"the simulator paid {reward!r} at {self.place(option)}")

    def no_start(self, number: int) -> InputError:
        return InputError(
            f"an episode starts in {label_text(self.states[number])}, which has no action"
        )


class ModelAtlas(Atlas):
    """A model that kept its function, as a compiled simulator. Options are some of its pairs.

    With a policy for each step, a state is numbered by its position plus n for each step taken.
    """

    def __init__(self, model: Tabular, stages: list[tuple[Ints, Floats]]) -> None:
        """`stages` holds, for each step or for all, the pairs that are taken and their chances."""
        layout = self._layout = model.layout
        n = len(layout.states)
        self.states = layout.states
        self.example = 0
        self.pairs, self.chances = map(np.concatenate, zip(*stages, strict=True))
        counts = np.concatenate(
            [np.diff(pairs.searchsorted(layout.first_pair)) for pairs, _ in stages]
        )
        first = offsets(counts)
        running = np.cumsum(self.chances)
        total = running - np.repeat(np.append(0.0, running)[first[:-1]], counts)
        nothing = np.empty((0, 2), np.int64), np.empty(1, np.int64)
        code = np.tile(np.arange(n, dtype=np.int32), len(stages))
        self.map = Map(
            *nothing, first, code, total, layout.pair_action[self.pairs].astype(np.int64)
        )

    def place(self, option: int) -> str:
        return self._layout.place(self.pairs[option]) if option >= 0 else super().place(option)


class _Extra(NamedTuple):
    """What a model's `reset` and `step` need beside the generator."""

    starts: Ints
    totals: Floats
    example: Any
    space: expansion_kernels.Space
    actions: Any
    key: Ints
    checked: Ints  # a cache of the pairs whose whole lists have been read
    n: int
    horizon: int  # 0 for none
    final: Floats


def model_functions(
    model: Tabular, horizon: int = 0, final: Floats = NO_FLOATS
) -> tuple[Any, Any, Any]:
    """`reset` and `step` over positions, and what both are handed. They serve one thread."""
    function = model.function
    assert function is not None
    start = model.live_start()
    starts = np.flatnonzero(start)
    totals = np.cumsum(start[starts])
    space = function.space
    extra = _Extra(
        starts,
        totals / totals[-1],
        function.example,
        space,
        function.actions,
        np.empty(max(len(space.size), space.rows.shape[1]), np.int64),
        np.zeros(0 if model.is_stored else _CHECKED_PAIRS, np.int64),
        len(start),
        horizon,
        final,
    )
    return _model_reset, _model_step(function.outcomes), (extra,)


@njit(nogil=True)
def _model_reset(rng: Any, extra: _Extra) -> int:
    return i64(extra.starts[np.searchsorted(extra.totals, rng.random())])


@cache
def _model_step(outcomes: Any) -> Any:
    draw = expansion_kernels.draw

    @njit(nogil=True)
    def step(state: int, action: int, rng: Any, extra: _Extra) -> Any:
        taken, position = divmod(state, extra.n) if extra.horizon else (0, state)
        is_new = False
        if len(extra.checked):
            mark = position * len(extra.actions) + action + 1
            is_new = extra.checked[mark % _CHECKED_PAIRS] != mark
            extra.checked[mark % _CHECKED_PAIRS] = mark
        there, reward, is_over = draw(
            outcomes,
            extra.example,
            extra.space,
            position,
            extra.actions[action],
            extra.key,
            rng,
            is_new,
        )
        if there < 0:
            raise ValueError("a next state is outside the model, or the chances do not sum to 1")
        if taken + 1 == extra.horizon:
            is_paid = len(extra.final) > 0 and not is_over
            return there, reward + extra.final[there] if is_paid else reward, True
        return there + (taken + 1) * extra.n if extra.horizon else there, reward, is_over

    return step
