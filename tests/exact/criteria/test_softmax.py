"""temperature= against soft policy iteration in 60-digit decimals."""

import decimal
from decimal import Decimal

import numpy as np
import pytest
from numba import njit
from scipy.special import logsumexp

import bellmark as bm
from bellmark.core import memory
from bellmark.linalg import auto_solver


def to_decimals(array):
    return np.vectorize(Decimal, otypes=[object])(array)


def back_up(transitions, rewards, discount, temperature, values):
    q = rewards + discount * (transitions @ values)
    best = q.max(axis=1)
    weights = np.exp((q - best[:, None]) / temperature)
    total = weights.sum(axis=1)
    return best + temperature * np.array([x.ln() for x in total]), weights / total[:, None]


def solve_linear(matrix, b):
    rows = np.column_stack([matrix, b])
    for i in range(len(b)):
        rows[i] /= rows[i, i]
        factors = rows[:, i].copy()
        factors[i] = 0
        rows -= factors[:, None] * rows[i]
    return rows[:, -1]


def solve_reference(transitions, rewards, discount, temperature, horizon=None):
    with decimal.localcontext(prec=60, Emin=-(10**17), Emax=10**17):
        transitions = to_decimals(transitions)
        transitions /= transitions.sum(axis=2, keepdims=True)
        model = transitions, to_decimals(rewards), Decimal(discount), Decimal(temperature)
        values = to_decimals(np.zeros(len(rewards)))
        for _ in range(horizon or 25):
            backed_up, weights = back_up(*model, values)
            if horizon:
                values = backed_up
            else:
                chain = (weights[:, :, None] * transitions).sum(axis=1)
                matrix = to_decimals(np.eye(len(values))) - model[2] * chain
                values = values + solve_linear(matrix, backed_up - values)
        return values


def create_model(rng):
    """Each state leads only to itself and to earlier ones, whose rewards may be far smaller."""
    state_count, action_count = rng.integers(2, 7), rng.integers(1, 4)
    transitions = rng.dirichlet(np.ones(state_count), (state_count, action_count))
    transitions *= np.tri(state_count, k=rng.integers(2))[:, None]
    transitions /= transitions.sum(axis=2, keepdims=True)
    scales = np.sort(10.0 ** rng.choice([-9, 0, 0, 9, 15], state_count))
    rewards = rng.choice([-1, 1]) * rng.random((state_count, action_count)) * scales[:, None]
    return transitions, rewards


@pytest.mark.parametrize("seed", range(40))
def test_softmax_bounds_hold_on_each_states_own_scale(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    transitions, rewards = create_model(rng)
    options = {
        "discount": float(rng.choice([0.0, 0.9, 0.999, 1 - 1e-6, 1 - 1e-10])),
        "temperature": 10.0 ** rng.choice([-12, -3, 0, 2]),
        "horizon": None if seed % 4 else 30,
    }
    monkeypatch.setattr(auto_solver, "DENSE_STATES", 0 if seed % 3 == 0 else 120)
    solution = bm.solve(bm.MDP.from_arrays(transitions, rewards), **options)
    expected = solve_reference(transitions, rewards, **options)
    scale = solve_reference(transitions, np.abs(rewards), **options).astype(float)
    lower, upper = solution.lower.to_numpy(), solution.upper.to_numpy()
    assert (to_decimals(lower) <= expected).all()
    assert (expected <= to_decimals(upper)).all()
    assert (upper - lower <= 2e-6 * scale).all()
    assert solution.error_bound <= 1e-8 * np.abs(expected.astype(float)).max()


def test_softmax_ignores_an_unreachable_penalty():
    rng = np.random.default_rng(0)
    transitions = np.zeros((201, 2, 201))
    transitions[:-1, :, :-1] = rng.dirichlet(np.full(200, 0.05), (200, 2))
    transitions[-1, :, -1] = 1
    rewards = np.vstack([rng.random((200, 2)), [-1e12, -1e12]])
    expected = np.zeros(201)
    for _ in range(700):
        expected = logsumexp(rewards + 0.95 * transitions @ expected, axis=1)
    solution = bm.solve(bm.MDP.from_arrays(transitions, rewards), discount=0.95, temperature=1)
    assert solution.v.to_numpy() == pytest.approx(expected, rel=1e-10)


@njit()
def list_outcomes(state, order):
    for demand in range(3):
        sold = min(demand, state[0])
        yield 1 / 3, (min(state[0] - sold + order, 9),), 3.0 * sold - order


@pytest.mark.parametrize("horizon", [None, 5])
@pytest.mark.parametrize("fits_in_memory", [True, False])
def test_softmax_on_an_implicit_model_matches_the_stored_one(horizon, fits_in_memory, monkeypatch):
    stored, implicit = (
        bm.MDP.from_function(list_outcomes, range(3), states=bm.Grid(stock=10), store=store)
        for store in (True, False)
    )
    options = {"discount": 0.8, "temperature": 0.7, "horizon": horizon}
    expected = bm.solve(stored, **options)
    if not fits_in_memory:
        monkeypatch.setattr(memory, "available", lambda: 1000)
    actual = bm.solve(implicit, **options)
    assert actual.v.to_numpy() == pytest.approx(expected.v.to_numpy(), rel=1e-7)
    assert (actual.lower.to_numpy() <= expected.upper.to_numpy()).all()
    assert actual.policy.to_numpy() == pytest.approx(expected.policy.to_numpy(), abs=1e-6)


def test_softmax_bound_is_on_own_scale_where_errors_exceed_values():
    """State 0 has the value 0 only because two large values cancel, and state 3 is small."""
    transitions = np.zeros((4, 1, 4))
    transitions[0, 0, 1:3] = 0.5
    transitions[[1, 2, 3], 0, [1, 2, 3]] = 1.0
    rewards = np.array([[0.0], [2e8], [-2e8], [1e-3]])
    solution = bm.solve(bm.MDP.from_arrays(transitions, rewards), discount=0.7, temperature=1e-4)
    assert solution.lower[3] <= 1e-3 / 0.3 * (1 + 1e-15)
    assert solution.upper[3] - solution.lower[3] < 1e-9
