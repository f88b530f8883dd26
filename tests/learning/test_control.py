"""Off-policy evaluation, control and safe improvement, judged by exact values."""

import numpy as np
import polars as pl
import pytest

import bellmark as bm

OFF_POLICY = [
    *map(bm.ImportanceSampling, ("ordinary", "weighted", "per-decision")),
    bm.DoublyRobust(2),
    bm.BatchTD(),
]


def test_importance_sampling_by_hand():
    rows = [
        (0, "s", "a", 1, 0.5),
        (0, "t", "a", 2, 0.25),
        (1, "s", "a", 3, 0.5),
        (1, "t", "b", 4, 0.75),
    ]
    frame = pl.DataFrame(rows, schema=["episode", "state", "action", "reward", "p"], orient="row")
    log = bm.Episodes.from_table(frame, probability="p")
    found = [bm.estimate(log, {"s": "a", "t": "a"}, method=method) for method in OFF_POLICY[:3]]
    assert [f.start_value for f in found] == pytest.approx([8 * 3 / 2, 3, (2 + 16 + 6) / 2])
    assert found[0].effective_sample_size == pytest.approx(1)


@pytest.mark.parametrize("method", OFF_POLICY, ids=str)
def test_off_policy_intervals_cover(blackjack, method):
    exact = bm.evaluate(blackjack, "stick-20")
    logs = (bm.simulate(blackjack, "uniform", episodes=10_000, seed=seed) for seed in range(100))
    low, high = np.array(
        [bm.estimate(log, exact.policy, method=method).start_interval for log in logs]
    ).T
    assert np.mean((low <= exact.start_value) & (exact.start_value <= high)) >= 0.9
    assert (high - low).max() < 0.12


@pytest.mark.parametrize("method", OFF_POLICY, ids=str)
def test_unsupported_actions_give_no_confident_number(blackjack, method):
    found = bm.estimate(
        bm.simulate(blackjack, "stick-20", episodes=20_000, seed=0), "stick-17", method=method
    )
    assert found.unsupported > 0.3
    assert np.isnan(found.start_value)
    assert not found.start_interval[0] > bm.evaluate(blackjack, "stick-17").start_value
    assert any("does not support" in note for note in found.notes)


def test_behaviour_probabilities_are_estimated_if_absent(blackjack):
    frame = (
        bm.simulate(blackjack, "uniform", episodes=100_000, seed=0).to_frame().drop("probability")
    )
    found = bm.estimate(bm.Episodes.from_table(frame), blackjack.policies["stick-20"])
    assert found.start_value == pytest.approx(-0.353554, abs=0.02)
    assert any("estimated" in note for note in found.notes)


@pytest.mark.parametrize(
    ("name", "options", "discount"),
    [
        ("FrozenLake-v1", {}, 1),
        ("FrozenLake8x8-v1", {}, 0.99),
        ("Taxi-v4", {"is_rainy": True}, 0.99),
    ],
)
def test_q_learning_nears_the_optimum_by_default(name, options, discount):
    mdp = bm.MDP.from_gymnasium(name, **options)
    learned = bm.learn(mdp, steps=20_000_000, discount=discount, seed=0)
    assert (
        bm.evaluate(mdp, learned.policy, discount=discount).start_value
        >= 0.95 * bm.solve(mdp, discount=discount).start_value
    )


@pytest.mark.parametrize(
    "agent", [bm.QLearning, bm.DoubleQLearning, bm.Sarsa, bm.ExpectedSarsa, bm.MonteCarloControl]
)
def test_every_agent_learns_blackjack_and_plays_an_environment(blackjack, agent):
    assert (
        bm.evaluate(
            blackjack, bm.learn(blackjack, method=agent(), steps=5 * 10**6, seed=0).policy
        ).start_value
        > -0.056
    )
    corridor = bm.examples.grid("S..G")
    learned = bm.learn(corridor.to_gymnasium(), method=agent(), steps=5000, seed=0)
    assert bm.evaluate(corridor, learned.policy.to_numpy()).start_value == pytest.approx(-3)


def test_on_policy_agents_learn_the_value_of_their_exploring():
    corridor = bm.examples.grid("S.G")
    exploring = {
        cell: {a: 0.125 + 0.5 * (a == "east") for a in corridor.actions}
        for cell in [(0, 0), (0, 1)]
    }
    own = bm.evaluate(corridor, exploring, discount=0.9).q[(0, 0), "east"]
    for agent, truth in (
        (bm.Sarsa, own),
        (bm.ExpectedSarsa, own),
        (bm.MonteCarloControl, own),
        (bm.QLearning, -1.9),
    ):
        learned = bm.learn(corridor, method=agent(exploration=0.5), discount=0.9, seed=0)
        assert learned.q[(0, 0), "east"] == pytest.approx(truth, abs=0.05)


def test_improvement_on_icu_sepsis_is_real_and_not_inflated(icu):
    mdp, expert = icu
    results = [
        bm.improve(bm.simulate(mdp, expert, episodes=20_000, seed=seed)) for seed in range(3)
    ]
    earned = [bm.evaluate(mdp, result.policy).start_value for result in results]
    assert np.mean(earned) >= 0.80
    for result, truth in zip(results, earned, strict=True):
        assert (
            truth - 0.1
            < result.start_interval[0]
            <= truth
            <= result.start_interval[1]
            < truth + 0.1
        )


@pytest.mark.parametrize("as_source", [lambda mdp: mdp, bm.MDP.to_gymnasium])
def test_learning_can_minimize(as_source):
    def roads(town, road):
        return [(1.0, town + 1, (5, 2, 3)[(town + road) % 3], town == 2)]

    mdp = bm.MDP.from_function(roads, range(3), start=0)
    learned = bm.learn(as_source(mdp), steps=20_000, discount=0.9, minimize=True, seed=0)
    assert [learned.policy[town] for town in range(3)] == [1, 0, 2]
    assert learned.v[0] == pytest.approx(2 + 1.8 + 1.62, abs=0.01)
    assert learned.returns.min() == 6 < learned.curve[-1, 1] < 7


def test_learning_reports_what_its_policy_earns():
    game = bm.examples.gambler()
    learned = bm.learn(game, steps=10**5, seed=0)
    assert learned.summary()["start_value"] == bm.evaluate(game, learned.policy).start_value


def test_undiscounted_learning_does_not_circle(lake):
    assert min(bm.learn(lake, seed=seed).start_value for seed in range(15)) > 0.75


def test_improve_covers_a_policy_that_earns_more_than_any_logged_episode():
    def ladder(rung, action):
        if action == "climb":
            return [(0.75, rung + 1, 1.5, rung == 5), (0.25, 0, -1)]
        return [(0.5, rung, 2, True), (0.5, rung, -0.5)]

    mdp, covered = bm.MDP.from_function(ladder, ["climb", "rest"], start=0), 0
    for seed in range(150):
        better = bm.improve(bm.simulate(mdp, "uniform", episodes=600, seed=seed))
        low, high = better.start_interval
        covered += low <= bm.evaluate(mdp, better.policy).start_value <= high
    assert covered >= 0.88 * 150


def test_improve_gives_no_value_for_episodes_that_never_end():
    log = bm.simulate(bm.examples.recycling_robot(), "uniform", episodes=50, max_steps=20, seed=0)
    better = bm.improve(log)
    assert np.isnan([better.logged_value, better.start_value]).all()
    assert "discount" in better.notes[-1]


@pytest.mark.parametrize("method", [*OFF_POLICY, None], ids=str)
def test_off_policy_intervals_cover_weights_not_yet_seen(method):
    def paid(state, action):
        return [(0.8, 0, 1.0 + action), (0.2, 0, 1.0 + action, True)]

    mdp = bm.MDP.from_function(paid, [0, 1], start=0)
    logs = (bm.simulate(mdp, "uniform", episodes=1000, seed=seed) for seed in range(100))
    low, high = np.array([bm.estimate(log, {0: 1}, method=method).start_interval for log in logs]).T
    assert np.mean((low <= 10) & (high >= 10)) >= 0.9
    assert 0 <= low.min() <= high.max() < np.inf


@pytest.mark.parametrize(("episodes", "steps"), [(100, 250), (1, 20_000)])
@pytest.mark.parametrize("is_off_policy", [False, True])
def test_continuing_logs_get_useful_intervals(episodes, steps, is_off_policy):
    robot = bm.examples.recycling_robot().with_start("high")
    target = bm.solve(robot, discount=0.9).policy if is_off_policy else None
    truth = bm.evaluate(robot, target or "uniform", discount=0.9).start_value
    logs = (
        bm.simulate(robot, "uniform", episodes=episodes, max_steps=steps, seed=seed)
        for seed in range(60)
    )
    low, high = np.array([bm.estimate(log, target, discount=0.9).start_interval for log in logs]).T
    assert np.mean((low <= truth) & (truth <= high)) >= 0.88
    assert np.median(high - low) < 0.4 * truth


@pytest.mark.parametrize("episodes", [1000, 20_000])
def test_improve_is_rarely_worse_than_the_log(episodes):
    game = bm.examples.gambler()
    logged = bm.evaluate(game, "uniform").start_value
    logs = (bm.simulate(game, "uniform", episodes=episodes, seed=seed) for seed in range(20))
    earned = np.array([bm.evaluate(game, bm.improve(log).policy).start_value for log in logs])
    assert np.mean(earned < logged) <= 0.05
    assert earned.mean() > (0.33 if episodes > 1000 else 0.28)


@pytest.mark.parametrize("name", sorted(set(bm.examples.__all__) - {"grid", "random_walk"}))
def test_learning_at_its_defaults_beats_uniform_play(name):
    mdp = getattr(bm.examples, name)()
    discount = 1 if name in ("gambler", "blackjack", "small_gridworld", "windy_gridworld") else 0.9
    learned = bm.learn(mdp, discount=discount, seed=0)
    uniform = bm.evaluate(mdp, "uniform", discount=discount)
    has_start = uniform.start_value is not None
    assert learned.start_value > (uniform.start_value if has_start else uniform.v.to_numpy().mean())
