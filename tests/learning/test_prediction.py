"""Update rules against naive twins, against each other and against exact values."""

from collections import defaultdict

import gymnasium as gym
import numpy as np
import polars as pl
import pytest

import bellmark as bm

FIVE = [
    bm.MonteCarlo(),
    bm.MonteCarlo(step_size="1/n"),
    bm.MonteCarlo(step_size=0.1),
    bm.TD(offline=True),
    bm.TD(),
]


@pytest.fixture(scope="module")
def walks():
    return bm.simulate(bm.examples.random_walk(left_reward=-1), episodes=60, seed=1)


def episodes_of(log):
    frame = log.to_frame().select("episode", "state", "reward", "next_state")
    return [part.drop("episode").rows() for part in frame.partition_by("episode")]


def values(log, method, discount=0.9):
    return bm.estimate(log, method=method, discount=discount).v.to_numpy()[1:-1]


def lambda_return(steps, t, v, lam, n=None, discount=0.9):
    """Ends at the last of `steps`, where it leans on v. Terminal states keep v = 0."""
    steps, ahead = steps[: t + n] if n else steps, None
    for _, reward, after in reversed(steps[t:]):
        ahead = reward + discount * (
            v[after] if ahead is None else (1 - lam) * v[after] + lam * ahead
        )
    return ahead


@pytest.mark.parametrize("first_visit", [False, True])
def test_monte_carlo_and_its_clustered_errors_match_a_naive_twin(walks, first_visit):
    seen = defaultdict(lambda: defaultdict(list))
    for number, steps in enumerate(episodes_of(walks)):
        for t, (state, _, _) in enumerate(steps):
            if not (first_visit and seen[state][number]):
                seen[state][number].append(lambda_return(steps, t, defaultdict(float), 1))
    for step_size in (None, "1/n"):
        found = bm.estimate(walks, method=bm.MonteCarlo(first_visit, step_size), discount=0.9)
        for state, clusters in seen.items():
            returns, g = np.concatenate(list(clusters.values())), len(clusters)
            squares = sum((np.array(c) - returns.mean()).sum() ** 2 for c in clusters.values())
            assert (found.v[state], found.visits[state]) == pytest.approx(
                (returns.mean(), len(returns))
            )
            assert found.stderr[state] == pytest.approx(
                np.sqrt(squares * g / (g - 1)) / len(returns)
            )


@pytest.mark.parametrize(
    ("method", "lam", "n", "offline"),
    [
        (bm.TD(0.1), 1, 1, False),
        (bm.TD(0.1, offline=True), 1, 1, True),
        (bm.TD(0.1, n=3), 1, 3, False),
        (bm.TD(0.1, lam=0.7, offline=True), 0.7, None, True),
        (bm.MonteCarlo(step_size=0.1), 1, None, False),
    ],
    ids=str,
)
def test_stepwise_rules_match_the_forward_view(walks, method, lam, n, offline):
    v = defaultdict(float)
    for steps in episodes_of(walks):
        read = v.copy() if offline else v
        for t, (state, _, _) in enumerate(steps):
            change = 0.1 * (lambda_return(steps, t, read, lam, n) - read[state])
            v[state] += change
    assert values(walks, method) == pytest.approx([v[s] for s in range(1, 6)])


def test_true_online_traces_match_the_online_lambda_return(walks):
    v = defaultdict(float)
    for steps in episodes_of(walks):
        history = [v]
        for horizon in range(1, len(steps) + 1):
            v, ahead, targets = history[0].copy(), None, {}
            for t in reversed(range(horizon)):
                lean = history[t][steps[t][2]]
                ahead = targets[t] = steps[t][1] + 0.9 * (
                    lean if ahead is None else 0.3 * lean + 0.7 * ahead
                )
            for t in range(horizon):
                v[steps[t][0]] += 0.1 * (targets[t] - v[steps[t][0]])
            history.append(v)
    assert values(walks, bm.TD(0.1, lam=0.7, traces="true-online")) == pytest.approx(
        [v[s] for s in range(1, 6)]
    )


@pytest.mark.parametrize("traces", ["accumulating", "replacing"])
def test_online_traces_match_a_dense_twin(walks, traces):
    v = np.zeros(7)
    for steps in episodes_of(walks):
        z = np.zeros(7)
        for state, reward, after in steps:
            z *= 0.9 * 0.7
            z[state] = 1 + z[state] * (traces == "accumulating")
            v += 0.1 * (reward + 0.9 * v[after] - v[state]) * z
    assert values(walks, bm.TD(0.1, lam=0.7, traces=traces)) == pytest.approx(v[1:-1])


def test_reductions(walks):
    for traces in ("accumulating", "replacing", "true_online"):
        assert values(walks, bm.TD(0.1, lam=1e-14, traces=traces)) == pytest.approx(
            values(walks, bm.TD(0.1))
        )
    assert values(walks, bm.TD("1/n", offline=True, lam=1)) == pytest.approx(
        values(walks, bm.MonteCarlo())
    )
    assert values(walks, bm.TD(0.1, n=10**6)) == pytest.approx(
        values(walks, bm.MonteCarlo(step_size=0.1))
    )


@pytest.mark.parametrize("method", [*FIVE, bm.BatchTD()], ids=str)
def test_the_mistakes_that_tutorials_make(method):
    """The first step counts, returns are discounted sums, and what was never visited is NaN."""
    line = bm.MDP.from_function(
        lambda s, a: [(1, s + 1, s + 1, s == 2)], ["go"], start=0, states=[-1]
    )
    for source, policy, shift in ((line, None, 0), (line.to_gymnasium(), "uniform", 1)):
        found = bm.estimate(source, policy, method=method, episodes=2000, discount=0.5, seed=0)
        assert found.v[shift] == pytest.approx(1 + 0.5 * 2 + 0.25 * 3, abs=1e-3)
        assert (found.visits[shift], found.visits[shift - 1]) == (2000, 0)
        assert np.isnan(found.v[shift - 1])


@pytest.mark.parametrize(
    "method", [*FIVE[:2], *FIVE[3:], bm.BatchTD(), bm.TD(n=3), bm.TD(lam=0.5)], ids=str
)
def test_a_cut_episode_is_not_an_ended_one(method):
    grid = bm.examples.gridworld()
    exact = bm.evaluate(grid, "uniform", discount=0.9)
    found = bm.estimate(
        grid, "uniform", method=method, episodes=200_000, max_steps=4, discount=0.9, seed=0
    )
    assert found.cut == 200_000
    assert found.v.to_numpy() == pytest.approx(exact.v.to_numpy(), abs=0.25)
    assert found.q.to_numpy() == pytest.approx(exact.q.to_numpy(), abs=0.3)


def test_real_blackjack_never_values_its_repeated_observation():
    found = bm.estimate("Blackjack-v1", "stick-20", episodes=5000, seed=0)
    assert found.visits.to_numpy().sum() == found.steps
    assert not any(found.visits[state] for state in found.states if state[0] > 21)
    assert found.start_value == pytest.approx(-0.350111, abs=4 * found.start_stderr)
    assert found.q[(20, 10, 0), 0] == found.v[20, 10, 0] == pytest.approx(0.435, abs=0.2)


def test_a_policy_that_never_ends_is_refused_or_cut():
    cliff = bm.MDP.from_gymnasium("CliffWalking-v1")
    for source in (cliff, gym.make("CliffWalking-v1").unwrapped):
        with pytest.raises(bm.LimitError, match="may never end"):
            bm.estimate(source, [0] * 48, episodes=10**6)
    assert np.isnan(bm.estimate(cliff, [0] * 48, episodes=50, max_steps=20).start_value)
    assert bm.estimate(cliff, [0] * 48, episodes=50, discount=0.9).start_value == pytest.approx(-10)


@pytest.mark.parametrize("method", [*FIVE, bm.BatchTD(), bm.TD(lam=0.5)], ids=str)
def test_replaying_a_recording_gives_the_same_tables(lake, method, tmp_path):
    options = {"episodes": 20_000, "seed": 3, "max_steps": 12}
    bm.simulate(lake, "uniform", **options).save(tmp_path / "log.csv")
    live = bm.estimate(lake, "uniform", method=method, **options)
    replayed = bm.estimate(bm.Episodes.from_table(tmp_path / "log.csv"), method=method)
    assert replayed.cut == live.cut
    for state, action in replayed.q:
        assert replayed.v[state] == pytest.approx(live.v[int(state)], rel=1e-10)
        assert replayed.q[state, action] == pytest.approx(
            live.q[int(state), int(action)], rel=1e-10
        )


def test_spaces_of_arrays_and_dicts():
    class Counter(gym.Env):
        observation_space = gym.spaces.Dict(
            at=gym.spaces.MultiDiscrete([3, 2], start=[5, 0]), on=gym.spaces.Discrete(2, start=-1)
        )
        action_space = gym.spaces.MultiDiscrete([2, 2])

        def reset(self, *, seed=None, options=None):
            self.at = 5
            return {"at": np.array([5, 1]), "on": -1}, {}

        def step(self, action):
            self.at += 1
            return {"at": np.array([self.at, 1]), "on": -1}, action.sum(), self.at == 7, False, {}

    assert (
        bm.estimate(Counter, lambda seen: np.array([1, seen["at"][0] - 5]), episodes=5).v[5, 1, -1]
        == 3
    )
    assert bm.estimate(Counter(), "uniform", episodes=3000, seed=0).start_value == pytest.approx(
        2, abs=0.1
    )
    with pytest.raises(bm.InputError, match="not finite"):
        bm.estimate("CartPole-v1", "uniform")


def test_learning_curves_match_runs_made_one_by_one():
    walk, method = bm.examples.random_walk(), bm.TD(0.1, initial=0.5)
    curves = bm.estimate(walk, method=method, episodes=50, runs=20, seed=0).curves
    frame = bm.simulate(walk, episodes=1000, seed=0).to_frame().filter(pl.col("episode") // 50 == 7)
    alone = bm.estimate(bm.Episodes.from_table(frame), method=method).v.to_numpy()
    assert curves.errors[7, -1] == pytest.approx(
        np.sqrt(np.mean((alone - np.arange(1, 6) / 6) ** 2))
    )
    assert curves.band[0][-1] < curves.error[-1] < curves.band[1][-1] < curves.error[0]
