"""Graph algorithms beside naive twins, and the last resort beside exact fractions."""

from fractions import Fraction

import numpy as np
import oracle
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components

import bellmark as bm
from bellmark.exact.proof import multiprecision
from bellmark.exact.proof.end_components import end_components, surely_reaching
from bellmark.exact.solvers import textbook
from bellmark.model.graph import Graph


def random_graph(seed, n=60):
    rng = np.random.default_rng(seed)
    owner = np.repeat(np.arange(n - 1), 2)
    rows = np.zeros((len(owner), n))
    for _ in range(2):
        steps = rng.integers(-2, 3, len(owner)) * rng.integers(2, size=len(owner))
        rows[np.arange(len(owner)), (owner + steps).clip(0, n - 1)] += 0.5
    mdp = bm.MDP.from_pairs(rows, np.zeros(len(owner)), owner, np.arange(len(owner)) % 2)
    return Graph(mdp.tabular.dynamics), owner, rows > 0


@pytest.mark.parametrize("seed", range(30))
def test_end_components_match_plain_repetition(seed):
    graph, owner, leads = random_graph(seed)
    inside = np.ones(len(owner), bool)
    for _ in owner:
        pair, target = np.nonzero(leads & inside[:, None])
        arrows = sparse.csr_array((np.ones(len(pair)), (owner[pair], target)), (graph.n, graph.n))
        label = connected_components(arrows, connection="strong")[1]
        inside &= ~(leads & (label != label[owner, None])).any(axis=1)
    component, found = end_components(graph)
    assert np.array_equal(found, inside)
    members = owner[inside]
    assert np.array_equal(*(x[members] == x[members, None] for x in (component, label)))


@pytest.mark.parametrize("seed", range(30))
def test_sure_reachability_matches_plain_repetition(seed):
    graph, owner, leads = random_graph(seed)
    goal = np.append(np.arange(graph.n) % 7 == 3, True)
    safe = np.ones(graph.n, bool)
    for _ in range(graph.n):
        reached = goal[:-1].copy()
        for _ in range(graph.n):
            reached[owner[~(leads & ~safe).any(axis=1) & (leads & reached).any(axis=1)]] = True
        safe = reached
    allowed = ~goal[owner]
    assert np.array_equal(surely_reaching(graph, goal, allowed)[0][:-1] >= 0, safe)


def swing(first, way_out):
    return oracle.build({0: {0: [(1, 1, first)], 1: [(1, 2, way_out)]}, 1: {0: [(1, 0, -first)]}})


def test_a_loop_that_cancels_is_solved_in_fractions_where_ending_is_no_worse():
    best = bm.solve(swing(1, 3))
    assert (dict(best.v), "fractions" in best.method) == ({0: 3, 1: 2, 2: 0}, True)
    with pytest.raises(bm.UndefinedValueError, match="cancel"):
        bm.solve(swing(1, -3))
    assert bm.solve(swing(1, -3), until=[2]).v[0] == -3


def test_a_spent_budget_is_a_refusal(monkeypatch):
    monkeypatch.setattr(multiprecision.in_fractions, "__defaults__", (10,))
    with pytest.raises(bm.ToleranceError):
        bm.solve(swing(1, 3))


def test_a_method_that_gives_up_is_refused_with_true_bounds(monkeypatch):
    monkeypatch.setattr(textbook, "_MOST_SWEEPS", 5)
    with pytest.raises(bm.ToleranceError) as raised:
        bm.solve(bm.examples.gridworld(), discount=0.9, method="value_iteration")
    assert raised.value.lower[0, 1] < 10 / (1 - Fraction(9, 10) ** 5) < raised.value.upper[0, 1]
