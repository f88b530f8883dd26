"""One run of an agent: stages of play, between which its rates move and its progress is noted."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bellmark.core import progress
from bellmark.core.arrays import Floats
from bellmark.core.errors import InputError
from bellmark.core.randomness import stream_key
from bellmark.core.threads import stop_if_abandoned
from bellmark.learning.control import agents
from bellmark.learning.control.agents import Agent, DoubleQLearning, QLearning
from bellmark.learning.control.arenas import Arena
from bellmark.learning.control.memory import (
    ALL_EARNED,
    COUNT,
    EXPLORATION,
    HORIZON,
    OUTCOMES,
    STATE_VISITS,
    Memory,
    Settings,
    grown,
)
from bellmark.learning.schedules import HORIZON_SCALED, ONE_OVER_N, schedule
from bellmark.model.layout import Layout
from bellmark.model.results.views import PairTable

_STAGES = 1000
_CURVE_POINTS = 100
_LONGEST_STAGE = 2_000_000  # in updates
_KEPT_EPISODES = 100_000
_FIRST_EPISODES = 100
_OVERRATED = (
    "Q-learning came to earn less than at first, as it does when it overrates noisy actions, "
    "so double Q-learning took over."
)


class Budget(NamedTuple):
    steps: int
    episodes: int


class Tables(NamedTuple):
    """What an agent has learned by some point. Values are in the user's sign."""

    layout: Layout
    q: Floats  # with the initial value where a pair was never tried
    tries: Floats
    steps: int
    episodes: int


@dataclass(frozen=True)
class Lesson:
    """All that a run needs but its source and its seed."""

    method: Agent | None
    discount: float
    sign: float
    budget: Budget
    max_steps: int | None
    stops: tuple[Budget, ...] = ()  # where snapshots are taken
    earlier: tuple[PairTable, Floats] | None = None  # values to start from, and their tries
    truth: PairTable | None = None


@dataclass
class Record:
    method: Agent
    notes: tuple[str, ...]
    marks: list[tuple[int, int, float]] = field(default_factory=lambda: [(0, 0, 0.0)])
    errors: list[float] = field(default_factory=list)  # at each mark but the first
    tables: list[Tables] = field(default_factory=list)  # the snapshots, and last the final one
    history: Floats = field(default_factory=lambda: np.empty((0, 2)))


def _sliding(ends: tuple[float, float], done: float) -> float:
    return float(ends[0] * (ends[1] / ends[0]) ** done)


def _is_by_state(rate: Any) -> bool:
    return getattr(rate, "per", None) == "state"


def rms_error(tables: Tables, truth: PairTable, initial: float | None = None) -> float:
    """Over the pairs with a finite true value. One that was never met counts at `initial`."""
    exact = truth.in_layout(truth.layout)
    learned = PairTable(tables.layout, tables.q).in_layout(truth.layout)
    errors = (learned if initial is None else np.nan_to_num(learned, nan=initial)) - exact
    return float(np.sqrt(np.mean(errors[np.isfinite(errors)] ** 2)))


class Training:
    def __init__(self, lesson: Lesson, arena: Arena, seed: int) -> None:
        self._lesson = lesson
        self._arena = arena
        self._seed = seed
        method = lesson.method or QLearning()
        self._record = Record(method, arena.notes)
        self._discount = lesson.discount
        # Undiscounted, an optimistic value on a free loop would never fade.
        if lesson.discount == 1 and method.step_size is None:
            self._discount = 1 - 0.5 / max(arena.horizon, 1000)
            self._record.notes += (
                f"Learning used a discount of {self._discount:.8g}, "
                "to favour ending over circling.",
            )
        self._initial = (
            arena.optimistic_value if method.initial is None else lesson.sign * method.initial
        )
        self._settings = self._settings_for(method)
        self._memory = self._new_memory(method)
        arena.admit = self._admit

    def _settings_for(self, method: Agent) -> Settings:
        size, chance = method.step_size, method.exploration
        lam = float(getattr(method, "lam", 0.0))
        depth = 2**62 if method.rule == agents.MONTE_CARLO else getattr(method, "n", 0)
        return Settings(
            rule=(True,) * method.rule,
            discount=self._discount,
            step_size=HORIZON_SCALED if size is None else schedule("step_size", size),
            exploration=ONE_OVER_N if chance is None else schedule("exploration", chance, True),
            steps_by_state=_is_by_state(size),
            explores_by_state=_is_by_state(chance),
            exploring_starts=bool(method.exploring_starts),
            lam=(lam,) if lam else (),
            replaces_traces=getattr(method, "traces", "") == "replacing",
            depth=int(getattr(method, "planning", depth)),
            threshold=float(getattr(method, "threshold", 0.0)),
            key=stream_key(self._seed),
        )

    def _new_memory(self, method: Agent) -> Memory:
        path = self._arena.max_steps * (method.rule in (agents.MONTE_CARLO, agents.N_STEP))
        memory = Memory(
            counters=np.array([0, 0, 0, -1, 0, 0]),
            gauges=np.zeros(4),
            table=np.empty((0, 4 if method.rule == agents.DOUBLE_Q else 2)),
            marks=np.empty((0, 3)),
            links=np.empty((0, 5), np.int32),
            outcomes=np.zeros((1, 5), np.int32),
            tallies=np.zeros((1, 2)),
            path=np.empty(path, np.int32),
            paid=np.empty(path),
            history=np.zeros((min(_KEPT_EPISODES, *self._lesson.budget), 2)),
        )
        layout = self._arena.known
        if layout is None:
            return memory
        memory = grown(memory, layout.n_pairs, self._initial)
        if self._lesson.earlier:
            values, tries = self._lesson.earlier
            q, tries = values.in_layout(layout), PairTable(values.layout, tries).in_layout(layout)
            if np.isnan(tries).all():
                raise InputError("initial has none of this source's states and actions")
            visits = np.bincount(layout.pair_state, np.nan_to_num(tries))[layout.pair_state]
            self._recall(memory, slice(None), q, np.nan_to_num(tries), visits)
        return memory

    def _recall(self, memory: Memory, pairs: slice, q: Floats, tries: Floats, visits: Any) -> None:
        table = memory.table[pairs]
        table[:, ::2] = np.where(np.isfinite(q), self._lesson.sign * q, self._initial)[:, None]
        table[:, COUNT::2] = tries[:, None] * 2 / table.shape[1]
        memory.marks[pairs, STATE_VISITS] = visits

    def _admit(self, memory: Memory, begin: int, state: Any, options: list[Any]) -> Memory:
        memory = grown(memory, begin + len(options), self._initial)
        if self._lesson.earlier and options:
            values, counts = self._lesson.earlier
            keys = [(state, option.action) for option in options]
            q = np.array([values.get(key, np.nan) for key in keys])
            tries = np.array([PairTable(values.layout, counts).get(key, 0.0) for key in keys])
            self._recall(memory, slice(begin, begin + len(options)), q, tries, tries.sum())
        return memory

    def _tables(self) -> Tables:
        layout, pairs = self._arena.layout()
        table = self._memory.table[: layout.n_pairs]
        if not np.isfinite(table).all():
            raise InputError(f"{self._record.method} diverged; use a smaller step size")
        q, tries = np.empty((2, layout.n_pairs))
        q[pairs] = self._lesson.sign * table[:, ::2].mean(axis=1)
        tries[pairs] = table[:, COUNT::2].sum(axis=1)
        return Tables(layout, q, tries, *self._memory.counters[:2].tolist())

    def _set_rates(self, done: float, step: int, finished: int) -> None:
        method = self._record.method
        discount = self._lesson.discount
        plan = self._settings.exploration
        gauges = self._memory.gauges
        gauges[EXPLORATION] = (
            _sliding(method.default_exploration, done)
            if method.exploration is None
            else max(plan.floor, plan.initial * (plan.scale / (plan.scale + step)) ** plan.power)
        )
        gauges[HORIZON] = 1 / (1 - discount + discount * (finished + 1) / (step + 1))
        if method.step_size is None:
            floor = _sliding(method.least_step, done)
            self._settings = self._settings._replace(step_size=HORIZON_SCALED._replace(floor=floor))

    def _play(self, until: Budget) -> None:
        memory = self._memory
        if self._record.method.rule in (agents.DYNA, agents.PRIORITIZED):
            needed = int(memory.counters[OUTCOMES] + until.steps - memory.counters[0]) + 1
            if needed > len(memory.tallies):
                rows = ((0, 2 * needed - len(memory.tallies)), (0, 0))
                outcomes, tallies = np.pad(memory.outcomes, rows), np.pad(memory.tallies, rows)
                memory = memory._replace(outcomes=outcomes, tallies=tallies)
        self._memory = self._arena.play(self._settings, memory, *until)

    def _play_with_snapshots(self, until: Budget) -> None:
        """A snapshot only pauses the stage, so the rates are what they would have been."""
        taken = self._record.tables
        for stop in self._lesson.stops[len(taken) :]:
            self._play(Budget(*map(min, stop, until, strict=False)))
            if (self._memory.counters[:2] < stop).all():
                return
            taken.append(self._tables())
        self._play(until)

    def _is_worse_than_at_first(self) -> bool:
        """Whether recent episodes earned less than the first ones, which were near random."""
        marks = self._record.marks
        _, episodes, earned = np.subtract(marks[-1], marks[max(len(marks) - 11, 0)])
        if episodes < 10 or marks[-1][1] < episodes + _FIRST_EPISODES:
            return False
        return bool(
            self._lesson.sign * earned / episodes < self._memory.history[:_FIRST_EPISODES, 0].mean()
        )

    def _mark(self, done: float, step: int, finished: int) -> None:
        record = self._record
        record.marks.append((step, finished, self._lesson.sign * self._memory.gauges[ALL_EARNED]))
        if self._lesson.truth is not None:
            initial = self._lesson.sign * self._initial
            record.errors.append(rms_error(self._tables(), self._lesson.truth, initial))
        may_change = self._lesson.method is None and record.method.rule == agents.Q_LEARNING
        if may_change and 0.25 < done < 0.85 and self._is_worse_than_at_first():
            record.method = DoubleQLearning()
            record.notes += (_OVERRATED,)
            self._initial = 0.0
            self._settings = self._settings_for(record.method)
            self._memory = self._memory._replace(table=np.zeros((len(self._memory.table), 4)))

    def run(self) -> Record:
        budget = self._lesson.budget
        record = self._record
        longest = max(_LONGEST_STAGE // (1 + getattr(record.method, "planning", 0)), 1)
        done = 0.0
        step = finished = 0
        while done < 1:
            self._set_rates(done, step, finished)
            stage = min(max(1, step // 20), math.ceil(budget.steps / _STAGES), longest)
            episodes = min(finished + math.ceil(budget.episodes / _STAGES), budget.episodes)
            self._play_with_snapshots(Budget(min(step + stage, budget.steps), episodes))
            step, finished = self._memory.counters[:2].tolist()
            before, done = done, max(step / budget.steps, finished / budget.episodes)
            if done > before and done * _CURVE_POINTS >= len(record.marks):
                self._mark(done, step, finished)
            stop_if_abandoned()
            progress.report(f"Learning by {record.method}", done)
        record.tables.append(self._tables())
        record.history = self._memory.history[:finished] * [self._lesson.sign, 1]
        return record
