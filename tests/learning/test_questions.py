"""What analysts ask of logs: by hand, on public data, and for the coverage of each interval."""

import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import polars as pl
import pytest

import bellmark as bm

P = np.array([[0.5, 0.3, 0.1, 0.1], [0.2, 0.4, 0.3, 0.1], [0, 0, 1, 0], [0, 0, 0, 1]])
CHAIN = bm.MDP.from_arrays(P, np.tile([0, 0, 1, 0], (4, 1)), terminal=[2, 3], start=0)
EVENTS = {
    "id": [1, 1, 1, 1, 2, 2, 3, 3, 3, 4],
    "state": list("abDaabaaDa"),
    "time": [f"2024-01-{day:02}" for day in (1, 2, 5, 9, 1, 3, 10, 20, 30, 1)],
}


def events(rows=EVENTS, **options):
    return bm.Episodes.from_table(rows, episode="id", order="time", terminal=["D"], **options)


def test_events_read_alike_in_any_order_and_form(tmp_path):
    frame = pl.DataFrame(EVENTS)
    frame.reverse().write_csv(tmp_path / "log.csv", separator=";")
    dated = frame.with_columns(pl.col("time").str.to_date())
    stamped = pd.DataFrame(EVENTS).assign(time=lambda rows: pd.to_datetime(rows.time))
    for source in frame, tmp_path / "log.csv", dated, stamped:
        log = events(source, elapsed="hours")
        assert log.to_frame().filter("has_step")["reward"].to_list() == [24, 72, 48, 240, 240]
        seen = log.transitions().select("state", "next_state", "count").rows()
        assert sorted(seen) == [("a", "D", 1), ("a", "a", 1), ("a", "b", 2), ("b", "D", 1)]
        assert log.summary()["cut"] == 1
        assert "1 row after an episode's end" in " ".join(log.notes)
    found = bm.estimate(events(), reach="D", horizon=2)
    assert found.v["a"] == pytest.approx(1 / 4 + 1 / 2 + 1 / 16)
    with pytest.raises(bm.InputError, match="no reward"):
        bm.estimate(events())
    with pytest.raises(bm.InputError, match="day-first or month-first"):
        events(
            {"id": [1, 1], "state": ["a", "D"], "time": ["01/01/2024", "02/01/2024"]},
            elapsed="days",
        )


def test_durations_and_a_process_that_always_ends():
    rows = {"episode": [1, 1], "state": ["a", "b"], "took": ["0:30:00", "1:00:00"], "at": [3, 10]}
    log = bm.Episodes.from_table(rows, reward="took", elapsed="minutes")
    assert bm.estimate(log).start_value == 90
    assert bm.estimate(bm.Episodes.from_table(rows, order="at", elapsed="units")).start_value == 7


def test_every_source_gives_the_chance_of_arriving_in_time():
    def step(state, _, rng):
        state = int(rng.choice(4, p=P[state]))
        return state, 5.0, state > 1

    log = bm.simulate(CHAIN, episodes=4000, seed=0)
    for horizon in 2, None:
        exact = bm.evaluate(CHAIN, reach=[3], horizon=horizon).start_value
        for source in CHAIN, CHAIN.to_gymnasium(), bm.Simulator(lambda _: 0, step), log:
            options = {} if source is log else {"episodes": 4000, "seed": 1}
            policy = None if source is log else "uniform"
            found = bm.estimate(
                source, policy, reach=3, horizon=horizon, confidence=0.999, **options
            )
            low, high = found.start_interval
            assert low < exact < high < low + 0.06


def test_an_environments_own_score():
    lake = bm.MDP.from_gymnasium("FrozenLake-v1")
    policy = bm.solve(lake, discount=0.99).policy
    found = bm.estimate("FrozenLake-v1", policy, episodes=3000, seed=0)
    low, high = found.score_interval
    assert low < bm.evaluate(lake, policy, horizon=100).start_value < high < found.start_value
    endless = bm.MDP.from_arrays([[1]], [1], start=0).to_gymnasium()
    timed = gym.wrappers.TimeLimit(endless, 500)
    assert bm.estimate(timed, "uniform", episodes=5, discount=0.5).score == 500


def test_memory_mends_a_log_that_is_not_markov():
    rows = {"path": ["a > c", "b > c"], "won": [900, 100], "lost": [100, 900]}
    log = bm.Episodes.from_paths(rows, endings={"won": 1, "lost": 0})
    assert "memory=2" in " ".join(bm.compare(log).notes)
    assert "not look Markov" not in " ".join(bm.compare(log, memory=2).notes)
    found = bm.estimate(log, memory=2, method=bm.BatchTD())
    assert (found.v["a", "c"], found.v[None, "b"]) == pytest.approx((0.9, 0.1))


def removed(matrix, state):
    without = matrix.copy()
    without[state] = np.eye(4)[3]
    sales = [np.linalg.matrix_power(chain, 500)[0, 2] for chain in (without, matrix)]
    return 1 - sales[0] / sales[1]


def test_removal_effects_are_those_of_the_fitted_chain():
    log = bm.simulate(CHAIN, episodes=300, seed=0)
    fitted = np.eye(4)
    for state, after, chance in (
        log.transitions().select("state", "next_state", "probability").rows()
    ):
        fitted[state, after] = chance
    effects = bm.removal_effects(log)
    assert [effects[0], effects[1]] == pytest.approx([1, removed(fitted, 1)])


def test_a_segment_must_hold_whole_episodes():
    log = events(EVENTS | {"shop": list("xxxxyyxyyy")}, elapsed="days")
    with pytest.raises(bm.InputError, match="both 'x' and 'y'"):
        bm.estimate(log, by="shop")


def played(seed, **options):
    return bm.simulate(CHAIN, episodes=1500, seed=seed, **options)


def censored(seed):
    rows = played(seed).to_frame()
    watched = pl.col("step") <= pl.col("episode") % 3
    return bm.Episodes.from_table(rows.filter(watched).drop("truncated"))


def clustered(seed):
    """Each of 40 teams has its own luck, so a third as much is known as the rows suggest."""
    rng = np.random.default_rng(seed)
    team = np.repeat(np.arange(40), 30)
    after = rng.integers(3, size=1200)
    reward = rng.normal(size=1200) + 0.4 * rng.normal(size=40)[team] + 1
    rows = {
        "team": team,
        "state": rng.integers(2, size=1200),
        "next_state": after,
        "reward": reward,
    }
    return bm.Episodes.from_transitions(pl.DataFrame(rows), terminal=[2], cluster="team")


def bandit(seed):
    rng = np.random.default_rng(seed)
    action = rng.integers(2, size=2000)
    rows = {"action": action, "reward": rng.normal(action), "p": 0.5, "q": 0.4 + 0.2 * action}
    frame = pl.DataFrame(rows).with_columns(side=rng.integers(2, size=2000))
    return bm.Episodes.from_table(frame, probability="p", terminated=True)


def between_segments(seed):
    found = bm.estimate(bandit(seed), by="side")
    return bm.difference(found[0], found[1]).start_interval


def paired(seed):
    log = bandit(seed)
    return bm.difference(bm.estimate(log, target="q"), bm.estimate(log)).start_interval


def added(seed):
    """The first of 50 players adds 1 with each of 40 rows, of which the values absorb a 50th."""
    player = np.repeat(np.arange(50), 40)
    rows = {"player": player, "reward": np.random.default_rng(seed).normal(player == 0)}
    found = bm.estimate(bm.Episodes.from_table(rows, terminated=True))
    return found.value_added("player").filter(player=0).select("low", "high").row(0)


WITHIN_3 = np.linalg.matrix_power(P, 3)[1, 2]
QUESTIONS = {
    "transitions": (lambda s: played(s).transitions().select("low", "high").row(1), 0.3),
    "windows": (lambda s: bm.estimate(played(s), reach=2, horizon=3).interval[1], WITHIN_3),
    "censored": (lambda s: bm.estimate(censored(s), reach=2, horizon=3).interval[1], WITHIN_3),
    "clusters": (lambda s: bm.estimate(clustered(s)).interval[0], 3),
    "segments": (between_segments, 0),
    "paired": (paired, 0.1),
    "value added": (added, 40 * 49 / 50),
    "removal": (lambda s: bm.removal_effects(played(s)).interval[1], removed(P, 1)),
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_intervals_cover(name):
    ask, truth = QUESTIONS[name]
    trials = 200 if name == "paired" else 600
    low, high = np.array([ask(seed) for seed in range(trials)]).T
    assert 0.93 <= np.mean((low <= truth) & (truth <= high)) <= 0.97


def test_pairing_narrows_the_interval_of_similar_policies(blackjack):
    log = bm.simulate(blackjack, "uniform", episodes=40_000, seed=0)
    policies = [lambda hand, top=top: int(hand[0] < top) for top in (17, 18)]
    a, b = (bm.estimate(log, policy) for policy in policies)
    low, high = bm.difference(a, b).start_interval
    exact = [bm.evaluate(blackjack, policy).start_value for policy in policies]
    assert low < exact[0] - exact[1] < high
    assert high - low < 0.6 * np.hypot(np.ptp(a.start_interval), np.ptp(b.start_interval))


def test_the_manuals_public_data(data, tmp_path, monkeypatch):
    for file in data.glob("*.csv*"):
        (tmp_path / file.name).symlink_to(file)
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs" / "analysts.md").read_text()
    names = {"bm": bm}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    threat = names["threat"].v
    assert (threat[8, 6], threat[14, 6]) == pytest.approx((0.0174654, 0.1899804), abs=1e-7)
    kimmich = names["credit"].filter(
        pl.col("player").str.contains("Kimmich"), type="move", success=1
    )
    assert kimmich["value_added"].item() == pytest.approx(2.850, abs=5e-4)
    plain = bm.estimate(names["log"], target="uniform", method=bm.ImportanceSampling("ordinary"))
    assert plain.start_value == pytest.approx(0.0030086, abs=1e-7)


def test_another_policys_value_from_cut_episodes():
    robot = bm.examples.recycling_robot()
    policy = {"high": "search", "low": "recharge"}
    log = bm.simulate(robot, "uniform", episodes=3000, max_steps=4, seed=0)
    exact = bm.evaluate(robot, policy, discount=0.6).v["high"]
    for method in bm.DoublyRobust(), bm.ImportanceSampling(), bm.BatchTD():
        low, high = bm.estimate(log, policy, method=method, discount=0.6).interval["high"]
        assert low < exact < high < 1.3 * low


@pytest.mark.parametrize(
    ("last", "cause"),
    [("Total", "total of"), ("a > > b", "empty stop"), ("a > won", "as an ending")],
)
def test_a_bad_path_is_named(last, cause):
    with pytest.raises(bm.InputError, match=f"row 2.*{cause}"):
        bm.Episodes.from_paths({"path": ["a", "b", last], "won": [1, 2, 3]}, endings={"won": 1})


def test_a_policy_that_draws_its_own_actions_is_logged_without_chances(lake):
    rng = np.random.default_rng(0)
    log = bm.simulate(lake, lambda _: int(rng.integers(4)), episodes=500, seed=0)
    steps = log.to_frame()
    assert "probability" not in steps.columns
    assert steps["action"].value_counts(normalize=True)["proportion"].to_list() == pytest.approx(
        [0.25] * 4, abs=0.03
    )
