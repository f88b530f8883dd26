"""Coverage by simulation, against exact values."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import bellmark as bm
from bellmark.learning.inference import delta_method as equations
from bellmark.learning.prediction import monte_carlo


def coverage(mdp, runs, **options):
    exact, hits = bm.evaluate(mdp, "uniform"), []
    for seed in range(runs):
        found = bm.estimate(mdp, "uniform", seed=seed, **options)
        (low, high), truth = found.interval.to_numpy().T, exact.v.to_numpy()
        is_start_in = found.start_interval[0] <= exact.start_value <= found.start_interval[1]
        hits.append(
            [is_start_in, ((low <= truth) & (truth <= high))[found.visits.to_numpy() > 0].mean()]
        )
    return np.mean(hits, axis=0)


@pytest.mark.parametrize("method", [bm.MonteCarlo(), bm.BatchTD()], ids=str)
@pytest.mark.parametrize("max_steps", [None, 12])
def test_coverage_on_frozen_lake(lake, method, max_steps):
    assert coverage(lake, 300, method=method, max_steps=max_steps, episodes=100).min() >= 0.9
    plenty = coverage(lake, 1000, method=method, max_steps=max_steps, episodes=10_000)
    assert 0.93 <= plenty.min() <= plenty.max() <= 0.97


def test_action_value_intervals_cover(blackjack):
    exact = bm.evaluate(blackjack, "uniform").q.to_numpy()
    bounds = np.array(
        [
            bm.estimate(blackjack, "uniform", episodes=10**6, seed=s).q_interval.to_numpy()
            for s in range(4)
        ]
    )
    assert 0.93 <= ((bounds[..., 0] <= exact) & (exact <= bounds[..., 1])).mean() <= 0.97


@pytest.mark.parametrize("reward", [0, 1, -3.5])
def test_equal_returns_give_no_zero_width(reward):
    log = bm.Episodes.from_table(
        pl.DataFrame({"episode": range(5), "state": "s", "reward": reward})
    )
    for method in (bm.MonteCarlo(), bm.BatchTD()):
        low, high = bm.estimate(log, method=method).interval["s"]
        assert low < reward < high


def test_a_step_size_gives_no_interval(lake):
    for method in (bm.TD(0.1), bm.MonteCarlo(step_size=0.1)):
        assert np.isnan(bm.estimate(lake, "uniform", method=method).start_interval).all()


def test_precision(lake):
    found = bm.estimate(lake, "uniform", precision=0.01, seed=0)
    assert 0.007 < np.nanmax(np.diff(found.interval.to_numpy())) / 2 <= 0.01
    with pytest.raises(bm.LimitError, match="raise precision"):
        bm.estimate(lake, "uniform", precision=1e-9, seed=0)


def test_sampled_errors_of_large_chains_match_the_exact_ones(blackjack, monkeypatch):
    log = bm.simulate(blackjack, "stick-20", episodes=50_000, seed=0)
    exact = bm.estimate(log, method=bm.BatchTD())
    monkeypatch.setattr(equations, "DENSE_CELLS", 0)
    sampled = bm.estimate(log, method=bm.BatchTD())
    assert sampled.v.to_numpy() == pytest.approx(
        bm.evaluate(exact.mdp, blackjack.policies["stick-20"]).v.to_numpy()
    )
    assert sampled.stderr.to_numpy() == pytest.approx(exact.stderr.to_numpy(), rel=0.15)


def test_the_markov_check_flags_memory_and_rarely_anything_else(lake):
    alarms = [
        bool(bm.compare(bm.simulate(lake, "uniform", episodes=2000, seed=s)).flagged)
        for s in range(60)
    ]
    assert np.mean(alarms) <= 0.05
    rows = [row for e in range(400) for row in ((e, "ab"[e % 2], 0), (e, "hub", e % 2))]
    log = bm.Episodes.from_table(
        pl.DataFrame(rows, schema=["episode", "state", "reward"], orient="row")
    )
    assert bm.compare(log).flagged == ["a", "b"]


def test_errors_of_large_chains_agree_with_the_dense_inverse(monkeypatch):
    def walk(state, action):
        return [
            (0.6, (state + 1 + action) % 400, state % 3),
            (0.35, state // 2, 0),
            (0.05, 0, 5, True),
        ]

    mdp = bm.MDP.from_function(walk, [0, 1], start=0).with_start(np.full(400, 1 / 400))
    log = bm.simulate(mdp, "uniform", episodes=5000, seed=0)
    dense, dense_better = bm.estimate(log, method=bm.BatchTD()), bm.improve(log)
    monkeypatch.setattr(equations, "DENSE_CELLS", 0)
    probed = bm.estimate(log, method=bm.BatchTD())
    assert probed.stderr.to_numpy() == pytest.approx(dense.stderr.to_numpy(), rel=0.15)
    assert bm.improve(log).start_interval == pytest.approx(dense_better.start_interval, rel=1e-6)


def cut_steps(kind, states, episodes, length, seed=0, ending=0.0):
    """A walk with a drift, or jumps to anywhere. The last state is only ever arrived at."""
    rng = np.random.default_rng(seed)
    path = [rng.integers(states, size=episodes)]
    for _ in range(length):
        near = path[-1] + rng.integers(-2, 4, episodes)
        path.append((near if kind == "walk" else rng.integers(states, size=episodes)) % states)
    path[-1][:2] = states
    state, after = np.array(path[:-1]).T.ravel(), np.array(path[1:]).T.ravel()
    is_over = np.arange(len(state)) % length == length - 1
    return pl.DataFrame(
        {
            "episode": np.arange(len(state)) // length,
            "state": state,
            "action": rng.integers(2, size=len(state)),
            "reward": np.sin(state / 9) + rng.normal(size=len(state)),
            "next_state": after,
            "terminated": is_over & (rng.random(len(state)) < ending),
        }
    )


@pytest.mark.parametrize("kind", ["walk", "jumps"])
@pytest.mark.parametrize(("discount", "ending"), [(0.95, 0.0), (1.0, 0.1)])
def test_every_way_of_completing_cut_returns_agrees(kind, discount, ending, monkeypatch):
    log = bm.Episodes.from_table(cut_steps(kind, 400, 4000, 20, ending=ending))
    replayed = bm.estimate(log, discount=discount)
    monkeypatch.setattr(monte_carlo, "_FEW_CELLS", 10**6)
    in_one_pass = bm.estimate(log, discount=discount)
    monkeypatch.undo()
    monkeypatch.setattr(monte_carlo, "_FEWEST_ENTRIES", 0)
    thinned = bm.estimate(log, discount=discount)
    assert np.allclose(replayed.interval, in_one_pass.interval, rtol=1e-5, equal_nan=True)
    assert np.allclose(thinned.v, in_one_pass.v, atol=1e-7, equal_nan=True)
    ratio = thinned.stderr.to_numpy() / in_one_pass.stderr.to_numpy()
    assert 0.97 < np.nanmean(ratio) < 1.1


def test_cut_episodes_of_a_large_model_cover_in_memory_that_does_not_grow(monkeypatch):
    monkeypatch.setattr(monte_carlo, "_FEWEST_ENTRIES", 0)
    rng = np.random.default_rng(0)
    n = 3000
    rows = sparse.csr_array(
        (np.full(5 * n, 0.2), rng.integers(n, size=5 * n), 5 * np.arange(n + 1))
    )
    mdp = bm.MDP.from_pairs(rows, rng.normal(size=n), np.arange(n), np.zeros(n, int))
    truth = bm.evaluate(mdp, discount=0.95).v.to_numpy()
    peaks = []
    for episodes in (1000, 400_000, 1_200_000):
        tracemalloc.start()
        found = bm.estimate(mdp, episodes=episodes, max_steps=10, discount=0.95, seed=0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    low, high = found.interval.to_numpy()[found.visits.to_numpy() > 0].T
    truth = truth[found.visits.to_numpy() > 0]
    assert 0.93 < np.mean((low <= truth) & (truth <= high)) < 0.975
    assert peaks[2] < 1.3 * peaks[1]


@pytest.mark.parametrize("kind", ["walk", "jumps"])
@pytest.mark.parametrize("discount", [0.9, 0.999])
def test_probes_of_another_policys_chain_match_the_dense_inverse(kind, discount, monkeypatch):
    log = bm.Episodes.from_table(cut_steps(kind, 500, 3000, 20))
    policy = dict.fromkeys(range(500), {0: 0.3, 1: 0.7})  # noqa: RUF024
    dense = bm.estimate(log, policy, method=bm.BatchTD(), discount=discount)
    dense_q = dense.q_stderr.to_numpy()
    monkeypatch.setattr(equations, "DENSE_CELLS", 0)
    probed = bm.estimate(log, policy, method=bm.BatchTD(), discount=discount)
    assert np.allclose(probed.q, dense.q, rtol=1e-7, atol=1e-7, equal_nan=True)
    assert probed.start_stderr == pytest.approx(dense.start_stderr, rel=1e-4)
    assert np.allclose(probed.stderr, dense.stderr, rtol=0.2, equal_nan=True)
    assert np.allclose(probed.q_stderr, dense_q, rtol=0.2, equal_nan=True)
