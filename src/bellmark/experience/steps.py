"""The block of steps that every source fills and every update rule reads."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np

from bellmark.core.arrays import NO_FLOATS, NO_INTS, Flags, Floats, Ints, owners
from bellmark.core.executors import map_shards
from bellmark.core.threads import in_order
from bellmark.model.labels.base import Labels
from bellmark.model.layout import Layout

ENDED = -1
UNSEEN = -2  # in place of the state at which an episode was cut, if the log does not say
BLOCK_STEPS = 65_536
EVERY_STEP = 2**62
NO_FLAGS: Flags = np.empty(0, bool)


class Renaming(NamedTuple):
    """New numbers for the states and actions that a simulator has come upon."""

    states: Ints
    actions: Ints
    count: int  # type: ignore[assignment]  # of all states, under the new numbers
    finals: Ints = NO_INTS  # of the states in which episodes terminated, where those are recorded


class Steps(NamedTuple):
    """Rows of the transition table: whole episodes, one after another.

    An episode is truncated unless its last step leads to ENDED.
    """

    state: Ints
    reward: Floats  # NaN where a log does not say
    following: Ints  # the next state, ENDED or UNSEEN
    last: Flags
    action: Ints = NO_INTS  # this and the rest are empty where unknown or not asked for
    probability: Floats = NO_FLOATS  # of the action, under the policy that took it
    weight: Floats = NO_FLOATS  # how many times the episode happened
    arrival: Ints = NO_INTS  # the next state among the source's places, even at an ending; or -1
    row: Ints = NO_INTS  # in the table that it was read from; empty if that is the step's index
    named_rewards: Floats = NO_FLOATS  # [step, name], if there are several
    unit: Ints = NO_INTS  # the independent unit; empty if that is the episode's index
    stop: Flags = NO_FLAGS  # where a return ends; empty if only at `last`

    def part(self, index: Any) -> Steps:
        columns: tuple[Any, ...] = self
        return Steps(*(column[index] if len(column) else column for column in columns))

    def renamed(self, renaming: Renaming) -> Steps:
        states = np.append(renaming.states, np.array([UNSEEN, ENDED], np.int32))
        action = np.append(renaming.actions, np.int32(0))[self.action]
        arrival = (
            np.append(renaming.finals, np.int32(-1))[self.arrival]
            if len(renaming.finals)
            else self.arrival
        )
        return self._replace(
            state=states[self.state],
            following=states[self.following],
            action=action,
            arrival=arrival,
        )

    def get_stops(self) -> Flags:
        return self.stop if len(self.stop) else self.last

    def mark_starts(self) -> Floats:
        """1 for each episode's first step, and 0 for the others."""
        return np.roll(self.last, 1).astype(float)

    def with_rows(self) -> Steps:
        """With the column `row` filled in, before steps are dropped or moved."""
        return (
            self if len(self.row) else self._replace(row=np.arange(len(self.last), dtype=np.int32))
        )

    def actions(self) -> Ints:
        """A log without actions has one, numbered 0."""
        return self.action if len(self.action) else np.zeros_like(self.state)

    def weights(self) -> Floats:
        return self.weight if len(self.weight) else np.ones(len(self.state))

    def pair_keys(self, actions: int) -> Ints:
        return self.state.astype(np.int64) * actions + self.actions()

    def count_cuts(self) -> int:
        stop_count = int(np.count_nonzero(self.get_stops()))
        return stop_count - int(np.count_nonzero(self.following == ENDED))

    def bounds(self) -> Ints:
        """Where each episode starts, and where the last one stops."""
        return np.append(0, np.flatnonzero(self.last) + 1)

    def ages(self) -> Ints:
        """Each step's number within its episode, from 0."""
        bounds = self.bounds()
        return np.arange(len(self.last)) - bounds[owners(bounds)]

    def pieces(self, size: int) -> Iterator[Steps]:
        """Slices of about `size` steps that end with an episode."""
        begin = 0
        while begin < len(self.last):
            stop = min(begin + size, len(self.last))
            stop += int(self.last[stop - 1 :].argmax())
            yield self.part(slice(begin, stop))
            begin = stop


def concatenated[Columns: tuple[Any, ...]](blocks: Sequence[Columns]) -> Columns:
    """Named tuples of arrays, laid end to end."""
    return type(blocks[0])(*map(np.concatenate, zip(*blocks, strict=True)))


class Blocks(list[Steps]):
    def renamed(self, renaming: Renaming) -> Blocks:
        return Blocks(steps.renamed(renaming) for steps in self)


class RewardRange(NamedTuple):
    """The least and the greatest reward of steps that end an episode, and of the others."""

    least_final: float = np.inf
    most_final: float = -np.inf
    least: float = np.inf
    most: float = -np.inf

    @classmethod
    def of(cls, reward: Floats, is_final: Flags) -> RewardRange:
        parts = reward[is_final], reward[~is_final]
        ranges = ((part.min(initial=np.inf), part.max(initial=-np.inf)) for part in parts)
        return cls(*(float(edge) for both in ranges for edge in both))

    def joined(self, other: RewardRange) -> RewardRange:
        picks = min, max, min, max
        return RewardRange(*(pick(a, b) for pick, a, b in zip(picks, self, other, strict=True)))


class EmptyStarts(NamedTuple):
    """The episodes that have no step, which count only in the start value."""

    place: Ints  # the episode's only state, among the source's places
    state: Ints  # the same among its states, or -1 if the episode's value is `value`
    value: Floats
    fraction: Floats  # of all episodes
    episode_count: float  # from which the fractions were estimated; infinite if they are known


class Shard(NamedTuple):
    """A piece of a source that can be read anywhere, by itself."""

    first: int  # the number of its first episode
    episodes: int
    content: Any = None


class Source(ABC):
    """Episodes under one policy."""

    states: Labels
    notes: tuple[str, ...] = ()
    may_cut: bool = False
    counted: int = EVERY_STEP  # visits after this step of an episode only complete earlier returns
    rewards: RewardRange | None = None  # if a model says what they can be
    inflation: float = 1.0  # of variances, where imputed steps make the data look more than it is
    empty_starts: EmptyStarts | None = None
    goal: Flags | None = None  # by state, if the values are probabilities of reaching these
    horizon: int | None = None  # the number of steps after which every episode is stopped
    has_clusters: bool = False  # whether `Steps.unit` is a cluster of episodes
    is_replayable: bool = True  # whether a second pass is cheap and gives the same steps
    is_serial: bool = False  # whether threads are no use, as in a Python simulator
    is_open: bool = False  # whether more states may yet turn up
    is_scored: bool = False  # whether a time limit is part of its rules, as in Gymnasium
    has_actions: bool = True
    has_terminal_states: bool = False  # whether a state without actions is known to be worth 0

    @property
    @abstractmethod
    def layout(self) -> Layout: ...

    @property
    def places(self) -> Labels:
        """The states, and any others that episodes only end in."""
        return self.states

    @property
    def picture(self) -> Any:
        return self.layout.picture

    @abstractmethod
    def shards(self, first: int, episodes: int, small: bool = False) -> Iterator[Shard]:
        """The plan depends on nothing but the arguments. `small` asks for about a block each."""

    @abstractmethod
    def blocks(self, shard: Shard, detailed: bool) -> Iterator[Steps]:
        """`detailed` asks for actions, probabilities and arrivals too."""

    def for_workers(self) -> Source:
        """What a worker needs, beside a shard."""
        return self

    def map(self, job: Any, shards: Any, executor: Executor | None) -> Iterator[Any]:
        return map_shards(job, shards, executor, map if self.is_serial else in_order)

    def gather(self, job: Any, shards: Any, executor: Executor | None) -> Iterator[Any]:
        """The results of job(source, shard), in order and in this source's numbering."""
        sent = self if executor is None else self.for_workers()
        return self.map(lambda shard: job(sent, shard), shards, executor)

    @property
    def count(self) -> int:
        """How many states there are so far."""
        return len(self.states)

    def reopen(self) -> None:
        """Allow for new states again, if this is a source that finds them."""
        return

    def close(self) -> Renaming:
        """Put the states of an open source in their final order."""
        raise NotImplementedError

    def stream(
        self, first: int, episodes: int, detailed: bool, executor: Executor | None = None
    ) -> Iterator[Steps]:
        """Every block in order, made ahead of time by the threads or workers."""
        shards = self.shards(first, episodes, small=executor is None)
        for blocks in self.gather(
            lambda own, shard: Blocks(own.blocks(shard, detailed)), shards, executor
        ):
            yield from blocks


def even_shards(first: int, episodes: int, size: int) -> Iterator[Shard]:
    for begin in range(first, first + episodes, size):
        yield Shard(begin, min(size, first + episodes - begin))
