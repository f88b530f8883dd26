"""The default method's shortcuts, each on a model that takes it, against direct solves."""

import large_models
import numpy as np
import pytest
import user_code
from scipy import sparse
from scipy.sparse.linalg import spsolve

import bellmark as bm
from bellmark.core.threads import produce_ahead
from bellmark.linalg.jacobi import run_sweeps
from bellmark.linalg.system import System
from bellmark.model import graph


@pytest.fixture(autouse=True)
def restore_threads():
    yield
    bm.set_threads(None)


def build_staged_walks(stage_count, width):
    """Slow walks on a line, one after another, whose two actions tie in every other stage."""
    states = np.arange(stage_count * width)
    stage = states // width
    cost = np.random.default_rng(0).random((2, len(states))) * (stage % 2) + (stage % 5 > 0)
    blocks = [
        (
            states,
            action,
            -cost[action],
            [(np.maximum(states - 1, stage * width), 0.5), (states + 1, 0.5)],
        )
        for action in range(2)
    ]
    return large_models.build(len(states) + 1, blocks), -cost.min(axis=0)


@pytest.mark.parametrize("thread_count", [1, 2])
def test_slow_components_are_eliminated(thread_count, monkeypatch):
    monkeypatch.setattr(graph, "_MIN_PIPELINE_WORK", 0)
    bm.set_threads(thread_count)
    mdp, rewards = build_staged_walks(20, 100)
    d = mdp.tabular.dynamics
    chain = sparse.csr_array((d.probability, d.target, d.first_outcome))[d.row[::2]][:, :2000]
    expected = spsolve((sparse.eye_array(2000) - chain).tocsc(), rewards)
    solution = bm.solve(mdp)
    assert solution.method == "topological value iteration"
    assert solution.v.to_numpy()[:-1] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("noise", [0.0, 1.0])
def test_local_search_finds_the_optimum_with_one_peak_or_many(noise):
    utility, chain = user_code.household(400, 5)
    utility += noise * np.random.default_rng(0).random(utility.shape)
    expected = user_code.handwritten_household(utility, chain, tol=1e-8)
    solution = bm.solve(bm.MDP.from_choices(utility, chain), discount=0.96)
    assert solution.v.to_numpy().ravel() == pytest.approx(expected.ravel(), abs=1e-6)


@pytest.mark.parametrize("thread_count", [1, 2, 5])
def test_shared_sweeps_match_repeated_products(thread_count):
    bm.set_threads(thread_count)
    d = large_models.tandem(150, 0.2).tabular.dynamics
    system = System(d, 0.5, 4)
    system.follow(choice := d.first_choices())
    chain = sparse.csr_array((d.probability, d.target, d.first_outcome))[d.row[choice]]
    vectors = np.zeros((2, d.n_states + 1))
    spans = run_sweeps(system, *vectors, 50, 1.0, has_end=False)
    expected, expected_spans = np.zeros(d.n_states), []
    while not expected_spans or expected_spans[-1] > 1.0:
        change = d.reward[choice] + 0.5 * (chain @ expected) - expected
        expected += change
        expected_spans.append(np.ptp(change))
    assert spans == pytest.approx(expected_spans)
    assert vectors[len(spans) % 2, :-1] == pytest.approx(expected)


def test_produce_ahead_passes_on_items_and_errors():
    bm.set_threads(2)
    items = produce_ahead(6 // divisor for divisor in (1, 2, 0))
    assert [next(items), next(items)] == [6, 3]
    with pytest.raises(ZeroDivisionError):
        next(items)
