"""`analyze` is accurate in each state, beside exact fractions and closed forms."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

import bellmark as bm
from bellmark.core import memory
from bellmark.exact.criteria import chain_equations
from bellmark.exact.proof.problem import model_problem
from bellmark.exact.proof.reduction import ReductionLimits
from bellmark.exact.proof.visits import bound_visit_errors

to_fractions = np.frompyfunc(Fraction, 1, 1)


def assert_accurate(actual, expected):
    actual = actual.to_numpy() if hasattr(actual, "to_numpy") else actual
    np.testing.assert_allclose(actual, np.asarray(expected, float), rtol=1e-6, atol=1e-265)


def solve_in_fractions(matrix, right_side):
    """x = right_side + matrix @ x."""
    rows = np.column_stack([np.eye(len(matrix), dtype=int) - matrix, right_side])
    for index in range(len(rows)):
        pivot_row = rows[index] / rows[index, index]
        rows = rows - np.outer(rows[:, index], pivot_row)
        rows[index] = pivot_row
    return rows[:, -1]


def check_random_chain(seed, discount, horizon):
    """Every state leads to the next, with a probability that may be tiny, and the last two end."""
    rng = np.random.default_rng(seed)
    size = rng.integers(4, 8)
    shape = size, 2, size
    magnitudes = [0.0, 1.0, rng.choice([1, 1e-9, 1e-30]), rng.choice([1e-3, 1e-40])]
    P = rng.random(shape) * rng.choice(magnitudes, shape, p=[0.6, 0.2, 0.1, 0.1])
    P[np.arange(size - 1), :, np.arange(1, size)] += rng.choice([1, magnitudes[2]], (size - 1, 1))
    P[-1, :, -1] = 1
    P /= P.sum(axis=2, keepdims=True)
    R = [rng.normal(size=shape), np.full(shape, 0.1), 1e9 + rng.integers(2, size=shape)][seed % 3]
    policy = np.array([[1, 0], [0.3, 0.7], [1e-25, 1]])[rng.integers(3, size=size)]
    mdp = bm.MDP.from_arrays(P, R, terminal=[size - 2, size - 1], start=0)
    result = bm.analyze(mdp, policy, discount=discount, horizon=horizon)

    P, R, policy = (to_fractions(array[:-2]) for array in (P, R, policy))
    discount = Fraction(discount)
    flow = P / P.sum(axis=2, keepdims=True) * (policy / policy.sum(axis=1)[:, None])[:, :, None]
    onward, exits = flow.sum(axis=1)[:, :-2], flow.sum(axis=1)[:, -2:]
    start = np.eye(size - 2, dtype=int)[0].astype(object)

    def compute_total(matrix, vector):
        if horizon is None:
            return solve_in_fractions(matrix, vector)
        return sum(np.linalg.matrix_power(matrix, step) @ vector for step in range(horizon))

    def compute_square(later_mean):
        return (flow * R * (R + 2 * discount * np.append(later_mean, [0, 0]))).sum(axis=(1, 2))

    mean = second = 0 * start
    for _ in range(horizon or 0):
        second = compute_square(mean) + discount**2 * onward @ second
        mean = (flow * R).sum(axis=(1, 2)) + discount * onward @ mean
    if horizon is None:
        mean = compute_total(discount * onward, (flow * R).sum(axis=(1, 2)))
        second = compute_total(discount**2 * onward, compute_square(mean))
    assert_accurate(result.visits, [*compute_total(discount * onward.T, start), 0, 0])
    assert_accurate(result.endings, [*0 * start, *compute_total(onward.T, start) @ exits])
    assert_accurate(result.episode_length, [*compute_total(onward, 1 + 0 * start), 0, 0])
    assert_accurate(result.variance, [*(second - mean**2), 0, 0])


@pytest.mark.parametrize(("discount", "horizon"), [(1, None), (0.9, None), (1, 5), (0.9, 4)])
def test_random_chains_agree_with_exact_fractions(discount, horizon):
    for seed in range(18):
        check_random_chain(seed, discount, horizon)


def create_layered_chain(up, down, width):
    """The level is a birth-death chain, and the position within it is random."""
    rng = np.random.default_rng(0)
    states = np.arange(len(up) * width)
    level = states // width
    levels = np.minimum(level + 1, len(up) - 1), np.maximum(level - 1, 0), level
    targets = np.concatenate([x * width + rng.integers(width, size=len(states)) for x in levels])
    probabilities = np.concatenate([up[level], down[level], 1 - up[level] - down[level]])
    matrix = sparse.csr_array((probabilities, (np.tile(states, 3), targets)), (len(states),) * 2)
    log_weights = np.append(0, np.log(up[:-1] / down[1:]).cumsum())
    weights = np.exp(log_weights - log_weights.max())
    return bm.MDP.from_arrays(matrix, start=0), level, weights / weights.sum()


@pytest.mark.parametrize(
    ("up", "width"),
    [
        (np.full(700, 0.1), 12),  # the last level has 1e-210
        (np.repeat([0.05, 0.6], [60, 70]), 20),  # two wells, under a barrier of 1e-36
        (np.repeat([0.1, 0.7], [1500, 1490]), 1),  # the wider well is shallower by 1e-359
    ],
)
def test_long_run_is_accurate_in_the_tails(up, width):
    mdp, level, expected = create_layered_chain(up, np.full(len(up), 0.2), width)
    assert_accurate(np.bincount(level, bm.analyze(mdp).long_run.to_numpy()), expected)


@pytest.fixture
def without_elimination(monkeypatch):
    monkeypatch.setattr(chain_equations, "_CHEAP_WORK", 0)
    monkeypatch.setattr(chain_equations, "_FULL_LIMITS", ReductionLimits(0, 0, 0))
    monkeypatch.setattr(chain_equations.multiprecision, "BUDGET", 0)


@pytest.mark.usefixtures("without_elimination")
def test_iteration_resolves_the_tails_or_raises():
    mdp, level, expected = create_layered_chain(np.full(350, 0.1), np.full(350, 0.4), 4)
    assert_accurate(np.bincount(level, bm.analyze(mdp).long_run.to_numpy()), expected)
    mdp, _, _ = create_layered_chain(np.repeat([0.05, 0.7], 90), np.full(180, 0.2), 4)
    with pytest.raises(bm.ToleranceError, match="mixes too slowly"):
        _ = bm.analyze(mdp).long_run


def test_visit_errors_cover_the_truth_and_need_a_witness():
    chain = model_problem(bm.MDP.from_arrays([[0.5, 0.5], [0.25, 0.75]]).tabular, 0.5)
    start, exact = np.array([1.0, 0.0]), np.array([10 / 7, 4 / 7])
    visits = np.array([exact * [1.001, 0.9999], [0, 0]])
    error = bound_visit_errors(chain, start, visits, np.array([[1.0, 1.0], [0, 0]]))
    assert (np.abs(visits[0] - exact) <= error).all()
    assert error.max() < 0.01
    assert np.isinf(bound_visit_errors(chain, start, visits, np.array([[1.0, 0], [0, 0]]))).all()


@pytest.mark.parametrize("horizon", [None, 10])
def test_variance_of_a_rare_event_after_equal_branches(horizon):
    P, R = np.zeros((2, 5, 1, 5))
    P[0, 0, [1, 2]], P[1:3, 0, 3], P[3, 0, [3, 4]], P[4, 0, 4] = 0.5, 1, [1e-200, 1], 1
    R[:4] = 0.1
    result = bm.analyze(bm.MDP.from_arrays(P, R, terminal=[4]), discount=0.9, horizon=horizon)
    assert_accurate(result.variance, 1e-200 * (0.1 * 0.9 ** np.array([3, 2, 2, 1, np.inf])) ** 2)


def test_a_horizon_keeps_no_table_of_steps_until_it_is_read(monkeypatch):
    size, horizon, hazard = 1000, 20_000, 1e-4
    matrix = sparse.lil_array((size + 1, size + 1))
    matrix[np.arange(size), (np.arange(size) + 1) % size] = 1 - hazard
    matrix[:, size] = np.append(np.full(size, hazard), 1)[:, None]
    mdp = bm.MDP.from_arrays(matrix.tocsr(), np.ones(size + 1), terminal=[size], start=0)
    survival = (1 - hazard) ** np.arange(horizon)
    second = (2 * np.arange(horizon) + 1) @ survival

    def compute_summary(steps):
        result = bm.analyze(mdp, horizon=steps)
        visits = result.visits.to_numpy().sum()
        return result.start_episode_length, visits, result.endings[size], result.variance[0]

    compute_summary(2)  # loads the kernels
    tracemalloc.start()
    actual = compute_summary(horizon)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    length = survival.sum()
    assert_accurate(actual, [length, length, hazard * length, second - length**2])
    assert peak < 1000 * size
    monkeypatch.setattr(memory, "available", lambda: 1e8)
    for name in ("distribution", "to_frame"):
        with pytest.raises(bm.LimitError, match="distribution at every step"):
            getattr(bm.analyze(mdp, horizon=horizon), name)()
