"""Long horizons: bounded memory, steps that are recomputed, and bounds state by state."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numba import njit
from scipy import sparse
from scipy.special import logsumexp

import bellmark as bm
from bellmark.core import memory
from bellmark.exact.criteria import induction


@pytest.mark.parametrize("temperature", [None, 0.5])
@pytest.mark.parametrize(("state_count", "by_step"), [(4, False), (4, True), (110, False)])
def test_recomputed_steps_match_backward_induction(state_count, by_step, temperature, monkeypatch):
    horizon, rng = 150, np.random.default_rng(0)
    shape = (horizon if by_step else 1), state_count, 2
    transitions, rewards = rng.dirichlet(np.ones(state_count), shape), rng.normal(size=shape)
    arrays = (transitions, rewards) if by_step else (transitions[0], rewards[0])
    mdp = bm.MDP.from_arrays(*arrays, by_step=by_step)
    options = {"horizon": horizon, "discount": 0.99, "temperature": temperature}
    kept = bm.solve(mdp, **options)
    monkeypatch.setattr(induction, "KEPT_BYTES", 0)
    recomputed = pickle.loads(pickle.dumps(bm.solve(mdp, **options)))
    assert recomputed.error_bound == kept.error_bound
    values = np.zeros(state_count)
    for step in reversed(range(horizon)):
        q = rewards[step * by_step] + 0.99 * transitions[step * by_step] @ values
        values = temperature * logsumexp(q / temperature, axis=1) if temperature else q.max(axis=1)
        if step % 7 < 2:
            actual = recomputed.at(step)
            assert actual.q.to_numpy() == pytest.approx(q, abs=1e-10)
            assert np.array_equal(actual.v.to_numpy(), kept.at(step).v.to_numpy())
            assert np.array_equal(actual.lower.to_numpy(), kept.at(step).lower.to_numpy())
            policy = (
                np.exp((q - values[:, None]) / temperature) if temperature else q.argmax(axis=1)
            )
            assert actual.policy.to_numpy() == pytest.approx(policy)


def test_long_horizon_keeps_few_steps_in_memory():
    state_count, horizon, hazard = 2000, 20_000, 1e-6
    cycle = sparse.csr_array(np.roll(np.eye(state_count), 1, axis=1))
    exits = np.full((state_count, 1), hazard)
    transitions = sparse.block_array([[(1 - hazard) * cycle, exits], [None, [[1.0]]]]).tocsr()
    mdp = bm.MDP.from_arrays(transitions, start=0)
    bm.evaluate(mdp, reach=[state_count], horizon=2)
    tracemalloc.start()
    solution = bm.evaluate(mdp, reach=[state_count], horizon=horizon)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert solution.start_value == pytest.approx(-np.expm1(horizon * np.log1p(-hazard)), rel=1e-9)
    assert peak_bytes < 8 * state_count * horizon / 20


def test_horizon_that_cannot_fit_raises_limit_error(monkeypatch):
    mdp = bm.MDP.from_arrays(sparse.eye_array(1_000_000, format="csr"), np.ones(1_000_000))
    monkeypatch.setattr(memory, "available", lambda: 1e7)
    with pytest.raises(bm.LimitError, match="GB of memory"):
        bm.solve(mdp, horizon=1000)


def test_one_long_row_does_not_exceed_the_tolerance():
    state_count, horizon = 20_000, 3500
    wear = sparse.diags_array([0.5, 0.5], offsets=[0, 1], shape=(state_count - 1, state_count))
    transitions = sparse.vstack([wear, np.full((1, state_count), 1 / state_count)]).tocsr()
    rewards = np.linspace(1, 0, state_count)
    expected = np.zeros(state_count)
    for _ in range(horizon):
        expected = rewards + transitions @ expected
    solution = bm.evaluate(bm.MDP.from_arrays(transitions, rewards), horizon=horizon)
    assert solution.v.to_numpy() == pytest.approx(expected, rel=1e-9)
    assert solution.error_bound < 1e-8 * expected.max()


def test_record_with_a_horizon_keeps_the_iterates_of_value_iteration():
    mdp = bm.examples.gridworld()
    iterates = bm.solve(mdp, discount=0.9, horizon=4, record=True).iterates
    expected = bm.solve(mdp, discount=0.9, method="value_iteration", record=True).iterates[:5]
    for one, other in zip(iterates, expected, strict=True):
        assert one.v.to_numpy() == pytest.approx(other.v.to_numpy())


@njit()
def list_outcomes(state, action):
    yield 0.5, state, 1e12 if state[0] else 1.0 + action
    yield 0.5, state, 0.0


def test_implicit_model_has_bounds_on_each_states_own_scale():
    mdp = bm.MDP.from_function(list_outcomes, range(2), states=bm.Grid(level=2), store=False)
    solution = bm.solve(mdp, horizon=10)
    assert 10 - 1e-9 < solution.lower[0,] <= 10 <= solution.upper[0,] < 10 + 1e-9
