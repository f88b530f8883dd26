"""A model in numbers, as the solvers, samplers and pictures read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from bellmark.core.arrays import NO_FLOATS, Flags, Floats, Ints, owners
from bellmark.core.errors import InputError
from bellmark.model.dynamics import Dynamics
from bellmark.model.layout import Layout
from bellmark.model.outcome_rows import OutcomeColumns
lazy from bellmark.model.expansion import Expansion

_UNSTARTED = "The model has no start, so episodes start in each state that has actions alike."


def not_stored() -> InputError:
    return InputError(
        "this needs the whole model in memory, and it is not stored. It can be solved and "
        "evaluated with a discount below 1, a horizon or average=True, simulated, and looked "
        "up; for anything else, build it with store=True"
    )


class Unstored:
    """Stands for the transitions of a model that is not in memory. Reading them is an error."""

    def __init__(self, first_pair: Ints, size: int) -> None:
        self.first_pair = first_pair
        self.size = size  # estimated

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise not_stored()


class Rewards(NamedTuple):
    """One of a model's rewards, in the forms that `Tabular` describes."""

    by_pair: Floats
    by_outcome: Floats
    cancelled: Floats
    largest: float


@dataclass(frozen=True, eq=False)
class Tabular:
    layout: Layout
    dynamics: Dynamics
    outcome_reward: Floats  # empty if a pair's outcomes all pay its expected reward
    arrival: Ints  # each outcome's next state, even where the episode ends there
    widest: int  # the most outcomes of any pair
    ends: bool
    largest_reward: float  # in expectation
    # By pair, a bound on an expected reward that was taken for 0; empty if there is none.
    cancelled: Floats = field(default_factory=lambda: NO_FLOATS)
    start: Floats | None = None
    notes: tuple[str, ...] = ()
    named: Mapping[str, Rewards] = field(default_factory=dict)  # the first is the one above
    sets: Mapping[str, Flags] = field(default_factory=dict)
    # Has the outcomes' own rewards, where the rows hold equal targets merged or are not stored.
    function: Expansion | None = None
    horizon: int = 0  # if it changes by step, all that is by pair has this many steps' pairs

    @property
    def is_stored(self) -> bool:
        return not isinstance(self.dynamics, Unstored)

    def at(self, step: int) -> Tabular:
        """The model of one step."""
        if not self.horizon:
            return self
        pairs = self.dynamics.pairs_at(step)
        named = {
            name: own._replace(by_pair=own.by_pair[pairs], cancelled=own.cancelled[pairs])
            for name, own in self.named.items()
        }
        dynamics = self.dynamics.at(step)
        cancelled = self.cancelled[pairs]
        return self.but(dynamics=dynamics, cancelled=cancelled, named=named, horizon=0)

    def stationary(self) -> Tabular:
        if self.horizon:
            raise InputError(
                "this needs a model that is the same at every step; mdp.at(step) gives one step's"
            )
        return self

    @property
    def rewards(self) -> Rewards:
        return Rewards(
            self.dynamics.reward, self.outcome_reward, self.cancelled, self.largest_reward
        )

    def paying(self, rewards: Rewards, named: Mapping[str, Rewards] | None = None) -> Tabular:
        """The same transitions with other rewards."""
        return self.but(
            dynamics=self.dynamics._replace(reward=rewards.by_pair),
            outcome_reward=rewards.by_outcome,
            cancelled=rewards.cancelled,
            largest_reward=rewards.largest,
            named=named or {},
        )

    def but(self, **changes: Any) -> Tabular:
        """Like `dataclasses.replace`, which takes as long as a small model takes to solve."""
        changed = object.__new__(Tabular)
        vars(changed).update(vars(self), **changes)
        return changed

    def naming(self, named: Mapping[str, Rewards]) -> Tabular:
        return self.paying(next(iter(named.values())), named)

    def start_or_uniform(self) -> Floats:
        live = ~self.layout.terminal
        return live / live.sum() if self.start is None else self.start

    def live_start(self) -> Floats:
        """The start without its terminal states, and not scaled up again."""
        start = self.start_or_uniform() * ~self.layout.terminal
        if not start.any():
            raise InputError("every episode starts in a terminal state, so no step is ever taken")
        return start

    def notes_when_started(self) -> tuple[str, ...]:
        return self.notes + (_UNSTARTED,) * (self.start is None)

    def outcome_columns(self, pairs: Ints) -> OutcomeColumns:
        """Every outcome of some pairs."""
        if self.function is not None:
            return self.function.outcome_columns(pairs)
        dynamics = self.stationary().dynamics
        first, outcomes = dynamics.outcomes(pairs)
        pair = pairs[owners(first)]
        by_outcome = len(self.outcome_reward) > 0
        return OutcomeColumns(
            pair,
            self.arrival[outcomes],
            dynamics.probability[outcomes],
            self.outcome_reward[outcomes] if by_outcome else dynamics.reward[pair],
            dynamics.target[outcomes] == dynamics.n_states,
        )
