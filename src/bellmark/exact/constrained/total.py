"""Pricing under total reward.

A policy with finite totals ends, or stays for ever where that neither lowers the objective nor adds
to a cost. Those end components get a pair that stops, and pricing is over the policies that end. A
cycle that gains at the present prices is a ray: it can be repeated any number of times.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from bellmark.core.arrays import Flags, Floats, Ints, sums_by
from bellmark.core.errors import InputError
from bellmark.exact.constrained.master import Mixture
from bellmark.exact.constrained.pricing import (
    LEAST_FLOW,
    Column,
    InfeasibleError,
    Pricer,
    Rewards,
    compute_connector_share,
    get_main_column,
)
from bellmark.exact.criteria.job import Job
from bellmark.exact.criteria.occupancy import compute_inflow, compute_stationary, find_reachable
from bellmark.exact.proof.bounds import Answer
from bellmark.exact.proof.end_components import chosen_pairs, end_components, surely_reaching
from bellmark.exact.proof.quotient import numbering, quotient
from bellmark.exact.question import Question
from bellmark.model.policies.policy import Policy

_RAYS_PER_ROUND = 8


class TotalPricer(Pricer):
    """Where `may_stop` is false no episode stays, and where `must_stay` has a pair every one does.

    `other_choice` is for the states that no policy within the budgets reaches.
    """

    def __init__(
        self,
        question: Question,
        rewards: Rewards,
        job: Job,
        other_choice: Ints,
        may_stop: Flags | None = None,
        must_stay: Ints | None = None,
    ) -> None:
        super().__init__(question, rewards, job)
        problem = self._model_problem
        graph = problem.graph
        self._losses = rewards.values * np.append(-1.0, np.ones(len(rewards.errors) - 1))[:, None]
        is_lossless = end_components(graph, (self._losses <= 0).all(axis=0))[1]
        # Where costs of both signs may cancel, a stop keeps the upper bound valid.
        may_cancel = self._find_possibly_lossless(rewards.values[0] == 0)
        component, self._inside = end_components(graph, is_lossless | may_cancel)
        self._component = component[:-1]
        self._may_stop = self._component >= 0 if may_stop is None else may_stop
        self._must_stay = np.full(graph.n, -1, np.int32) if must_stay is None else must_stay
        self._other_choice = other_choice
        self._staying_choice = np.full(graph.n, -1, np.int32)
        for pairs in self._inside, is_lossless:
            self._staying_choice[graph.owner[pairs]] = np.flatnonzero(pairs)
        is_fixed = self._must_stay >= 0
        self._staying_choice[is_fixed] = self._must_stay[is_fixed]
        goal = graph.endings | np.append(self._may_stop, False)
        depth, safe = surely_reaching(graph, goal, ~is_fixed[graph.owner])
        is_trapped = depth[:-1] < 0
        if may_stop is None and is_trapped.any():
            self._require_losing(is_trapped & find_reachable(problem.dynamics, self._start))
        if self._start[is_trapped].any():
            state = question.model.layout.states.text(int((self._start * is_trapped).argmax()))
            raise InfeasibleError(
                f"the budgets are impossible: from state {state}, every policy may enter a cycle "
                "whose cost is infinite; use a discount, a horizon or average=True"
            )
        members = find_reachable(problem.dynamics, self._start, safe)
        group = numbering(members)
        stops = group[members & self._may_stop]
        keep = safe & members[graph.owner]
        self._restrict(quotient(problem, group, keep, stops, np.zeros(len(stops))))
        self._problem.must_end = True

    def _find_possibly_lossless(self, allowed: Flags) -> Flags:
        """The pairs of cycles among `allowed` whose signs do not show an infinite loss or cost."""
        graph = self._model_problem.graph
        inside, previous = allowed, np.zeros(0, bool)
        while inside.any() and not np.array_equal(inside, previous):
            previous = inside
            component, inside = end_components(graph, inside)
            for loss in self._losses:
                is_offset = np.zeros(component.max() + 2, bool)
                is_offset[component[graph.owner[inside & (loss < 0)]]] = True
                inside &= (loss <= 0) | is_offset[component[graph.owner]]
        return inside

    def _require_losing(self, is_trapped: Flags) -> None:
        """States that cannot surely end are avoided, so each cycle there must lose without end."""
        graph = self._model_problem.graph
        inside = self._find_possibly_lossless(is_trapped[graph.owner])
        if inside.any():
            state = self._question.model.layout.states.text(int(graph.owner[inside.argmax()]))
            raise InputError(
                f"state {state} is on a cycle that cannot be left and has rewards of both signs, "
                "so budgets need a discount, a horizon or average=True"
            )

    def _fill_choice(self, choice: Ints) -> Ints:
        """From a choice by state of the model, which is -1 where it stops or is not priced."""
        fallback = np.where(self._component >= 0, self._staying_choice, self._other_choice)
        assert self._quotient is not None
        is_priced = self._quotient.group[:-1] < self._problem.n_states
        return np.where(choice >= 0, choice, np.where(is_priced, fallback, self._other_choice))

    def _create_iterate(self, answer: Answer) -> tuple[Floats, Ints]:
        values, choice = super()._create_iterate(answer)
        return values, self._fill_choice(choice)

    def _list_columns(self, answer: Answer) -> list[Column]:
        chain = self._problem.following(answer.choice)
        component = end_components(chain.graph)[0][:-1]
        if component.max() < 0:
            return [self._create_column(answer.choice)]
        component[component >= _RAYS_PER_ROUND] = -1
        stationary = compute_stationary(chain, component, np.abs(self._get_rewards(answer.choice)))
        rays = []
        for index in range(component.max() + 1):
            long_run = np.maximum(stationary, LEAST_FLOW) * (component == index)
            totals, sizes = self._sum_rewards(answer.choice, long_run)
            rays.append(Column(answer.choice, totals, sizes, long_run=long_run, is_ray=True))
        return rays

    def _compute_detour_flow(self, targets: Flags, choice: Ints, allowance: Floats) -> Floats:
        """By pair, the visits of a policy that heads for `targets` and then follows `choice`."""
        graph = self._problem.graph
        allowed = ~self._rewards.values[1:][allowance[1:] <= 0].any(axis=0)
        endings = graph.endings | np.append(targets, False)
        allowed = surely_reaching(graph, endings, allowed)[1]
        depth, detour = graph.depth(np.append(targets, False), allowed), choice.copy()
        graph.descend(depth, detour, allowed)
        is_on_path = depth[:-1] > 0
        chain = self._problem.following(detour)
        visits = self._estimate_visits(detour, is_on_path, self._start, np.ones((1, graph.n)))
        arrivals = (self._start + compute_inflow(chain, visits)) * ~is_on_path
        later_visits = self._estimate_visits(choice, choice >= 0, arrivals)
        return self._to_flow(detour, visits) + self._to_flow(choice, later_visits)

    def _mix_connected(self, columns: list[Column], mixture: Mixture, allowance: Floats) -> Floats:
        """By pair. A ray that the policies never enter gets a small share of a detour to it."""
        visits, repeats = self._mix_flows(columns, mixture.shares)
        owner, size = self._problem.graph.owner, self._problem.n_states
        is_visited = sums_by(owner, visits, size) > LEAST_FLOW**0.5
        shares = mixture.shares if mixture.direction is None else mixture.shares + mixture.direction
        rays = [columns[index] for index in np.flatnonzero(shares) if columns[index].is_ray]
        flow = visits + repeats
        for ray in rays:
            if not is_visited[ray.long_run > 0].any():
                choice = get_main_column(columns, mixture).choice
                detour = self._compute_detour_flow(ray.long_run > 0, choice, allowance)
                sizes = np.abs(self._rewards.values) @ (detour + visits)
                flow += compute_connector_share(sizes, allowance / len(rays)) * (detour - visits)
        return flow

    def _classify_components(self, flow: Floats) -> tuple[Flags, Flags]:
        """By state of the model: whether `flow` stops in its end component, and leaves it."""
        assert self._quotient is not None
        problem = self._model_problem
        stopped = sums_by(
            self._problem.graph.owner, flow * (self._quotient.pair < 0), self._problem.n_states + 1
        )
        exits = (self._to_model_flow(flow) > 0) & ~self._inside
        stops, leaves = np.zeros((2, self._component.max() + 2), bool)
        stops[self._component[stopped[self._quotient.group[:-1]] > 0]] = True
        is_fixed = np.zeros(len(stops), bool)
        is_fixed[self._component[self._must_stay >= 0]] = True
        leaves[self._component[problem.graph.owner[exits]]] = True
        stops &= ~is_fixed
        return stops[self._component], leaves[self._component] & (self._component >= 0)

    def list_policies(
        self, columns: list[Column], mixture: Mixture, allowance: Floats
    ) -> Iterator[Policy]:
        flow = self._mix_connected(columns, mixture, allowance)
        stops, leaves = self._classify_components(flow)
        choice = self._fill_choice(self._to_model_choice(get_main_column(columns, mixture).choice))
        is_fixed = self._must_stay >= 0
        choice = np.where(stops | is_fixed, self._staying_choice, choice)
        flows = [self._to_model_flow(flow)]
        if mixture.direction is not None:
            flows.insert(0, self._to_model_flow(self._mix_flows(columns, mixture.direction)[1]))
        yield self._create_policy(flows, choice)
        if (stops & leaves).any():  # if little leaves, it may do to stay
            flows[-1] = flows[-1] * (self._inside | ~stops[self._model_problem.graph.owner])
            yield self._create_policy(flows, choice)

    def _mix_with_detours(self, columns: list[Column], mixture: Mixture) -> Floats:
        return self._mix_connected(columns, mixture, np.full(len(self._losses), np.inf))

    def find_split_states(self, columns: list[Column], mixture: Mixture) -> Flags:
        stops, leaves = self._classify_components(self._mix_with_detours(columns, mixture))
        return stops & leaves

    def _find_refuges(self, is_split: Flags, avoid: Flags) -> Ints:
        """In each split component, the closed class furthest from `avoid`, as a choice or -1."""
        graph = self._model_problem.graph
        inside = end_components(graph, self._inside & (is_split & ~avoid)[graph.owner])[1]
        pairs = np.flatnonzero(inside)
        is_self_loop = graph.stays_within(np.arange(graph.n + 1))
        pairs = pairs[np.argsort(is_self_loop[pairs], kind="stable")]
        choice = np.full(graph.n, -1, np.int32)
        choice[graph.owner[pairs]] = pairs
        classes = end_components(graph, chosen_pairs(graph, choice))[0][:-1]
        depth = graph.depth(np.append(avoid, False), self._inside)[:-1]
        states = np.flatnonzero(classes >= 0)[np.argsort(depth[classes >= 0])]
        furthest = np.full(self._component.max() + 2, -2)
        furthest[self._component[states]] = classes[states]
        return np.where(classes == furthest[self._component], choice, -1)

    def list_restrictions(self, columns: list[Column], mixture: Mixture) -> Iterator[Pricer]:
        """In a split component, episodes stay only in a part that others avoid, or none, or all."""
        if not (is_split := self.find_split_states(columns, mixture)).any():
            return
        owner = self._model_problem.graph.owner
        flow = self._to_model_flow(self._mix_with_detours(columns, mixture))
        is_exit = sums_by(owner, flow * ~self._inside, len(is_split)) > 0
        is_visited = sums_by(owner, flow, len(is_split)) > 0
        refuges = [self._find_refuges(is_split, avoid) for avoid in (is_visited, is_exit)]
        options = [choice for choice in refuges if (choice >= 0).any()]
        options += [np.full(len(is_split), -1), self._staying_choice]
        for choice in options:
            must_stay = np.where(is_split, choice, self._must_stay)
            may_stop = np.where(is_split, choice >= 0, self._may_stop)
            arguments = self._question, self._model_rewards, self._job, self._other_choice
            with suppress(InfeasibleError):
                yield TotalPricer(*arguments, may_stop, must_stay)
