"""Plays a batch of a simulator's episodes: in a kernel if it is compiled, or else in Python."""

import random
from bisect import bisect
from collections.abc import Callable
from itertools import accumulate, repeat
from typing import Any

import numpy as np

from bellmark.core import limits
from bellmark.core.arrays import Flags, Floats, Ints, as_floats
from bellmark.core.compile import i64, inline, u64
from bellmark.core.errors import InputError
from bellmark.core.randomness import GOLDEN, mix
from bellmark.core.text import label_text
from bellmark.core.threads import stop_if_abandoned
from bellmark.core.words import borrowed, calling_kernel, compiled_for, converted, states_of
from bellmark.experience.simulation.atlas import Atlas, Map, find
from bellmark.experience.simulation.catalogue import Catalogue, Option
from bellmark.experience.simulation.truncation import Cutoff
from bellmark.experience.steps import ENDED, Steps
from bellmark.model.builders.function import place_of
from bellmark.model.expansion import failure

DONE, UNKNOWN_STATE, NO_ROOM, NO_ACTION, ENDLESS = range(5)
CUT = "cut"  # what an environment's step gives for `terminated` at its time limit
_SIZE, _AGE, _LEFT, _OPTION = range(4)  # the cursor; an age of -1 is between episodes
_STEPS_A_CALL = 1_000_000


@inline
def _write_words(rows: Ints, index: int, key: Any) -> None:
    for i in range(len(key)):
        rows[index, i] = key[i]


@calling_kernel
def _walk(
    reset: Any,
    step: Any,
    extra: Any,
    rng: Any,
    state: Any,
    known: Map,
    key: int,
    limit: int,
    is_strict: bool,
    cursor: Ints,
    out: tuple[Ints, Floats, Ints, Flags, Ints],
    finals: Ints,
    allows_empty: bool,
) -> tuple[int, Any]:
    """`finals`, unless it is empty, gets the words of each episode's last state, from the end.

    With `allows_empty`, an episode that starts with no action gets one row, whose option is -1.
    """
    states, rewards, following, last, options = out
    example = state
    draws = borrowed(rng)
    t, age, left = cursor[_SIZE], cursor[_AGE], cursor[_LEFT]
    room = min(len(states), t + _STEPS_A_CALL)
    status = DONE
    while left:
        if age < 0:
            cursor[_OPTION] = -1
            state = reset(draws, *extra)
            age = 0
        number = find(known, converted(example, state))
        if number < 0 or t == room:
            status = UNKNOWN_STATE if number < 0 else NO_ROOM
            break
        option, stop = i64(known.first[u64(number)]), i64(known.first[u64(number + 1)])
        if age:
            following[u64(t - 1)] = known.code[u64(number)]
        if option == stop and len(finals):
            _write_words(finals, left - 1, converted(example, state))
        if option == stop and age == 0 and allows_empty:
            states[t], rewards[t], options[t] = known.code[u64(number)], 0.0, -1
            t, age = t + 1, 1
        if option == stop or age == limit:
            if age == 0 or (is_strict and option < stop):
                cursor[_OPTION] = number
                status = ENDLESS if age else NO_ACTION
                break
            following[u64(t - 1)] = ENDED if option == stop else known.code[u64(number)]
            last[u64(t - 1)] = True
            left -= 1
            age = -1
            continue
        if stop - option > 1:
            drawn = (mix(key + u64(t) * GOLDEN) >> u64(11)) * 2.0**-53
            while option < stop - 1 and known.total[u64(option)] <= drawn:
                option += 1
        cursor[_OPTION] = option
        state, reward, is_over = step(state, known.action[u64(option)], draws, *extra)
        at = u64(t)
        states[at] = known.code[u64(number)]
        rewards[at] = reward
        following[at] = ENDED
        last[at] = is_over
        options[at] = option
        t += 1
        if len(finals) and is_over:
            _write_words(finals, left - 1, converted(example, state))
        left -= i64(last[at])
        age = -1 if is_over else age + 1
    cursor[_SIZE], cursor[_AGE], cursor[_LEFT] = t, age, left
    return status, state


class CompiledWalker:
    def __init__(
        self,
        functions: Any,
        atlas: Atlas,
        code: Callable[[Any], int],
        cutoff: Cutoff,
        allows_empty: bool = False,
    ):
        self._allows_empty = allows_empty
        self._functions: tuple[Any, Any, Any] = functions
        self.atlas = atlas
        self._code = code
        self._cutoff = cutoff
        self._length = 2.0
        self._resume: Any = None

    @property
    def options(self) -> list[Option]:
        return self.atlas.options

    def play(
        self, episodes: int, rng: Any, key: int, encode_final: Callable[[Any], int] | None
    ) -> tuple[Steps, Ints]:
        """The steps, and the option that each took. `encode_final` gives their arrivals."""
        atlas = self.atlas
        room = int(1.3 * episodes * self._length) + 256
        out: Any = [np.empty(room, kind) for kind in (np.int32, float, np.int32, bool, np.int32)]
        cursor = np.array([0, -1, episodes, -1])
        state = atlas.example
        limit = self._cutoff.steps, self._cutoff.is_strict
        width = len(state) if isinstance(state, tuple) else 1
        finals = np.zeros((episodes * (encode_final is not None), width), np.int64)
        walk = _walk

        def given() -> tuple[Any, ...]:
            buffers = cursor, tuple(out), finals, self._allows_empty
            return *self._functions, rng, state, atlas.map, u64(key), *limit, *buffers

        while True:
            try:
                status, state = walk(*given())
            except Exception as error:
                raise atlas.failure(cursor[_OPTION], error) from error
            if status == DONE:
                break
            if status == UNKNOWN_STATE:
                atlas.add(state, self._code(state))
                # Working out the arguments' types at each new state would take most of the time.
                walk = self._resume = self._resume or compiled_for(_walk, given())
            elif status == NO_ACTION:
                raise atlas.no_start(cursor[_OPTION])
            elif status == ENDLESS:
                raise self._cutoff.error(label_text(atlas.states[cursor[_OPTION]]))
            else:
                stop_if_abandoned()
                if cursor[_SIZE] == len(out[0]):
                    limits.require_within(cursor[_SIZE], limits.LOGGED_STEPS, "steps in a batch")
                    out = [np.resize(column, 2 * len(column)) for column in out]
        *columns, options = (column[: cursor[_SIZE]] for column in out)
        self._length = cursor[_SIZE] / episodes
        if not abs(columns[1].sum()) < np.inf and not (is_finite := np.isfinite(columns[1])).all():
            at = is_finite.argmin()
            raise atlas.bad_reward(options[at], float(columns[1][at]))
        steps = Steps(*columns)
        if encode_final is None:
            return steps, options
        rows, inverse = np.unique(
            finals[::-1][steps.following[steps.last] == ENDED], axis=0, return_inverse=True
        )
        codes = np.fromiter(map(encode_final, states_of(atlas.example, rows)), np.int32)
        return _with_finals(steps, codes[inverse]), options


def _with_finals(steps: Steps, codes: Ints) -> Steps:
    arrival = np.full(len(steps.last), -1, np.int32)
    arrival[steps.following == ENDED] = codes
    return steps._replace(arrival=arrival)


class _NoActions(Exception):
    pass


class PythonWalker(dict[Any, tuple[list[float], list[tuple[Any, int]]]]):
    """Holds each state's running chances, and its actions with the numbers of their options."""

    def __init__(self, catalogue: Catalogue, cutoff: Cutoff, asks_again: bool = False) -> None:
        self._catalogue = catalogue
        self._cutoff = cutoff
        self._asks_again = asks_again
        self._numbers: dict[Option, int] = {}
        self.options: list[Option] = []
        self._codes = np.empty(0, np.int32)

    def __missing__(self, state: Any) -> tuple[list[float], list[tuple[Any, int]]]:
        if not (options := self._catalogue.options(state)):
            raise _NoActions
        for option in options:
            if self._numbers.setdefault(option, len(self.options)) == len(self.options):
                self.options.append(option)
        totals = list(accumulate(option.chance for option in options[:-1]))
        menu = totals, [(option.action, self._numbers[option]) for option in options]
        if not self._asks_again:
            self[state] = menu
        return menu

    def play(
        self, episodes: int, rng: Any, key: int, encode_final: Callable[[Any], int] | None
    ) -> tuple[Steps, Ints]:
        reset, step = self._catalogue.simulator.reset, self._catalogue.simulator.step
        uniform = random.Random(key).random
        limit = self._cutoff.steps
        taken: list[int] = []
        paid: list[Any] = []
        stops: list[int] = []
        cuts: dict[int, int] = {}
        finals: list[int] = []
        for _ in range(episodes):
            state = action = _NoActions
            try:
                state = reset(rng)
                for _ in repeat(None, limit):
                    totals, options = self[state]
                    action, option = options[bisect(totals, uniform())] if totals else options[0]
                    state, reward, is_over = step(state, action, rng)
                    taken.append(option)
                    paid.append(reward)
                    if is_over:
                        break
                if is_over is CUT or not is_over:
                    self._cut(state, is_over is CUT, cuts, len(taken) - 1)
            except _NoActions:
                if action is _NoActions:
                    taken.append(self._add_empty_option(state))
                    paid.append(0.0)
            except Exception as error:
                is_start = action is _NoActions
                place = "the start of an episode" if is_start else place_of(state, action)
                raise failure(place, error) from error
            stops.append(len(taken))
            if encode_final is not None and len(taken) - 1 not in cuts:
                finals.append(encode_final(state))
        steps, used = self._steps(np.array(taken, np.int32), paid, stops, cuts)
        return steps if encode_final is None else _with_finals(steps, np.array(finals)), used

    def _add_empty_option(self, state: Any) -> int:
        """An episode that starts in the goal gets one row, whose option has no probability."""
        if self._catalogue.is_goal is None:
            raise InputError(f"an episode starts in {state!r}, which has no action") from None
        option = Option(self._catalogue.code(state), None, 0.0)
        if self._numbers.setdefault(option, len(self.options)) == len(self.options):
            self.options.append(option)
        return self._numbers[option]

    def _cut(self, state: Any, is_asked_for: bool, cuts: dict[int, int], at: int) -> None:
        if self._catalogue.actions_in(state):
            if self._cutoff.is_strict and not is_asked_for:
                raise self._cutoff.error(label_text(state))
            cuts[at] = self._catalogue.code(state)

    def _steps(
        self, options: Ints, paid: list[Any], stops: list[int], cuts: dict[int, int]
    ) -> tuple[Steps, Ints]:
        if new := self.options[len(self._codes) :]:
            self._codes = np.append(self._codes, np.array([o.state for o in new], np.int32))
        state = self._codes[options]
        reward = as_floats("the simulator's rewards", paid).reshape(len(state))
        if not (is_finite := np.isfinite(reward)).all():
            code, action, _ = self.options[options[at := is_finite.argmin()]]
            place = place_of(self._catalogue.labels[code], action)
            raise InputError(f"the simulator paid {paid[at]!r} at {place}")
        last = np.zeros(len(state), bool)
        last[np.array(stops) - 1] = True
        following = np.empty_like(state)
        following[:-1] = state[1:]
        following[last] = ENDED
        following[list(cuts)] = list(cuts.values())
        return Steps(state, reward, following, last), options
