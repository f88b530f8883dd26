"""Each state is accurate on its own scale, whatever the others are worth."""

from fractions import Fraction

import large_models
import numpy as np
import pytest
from scipy import sparse

import bellmark as bm
from bellmark.exact.solvers.textbook import SOLVERS


@pytest.mark.parametrize("method", SOLVERS)
@pytest.mark.parametrize("criterion", [{"discount": 0.99}, {}])
def test_a_pit_that_can_be_avoided_changes_nothing(method, criterion):
    side = 12
    n = side * side
    cells = np.arange(n - 1)
    walk = list(large_models.moves(side, cells, 0.1, -1.0, 0.0))
    pit = [(cells, 4, -1.0, [(n, 1.0)]), (n, 0, -1e9, [(n, 0.99), (n - 1, 0.01)])]
    truth = bm.solve(large_models.build(n, walk), tol=1e-11, **criterion)
    best = bm.solve(large_models.build(n + 1, walk + pit), method=method, **criterion)
    assert best.v.to_numpy()[:n] == pytest.approx(truth.v.to_numpy(), rel=1e-6)
    assert best.best_actions(5) == truth.best_actions(5)
    assert best.upper[0] - best.lower[0] <= 2e-6 * abs(best.v[0])


def test_a_steep_utility():
    capital = np.linspace(1e-3, 2, 300)
    eaten = capital[:, None] ** 0.36 + 0.1 * capital[:, None] - capital
    state, action = np.nonzero(eaten > 0)
    rows = sparse.csr_array((np.ones(len(state)), action, np.arange(len(state) + 1)))
    rows.resize(len(state), 300)
    utility = np.where(eaten > 0, -(eaten.clip(1e-9) ** -7) / 7, -np.inf)
    truth = np.zeros(300)
    for _ in range(900):
        truth = (utility + 0.95 * truth).max(axis=1)
    best = bm.solve(bm.MDP.from_pairs(rows, utility[state, action], state, action), discount=0.95)
    assert best.v.to_numpy() == pytest.approx(truth, rel=1e-6, abs=0)


@pytest.mark.parametrize("levels", [100, 2000])
def test_a_rare_event(levels):
    best = bm.solve(large_models.ruin(levels, [0.4375, 0.25]))
    for level in (1, 2, levels // 2, levels - 1):
        truth = (Fraction(9, 7) ** level - 1) / (Fraction(9, 7) ** levels - 1)
        assert best.lower[level] <= truth <= best.upper[level] <= best.lower[level] * (1 + 2e-6)


def test_a_reward_far_away_under_a_discount():
    mdp = large_models.lake(90, 0.05, 0)
    best = bm.solve(mdp, discount=0.5)
    truth = bm.solve(mdp, discount=0.5, horizon=700)  # sums of positive terms lose no digits
    assert 0 < best.v[0] < 1e-50
    assert best.v.to_numpy() == pytest.approx(truth.v.to_numpy(), rel=1e-6, abs=0)


def test_a_small_gain_beside_a_large_one():
    chances = np.zeros((5, 1, 5))
    chances[0, 0, [1, 3]] = 1 - 1e-12, 1e-12
    chances[[1, 2], 0, 1:3] = [0.3, 0.7], [0.6, 0.4]
    chances[[3, 4], 0, 3:5] = [0.3, 0.7], [0.6, 0.4]
    rewards = np.array([[0], [1e-6], [0], [1e9], [0]])
    gain = bm.evaluate(bm.MDP.from_arrays(chances, rewards), average=True)
    truth = np.array([1e-6 + 1e-3, 1e-6, 1e-6, 1e9, 1e9]) * 6 / 13
    assert gain.v.to_numpy() == pytest.approx(truth, rel=1e-6, abs=0)
    assert (gain.upper.to_numpy() - gain.lower.to_numpy() <= 2e-6 * truth).all()


@pytest.mark.parametrize("returns", [False, True])
def test_the_way_to_the_best_gain_takes_no_needless_penalty(returns):
    rows = np.eye(3)[[1, 1, 1, 0 if returns else 1, 1]]
    mdp = bm.MDP.from_pairs(rows, [-1e12, -1e6, 1, 0, 1], [0, 0, 1, 1, 2], [0, 1, 0, 1, 0])
    best = bm.solve(mdp, average=True)
    assert (best.policy[0], best.best_actions(0)) == (1, [1])
    assert (best.v[0], best.bias[0]) == pytest.approx((1, -1e6 - 1))


def test_the_bias_of_a_stiff_chain():
    s = 4 * np.arange(46)
    blocks = [
        (s, 0, 0.25, [(3, 1 / 12), (1, 0.8125), (2, 5 / 48)]),
        (s + 1, 0, 0.7, [(2, 1e-12), (1, 1 - 1e-12)]),
        (s + 2, 0, -1.1, [(2, 1.0)]),
        (s + 3, 0, 0.1, [(3, 1 / 3), (0, 2 / 3)]),
    ]
    worth = bm.evaluate(large_models.build(4 * 46, blocks), average=True)
    assert worth.bias[1] == pytest.approx(1.8e12, rel=1e-6)


def test_a_rare_ending_is_sure():
    mdp = large_models.clusters(5000, 1, 1e-8, 0).with_start(0)
    assert bm.analyze(mdp, "uniform").endings[5000] == pytest.approx(1, abs=1e-6)


def test_waiting_for_free_is_no_way_to_arrive():
    mdp = bm.MDP.from_pairs(np.eye(3)[[0, 1, 2]], [0, 5, 1], [0, 0, 0], [0, 1, 2], start=0)
    assert bm.solve(mdp, minimize=True).start_value == 0
    best = bm.solve(mdp, until=[1], minimize=True)
    assert (dict(best.v), best.best_actions(0)) == ({0: 5, 1: 0, 2: np.inf}, [1])
    assert bm.evaluate(mdp, {0: 0}, until=[1], minimize=True).start_value == np.inf


def test_the_chance_of_arriving_in_time(lake):
    within = bm.solve(lake, reach=15, horizon=100)
    assert (within.start_value, within.v[15]) == pytest.approx((0.744190, 1), abs=1e-6)
    named = lake.with_sets({"holes": [5, 7, 11, 12], "top": lambda cell: cell < 4})
    assert bm.solve(named, reach="holes", minimize=True).start_value == 0
    assert bm.solve(named, reach=15, avoid="!top & !holes").start_value == 0
    for options in ({"avoid": 5}, {"reach": 15, "until": 15}, {"until": 15, "discount": 0.9}):
        with pytest.raises(bm.InputError):
            bm.solve(lake, **options)


@pytest.mark.parametrize("minimize", [False, True])
def test_states_that_surely_arrive_are_worth_1_however_long_they_may_wander(minimize):
    """A gamble leads to a walk, in which every policy arrives at last. An ending is no arrival."""
    n = 5000

    def outcomes(state, action):
        if state == -1:
            return [(0.25, 0, 0), (0.5, -2, 0, True), (0.25, 7, 0, True)]
        return [(0.7, max(state + action, 0), 0), (0.3, max(state - action, 0), 0)]

    mdp = bm.MDP.from_function(outcomes, lambda state: [-1, 1] * (state != n), start=-1)
    best = bm.solve(mdp, reach=[n], minimize=minimize)
    assert best.start_value == pytest.approx(0.25, abs=1e-12)
    assert min(best.lower[state] for state in range(n)) > 1 - 1e-12


def test_small_gain_is_found_where_the_first_policy_earns_nothing():
    """Staying pays 0.002, but the greedy first step takes 0.003 once and then circles for 0."""
    states = np.arange(3, 200)
    blocks = [
        (0, 0, 0.002, [(0, 1.0)]),
        (0, 1, 0.003, [(1, 1.0)]),
        (1, 0, 0.0, [(1, 1.0)]),
        (1, 1, 0.0, [(2, 1.0)]),
        (2, 0, -0.01, [(0, 1.0)]),
        (states, 0, 2e7 * (states % 2), [(states, 0.5), (3 + (states - 2) % 197, 0.5)]),
    ]
    mdp = large_models.build(200, blocks)
    solution = bm.solve(mdp, average=True)
    assert solution.v[1] == pytest.approx(0.002, rel=1e-6)
    assert bm.evaluate(mdp, solution.policy, average=True).v[1] == pytest.approx(0.002, rel=1e-6)


def test_transient_reward_does_not_buy_a_lower_gain_in_a_small_state():
    blocks = [
        (0, 0, 0.0, [(1, 1.0)]),
        (0, 1, 100.0, [(1, 1 - 1e-4), (2, 1e-4)]),
        (1, 0, 20.0, [(1, 1.0)]),
        (2, 0, 0.0, [(2, 1.0)]),
        (3, 0, 2e12, [(3, 1.0)]),
    ]
    solution = bm.solve(large_models.build(4, blocks), average=True)
    assert solution.policy[0] == 0
    assert solution.lower[0] == pytest.approx(20, rel=2e-6)
