"""A maximisation problem in numbers only, and how its rows arise from the user's model.

Every vector over states here has one more entry, a 0 for the end of the episode.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import NO_FLOATS, ROUNDOFF, Floats, Ints, largest, offsets, run_sums
from bellmark.model.dynamics import Dynamics
from bellmark.model.graph import Graph
from bellmark.model.policies.policy import Policy
from bellmark.model.tabular import Tabular


class Original(NamedTuple):
    """The model's own numbers, for arithmetic finer than a problem's rounded ones."""

    dynamics: Dynamics
    outcome_reward: Floats  # empty, or NaN in a row, where outcomes pay their pair's reward
    weights: Floats  # if not empty, an origin is a state whose pairs are mixed by these
    scale: float  # multiplies every reward


@dataclass
class Problem:
    dynamics: Dynamics
    discount: float
    widest: int  # the most outcomes of any pair
    ends: bool
    # By pair, beyond the relative rounding of each reward; empty if there is none.
    reward_error: Floats = field(default_factory=lambda: NO_FLOATS)
    original: Original | None = None
    origin: Ints | None = None  # each pair's origin there; -1 for one that stops at once
    place: Ints | None = None  # each original state's state here, and the end's last
    must_end: bool = False  # whether circling for ever is ruled out, even when it is free
    horizon: int = 0  # if it changes by step, all that is by pair has this many steps' pairs

    @property
    def n_states(self) -> int:
        return len(self.dynamics.first_pair) - 1

    @cached_property
    def has_choices(self) -> bool:
        first = self.dynamics.first_pair
        return bool(first[-1] > self.n_states or (first[1:] - first[:-1] > 1).any())

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.dynamics)

    @property
    def largest_reward_error(self) -> float:
        return largest(self.reward_error)

    def with_rewards(self, reward: Floats, error: Floats = NO_FLOATS) -> Problem:
        """The same transitions with other rewards, which owe nothing to the original."""
        dynamics = self.dynamics._replace(reward=reward)
        other = Problem(dynamics, self.discount, self.widest, self.ends, error)
        other.must_end = self.must_end
        other.horizon = self.horizon
        if "graph" in vars(self):
            other.graph = self.graph
        return other

    def provenance(self) -> tuple[Original, Ints, Ints]:
        original = self.original or Original(self.dynamics, NO_FLOATS, NO_FLOATS, 1.0)
        pairs = len(self.dynamics.row)
        origin = np.arange(pairs, dtype=np.int32) if self.origin is None else self.origin
        place = np.arange(self.n_states + 1, dtype=np.int32) if self.place is None else self.place
        return original, origin, place

    def at(self, step: int) -> Problem:
        if not self.horizon:
            return self
        error = self.reward_error[self.dynamics.pairs_at(step)]
        return Problem(self.dynamics.at(step), self.discount, self.widest, self.ends, error)

    def compact(self) -> Problem:
        return replace(self, dynamics=self.dynamics.compact())

    def following(self, choice: Ints) -> Problem:
        """The chain that takes one given pair in each state. It reads its rows where they are."""
        d = self.dynamics
        pairs = choice[choice >= 0] if self.ends else choice.copy()
        first = offsets(choice >= 0) if self.ends else np.arange(len(choice) + 1, dtype=np.int32)
        if self.horizon:
            pairs = (pairs + d.first_pair[-1] * np.arange(self.horizon)[:, None]).ravel()
        return replace(
            self,
            dynamics=d._replace(
                first_pair=first, row=d.row.take(pairs), reward=d.reward.take(pairs)
            ),
            reward_error=self.reward_error.take(pairs) if len(self.reward_error) else NO_FLOATS,
            original=self.original or Original(d, NO_FLOATS, NO_FLOATS, 1.0),
            origin=pairs if self.origin is None else self.origin.take(pairs),
        )


def reward_scale(magnitude: float, minimize: bool) -> float:
    """A signed power of two that keeps products of values clear of overflow and underflow."""
    exponent = math.frexp(magnitude)[1]
    shift = max(exponent - 300, 0) + min(exponent + 300, 0)
    return math.ldexp(-1.0 if minimize else 1.0, -shift)


def model_problem(model: Tabular, discount: float, scale: float | None = None) -> Problem:
    dynamics = model.dynamics
    scale = reward_scale(model.largest_reward, False) if scale is None else scale
    scaled = dynamics if scale == 1 else dynamics._replace(reward=dynamics.reward * scale)
    error = model.cancelled if scale == 1 else model.cancelled * abs(scale)
    original = Original(dynamics, model.outcome_reward, NO_FLOATS, scale)
    return Problem(
        scaled, discount, model.widest, model.ends, error, original, horizon=model.horizon
    )


def policy_problem(problem: Problem, policy: Policy) -> Problem:
    """The chain of a policy in a whole model's problem."""
    if policy.choice is not None:
        return problem.following(policy.choice)
    return mixed_problem(problem, policy.weights)


def mixed_problem(problem: Problem, weights: Floats) -> Problem:
    """The chain that takes each pair with a given chance. A state with no weight is an end."""
    d = problem.dynamics
    used = np.flatnonzero(weights)
    counts = np.diff(used.searchsorted(d.first_pair))
    live = np.flatnonzero(counts).astype(np.int32)
    by_state = offsets(counts[live])
    paid = weights[used] * d.reward[used]
    reward = run_sums(by_state, paid)
    noise = (counts[live] + 4) * ROUNDOFF * run_sums(by_state, np.abs(paid))
    is_fair = np.abs(reward) <= noise  # as for a pair whose outcomes cancel
    error = noise + np.abs(reward) * is_fair
    reward[is_fair] = 0.0
    if len(problem.reward_error):
        error += run_sums(by_state, weights[used] * problem.reward_error[used])
    edges, target, probability = d.mixed(weights)
    first = np.append(edges[live], edges[-1])
    rows = np.arange(len(live), dtype=np.int32)
    return replace(
        problem,
        dynamics=Dynamics(offsets(counts > 0), rows, reward, first, target, probability),
        widest=int(np.diff(first).max() + counts.max()),
        reward_error=error,
        original=problem.provenance()[0]._replace(weights=weights),
        origin=live,
    )
