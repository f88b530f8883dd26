"""Episodes from a Gymnasium environment, stepped in Python."""

import copy
import pickle
import random
import weakref
from bisect import bisect
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack
from functools import partial
from itertools import repeat
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from bellmark.core.arrays import NO_FLOATS, as_floats
from bellmark.core.executors import cannot_send
from bellmark.core.generators import own_generators, reseed, restoring, shared_generators
from bellmark.core.randomness import stream_key
from bellmark.experience.simulation.gym_codec import bad_reward, environment_seed, reporting_errors
from bellmark.experience.simulation.gym_policy import Player
from bellmark.experience.simulation.replay import require_independent_copies
from bellmark.experience.simulation.truncation import Cutoff
from bellmark.experience.steps import ENDED, Shard, Source, Steps, even_shards
from bellmark.model.gym.spaces import make_environment, time_limit
from bellmark.model.layout import Layout
from bellmark.model.policies.policy import Policy, StepPolicy

_BLOCK_STEPS = 16_384
_SHARDS = 20
_SMALLEST_SHARD = 8
_USUAL_SHARD = 4096
_MANY_SHARDS = 2000  # past this they grow, so that one caller can keep up with a large cluster
_LARGEST_SHARD = 65_536


def _made_afresh(recipe: Any) -> tuple[gym.Env[Any, Any], None]:
    return make_environment(recipe), None


class Environment(Source):
    """A function is called at every step, since it may draw its own random actions."""

    is_replayable = False
    is_serial = True
    may_cut = True

    def __init__(
        self,
        env: gym.Env[Any, Any],
        recipe: Any,
        layout: Layout,
        policy: Policy | Callable[[Any], Any],
        seed: int,
        cutoff: Cutoff,
        is_model: bool = False,
    ) -> None:
        """`env` was made once from `recipe`, so that what it drew in being made stays the same."""
        self._env: gym.Env[Any, Any] | None = env
        self._recipe = recipe
        self._layout = layout
        self._policy = policy
        self._seed = seed
        self._cutoff = cutoff
        self._is_model = self.has_terminal_states = is_model
        self._generators = own_generators(env, policy)
        self._copies: Callable[[], tuple[Any, Any]] | None = None
        self._player: Player | None = None
        self.states = layout.states
        if (limit := time_limit(env)) and not isinstance(policy, StepPolicy):
            self.is_scored = True
            self._cutoff = cutoff.allowing(limit)
        self.counted = cutoff.counted
        if isinstance(policy, StepPolicy):
            self.counted, self.horizon = 1, policy.horizon
            self.notes = (f"Episodes end after the policy's {policy.horizon} decisions.",)
        if env is not recipe:
            weakref.finalize(self, env.close)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_player": None, "_env": None, "_recipe": None, "_generators": {}}

    def for_workers(self) -> Source:
        """Each shard gets its own copy of the environment, and of a policy that draws."""
        if self._copies is None:
            drawing = self._policy if own_generators(self._policy) else None
            try:
                self._copies = partial(pickle.loads, cloudpickle.dumps((self._env, drawing)))
            except Exception as error:
                if self._env is self._recipe:
                    raise cannot_send(error) from error
                self._copies = partial(_made_afresh, self._recipe)
            copies = self._copies
            with restoring(shared_generators() | self._generators):
                require_independent_copies(lambda: copies()[0])
        return copy.copy(self)

    def map(self, job: Any, shards: Any, executor: Executor | None) -> Iterator[Any]:
        with restoring(shared_generators() | self._generators):
            yield from super().map(job, shards, executor)

    @property
    def layout(self) -> Layout:
        return self._layout

    def shards(self, first: int, episodes: int, small: bool = False) -> Iterator[Shard]:
        size = min(max(-(-episodes // _SHARDS), _SMALLEST_SHARD), _USUAL_SHARD)
        return even_shards(
            first, episodes, min(max(size, episodes // _MANY_SHARDS), _LARGEST_SHARD)
        )

    def stream(
        self, first: int, episodes: int, detailed: bool, executor: Executor | None = None
    ) -> Iterator[Steps]:
        if executor is not None:
            yield from super().stream(first, episodes, detailed, executor)
            return
        shards = self.shards(first, episodes)
        for blocks in self.map(lambda shard: self.blocks(shard, detailed), shards, None):
            yield from blocks

    def blocks(self, shard: Shard, detailed: bool) -> Iterator[Steps]:
        with reporting_errors(), ExitStack() as stack:
            env = self._env
            policy = None
            generators = self._generators
            if env is None:
                assert self._copies is not None
                env, policy = self._copies()
                stack.callback(env.close)
                generators = own_generators(env, self._policy if policy is None else policy)
            reseed(shared_generators() | generators, int(stream_key(self._seed, 3, shard.first)))
            if policy is None:
                self._player = self._player or Player(
                    env, self._layout, self._policy, self._is_model
                )
            player = (
                self._player
                if policy is None
                else Player(env, self._layout, policy, self._is_model)
            )
            assert player is not None
            yield from self._play(env, player, shard)

    def _play(self, env: gym.Env[Any, Any], player: Player, shard: Shard) -> Iterator[Steps]:
        limit = self._cutoff.steps
        horizon = self._policy.horizon if isinstance(self._policy, StepPolicy) else 0
        seed: int | None = environment_seed(self._seed, shard.first)
        uniform = random.Random(int(stream_key(self._seed, 2, shard.first))).random
        step = env.step
        rows: list[Any] = []
        closings: list[tuple[int, int, int]] = []
        for _ in range(shard.episodes):
            observation, _ = env.reset(seed=seed)
            lookups = player.lookups(observation)
            seed = None
            begin = len(rows)
            for lookup in lookups[:limit] if horizon else repeat(lookups[0], limit):
                totals, options = lookup(observation)
                action, pair, chance = options[bisect(totals, uniform())] if totals else options[0]
                observation, reward, ended, cut, _ = step(action)
                rows += pair, chance, reward
                if ended or cut:
                    break
            ended = ended or len(rows) - begin == 3 * horizon
            state = player.states.find(observation) if ended else player.states.of(observation)
            if not (ended or cut) and self._cutoff.is_strict:
                raise self._cutoff.error(self.states.text(state))
            closings.append((len(rows) // 3 - 1, ENDED if ended else state, state))
            if len(rows) >= 3 * _BLOCK_STEPS:
                yield self._block(rows, closings)
                rows, closings = [], []
        if rows:
            yield self._block(rows, closings)

    def _block(self, rows: list[Any], closings: list[tuple[int, int, int]]) -> Steps:
        state, action = np.divmod(
            np.array(rows[0::3], np.int32), np.int32(len(self._layout.actions))
        )
        reward = as_floats("the environment's rewards", rows[2::3]).reshape(len(state))
        if not (is_finite := np.isfinite(reward)).all():
            raise bad_reward(
                self._layout, state[is_finite.argmin()], rows[2::3][is_finite.argmin()]
            )
        if self._is_model and (missing := self._layout.pairs_of(state, action) < 0).any():
            at = missing.argmax()  # looking the pair up raises the error that names it
            self._layout.pair(self.states[state[at]], self._layout.actions[action[at]])
        following = np.roll(state, -1)
        arrival = np.roll(state, -1)
        last = np.zeros(len(state), bool)
        at, following_then, arrival_then = np.array(closings).T
        following[at] = following_then
        arrival[at] = arrival_then
        last[at] = True
        return Steps(
            state, reward, following, last, action, np.array(rows[1::3]), NO_FLOATS, arrival
        )
