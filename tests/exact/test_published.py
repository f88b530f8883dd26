"""Published figures, peers and closed forms."""

import families
import numpy as np
import polars as pl
import pytest
import workloads
from scipy import optimize, sparse
lazy from quantecon.markov import DiscreteDP

import bellmark as bm


def test_textbook_values():
    grid = bm.examples.gridworld()
    uniform = bm.evaluate(grid, "uniform", discount=0.9).v
    assert [uniform[0, 0], uniform[0, 1], uniform[2, 2]] == pytest.approx(
        [3.3090, 8.7893, 0.6731], abs=1e-4
    )
    best = bm.solve(grid, discount=0.9)
    assert best.v[0, 1] == pytest.approx(24.4194, abs=1e-4)
    assert best.q[(0, 0), "east"] == pytest.approx(0.9 * 24.4194, abs=1e-4)
    assert sorted(best.best_actions((1, 0))) == ["east", "north"]


@pytest.mark.parametrize(
    ("options", "stick", "best"),
    [
        ({}, -0.353554, -0.046556),
        ({"sab": True}, -0.350111, -0.043113),
        ({"natural": True}, -0.332727, -0.025729),
    ],
)
def test_blackjack(options, stick, best):
    game = bm.examples.blackjack(**options)
    assert bm.evaluate(game, "stick-20").start_value == pytest.approx(stick, abs=1e-6)
    assert bm.solve(game).start_value == pytest.approx(best, abs=1e-6)


def test_frozen_lake_policies_earn_their_values():
    large = bm.MDP.from_gymnasium("FrozenLake8x8-v1")
    assert bm.evaluate(large, bm.solve(large).policy).start_value == pytest.approx(1)
    lake = bm.MDP.from_gymnasium("FrozenLake-v1")
    limited = bm.solve(lake, horizon=100)
    assert (bm.solve(lake).start_value, limited.start_value) == pytest.approx(
        (0.823529, 0.744190), abs=1e-6
    )
    assert bm.evaluate(lake, limited.policy).start_value == pytest.approx(0.744190, abs=1e-6)
    for source, episodes in ((lake, 100_000), ("FrozenLake-v1", 1000)):
        found = bm.estimate(source, limited.policy, episodes=episodes, seed=0)
        assert found.start_value == pytest.approx(0.744190, abs=4 * found.start_stderr)


def test_published_qvbs_results_lie_within_the_bounds(data, reference):
    assert len(reference["qvbs"]) == 16
    for query in reference["qvbs"]:
        best = bm.solve(
            bm.MDP.from_table(data / query["file"], start=query["start"]),
            minimize=query["minimize"],
        )
        assert abs(best.start_value - query["published"]) <= best.error_bound


def test_icu_sepsis(icu):
    mdp, expert = icu
    values = [bm.evaluate(mdp, "uniform"), bm.evaluate(mdp, expert), bm.solve(mdp)]
    assert [v.start_value for v in values] == pytest.approx(
        [0.780071, 0.781845, 0.875142], abs=1e-6
    )
    assert bm.analyze(mdp, expert).start_episode_length == pytest.approx(9.238, abs=1e-3)


def test_putermans_inventory(reference):
    mdp, expected = bm.examples.inventory(), reference["puterman_inventory"]
    assert bm.solve(mdp, horizon=3).v.to_numpy() == pytest.approx(expected["horizon_3"])
    assert bm.solve(mdp, discount=0.9).v.to_numpy() == pytest.approx(expected["discount_0_9"])
    assert bm.solve(mdp, average=True).v.to_numpy() == pytest.approx(expected["average"])


@pytest.mark.parametrize("reach", [2, 40, 1500])
@pytest.mark.parametrize("distinct", [6000, 50])
def test_large_models_match_quantecon(reach, distinct):

    rng, (state, action) = np.random.default_rng(reach), np.divmod(np.arange(6000), 4)
    targets = (state[:, None] + rng.integers(-reach, reach + 1, (6000, 3))) % 1500
    rows = sparse.csr_matrix(
        (rng.dirichlet(np.ones(3), 6000).ravel(), targets.ravel(), np.arange(0, 18001, 3)),
        (6000, 1500),
    )
    rows, rewards = rows[np.arange(6000) % distinct * (6000 // distinct)], rng.random(6000)
    truth = DiscreteDP(rewards, rows, 0.999, state, action).solve("pi", max_iter=1000).v
    best = bm.solve(bm.MDP.from_pairs(rows, rewards, state, action), discount=0.999)
    assert np.abs(best.v.to_numpy() - truth).max() <= best.error_bound + 1e-9


def restarting_chain(n):
    """From the hub, n heads in a row on either side end the episode; the first side wins."""

    def outcomes(state, action):
        if state == (0, 0):
            return [(0.7, (1, 1), 0), (0.3, (2, 1), 0)]
        side, run = state
        return [(0.5, (0, 0), 0), (0.5, (side, run + 1), (side, run + 1) == (1, n), run + 1 == n)]

    return bm.MDP.from_function(outcomes, ["go"], start=(0, 0))


@pytest.mark.parametrize("n", [10, 34, 100, 400])
def test_stiff_chains(n):
    mdp = restarting_chain(n)
    worth = bm.evaluate(mdp)
    assert abs(worth.start_value - 0.7) <= worth.error_bound <= 1e-8
    assert bm.analyze(mdp).endings[1, n] == pytest.approx(0.7)


def test_an_impossible_tolerance_carries_the_best_bounds():
    with pytest.raises(bm.ToleranceError) as raised:
        bm.solve(bm.examples.gridworld(), discount=0.9, tol=1e-30)
    assert raised.value.lower[0, 1] <= 10 / (1 - 0.9**5) + 1e-13
    assert raised.value.lower[0, 1] < raised.value.upper[0, 1] < raised.value.lower[0, 1] + 1e-11


def test_behaviour_of_the_random_walk_and_the_robot():
    walk = bm.analyze(bm.examples.random_walk())
    assert walk.episode_length.to_numpy() == pytest.approx([k * (6 - k) for k in range(7)])
    assert walk.visits.to_numpy() == pytest.approx([0, 1, 2, 3, 2, 1, 0])
    assert (walk.endings[0], walk.endings[6], walk.variance[1]) == pytest.approx((0.5, 0.5, 5 / 36))
    robot = bm.analyze(bm.examples.recycling_robot(), "careful", discount=0.9)
    assert dict(robot.long_run) == pytest.approx({"high": 5 / 6, "low": 1 / 6})
    assert robot.start_episode_length == np.inf


def test_recorded_iterates_are_the_textbooks():
    sweeps = bm.evaluate(
        bm.examples.small_gridworld(), "uniform", method="value_iteration", record=True
    ).iterates
    assert [sweeps[k].v[0, 1] for k in range(4)] == [0, -1, -1.75, -2.4375]


@pytest.mark.parametrize("penalty", [1e6, 1e12, 1e30])
def test_a_penalty_that_is_left_behind_does_not_blur_the_gain(penalty):
    rows = np.eye(4)[[1, 0, 1, 0, 1]]
    mdp = bm.MDP.from_pairs(
        rows, [0.1, -penalty, -0.3, -penalty, 1], [0, 0, 1, 2, 3], [0, 1, 0, 0, 0]
    )
    best = bm.solve(mdp, average=True)
    assert np.abs(best.v.to_numpy() + 0.3).max() <= best.error_bound <= 3e-9
    forced = bm.MDP.from_pairs(np.eye(3)[[0, 0, 2]], [-penalty, 1, 1], [0, 1, 2], [0, 0, 0])
    assert bm.solve(forced, average=True).v[1] == pytest.approx(-penalty)


@pytest.mark.parametrize("seed", range(4))
def test_discounts_near_one_need_no_extended_precision(seed):
    w = families.FAMILIES["rooms"](0.015, seed)
    rewards = np.random.default_rng(seed).random(len(w.rewards))
    mdp = bm.MDP.from_pairs(w.transitions, rewards, w.state_of, w.action_of)
    best, exact = (bm.solve(mdp, discount=1 - 1e-6, method=m) for m in ("auto", "policy_iteration"))
    assert "extended" not in best.method
    assert (
        np.abs(best.v.to_numpy() - exact.v.to_numpy()).max() <= best.error_bound + exact.error_bound
    )


def test_discounted_visits_of_a_large_endless_chain():
    w = workloads.garnet(0.02)
    mdp = bm.MDP.from_pairs(w.transitions, w.rewards, w.state_of, w.action_of, start=0)
    chain, mass, expected = w.transitions[w.action_of == 0], mdp.start.to_numpy(), 0
    for _ in range(250):
        expected, mass = expected + mass, 0.9 * mass @ chain
    visits = bm.analyze(mdp, np.zeros(len(mass), int), discount=0.9).visits
    assert visits.to_numpy() == pytest.approx(expected, abs=1e-7)


def test_the_sick_sicker_cohort(data):
    life = pl.read_csv(data / "LifeTable_USA_Mx_2015.csv").filter(pl.col("Age").is_between(25, 99))
    dies = 1 - np.exp(-life["Total"].to_numpy()[:, None] * [1, 3, 10])
    falls, heals, worsens = 1 - np.exp(-np.array([0.15, 0.5, 0.105]))
    moves = [[1 - falls, falls, 0], [heals, 1 - heals - worsens, worsens], [0, 0, 1]]
    P = np.zeros((75, 4, 4))
    P[:, :3, :3] = moves * (1 - dies)[..., None]
    P[:, :3, 3] = dies
    P[:, 3, 3] = 1
    # A transition earns the amount of the state that it leads to.
    cost, qaly = (np.tile(x, (4, 1)) for x in ([2e3, 4e3, 15e3, 0], [1, 0.75, 0.5, 0]))
    cost[:3, 3] += 2000
    cost[0, 1], qaly[0, 1] = 5000, 0.74
    weights = np.where(np.arange(1, 76) % 2, 2 / 3, 4 / 3)
    weights[-1] = 1 / 3
    R = {name: weights[:, None, None] / 1.03 * x for name, x in [("cost", cost), ("qaly", qaly)]}
    model = bm.MDP.from_arrays(P, R, by_step=True, start=0)
    found = [bm.evaluate(model, reward=name, discount=1 / 1.03).start_value for name in R]
    assert (round(found[0] + 2000 / 3), round(found[1] + 1 / 3, 3)) == (116_374, 18.879)


def test_rusts_bus_engines(data):
    buses = pl.read_csv(data / "rust_group4.csv").drop_nulls("usage")
    usage = np.bincount(buses["usage"].cast(int)) / len(buses)
    keep = sum(p * np.eye(90, k=k) for k, p in enumerate(usage))
    keep[:, -1] += (1 - keep.sum(axis=1)).round(12)
    model = bm.MDP.from_arrays(np.stack([keep, np.tile(keep[0], (90, 1))], axis=1))

    def loss(costs):
        R = -np.column_stack([0.001 * costs[1] * np.arange(90), np.full(90, costs[0])])
        chances = bm.solve(model.with_rewards(R), discount=0.9999, temperature=1).policy.to_numpy()
        return -np.log(chances[buses["state"], buses["decision"]]).sum()

    fit = optimize.minimize(loss, [5, 1], method="L-BFGS-B", jac="3-point")
    assert np.append(fit.x, fit.fun) == pytest.approx([10.075, 2.293, 163.584], abs=1e-3)


def test_a_published_matrix_of_ratings(data):
    with pytest.raises(bm.InputError, match="rescale=True"):
        bm.MDP.from_table(data / "JLT.csv")
    P = np.loadtxt(data / "JLT.csv", delimiter=",", skiprows=1)
    within_ten = np.linalg.matrix_power(P / P.sum(axis=1, keepdims=True), 10)[:, 7]
    ratings = bm.MDP.from_table(data / "JLT.csv", rescale=True)
    assert bm.evaluate(ratings, reach=[7], horizon=10).v.to_numpy() == pytest.approx(within_ten)
