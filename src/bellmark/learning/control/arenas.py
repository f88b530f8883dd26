"""Where an agent plays: on a model, a simulator or an environment."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from bellmark.core.arrays import Ints
from bellmark.core.errors import InputError
from bellmark.core.generators import own_generators, reseed, restoring, shared_generators
from bellmark.core.randomness import stream_key
from bellmark.core.words import is_compiled
from bellmark.experience.episodes import Episodes
from bellmark.experience.simulation.alias import alias_table, spanning
from bellmark.experience.simulation.atlas import Atlas, ModelAtlas, can_compile, model_functions
from bellmark.experience.simulation.catalogue import Catalogue
from bellmark.experience.simulation.walking import CUT
from bellmark.experience.simulator import Simulator
from bellmark.learning.control import kernels
from bellmark.learning.control.memory import AGE, EPISODES, PAIR, STEPS, Memory, Settings
from bellmark.model.builders.function import place_of
from bellmark.model.expansion import failure
from bellmark.model.layout import Layout
from bellmark.model.mdp import MDP
from bellmark.model.tabular import Tabular
lazy from bellmark.experience.simulation import gym_codec
lazy from bellmark.experience.simulation.gym_codec import reporting_errors
lazy from bellmark.experience.simulation.gym_simulator import EnvironmentSimulator
lazy from bellmark.model.gym.environment import offered_layout
lazy from bellmark.model.gym.spaces import environment_layout, is_too_large_to_list


class Arena(ABC):
    """Serves one run. An agent's pairs are those of `layout`, or else numbered as they are met."""

    known: Layout | None = None  # the layout, if it is known from the first
    optimistic_value = 1.0  # starting this high draws the agent to what it has not tried
    notes: tuple[str, ...] = ()
    is_serial = True
    sign = 1.0
    max_steps = horizon = 1000  # where episodes are cut, and how far the agent need look
    # Given a memory and the first pair, state and actions of a new state, makes room for them.
    admit: Any = None

    @abstractmethod
    def play(self, settings: Settings, memory: Memory, until: int, episodes: int) -> Memory:
        """Go on until so many steps or episodes in all."""

    def layout(self) -> tuple[Layout, Ints | slice]:
        """The states so far, and where the agent's pairs stand in their layout."""
        assert self.known is not None
        return self.known, slice(None)


class _ModelArena(Arena):
    is_serial = False

    def __init__(self, model: Tabular, sign: float) -> None:
        self.known = model.layout
        self.notes = model.notes_when_started()
        d = model.dynamics
        start = model.live_start()
        starts = np.flatnonzero(start)
        first = np.append(d.first_outcome, d.first_outcome[-1] + len(starts)).astype(np.int32)
        pairs = spanning(np.append(d.first_pair[:-1], 0), np.append(np.diff(d.first_pair), 0))
        chances = np.append(d.probability, start[starts])
        table = alias_table(first, chances, pairs[np.append(d.target, starts)])
        spans = spanning(first[:-1], np.diff(first))[np.append(d.row, len(first) - 2)]
        rewards = sign * model.outcome_reward, sign * d.reward
        self._arrays = spans, table, *rewards
        self.optimistic_value = float(max(paid.max(initial=0.0) for paid in rewards))

    def play(self, settings: Settings, memory: Memory, until: int, episodes: int) -> Memory:
        kernels.play_model(settings, memory, *self._arrays, self.max_steps, until, episodes)
        return memory


class _SteppedArena(Arena):
    """Its source is called from Python, and the rule once for each step."""

    @abstractmethod
    def _reset(self, memory: Memory, step: int) -> tuple[Memory, int, int]: ...

    @abstractmethod
    def _step(self, memory: Memory, pair: int) -> tuple[Memory, float, int, int, bool]: ...

    def play(self, settings: Settings, memory: Memory, until: int, episodes: int) -> Memory:
        step, _, age, pair = memory.counters[:4].tolist()
        while step < until and (pair >= 0 or memory.counters[EPISODES] < episodes):
            if pair < 0:
                memory, begin, stop = self._reset(memory, step)
                pair = kernels.open_episode(settings, memory, begin, stop, step)
                age = 0
            memory, reward, begin, stop, is_cut = self._step(memory, pair)
            is_cut = is_cut or age + 1 >= self.max_steps
            pair = kernels.react(
                settings, memory, step, age, pair, self.sign * reward, begin, stop, is_cut
            )
            step += 1
            age += 1
        memory.counters[[STEPS, AGE, PAIR]] = step, age, pair
        return memory


class _EnvironmentArena(_SteppedArena):
    def __init__(self, env: Any, layout: Layout, seed: int) -> None:
        self.known = self._layout = layout
        self._env = env
        self._seed = gym_codec.environment_seed(seed, 0)
        self._bad_reward = gym_codec.bad_reward
        self._positions = gym_codec.Positions(env.observation_space, "state")
        self._values = gym_codec.ActionValues(env.action_space)
        self._first, self._actions = layout.first_pair.data, layout.pair_action.data

    def _reset(self, memory: Memory, step: int) -> tuple[Memory, int, int]:
        state = self._positions.of(self._env.reset(seed=None if step else self._seed)[0])
        while self._layout.terminal[state]:
            state = self._positions.of(self._env.reset()[0])
        return memory, self._first[state], self._first[state + 1]

    def _step(self, memory: Memory, pair: int) -> tuple[Memory, float, int, int, bool]:
        observation, reward, ended, cut, _ = self._env.step(self._values[self._actions[pair]])
        if not abs(reward := float(reward)) < np.inf:
            raise self._bad_reward(self._layout, self._layout.pair_state[pair], reward)
        if ended:
            return memory, reward, 0, 0, False
        state = self._positions.of(observation)
        return memory, reward, self._first[state], self._first[state + 1], bool(cut)


class _Found:
    """The layout of an arena whose catalogue numbers states as they are met."""

    _catalogue: Catalogue
    _options: list[Any]

    def layout(self) -> tuple[Layout, Ints | slice]:
        ordered = copy.copy(self._catalogue)
        rank = ordered.sort()
        layout = ordered.layout()
        states = rank[[option.state for option in self._options]]
        actions = np.array([layout.actions.index(option.action) for option in self._options])
        return layout, layout.pairs_of(states, actions)


class _PythonArena(_Found, _SteppedArena):
    def __init__(self, simulator: Simulator, rng: np.random.Generator) -> None:
        self._catalogue = Catalogue(simulator, None)
        self._rng = rng
        self._options = []
        self._pairs: dict[Any, tuple[int, int]] = {}

    def _met(self, memory: Memory, state: Any) -> tuple[Memory, int, int]:
        if state not in self._pairs:
            begin = len(self._options)
            self._options += (options := self._catalogue.options(state))
            self._pairs[state] = (begin, len(self._options)) if options else (0, 0)
            memory = self.admit(memory, begin, state, options)
        return memory, *self._pairs[state]

    def _reset(self, memory: Memory, step: int) -> tuple[Memory, int, int]:
        try:
            memory, begin, stop = self._met(
                memory, state := self._catalogue.simulator.reset(self._rng)
            )
        except Exception as error:
            raise failure("the start of an episode", error) from error
        if begin == stop:
            raise InputError(f"an episode starts in {state!r}, which has no action")
        return memory, begin, stop

    def _step(self, memory: Memory, pair: int) -> tuple[Memory, float, int, int, bool]:
        code, action, _ = self._options[pair]
        before = self._catalogue.labels[code]
        try:
            state, reward, is_over = self._catalogue.simulator.step(before, action, self._rng)
            if not abs(reward := float(reward)) < np.inf:
                raise InputError(f"the simulator paid {reward} at {place_of(before, action)}")
            if is_over and is_over is not CUT:
                return memory, reward, 0, 0, False
            memory, begin, stop = self._met(memory, state)
        except Exception as error:
            raise failure(place_of(before, action), error) from error
        return memory, reward, begin, stop, is_over is CUT


class _CompiledArena(Arena):
    is_serial = False

    def __init__(self, functions: Any, atlas: Atlas, rng: np.random.Generator) -> None:
        self._functions: tuple[Any, Any, Any] = functions
        self._atlas = atlas
        self._rng = rng
        self._state = atlas.example

    def _add(self, memory: Memory) -> Memory:
        raise NotImplementedError

    def play(self, settings: Settings, memory: Memory, until: int, episodes: int) -> Memory:
        atlas = self._atlas
        status, reward = kernels.PAUSED, 0.0
        while True:
            given = (
                *self._functions,
                self._rng,
                self._state,
                reward,
                status == kernels.UNKNOWN_STATE,
                atlas.map,
            )
            limits = self.sign, self.max_steps, until, episodes
            try:
                status, self._state, reward = kernels.play_simulator(
                    *given, settings, memory, *limits
                )
            except Exception as error:
                raise atlas.failure(memory.counters[PAIR], error) from error
            if status == kernels.PAUSED:
                return memory
            if status == kernels.BAD_REWARD:
                raise atlas.bad_reward(memory.counters[PAIR], reward)
            if status == kernels.NO_ACTION:
                raise InputError(f"an episode starts in {self._state!r}, which has no action")
            memory = self._add(memory)


class _SimulatorArena(_Found, _CompiledArena):
    def __init__(self, catalogue: Catalogue, state: Any, action: Any, rng: Any) -> None:
        self._catalogue = catalogue
        functions = catalogue.simulator.reset, catalogue.simulator.step, ()
        super().__init__(functions, Atlas(catalogue.options, state, action), rng)
        self._options = self._atlas.options

    def _add(self, memory: Memory) -> Memory:
        begin = len(self._options)
        self._atlas.add(self._state, self._catalogue.code(self._state))
        found: Memory = self.admit(memory, begin, self._state, self._options[begin:])
        return found


def _on_simulator(simulator: Simulator, rng: np.random.Generator) -> Arena:
    if is_compiled(simulator.reset, simulator.step):
        catalogue = Catalogue(simulator, None)
        try:
            state = simulator.reset(copy.deepcopy(rng))
            actions = catalogue.actions_in(state)
        except Exception as error:
            raise failure("the start of an episode", error) from error
        if actions and can_compile(simulator, state, actions[0]):
            return _SimulatorArena(catalogue, state, actions[0], rng)
    return _PythonArena(simulator, rng)


def _on_function(model: Tabular, rng: np.random.Generator) -> Arena:
    pairs = np.arange(model.layout.n_pairs)
    arena = _CompiledArena(
        model_functions(model), ModelAtlas(model, [(pairs, np.zeros(len(pairs)))]), rng
    )
    arena.known = model.layout
    arena.notes = model.notes_when_started()
    return arena


def _on_environment(source: Any, seed: int, rng: np.random.Generator, stack: ExitStack) -> Arena:
    stack.enter_context(reporting_errors())
    if is_too_large_to_list(source):
        return _PythonArena(EnvironmentSimulator(source), rng)
    return _EnvironmentArena(source, offered_layout(source, environment_layout(source)), seed)


@contextmanager
def arena_for(
    source: Any, max_steps: int | None, sign: float, seed: int, counts_episodes: bool
) -> Iterator[Arena]:
    """Without `max_steps`, episodes are still cut now and then, so that no trap holds the agent."""
    if isinstance(source, Episodes):
        raise InputError("learn needs a simulator; improve() finds a better policy from a log")
    with ExitStack() as stack:
        if isinstance(source, MDP) and source.paying(None).stationary().function is None:
            arena: Arena = _ModelArena(source.tabular, sign)
        else:
            rng = np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=(4,))))
            if isinstance(source, MDP):
                arena = _on_function(source.tabular, rng)
            elif isinstance(source, Simulator):
                arena = _on_simulator(source, rng)
            else:
                arena = _on_environment(source, seed, rng, stack)
        if arena.is_serial:
            parts = (source.reset, source.step) if isinstance(source, Simulator) else (source,)
            generators = shared_generators() | own_generators(*parts)
            stack.enter_context(restoring(generators))
            reseed(generators, int(stream_key(seed, 3)))
        states = 0 if arena.known is None else len(arena.known.states)
        arena.max_steps = arena.horizon = max_steps or max(1000, min(states, 100_000))
        if counts_episodes and not max_steps and isinstance(source, MDP) and source.tabular.ends:
            arena.max_steps *= 10  # a cut would pass for an episode, and early ones are long
        arena.sign = sign
        yield arena
