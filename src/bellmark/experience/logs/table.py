"""The table of transitions, which every reader and `simulate` produce and every query reads."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from bellmark.core.arrays import Floats, sorted_distinct
from bellmark.core.errors import InputError
from bellmark.experience.logs.imputation import ImputationCounts, impute_steps
from bellmark.experience.logs.source import (
    LogMetadata,
    LogSource,
    LogTotals,
    build_observed_layout,
    combine_rewards,
)
from bellmark.experience.steps import BLOCK_STEPS, ENDED, EmptyStarts, Shard, Steps
from bellmark.model.layout import Layout

_SHARD_STEPS = 2**20


class EmptyLogError(InputError):
    """No episode of the log has a step."""


class TransitionTable(LogSource):
    """A log in memory.

    `written` has the steps as they were recorded, and `steps` the same with missing values imputed.
    `empty` has a row for each episode with no step: its `arrival` is its only state, `state` is
    that too unless it is terminal, and then `reward` is its value.
    """

    def __init__(
        self,
        written: Steps,
        metadata: LogMetadata,
        empty: Steps | None = None,
        imputed: tuple[Steps, ImputationCounts] | None = None,
        totals: LogTotals | None = None,
    ) -> None:
        if not len(written.last):
            raise EmptyLogError(
                "the log has no step: each episode is a single row or starts terminal"
            )
        super().__init__(metadata, totals or LogTotals.from_steps(written))
        self.written = written
        self.recorded: TransitionTable | None = None  # the table before a query transformed it
        self.empty = empty if empty is not None and len(empty.last) else None
        self.has_probabilities = len(written.probability) > 0
        self.steps, self.imputation = imputed or impute_steps(
            written, len(self.actions), len(self.states), metadata.may_lack_rewards
        )
        self.inflation = self.imputation.inflation
        if metadata.goal is None:  # a goal replaces the rewards
            self.inflation *= 1 + self.imputation.reward_variance_excess
        self.notes = metadata.notes + self.imputation.list_notes()
        if self.empty is not None:
            weight = self.empty.weights()
            count = self.copies + weight.sum()
            state = np.where(self.empty.following == ENDED, -1, self.empty.state)
            self.empty_starts = EmptyStarts(
                self.empty.arrival, state, self.empty.reward, weight / count, count
            )

    def transform(
        self, function: Callable[[Steps], Steps], empty: Steps | None, **changes: Any
    ) -> TransitionTable:
        """The table with `function` applied to its steps, and these fields of its metadata."""
        written = function(self.written)
        steps = written if self.steps is self.written else function(self.steps)
        metadata = replace(self.metadata, **changes)
        table = TransitionTable(written, metadata, empty, (steps, self.imputation), self.totals)
        table.recorded = self.recorded or self
        return table

    def select_reward(self, weights: Floats) -> TransitionTable:
        combine = partial(combine_rewards, weights=weights)
        return self.transform(combine, self.empty and combine(self.empty), reward_names=())

    def as_written(self) -> Iterator[Steps]:
        return self.written.pieces(BLOCK_STEPS)

    def for_workers(self) -> TransitionTable:
        """Shards carry the steps."""
        light = copy(self)
        light.layout = self.layout
        light.metadata = replace(self.metadata, columns=None)
        del light.steps, light.written, light.recorded
        return light

    @cached_property
    def layout(self) -> Layout:
        if self.metadata.layout is not None:
            return self.metadata.layout
        blocks = self.steps.pieces(_SHARD_STEPS)
        keys = [sorted_distinct(block.pair_keys(len(self.actions))) for block in blocks]
        return build_observed_layout(self.states, self.actions, np.concatenate(keys))

    def shards(self, first: int, episodes: int, small: bool = False) -> Iterator[Shard]:
        for piece in self.steps.pieces(max(_SHARD_STEPS, 8 * len(self.states))):
            yield Shard(first, count := int(np.count_nonzero(piece.last)), piece)
            first += count

    def blocks(self, shard: Shard, detailed: bool) -> Iterator[Steps]:
        return iter(shard.content.pieces(BLOCK_STEPS))

    def stream(
        self, first: int, episodes: int, detailed: bool, executor: Executor | None = None
    ) -> Iterator[Steps]:
        return self.steps.pieces(BLOCK_STEPS)
