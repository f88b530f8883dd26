"""Policies as tables: the chance of each pair in its state, or one pair for each state."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
lazy import polars as pl

from bellmark.core.arrays import Floats, Ints, run_sums
from bellmark.core.errors import InputError, UnknownLabelError
from bellmark.core.names import squeezed
from bellmark.model.layout import Layout
from bellmark.model.results.plot_data import PlotData
from bellmark.model.results.report import Report
from bellmark.model.results.views import labelled_frame, pair_frame, preview
from bellmark.model.types import Label

# What results write beside their policy, so that a saved result reads as that policy.
NOT_STATES = {"action", "probability", "step", "value", "bias", "stderr", "low", "high", "visits"}


class Policy(Report, Mapping[Any, Any]):
    """A policy as a table, as results give it.

    `policy[state]` is an action, or `{action: probability}` where the choice is random, or None in
    a terminal state. Any verb takes one, on any source with the same labels.

    Attributes
    ----------
    notes
        What was assumed or left out, in sentences.

    Examples
    --------
    >>> policy = bm.solve(bm.examples.recycling_robot(), discount=0.9).policy
    >>> policy["low"], policy.probabilities("high")
    ('recharge', {'search': 1.0})
    """

    def __init__(
        self, layout: Layout, choice: Ints | None = None, weights: Floats | None = None
    ) -> None:
        self.layout = layout
        self._choice = choice
        self._weights = weights

    @property
    def weights(self) -> Floats:
        """For bellmark's own use: the chance of each pair in its state."""
        if self._weights is None:
            assert self._choice is not None
            self.layout.require_listed()
            weights = np.zeros(self.layout.n_pairs)
            weights[self._choice[self._choice >= 0]] = 1.0
            self._weights = weights
        return self._weights

    @cached_property
    def choice(self) -> Ints | None:
        """For bellmark's own use: each state's pair, or -1; None if any choice is random."""
        if self._choice is not None:
            return self._choice
        used = np.flatnonzero(self.weights)
        if (self.weights[used] != 1).any() or (np.diff(self.layout.pair_state[used]) == 0).any():
            return None
        choice = np.full(len(self.layout.states), -1, np.int32)
        choice[self.layout.pair_state[used]] = used
        return choice

    def taken(self) -> tuple[Ints, Floats]:
        """For bellmark's own use: the pairs that have a chance, in order, and those chances."""
        if self._choice is not None:
            pairs = self._choice[self._choice >= 0]
            return pairs, np.ones(len(pairs))
        pairs = np.flatnonzero(self.weights).astype(np.int32)
        return pairs, self.weights[pairs]

    @cached_property
    def covered(self) -> Any:
        """For bellmark's own use: whether the policy acts in each state."""
        if self._choice is not None:
            return self._choice >= 0
        return run_sums(self.layout.first_pair, self.weights) > 0

    def probabilities(self, state: Label) -> dict[Any, float]:
        """The chance of each action in one state.

        Parameters
        ----------
        state
            A state.

        Returns
        -------
        dict
            `{action: probability}`.

        Raises
        ------
        UnknownLabelError
            If there is no such state or action.
        """
        position = self.layout.states.index(state)
        pairs = self.layout.pairs_in(position)
        if self._choice is not None:
            return {self[state]: 1.0} if self._choice[position] >= 0 else {}
        return {
            self.layout.action_label(p): float(self.weights[p]) for p in pairs if self.weights[p]
        }

    def __getitem__(self, state: Any) -> Any:
        if self._choice is not None:
            pair = self._choice[self.layout.states.index(state)]
            return self.layout.action_label(pair) if pair >= 0 else None
        chances = self.probabilities(state)
        return chances if len(chances) > 1 else next(iter(chances), None)

    def __iter__(self) -> Iterator[Any]:
        return (
            s for s, acts in zip(self.layout.states, self.covered.tolist(), strict=True) if acts
        )

    def __contains__(self, state: object) -> bool:
        position = self.layout.states.find(state)
        return position >= 0 and bool(self.covered[position])

    def __len__(self) -> int:
        return int(np.count_nonzero(self.covered))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({preview(self, self)})"

    def summary(self) -> dict[str, Any]:
        """How many states the policy covers."""
        return {"states": len(self)}

    def to_numpy(self) -> Any:
        """Action positions by state (-1 where terminal); or [state, action] chances if random."""
        if self.choice is None:
            return self.layout.dense(self.weights, 0.0)
        return np.where(self.choice < 0, -1, self.layout.pair_action[self.choice])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.to_numpy(), dtype)

    def to_frame(self) -> pl.DataFrame:
        """A table that reads back as this policy: states, action and, if random, probability."""
        if self.choice is not None:
            action = self.layout.action_column(self.choice)
            frame = labelled_frame(self.layout.states.frame(), {"action": action})
            frame = frame.filter(self.covered)
        else:
            used = np.flatnonzero(self.weights)
            frame = pair_frame(self.layout, used, {"probability": self.weights[used]})
        parts = frame.columns[: len(self.layout.states.names)]
        reserved = NOT_STATES | ({"state"} if len(parts) > 1 else set())
        return frame.rename({n: f"state_{n}" for n in parts if squeezed(n) in reserved})

    def to_plot_data(self) -> PlotData:
        """For bellmark's own use: the data that `bellmark.plot` draws."""
        states = self.layout.states

        def get_likeliest_actions(state: int) -> list[Any]:
            probabilities = self.probabilities(states[state])
            highest = max(probabilities.values(), default=0.0)
            return [action for action, p in probabilities.items() if p >= highest - 1e-9]

        return PlotData(states, self.layout.picture, None, "Policy", actions=get_likeliest_actions)


class StepPolicy(Policy):
    """A policy for each of a fixed number of decisions. Look-ups give the first decision's.

    Attributes
    ----------
    notes
        What was assumed or left out, in sentences.

    Examples
    --------
    >>> policy = bm.solve(bm.examples.inventory(), horizon=3).policy
    >>> policy[0], policy.at(2)[0]
    (3, 0)
    """

    def __init__(self, steps: Sequence[Policy] | Ints, layout: Layout) -> None:
        self._steps = steps
        self.layout = layout
        first = self.at(0)
        super().__init__(layout, first._choice, first._weights)

    @property
    def horizon(self) -> int:
        """The number of decisions."""
        return len(self._steps)

    def at(self, step: int) -> Policy:
        """The policy of one decision.

        Parameters
        ----------
        step
            The decision, counted from 0.

        Returns
        -------
        Policy
            That decision's policy.

        Raises
        ------
        UnknownLabelError
            If there is no such step.
        """
        if not (isinstance(step, int | np.integer) and 0 <= step < self.horizon):
            raise UnknownLabelError(f"the policy has steps 0 to {self.horizon - 1}, not {step!r}")
        entry = self._steps[step]
        return entry if isinstance(entry, Policy) else Policy(self.layout, entry)

    def summary(self) -> dict[str, Any]:
        """How many states and decisions the policy covers."""
        return super().summary() | {"horizon": self.horizon}

    def to_frame(self) -> pl.DataFrame:
        """A table that reads back as this policy, with a `step` column."""
        frames = [self.at(step).to_frame() for step in range(self.horizon)]
        numbered = [
            frame.insert_column(0, pl.lit(t).alias("step")) for t, frame in enumerate(frames)
        ]
        table = pl.concat(numbered, how="diagonal")
        return table.with_columns(
            pl.selectors.by_name("probability", require_all=False).fill_null(1.0)
        )


def require_stationary(policy: Policy) -> Policy:
    if isinstance(policy, StepPolicy):
        raise InputError(
            f"this policy changes over its {policy.horizon} steps; "
            "use policy.at(0) to keep to its first"
        )
    return policy


def policy_at(policy: Policy, step: int) -> Policy:
    return policy.at(step) if isinstance(policy, StepPolicy) else policy
