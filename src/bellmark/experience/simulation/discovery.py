"""Episodes of a simulator, whose states are not known beforehand.

Episodes come in batches of a fixed size, each with a seed of its own, so episode e is the same
however the work is shared out.
"""

import copy
import pickle
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import cached_property
from typing import Any

import numpy as np

from bellmark.core import limits
from bellmark.core.arrays import NO_FLOATS, Floats, Ints
from bellmark.core.errors import InputError
from bellmark.core.executors import Parcel
from bellmark.core.generators import (
    fingerprint,
    own_generators,
    reseed,
    restoring,
    shared_generators,
)
from bellmark.core.randomness import stream_key
from bellmark.experience.simulation.atlas import Atlas, ModelAtlas, can_compile, model_functions
from bellmark.experience.simulation.catalogue import Catalogue, Option, policy_function
from bellmark.experience.simulation.truncation import Cutoff, cutoff
from bellmark.experience.simulation.walking import CompiledWalker, PythonWalker
from bellmark.experience.simulator import Simulator
from bellmark.experience.steps import (
    BLOCK_STEPS,
    Renaming,
    Shard,
    Source,
    Steps,
    concatenated,
)
from bellmark.model.labels.base import Labels
from bellmark.model.layout import Layout
from bellmark.model.policies.policy import Policy, StepPolicy, policy_at
from bellmark.model.tabular import Tabular

_TRIAL_EPISODES = 8
_TRIAL_STEPS = 50
_LARGEST_BATCH = 16_384
_LARGEST_PYTHON_BATCH = 512
_SHARDS = 16


class Batched(Source):
    has_terminal_states = True

    def __init__(self, seed: int, stop: Cutoff) -> None:
        self._seed = seed
        self._cutoff = stop
        self.counted = stop.counted
        self.may_cut = stop.is_asked_for
        self._local = threading.local()
        self._batch = 1

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_local": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _local=threading.local())

    def _new_walker(self) -> Any:
        raise NotImplementedError

    def _described(self, walker: Any, steps: Steps, options: Ints) -> Steps:
        """With each step's action and its probability."""
        raise NotImplementedError

    def _get_final_encoder(self) -> Callable[[Any], int] | None:
        """Gives the arrival of a step that terminates, if detailed steps are to have one."""
        raise NotImplementedError

    def _walker(self) -> Any:
        if not hasattr(self._local, "walker"):
            self._local.walker = self._new_walker()
        return self._local.walker

    def _play(
        self, walker: Any, batch: int, episodes: int, detailed: bool = False
    ) -> tuple[Steps, Ints]:
        seeds = np.random.SeedSequence(self._seed, spawn_key=(4, batch + 1))
        rng = np.random.Generator(np.random.SFC64(seeds))
        key = int(rng.bit_generator.random_raw())
        encode_final = self._get_final_encoder() if detailed else None
        found: tuple[Steps, Ints] = walker.play(episodes, rng, key, encode_final)
        return found

    def _size_batches(self, largest: int) -> None:
        """About a block of steps each, as far as a few episodes show."""
        length = len(self._play(self._walker(), -1, _TRIAL_EPISODES)[1]) / _TRIAL_EPISODES
        self._batch = int(min(max(BLOCK_STEPS / length, 1), largest))

    def shards(self, first: int, episodes: int, small: bool = False) -> Iterator[Shard]:
        limits.require_within(first + episodes, limits.EPISODES, "episodes")
        size = self._batch * min(max(episodes // self._batch // _SHARDS, 1), 4 if small else 32)
        stop = first + episodes
        for begin in range(first // size * size, stop, size):
            yield Shard(max(begin, first), min(begin + size, stop) - max(begin, first))

    def blocks(self, shard: Shard, detailed: bool) -> Iterator[Steps]:
        walker = self._walker()
        stop = shard.first + shard.episodes
        waiting: list[Steps] = []
        for begin in range(shard.first // self._batch * self._batch, stop, self._batch):
            steps, options = self._play(
                walker, begin // self._batch, min(self._batch, stop - begin), detailed
            )
            steps = self._described(walker, steps, options) if detailed else steps
            if begin < shard.first:
                steps = steps.part(slice(steps.bounds()[shard.first - begin], None))
            waiting.append(steps)
            if (
                sum(len(part.state) for part in waiting) >= BLOCK_STEPS // 4
                or begin + self._batch >= stop
            ):
                yield concatenated(waiting) if len(waiting) > 1 else steps
                waiting = []


class FunctionSampler(Batched):
    """A model that is too large to list every outcome draws them from its function."""

    def __init__(
        self, model: Tabular, policy: Policy, seed: int, stop: Cutoff, final: Floats = NO_FLOATS
    ) -> None:
        super().__init__(seed, stop)
        self._model = model
        self._final = final
        self._horizon = policy.horizon if isinstance(policy, StepPolicy) else 0
        self.states = model.layout.states
        self.notes = model.notes_when_started()
        stages = range(self._horizon or 1)
        limits.require_within(
            len(stages) * len(self.states), limits.RECORDED_CELLS, "states times steps to simulate"
        )
        self._atlas = ModelAtlas(model, [policy_at(policy, step).taken() for step in stages])
        self._size_batches(_LARGEST_BATCH)

    @property
    def layout(self) -> Layout:
        return self._model.layout

    def _get_final_encoder(self) -> Callable[[Any], int]:
        return lambda number: int(number % len(self.states))

    def _new_walker(self) -> CompiledWalker:
        functions = model_functions(self._model, self._horizon, self._final)
        return CompiledWalker(functions, self._atlas, int, self._cutoff)

    def _play(
        self, walker: Any, batch: int, episodes: int, detailed: bool = False
    ) -> tuple[Steps, Ints]:
        steps, options = super()._play(walker, batch, episodes, detailed)
        if detailed:
            np.copyto(steps.arrival, steps.following, where=steps.following >= 0)
        self._cutoff.settle(steps, self._final)
        return steps, options

    def _described(self, walker: Any, steps: Steps, options: Ints) -> Steps:
        pairs = self._atlas.pairs[options]
        return steps._replace(
            action=self.layout.pair_action[pairs], probability=self._atlas.chances[options]
        )


class Discovering(Batched):
    """While it `is_open`, states are numbered as they turn up. `close` puts them in order."""

    is_open = True
    records_finals = False  # if so, arrivals number `catalogue.finals`, and not the states

    def __init__(
        self,
        simulator: Simulator,
        policy: Any,
        seed: int,
        discount: float,
        max_steps: int | None,
        is_goal: Callable[[Any], bool] | None = None,
    ) -> None:
        super().__init__(seed, Cutoff(_TRIAL_STEPS))
        self.catalogue = Catalogue(simulator, policy_function(policy), is_goal)
        self._menus: dict[Any, list[Option]] = {}
        self._asks_again = False
        self._moving: list[str] = []
        with restoring(self._generators):
            example, action = self._try_out(policy is None)
        self._examples = (example, action) if can_compile(simulator, example, action) else None
        if self._moving or self._asks_again:
            self._examples = None
        self.is_serial = self._examples is None
        patience = limits.ENVIRONMENT_PATIENCE if self.is_serial else limits.MODEL_PATIENCE
        super().__init__(seed, cutoff(max_steps, discount, patience))
        self.may_cut |= hasattr(simulator, "time_limit")
        if limit := getattr(simulator, "time_limit", None):
            self.is_scored = True
            self._cutoff = self._cutoff.allowing(limit)
        with restoring(self._generators):
            self._size_batches(_LARGEST_PYTHON_BATCH if self.is_serial else _LARGEST_BATCH)
        self._forget()

    @cached_property
    def _generators(self) -> dict[str, Any]:
        simulator = self.catalogue.simulator
        return shared_generators() | own_generators(
            simulator.reset, simulator.step, self.catalogue.policy
        )

    def __getstate__(self) -> dict[str, Any]:
        dropped = "_generators", "layout"
        kept = {k: v for k, v in super().__getstate__().items() if k not in dropped}
        return kept | {"_menus": {}}

    def _try_out(self, needs_one_action: bool) -> tuple[Any, Any]:
        """Finds which other generators are drawn from, and whether a seed fixes the episodes."""
        catalogue = self.catalogue
        before = {name: fingerprint({name: one}) for name, one in self._generators.items()}
        walker = PythonWalker(catalogue, self._cutoff, asks_again=True)
        self._play(walker, -1, _TRIAL_EPISODES)
        self._moving = [
            n for n, one in self._generators.items() if fingerprint({n: one}) != before[n]
        ]
        if needs_one_action and any(0 < option.chance < 1 for option in walker.options):
            raise InputError("a policy is needed: uniform, a file, a mapping or a function")
        marks = fingerprint(self._generators)
        answers = [[catalogue.options(state) for state in catalogue.labels] for _ in range(4)]
        self._asks_again = marks != fingerprint(self._generators) or answers[1:] != answers[:-1]
        one, other = (self._play(walker, -1, _TRIAL_EPISODES)[0] for _ in range(2))
        if not all(map(np.array_equal, one, other, strict=False)):
            raise InputError(
                "the simulator or the policy plays differently on the same seed; draw only from "
                "the rng that is passed in, and let the policy return {action: probability}"
            )
        action = next((option.action for option in walker.options if option.chance), None)
        return catalogue.labels[one.state[0]], action

    def _forget(self) -> None:
        self.catalogue = Catalogue(
            self.catalogue.simulator, self.catalogue.policy, self.catalogue.is_goal
        )
        self._menus = {}
        self._local = threading.local()

    def _options(self, state: Any) -> Any:
        """Kept for the other threads, and for a replay."""
        if (options := self._menus.get(state)) is not None:
            return options
        options = self.catalogue.options(state)
        if self.catalogue.policy is not None and options != self.catalogue.options(state):
            raise InputError(
                "the policy draws its own actions; have it return {action: probability}"
            )
        return self._menus.setdefault(state, options)

    def _get_final_encoder(self) -> Callable[[Any], int] | None:
        return self.catalogue.encode_final if self.records_finals else None

    def _new_walker(self) -> Any:
        if self._examples is None:
            return PythonWalker(self.catalogue, self._cutoff, self._asks_again)
        functions = self.catalogue.simulator.reset, self.catalogue.simulator.step, ()
        atlas = Atlas(self._options, *self._examples)
        return CompiledWalker(
            functions, atlas, self.catalogue.code, self._cutoff, self.catalogue.is_goal is not None
        )

    def _play(
        self, walker: Any, batch: int, episodes: int, detailed: bool = False
    ) -> tuple[Steps, Ints]:
        if self._moving:
            moving = {name: self._generators[name] for name in self._moving}
            reseed(moving, int(stream_key(self._seed, 3, batch + 1)))
        return super()._play(walker, batch, episodes, detailed)

    def _described(self, walker: Any, steps: Steps, options: Ints) -> Steps:
        used, back = np.unique(options, return_inverse=True)
        listed = [walker.options[i] if i >= 0 else Option(-1, None, 0.0) for i in used.tolist()]
        codes = [self.catalogue.action_code(o.action) if o.chance else 0 for o in listed]
        chances = np.array([option.chance for option in listed])
        return steps._replace(action=np.array(codes, np.int32)[back], probability=chances[back])

    @property
    def count(self) -> int:
        return len(self.catalogue.labels)

    @property
    def states(self) -> Labels:  # type: ignore[override]
        return self.layout.states

    @cached_property
    def layout(self) -> Layout:
        return self.catalogue.layout()

    def reopen(self) -> None:
        self.is_open = True
        self.catalogue.is_closed = False

    def close(self) -> Renaming:
        actions = list(self.catalogue.actions)
        states = self.catalogue.sort()
        vars(self).pop("layout", None)
        self._local = threading.local()
        self.catalogue.actions = {action: at for at, action in enumerate(self.layout.actions)}
        self.is_open = False
        self.catalogue.is_closed = True
        return Renaming(
            states, np.array([self.catalogue.actions[a] for a in actions], np.int32), self.count
        )

    def for_workers(self) -> Source:
        sent = copy.copy(self)
        sent._forget()
        sent.is_open = True
        return sent

    def gather(self, job: Any, shards: Any, executor: Executor | None) -> Iterator[Any]:
        """A worker numbers states in its own way, so each result comes with their labels."""
        with restoring(self._generators):
            if executor is None:
                yield from self.map(lambda shard: job(self, shard), shards, None)
                return
            sent = self.for_workers()

            # Threads of one executor must not share an environment, or a policy's generator.
            packed = Parcel(sent).payload if self.is_serial else b""

            def labelled(shard: Shard) -> Any:
                own: Any = pickle.loads(packed) if packed else sent.for_workers()
                result, known = job(own, shard), own.catalogue
                return result, known.labels, list(known.actions), list(known.finals)

            for result, states, actions, finals in self.map(labelled, shards, executor):
                state_codes = np.fromiter(map(self.catalogue.code, states), np.int32)
                action_codes = np.fromiter(map(self.catalogue.action_code, actions), np.int32)
                final_codes = np.fromiter(map(self.catalogue.encode_final, finals), np.int32)
                yield result.renamed(Renaming(state_codes, action_codes, self.count, final_codes))
