"""Episodes from a model. The policy's choice and the model's outcome are fused into one draw."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bellmark.core import limits, memory
from bellmark.core.arrays import NO_FLOATS, Floats, Ints, offsets
from bellmark.core.randomness import stream_key
from bellmark.experience.simulation import sampler_kernels as kernels
from bellmark.experience.simulation.alias import alias_table, spanning
from bellmark.experience.simulation.sampler_kernels import LANES
from bellmark.experience.simulation.truncation import Cutoff
from bellmark.experience.steps import (
    BLOCK_STEPS,
    ENDED,
    RewardRange,
    Shard,
    Source,
    Steps,
    even_shards,
)
from bellmark.model.layout import Layout
from bellmark.model.mdp import MDP
from bellmark.model.policies.policy import Policy, StepPolicy

_SHARD_STEPS = 2**21
_LONGEST_LANE = 100_000
_LARGEST_TRACE = 40_000_000
_DRAWS_A_CALL = 250_000  # for each lane
_LARGEST_TABLE = 300_000_000
_OUTCOME_BYTES = 100  # while the table is built


class Sampler(Source):
    has_terminal_states = True

    def __init__(
        self, mdp: MDP, policy: Policy, seed: int, cutoff: Cutoff, final: Floats = NO_FLOATS
    ) -> None:
        """`final` is by state: what is added to the last step's reward for being there after it."""
        self._final = final
        self._layout = policy.layout
        self.states = mdp.states
        self.notes = mdp.tabular.notes_when_started()
        self._key = stream_key(seed)
        self._cutoff = cutoff
        self.may_cut, self.counted = cutoff.is_asked_for, cutoff.counted
        start = mdp.tabular.live_start()
        if terminal_share := mdp.tabular.start_or_uniform()[mdp.tabular.layout.terminal].sum():
            self.notes += (
                f"{terminal_share:.2%} of starts are terminal; only the others are simulated.",
            )
        stages = [policy]
        if isinstance(policy, StepPolicy):
            stages = [policy.at(step) for step in range(policy.horizon)]
        self._build(mdp, stages, isinstance(policy, StepPolicy), start)
        self._mean_length = 0.0
        self._mean_length = sum(len(block.state) for block in self._run(0, LANES, False)) / LANES

    def _build(self, mdp: MDP, stages: list[Policy], is_finite: bool, start: Ints) -> None:
        """One table for each state at each stage, and a last one for the start."""
        n = len(self.states)
        columns = list[Any]()
        size = 0
        for stage, policy in enumerate(stages):
            pair, arrival, chance, reward, ended = mdp.tabular.at(stage).outcome_columns(
                np.flatnonzero(policy.weights)
            )
            size += len(pair) + n
            expected = size * len(stages) // (stage + 1)
            limits.require_within(expected, _LARGEST_TABLE, "outcomes to sample")
            if not stage:
                memory.require(_OUTCOME_BYTES * expected, "the table of outcomes to sample")
            if is_finite and stage == len(stages) - 1:
                if len(self._final):
                    reward = reward + np.where(ended, 0.0, self._final[arrival])
                ended[:] = True
            ahead = np.where(ended, -1, arrival + n * (stage + is_finite))
            taken = policy.weights[pair]
            counts = np.bincount(self._layout.pair_state[pair], minlength=n)
            columns.append((counts, pair, arrival, chance * taken, reward, ahead, taken))
        # An episode's first draw picks its start and its first step together.
        counts, pair, arrival, chance, *rest = columns[0]
        state = self._layout.pair_state[pair]
        opening = np.flatnonzero(start[state])
        columns.append(
            (
                np.array([len(opening)]),
                pair[opening],
                arrival[opening],
                (chance * start[state])[opening],
                *(c[opening] for c in rest),
            )
        )
        counts, pair, self._arrival, chance, self._reward, ahead, self._taken = map(
            np.concatenate, zip(*columns, strict=True)
        )
        first = offsets(counts)
        spans = spanning(first, np.append(counts, 0))
        self._table = alias_table(first, chance, spans[ahead])
        self._start = spans[-2]
        following = np.where(ahead < 0, ENDED, self._arrival)
        self._places = self._layout.pair_state[pair] + (following.astype(np.int64) << 32)
        self._action = self._layout.pair_action[pair]
        self.rewards = RewardRange.of(self._reward, ahead < 0)
        if self._cutoff.is_horizon:
            last = self._reward[ahead >= 0]
            last = last + self._final[self._arrival[ahead >= 0]] if len(self._final) else last
            self.rewards = self.rewards.joined(RewardRange.of(last, np.ones(len(last), bool)))

    @property
    def layout(self) -> Layout:
        return self._layout

    def _episodes_in(self, steps: int) -> int:
        """Several to a lane if memory allows, since a block takes as long as its slowest lane."""
        fewest = min(8, max(1, int(_LONGEST_LANE / self._mean_length)))
        episodes = max(fewest, round(steps / self._mean_length / LANES)) * LANES
        if self._mean_length > _LONGEST_LANE:
            return max(1, min(episodes, int(_LARGEST_TRACE / 4 / self._mean_length)))
        return episodes

    def shards(self, first: int, episodes: int, small: bool = False) -> Iterator[Shard]:
        # A shard's summary has a line for each state, so it should hold many more steps than that.
        limits.require_within(first + episodes, limits.EPISODES, "episodes")
        steps = 4 * BLOCK_STEPS if small else max(_SHARD_STEPS, 16 * len(self.states))
        return even_shards(first, episodes, self._episodes_in(steps))

    def blocks(self, shard: Shard, detailed: bool) -> Iterator[Steps]:
        for block in even_shards(shard.first, shard.episodes, self._episodes_in(BLOCK_STEPS)):
            yield from self._run(block.first, block.episodes, detailed)

    def _run(self, first: int, episodes: int, detailed: bool) -> Iterator[Steps]:
        width = min(episodes, LANES)
        lanes = np.zeros(kernels.LANE_WORDS, np.uint64)
        clock, stop, span, lengths, _, _ = lanes.reshape(-1, LANES)
        edges = first + np.arange(width + 1) * episodes // width << kernels.AGE_BITS
        clock[:width] = edges[:-1]
        stop[:width] = edges[1:]
        span[:] = self._start
        # An odd number of cache lines keeps the lanes from evicting one another.
        room = int(1.5 * self._mean_length * episodes / width) // 32 * 32 + 80
        trace = np.empty((width, room), np.uint32)
        done = 0
        goes_on = True
        table = self._table, self._start, self._key, self._cutoff.steps
        while goes_on:
            if done == trace.shape[1]:
                if trace.size > _LARGEST_TRACE and episodes > 1:
                    del trace
                    yield from self._run(first, episodes // 2, detailed)
                    yield from self._run(first + episodes // 2, episodes - episodes // 2, detailed)
                    return
                trace = np.concatenate(
                    [
                        trace,
                        np.empty((width, min(done, self._cutoff.steps) // 32 * 32 + 32), np.uint32),
                    ],
                    axis=1,
                )
            begin = done
            done = min(trace.shape[1], done + _DRAWS_A_CALL)
            goes_on = kernels.run_lanes(*table, lanes, trace, begin, done)
            if self._cutoff.is_strict and done >= self._cutoff.steps:
                self._refuse_cuts(lengths, trace, begin)
        yield self._unpack(lengths, trace, detailed)

    def _refuse_cuts(self, lengths: Ints, trace: Ints, begin: int) -> None:
        for length, lane in zip(lengths, trace, strict=False):
            draws = lane[begin:length]
            if (
                state := (self._places[draws[draws & 1 == 1] >> 1] >> 32).max(initial=ENDED)
            ) != ENDED:
                raise self._cutoff.error(self.states.text(state))

    def _unpack(self, lengths: Ints, trace: Ints, detailed: bool) -> Steps:
        size = int(lengths.sum())
        columns = (
            np.empty(size, np.int32),
            np.empty(size),
            np.empty(size, np.int32),
            np.empty(size, bool),
        )
        kernels.unpack(lengths, trace, self._places, self._reward, *columns)
        self._cutoff.settle(Steps(*columns), self._final)
        if not detailed:
            return Steps(*columns)
        outcomes = (
            np.concatenate([lane[:length] for lane, length in zip(trace, lengths, strict=False)])
            >> 1
        )
        return Steps(
            *columns,
            self._action.take(outcomes),
            self._taken.take(outcomes),
            arrival=self._arrival.take(outcomes),
        )
