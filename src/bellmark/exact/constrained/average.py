"""Pricing under average reward. A column is a policy's long-run distribution from the start."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from bellmark.core.arrays import Flags, Floats, Ints, sums_by
from bellmark.exact.constrained.master import Mixture
from bellmark.exact.constrained.pricing import (
    LEAST_FLOW,
    Column,
    Pricer,
    compute_connector_share,
    get_main_column,
)
from bellmark.exact.criteria.job import Job
from bellmark.exact.criteria.occupancy import compute_long_run, find_reachable
from bellmark.exact.criteria.precision import solved
from bellmark.exact.proof.end_components import end_components
from bellmark.exact.proof.pair_values import expected_next
from bellmark.exact.proof.quotient import part, quotient
from bellmark.model.policies.policy import Policy


class AveragePricer(Pricer):
    def _create_column(self, choice: Ints) -> Column:
        chain = self._problem.following(choice)
        is_reached = find_reachable(chain.dynamics, self._start)
        component = np.where(is_reached, end_components(chain.graph)[0][:-1], -1)
        is_transient = (component < 0) & (choice >= 0)
        magnitudes = np.abs(self._get_rewards(choice))
        # Each total depends on the visits through the probability of entering a class that pays.
        entry_rewards = np.zeros(magnitudes.shape)
        for own, entry in zip(magnitudes, entry_rewards, strict=True):
            by_class = np.append(np.bincount(component + 1, own)[1:], 0.0)
            entry[choice >= 0] = expected_next(chain.dynamics, np.append(by_class[component], 0.0))
        visits = self._estimate_visits(choice, is_transient, self._start, entry_rewards)
        long_run = compute_long_run(chain, component, self._start, visits, magnitudes)
        long_run = np.maximum(long_run, LEAST_FLOW * (component >= 0))
        return Column(choice, *self._sum_rewards(choice, long_run), visits, long_run)

    def _compute_path_flow(self, origin: int, target: int, members: Flags, inside: Flags) -> Floats:
        """By pair, the visits of the fastest policy from `origin` to `target` among `members`."""
        members = members.copy()
        members[target] = False
        path = part(self._problem.with_rewards(-np.ones(len(inside))), members, inside)
        answer = solved(path.problem, Job.aside())
        choice = path.lift(answer.values, answer.choice)[1]
        choice = np.where(members, choice, self._problem.dynamics.first_choices())
        start = np.zeros(len(members))
        start[origin] = 1.0
        return self._to_flow(choice, self._estimate_visits(choice, members, start))

    def _connect_classes(self, long_run: Floats, allowance: Floats) -> Floats | None:
        """With a small circulation through the closed classes that share an end component.

        They then form one class, whose stationary distribution has their proportions.
        """
        graph, values = self._problem.graph, self._rewards.values
        allowed = (long_run > 0) | ~values[1:][allowance[1:] <= 0].any(axis=0)
        component, inside = end_components(graph, allowed)
        classes = end_components(graph, long_run > 0)[0][:-1]
        mass = sums_by(graph.owner, long_run, graph.n)
        order = np.flatnonzero(classes >= 0)[np.argsort(mass[classes >= 0])]
        anchors = np.zeros(classes.max() + 1, int)
        anchors[classes[order]] = order
        shared = np.flatnonzero(np.bincount(component[anchors]) > 1)
        if not len(shared):
            return None
        connected = long_run.copy()
        for index in shared:
            members = component[:-1] == index
            tour = anchors[members[anchors]].tolist()
            paths = pairwise([*tour, tour[0]])
            circulation = np.sum([self._compute_path_flow(*p, members, inside) for p in paths], 0)
            own = long_run * members[graph.owner]
            circulation *= own.sum() / circulation.sum()
            sizes = np.abs(values) @ (circulation + own)
            share = compute_connector_share(sizes, allowance / len(shared))
            connected += share * (circulation - own)
        return connected

    def list_policies(
        self, columns: list[Column], mixture: Mixture, allowance: Floats
    ) -> Iterator[Policy]:
        """Hordijk and Kallenberg's policy, and then the same with its closed classes connected."""
        visits, long_run = self._mix_flows(columns, mixture.shares)
        default_choice = self._to_model_choice(get_main_column(columns, mixture).choice)
        visits = self._to_model_flow(visits)
        yield self._create_policy([self._to_model_flow(long_run), visits], default_choice)
        if long_run.any() and (connected := self._connect_classes(long_run, allowance)) is not None:
            yield self._create_policy([self._to_model_flow(connected), visits], default_choice)

    def find_split_states(self, columns: list[Column], mixture: Mixture) -> Flags:
        graph = self._problem.graph
        visits, long_run = self._mix_flows(columns, mixture.shares)
        classes = end_components(graph, long_run > 0)[0]
        is_split = np.zeros(classes.max() + 2, bool)
        is_split[classes[graph.owner[(visits > 0) & ~graph.stays_within(classes)]]] = True
        return np.asarray(is_split[classes] & (classes >= 0))[:-1]

    def list_restrictions(self, columns: list[Column], mixture: Mixture) -> Iterator[Pricer]:
        """The split classes cannot be left, so other episodes avoid them; or none stays there."""
        if not (is_split := self.find_split_states(columns, mixture)).any():
            return
        problem = self._model_problem
        owner, size = problem.graph.owner, problem.n_states
        visits, long_run = map(self._to_model_flow, self._mix_flows(columns, mixture.shares))
        is_kept = self._to_model_flow(np.ones(len(self._problem.dynamics.row))) > 0
        is_exit = sums_by(owner, visits * (long_run == 0), size) > 0
        for removed in (
            is_split[owner] & (long_run == 0),
            (is_split & is_exit)[owner] & (long_run > 0),
        ):
            pricer = AveragePricer(self._question, self._model_rewards, self._job)
            pricer._restrict(quotient(problem, np.arange(size), is_kept & ~removed))
            yield pricer
