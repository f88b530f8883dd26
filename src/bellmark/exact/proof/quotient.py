"""Problems over groups of states, with the way back: parts, and the end-component quotient."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import NO_FLOATS, NO_INTS, Flags, Floats, Ints, offsets
from bellmark.exact.proof.problem import Problem
from bellmark.model.dynamics import Dynamics


class Quotient(NamedTuple):
    problem: Problem
    group: Ints  # by former state, with the end last
    pair: Ints  # each new pair's former one, or -1 if it stops

    def lift(self, values: Floats, choice: Ints) -> tuple[Floats, Ints]:
        """Each former state's value, and its group's pair. Those that joined the end get -1."""
        former = np.append(self.pair, np.int32(-1))[np.append(choice, -1)]
        return values[self.group], former[self.group[:-1]]


def quotient(
    problem: Problem,
    group: Ints,
    keep: Flags,
    stops: Ints = NO_INTS,
    stop_reward: Floats = NO_FLOATS,
) -> Quotient:
    """Merge states by `group` (-1 joins the end), keep some pairs, and let some groups stop."""
    d = problem.dynamics
    groups = int(group.max(initial=-1)) + 1
    group = np.append(np.where(group < 0, groups, group), groups).astype(np.int32)
    kept = np.flatnonzero(keep).astype(np.int32)
    owner = np.concatenate([stops, group[problem.graph.owner[kept]]])
    order = np.argsort(owner, kind="stable")
    pair = np.concatenate([np.full(len(stops), -1, np.int32), kept])[order]
    stop_row = len(d.first_outcome) - 1
    merged = Dynamics(
        offsets(np.bincount(owner, minlength=groups)),
        np.append(d.row, np.int32(stop_row))[pair],
        np.concatenate([stop_reward, d.reward[kept]])[order],
        np.append(d.first_outcome, d.first_outcome[-1] + np.int32(1)),
        np.append(d.target, np.int32(d.n_states)),
        np.append(d.probability, 1.0),
    ).compact(group)
    original, origin, place = problem.provenance()
    error = problem.reward_error
    reduced = replace(
        problem,
        dynamics=merged,
        ends=bool((merged.target == groups).any() or (np.diff(merged.first_pair) == 0).any()),
        reward_error=np.append(error, 0.0)[pair] if len(error) else error,
        original=original,
        origin=np.append(origin, np.int32(-1))[pair],
        place=group[place],
    )
    return Quotient(reduced, group, pair)


def numbering(members: Flags) -> Ints:
    """Groups for `quotient` that keep the members apart and send the rest to the end."""
    return np.where(members, offsets(members)[:-1], np.int32(-1))


def part(problem: Problem, members: Flags, keep: Flags | None = None) -> Quotient:
    """The problem that ends on leaving the members, with those of their pairs that are kept."""
    theirs = members[problem.graph.owner]
    return quotient(problem, numbering(members), theirs if keep is None else theirs & keep)


class Collapsed:
    """Each end component as one state. It may stay for ever, for its `worth`, if that is given."""

    def __init__(self, problem: Problem, component: Ints, inside: Flags, worth: Floats) -> None:
        self._graph = problem.graph
        self._component = component[:-1]
        self._inside = inside
        alone = self._component < 0
        group = np.where(alone, component.max() + 1 + offsets(alone)[:-1], self._component)
        self._quotient = quotient(problem, group, ~inside, np.arange(len(worth)), worth)
        self.problem = self._quotient.problem
        self.group = self._quotient.group

    def lift(
        self, values: Floats, choice: Ints, staying: Ints | None = None
    ) -> tuple[Floats, Ints]:
        """In a component that is left, head for the way out. Otherwise follow `staying`."""
        graph = self._graph
        member = self._component >= 0
        values, lifted = self._quotient.lift(values, choice)
        leaves = member & (lifted >= 0) & (graph.owner[lifted] == np.arange(graph.n))
        if staying is None:
            staying = np.full(graph.n, -1, np.int32)
            staying[graph.owner[self._inside]] = np.flatnonzero(self._inside)
        lifted = np.where(member & ~leaves, staying, lifted)
        graph.descend(graph.depth(np.append(leaves, False), self._inside), lifted, self._inside)
        return values, lifted
