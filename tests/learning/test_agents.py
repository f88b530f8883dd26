"""Each agent beside a naive twin that replays its steps, and beside its own one-step form."""

import runpy
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import bellmark as bm
from bellmark.core.randomness import stream_key

ALPHA, EPSILON, GAMMA, SEED = 0.3, 0.2, 0.9, 3
RATES = {"step_size": ALPHA, "exploration": EPSILON, "initial": 0.5}
ACTIONS = 0, 1, 2
GOLDEN, WORD = 0x9E3779B97F4A7C15, 2**64


def mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % WORD
    x = (x ^ x >> 27) * 0x94D049BB133111EB % WORD
    return x ^ x >> 31


def played(method):
    """What an agent learned in 30 episodes, and the steps of each."""
    episodes = []

    def reset(rng):
        episodes.append([])
        return 0

    def step(state, action, rng):
        after = (state + action + int(rng.integers(2))) % 5
        reward, is_over = rng.normal() + action * (state - 2), rng.random() < 0.12
        episodes[-1].append((state, action, reward, None if is_over else after))
        return after, reward, is_over

    simulator = bm.Simulator(reset, step, ACTIONS)
    return bm.learn(simulator, method=method, episodes=30, discount=GAMMA, seed=SEED), episodes


class Twin:
    def __init__(self, method):
        self.method = method
        self.q, self.second = (defaultdict(lambda: 0.5) for _ in range(2))
        self.seen, self.queue, self.met = {}, {}, {}
        self.steps = 0

    def best(self, state):
        return 0 if state is None else max(self.q[state, a] for a in ACTIONS)

    def move(self, pair, target):
        self.q[pair] += ALPHA * (target - self.q[pair])

    def episode(self, steps):
        method, q, trace = self.method, self.q, Counter()
        pairs = [(state, action) for state, action, _, _ in steps]
        depth = len(steps) if isinstance(method, bm.MonteCarloControl) else getattr(method, "n", 1)
        for t, (state, action, reward, after) in enumerate(steps):
            self.met.setdefault(state, len(self.met))
            bits = mix((int(stream_key(SEED)) + (4 * self.steps + 1) * GOLDEN) % WORD)
            self.steps += 1
            ahead = self.best(after)
            if isinstance(method, bm.Sarsa) and after is not None:
                ahead = q[pairs[t + 1]]
            if isinstance(method, bm.ExpectedSarsa) and after is not None:
                ahead += EPSILON * (np.mean([q[after, a] for a in ACTIONS]) - ahead)
            if isinstance(method, bm.DoubleQLearning):
                self.double(bits, (state, action), reward, after)
            elif depth > 1 or isinstance(method, bm.MonteCarloControl):
                due = t + 1 - depth
                for k in reversed(range(max(due, 0), (t if after is None else due) + 1)):
                    paid = [step[2] for step in steps[k : t + 1]]
                    self.move(pairs[k], sum(GAMMA**i * r for i, r in enumerate([*paid, ahead])))
            else:
                error = reward + GAMMA * ahead - q[state, action]
                is_replacing = getattr(method, "traces", "") == "replacing"
                trace[state, action] = 1 + trace[state, action] * (not is_replacing)
                for pair in trace:
                    q[pair] += ALPHA * error * trace[pair]
                    trace[pair] *= GAMMA * getattr(method, "lam", 0)
                if (
                    isinstance(method, bm.QLearning)
                    and after is not None
                    and q[pairs[t + 1]] < self.best(after)
                ):
                    trace.clear()
            if isinstance(method, bm.DynaQ):
                self.seen.setdefault((state, action), {}).setdefault(after, []).append(reward)
                self.sweep(state) if method.prioritized else self.rehearse(bits)

    def double(self, bits, pair, reward, after):
        one, other = (self.second, self.q) if bits & 1 else (self.q, self.second)
        ahead = 0
        if after is not None:
            tied = [a for a in ACTIONS if one[after, a] == max(one[after, b] for b in ACTIONS)]
            ahead = other[after, tied[((bits << 16) % WORD >> 32) * len(tied) >> 32]]
        one[pair] += ALPHA * (reward + GAMMA * ahead - one[pair])

    def targets(self, pair):
        """One for each time that the pair was tried, with the newest kind of outcome first."""
        outcomes = reversed(self.seen[pair].items())
        return [np.mean(paid) + GAMMA * self.best(after) for after, paid in outcomes for _ in paid]

    def rehearse(self, bits):
        for turn in range(self.method.planning):
            drawn = mix((bits + (turn + 1) * GOLDEN) % WORD)
            pair = list(self.seen)[(drawn >> 32) * len(self.seen) >> 32]
            targets = self.targets(pair)
            self.move(pair, targets[drawn % 2**32 * len(targets) >> 32])

    def sweep(self, state):
        for turn in range(self.method.planning + 1):
            if turn and self.queue:
                pair = max(self.queue, key=lambda p: (self.queue[p], -self.met[p[0]], -p[1]))
                del self.queue[pair]
                self.move(pair, np.mean(self.targets(pair)))
                state = pair[0]
            elif turn:
                return
            for pair in (pair for pair in self.seen if state in self.seen[pair]):
                size = abs(np.mean(self.targets(pair)) - self.q[pair])
                if size > 1e-4:
                    self.queue[pair] = max(size, self.queue.get(pair, 0))


METHODS = [
    bm.QLearning(**RATES),
    bm.DoubleQLearning(**RATES),
    bm.Sarsa(**RATES),
    bm.ExpectedSarsa(**RATES),
    bm.MonteCarloControl(**RATES),
    bm.Sarsa(lam=0.7, **RATES),
    bm.Sarsa(lam=0.7, traces="replacing", **RATES),
    bm.QLearning(lam=0.7, **RATES),
    bm.Sarsa(n=4, **RATES),
    bm.DynaQ(planning=7, **RATES),
    bm.DynaQ(planning=3, prioritized=True, **RATES),
]


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_an_agent_agrees_with_its_naive_twin(method):
    learned, episodes = played(method)
    twin = Twin(method)
    for steps in episodes:
        twin.episode(steps)
    tables = [twin.q, twin.second] if isinstance(method, bm.DoubleQLearning) else [twin.q]
    tried = {(state, action) for steps in episodes for state, action, _, _ in steps}
    expected = {pair: np.mean([table[pair] for table in tables]) for pair in tried}
    assert {pair: learned.q[pair] for pair in tried} == pytest.approx(expected, abs=1e-9)
    assert learned.lengths.tolist() == list(map(len, episodes))
    assert learned.returns == pytest.approx([sum(step[2] for step in steps) for steps in episodes])


@pytest.mark.parametrize(
    ("method", "simple"),
    [
        (bm.Sarsa(lam=1e-14, **RATES), bm.Sarsa(**RATES)),
        (bm.QLearning(lam=1e-14, **RATES), bm.QLearning(**RATES)),
        (bm.DynaQ(planning=0, **RATES), bm.QLearning(**RATES)),
        (bm.DynaQ(planning=0, prioritized=True, **RATES), bm.QLearning(**RATES)),
        (bm.Sarsa(n=10**6, **RATES), bm.MonteCarloControl(**RATES)),
    ],
    ids=str,
)
def test_a_rule_reduces_to_a_simpler_one(method, simple, lake):
    one, other = (
        bm.learn(lake, method=m, steps=5000, seed=0).q.to_numpy() for m in (method, simple)
    )
    if isinstance(simple, bm.MonteCarloControl):
        one, other = (played(m)[0].q.to_numpy() for m in (method, simple))
    assert one == pytest.approx(other, nan_ok=True)


def test_exploration_decays_with_each_states_own_visits():
    tries = Counter()

    def step(state, action, rng):
        tries[state, action] += 1
        return state, action, True

    bandits = bm.Simulator(lambda rng: int(rng.random() < 0.01), step, [0, 1])
    method = bm.QLearning(exploration=bm.Decay(scale=100, per="state"), initial=0, step_size="1/n")
    bm.learn(bandits, method=method, episodes=40_000, seed=0)
    for state in (0, 1):
        visits = tries[state, 0] + tries[state, 1]
        assert tries[state, 0] == pytest.approx((50 / (100 + np.arange(visits))).sum(), rel=0.2)


@pytest.mark.parametrize("source", [bm.examples.dyna_maze(), "FrozenLake-v1"], ids=["model", "gym"])
def test_runs_snapshots_and_going_on(source, tmp_path):
    options = {"method": bm.DynaQ(), "episodes": 40, "discount": 0.95, "seed": 0}
    plain, watched = (bm.learn(source, snapshots=count, **options) for count in (None, 6))
    assert plain.to_frame().equals(watched.to_frame())
    assert [len(watched.snapshots), watched.snapshots[-1].episodes] == [6, 40]
    many = bm.learn(source, runs=4, **options)
    with ThreadPoolExecutor(2) as pool:
        assert np.array_equal(
            bm.learn(source, runs=4, executor=pool, **options).lengths, many.lengths
        )
    assert many.lengths.shape == (4, 40)
    assert np.array_equal(many.lengths[0], plain.lengths)
    more = bm.learn(source, initial=plain, **options)
    assert more.visits.to_numpy().sum() == plain.steps + more.steps
    watched.animate(tmp_path / "run.gif")
    assert Image.open(tmp_path / "run.gif").n_frames == 6


def test_snapshots_of_an_estimate_are_its_earlier_values(blackjack):
    log = bm.simulate(blackjack, "stick-20", episodes=3000, seed=0)
    found = bm.estimate(log, snapshots=5)
    assert found.to_frame().equals(bm.estimate(log).to_frame())
    frame = log.to_frame()
    first = frame.filter(frame["episode"] < found.snapshots[2].episodes)
    earlier = bm.estimate(bm.Episodes.from_table(first)).v
    assert {state: found.snapshots[2].v[state] for state in earlier} == pytest.approx(dict(earlier))


def script(name, folder, monkeypatch):
    monkeypatch.chdir(folder)
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))


def test_figure_8_2(tmp_path, monkeypatch):
    """The book has about 25, 5 and 3 episodes until the way is near its shortest, of 14 steps."""
    found = script("chapter_8", tmp_path, monkeypatch)
    needed = [1 + (run.lengths.mean(axis=0) < 30).argmax() for run in found["runs"].values()]
    assert 18 <= needed[0] <= 32 and 4 <= needed[1] <= 7 and needed[2] == 3
    assert bm.solve(found["maze"], discount=0.95).start_value == pytest.approx(0.95**13)


def test_easy21s_assignment(tmp_path, monkeypatch):
    found = script("easy21", tmp_path, monkeypatch)
    assert bm.solve(found["game"]).start_value == pytest.approx(0.0630760641, abs=1e-9)
    assert min(found["monte_carlo"].start_value, found["sarsa"].start_value) > 0.05
    assert all(0.1 < error < 0.7 for error in found["errors"])
