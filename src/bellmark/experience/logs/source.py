"""What a log in memory and a log in files have in common."""

import secrets
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from bellmark.core.arrays import Flags, Floats, Ints, sorted_distinct
from bellmark.core.errors import InputError
from bellmark.experience.steps import ENDED, EVERY_STEP, RewardRange, Source, Steps
from bellmark.model.labels.base import Labels, ListLabels
from bellmark.model.layout import Layout
from bellmark.model.results.pictures import picture_for
lazy from bellmark.experience.logs.source_columns import SourceColumns

NO_ACTION = ListLabels("action", ["act"])


@dataclass(frozen=True, eq=False)
class LogMetadata:
    """All that a log knows beside its steps. A query replaces only the fields that it changes."""

    states: Labels
    places: Labels  # the states, and any others in which episodes only terminate
    actions: Labels | None
    notes: tuple[str, ...] = ()
    has_rewards: bool = True
    may_lack_rewards: bool = False  # whether a step's reward can be NaN
    reward_names: tuple[str, ...] = ()  # of the columns of `Steps.named_rewards`
    is_loose: bool = False  # whether its steps belong to no episodes
    clusters: Labels | None = None  # by `Steps.unit`
    columns: "SourceColumns | None" = None  # noqa: UP037  (a dataclass would import it)
    unused_duration: str | None = None  # the name of a column of durations that was not read
    horizon: int | None = None
    goal: Flags | None = None
    origin: int = field(default_factory=lambda: secrets.randbits(64))  # shared by all its views
    # The rest is known only of a simulated log.
    seed: int | None = None
    counted: int = EVERY_STEP  # as `Source.counted`
    layout: Layout | None = None  # with the pairs that were never tried too
    reward_range: RewardRange | None = None
    has_terminal_states: bool = False
    policies: Mapping[str, Any] = field(default_factory=dict)


class LogTotals(NamedTuple):
    episodes: int
    copies: int  # the episodes, each counted as often as its weight says
    steps: int
    truncated: int

    @classmethod
    def from_steps(cls, steps: Steps) -> LogTotals:
        episodes = int(np.count_nonzero(steps.last))
        copies = int(steps.weight[steps.last].sum()) if len(steps.weight) else episodes
        return cls(episodes, copies, len(steps.last), steps.count_cuts())


class LogSource(Source):
    """A log as a source of steps. `stream` gives them with missing values imputed."""

    has_probabilities: bool

    def __init__(self, metadata: LogMetadata, totals: LogTotals) -> None:
        self.metadata = metadata
        self.totals = totals
        self.episodes, self.copies, self.size, self.cut = totals
        self.states = metadata.states
        self.actions = metadata.actions or NO_ACTION
        self.has_actions = metadata.actions is not None
        self.has_clusters = metadata.clusters is not None
        self.has_terminal_states = metadata.has_terminal_states
        self.may_cut = totals.truncated > 0
        self.rewards = metadata.reward_range
        self.goal = metadata.goal
        self.horizon = metadata.horizon
        self.counted = metadata.counted if metadata.horizon is None else 1

    @property
    def places(self) -> Labels:
        return self.metadata.places

    @property
    def picture(self) -> Any:
        known = self.metadata.layout
        return picture_for(self.states) if known is None else known.picture

    @abstractmethod
    def as_written(self) -> Iterator[Steps]:
        """The steps, with nothing imputed."""

    @abstractmethod
    def select_reward(self, weights: Floats) -> Self:
        """The log whose one reward is this weighted sum of the named ones."""

    def find_arrivals(self, steps: Steps) -> Ints:
        """By step, the index of its next state in `places`, or -1 where the log does not say."""
        arrival = np.append(self.places.positions_of(self.states), [-1, -1])[steps.following]
        if len(steps.arrival):
            arrival = np.where(steps.following == ENDED, steps.arrival, arrival)
        return arrival.astype(np.int32)


def combine_rewards(steps: Steps, weights: Floats) -> Steps:
    used = np.flatnonzero(weights)
    terms = (weights[index] * steps.named_rewards[:, index] for index in used)
    return steps._replace(reward=sum(terms, np.zeros(len(steps.last))), named_rewards=weights[:0])


def build_observed_layout(states: Labels, actions: Labels, keys: Ints) -> Layout:
    """The layout of the pairs with these keys, state * actions + action."""
    layout = Layout.of_pairs(states, actions, *np.divmod(sorted_distinct(keys), len(actions)))
    return Layout(states, actions, layout.first_pair, layout.pair_action, picture_for(states))


def refuse_unused_duration(log: LogSource, discount: float, horizon: int | None) -> None:
    if (name := log.metadata.unused_duration) and (discount < 1 or horizon):
        raise InputError(
            f"the log has a column {name!r}, so discount= and horizon= could be meant in its time, "
            f"but they count steps. To count steps, read the log with ignore=[{name!r}] (--ignore)"
        )
