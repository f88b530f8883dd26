"""Budgets under every criterion, beside a linear program over occupancies."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytest
from scipy import optimize

import bellmark as bm
from bellmark.core import memory

CRITERIA = {
    "discount": {"discount": 0.9},
    "horizon": {"discount": 0.95, "horizon": 4},
    "total": {},
    "average": {"average": True},
}


@dataclass
class RandomModel:
    """State 0 is the start. Row 0 of `rewards` is the objective, and the others are costs."""

    probability: np.ndarray  # [state, action, next state]
    rewards: np.ndarray  # [reward, state, action]
    terminal: list[int]
    final: np.ndarray

    @cached_property
    def usable_pairs(self):
        """Those that a policy with finite totals can take, so that no flow circles out of reach."""

        def find_paths(allowed):
            edges = (self.probability * allowed[:, :, None]).any(axis=1) + np.eye(len(allowed))
            return np.linalg.matrix_power(edges, len(edges)) > 0

        def keep_within(states):
            return ~self.probability[:, :, ~states].any(axis=2)

        free, safe = ~self.rewards.any(axis=0), np.ones(self.rewards[0].shape, bool)
        for _ in self.probability:
            free &= keep_within(free.any(axis=1))
        for _ in self.probability:
            safe &= keep_within(find_paths(safe)[:, free.any(axis=1)].any(axis=1))
        return safe & find_paths(safe)[0][:, None]

    def solve_program(self, objective, budgets, criterion):
        """The optimum of `objective @ rewards`; NaN if infeasible, and inf if unbounded."""
        options = CRITERIA[criterion]
        size, width, _ = self.probability.shape
        is_live = ~np.isin(np.arange(size), self.terminal)
        own = np.repeat(np.eye(size), width, axis=1)
        onward = options.get("discount", 1) * self.probability.reshape(-1, size).T
        rewards = self.rewards.reshape(len(self.rewards), -1)
        start = np.eye(size)[0]
        if criterion == "horizon":
            steps = options["horizon"]
            flow = np.kron(np.eye(steps), own) - np.kron(np.eye(steps, k=-1), onward)
            rewards, start = np.tile(rewards, steps), np.eye(len(flow))[0]
            rewards[0, -size * width :] += (self.final * is_live) @ onward
        elif criterion == "discount":
            flow = own - onward
        else:  # long-run frequencies, and then the visits on the way to them
            flow = np.block([[own - onward, 0 * own], [own, own - onward]])
            start = np.append(np.zeros(size), start)
            order = 1 if criterion == "average" else -1
            rewards = np.hstack([rewards, 0 * rewards][::order])
        bounds = np.array([[0, np.inf]] * flow.shape[1])
        if criterion == "total":
            bounds[: size * width][self.rewards.any(axis=0).ravel()] = 0  # these may not recur
            bounds[np.tile(~self.usable_pairs.ravel(), 2)] = 0
        costs = rewards[1 : 1 + len(budgets)]
        result = optimize.linprog(
            -np.asarray(objective) @ rewards,
            costs if len(budgets) else None,
            budgets if len(budgets) else None,
            flow,
            start,
            bounds,
            options={"presolve": False},
        )
        return {0: -(result.fun or 0), 2: np.nan, 3: np.inf}[result.status]


def create_random_model(rng, criterion, cost_count):
    size, width = rng.integers(2, 9), rng.integers(2, 4)
    probability = np.zeros((size, width, size))
    branching, is_layered = rng.integers(1, 4), rng.random() < 0.3
    for state, action in np.ndindex(size, width):
        lowest = max(state - rng.integers(2), 0) if is_layered else 0
        targets = rng.integers(lowest, size, branching)
        np.add.at(probability[state, action], targets, rng.integers(1, 5, branching))
    rewards = rng.random((1 + cost_count, size, width))
    rewards[0] -= rng.choice([0, 0.5, 1])
    if rng.random() < 0.5:  # ties and kinks
        rewards = np.round(3 * rewards)
    rewards *= rng.random(rewards.shape) < rng.choice([0.6, 1])
    rewards *= rng.random((size, width)) < rng.choice([0.6, 1])
    terminal = [size - 1] if rng.random() < (0.9 if criterion == "total" else 0.2) else []
    probability[terminal], rewards[:, terminal] = np.eye(size)[-1], 0
    probability /= probability.sum(axis=2, keepdims=True)
    return RandomModel(probability, rewards, terminal, rng.normal(size=size))


def check_random_model(seed, criterion):
    """Returns the kind of the outcome."""
    rng = np.random.default_rng([seed, len(criterion)])
    cost_count = rng.choice([1, 1, 2, 3])
    model = create_random_model(rng, criterion, cost_count)
    identity = np.eye(1 + cost_count)
    budgets = []
    for index in range(cost_count):  # each is feasible beside the earlier ones
        least = -model.solve_program(-identity[index + 1], budgets, criterion)
        extra = rng.choice(
            [0, 0.3 * rng.random(), rng.random(), 1, -0.2], p=[0.2, 0.3, 0.3, 0.15, 0.05]
        )
        budgets.append(np.nan_to_num(least) + extra)
    expected = model.solve_program(identity[0], budgets, criterion)

    units = 10.0 ** (rng.integers(-9, 10, 1 + cost_count) * (rng.random() < 0.5))
    units[0] *= rng.choice([1, -1])
    names = ["gain", "a", "b", "c"][: 1 + cost_count]
    rewards = dict(zip(names, model.rewards * units[:, None, None], strict=True))
    mdp = bm.MDP.from_arrays(model.probability, rewards, terminal=model.terminal, start=0)
    limits = dict(zip(names[1:], budgets * units[1:], strict=True))
    options = CRITERIA[criterion] | {"reward": "gain", "minimize": bool(units[0] < 0)}
    options |= {"terminal_reward": model.final * units[0]} if criterion == "horizon" else {}
    try:
        solution, message = bm.solve(mdp, subject_to=limits, **options), ""
    except bm.BellmarkError as error:
        message = str(error)
    if "impossible" in message:
        assert np.isnan(expected)
        return "infeasible"
    if message:
        assert criterion in ("total", "average")
        assert any(x in message for x in ("no stationary policy", "both signs", "undefined")), (
            message
        )
        return message[:30]

    earned = bm.evaluate(mdp, solution.policy, **options).start_value
    assert solution.start_value == pytest.approx(earned, abs=1e-8 * abs(units[0]))
    for name, unit in zip(limits, units[1:], strict=True):
        spent = bm.evaluate(mdp, solution.policy, reward=name, **CRITERIA[criterion]).start_value
        assert solution.spent[name] == pytest.approx(spent, abs=1e-7 * unit)
        assert spent <= limits[name] + 1e-7 * unit
    if np.isinf(earned):  # the program covers only finite totals
        assert earned / units[0] > 0 or np.isnan(expected)
        return "infinite"
    assert earned / units[0] == pytest.approx(expected, abs=1e-6)
    values = solution.v.to_numpy()
    largest = np.abs(values[np.isfinite(values)]).max()
    assert solution.error_bound <= 1e-8 * largest + 1e-9 * abs(units[0])
    for index, name in enumerate(limits):
        step = 1e-4
        more = model.solve_program(identity[0], budgets + step * identity[index + 1, 1:], criterion)
        price = solution.shadow_price[name] * units[index + 1] / abs(units[0])
        if price != pytest.approx((more - expected) / step, rel=1e-4, abs=1e-5):  # a near kink
            more = model.solve_program(
                identity[0], budgets + 2e-6 * identity[index + 1, 1:], criterion
            )
            assert price == pytest.approx((more - expected) / 2e-6, rel=1e-3, abs=1e-4)
    return "slack" if solution.is_optimal else "binding"


@pytest.mark.parametrize("criterion", CRITERIA)
def test_random_models_agree_with_the_linear_program(criterion):
    outcomes = [check_random_model(seed, criterion) for seed in range(40)]
    assert outcomes.count("binding") >= 10


def create_model(table):
    """From `{state: {action: (next state, gain, cost)}}`. The first state is the start."""

    def list_outcomes(state, action):
        target, gain, cost = table[state][action]
        return [(1.0, target, {"gain": gain, "cost": cost})]

    states = [*table, *{row[0] for rows in table.values() for row in rows.values()} - {*table}]
    return bm.MDP.from_function(
        list_outcomes, lambda state: [*table.get(state, ())], states=states, start=states[0]
    )


def solve_within(table, budget, **options):
    return bm.solve(create_model(table), reward="gain", subject_to={"cost": budget}, **options)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_a_slack_budget_changes_nothing_in_any_state(criterion):
    table = {
        "start": {"wait": ("start", 0, 0), "go": ("end", -5, 1)},
        "unreached gain": {"loop": ("unreached gain", 1, 7)},
        "unreached loss": {"loop": ("unreached loss", -1, 0)},
    }
    plain = bm.solve(create_model(table), reward="gain", **CRITERIA[criterion])
    solution = solve_within(table, 0, **CRITERIA[criterion])
    assert solution.to_frame().equals(plain.to_frame())
    assert (solution.spent, solution.shadow_price) == ({"cost": 0}, {"cost": 0})


@pytest.mark.parametrize(("budget", "price"), [(0, 7), (1, 7), (2, 2 / 3), (7, 2 / 3), (8, 0)])
def test_a_shadow_price_is_the_right_derivative(budget, price):
    table = {0: {"rest": (0, 0, 0), "walk": (0, 7, 1), "run": (0, 9, 4)}}
    assert solve_within(table, budget, discount=0.5).shadow_price["cost"] == pytest.approx(price)


def test_a_cycle_that_earns_but_costs_is_entered_rarely_and_repeated():
    table = {
        "start": {"quit": ("end", 0, 0), "enter": ("mine", -1, 0)},
        "mine": {"dig": ("mine", 3, 2), "quit": ("end", 0, 0)},
    }
    solution = solve_within(table, 10)
    assert solution.start_value == pytest.approx(15, abs=solution.error_bound)
    assert solution.error_bound < 1e-6
    assert solution.shadow_price["cost"] == pytest.approx(1.5)


def test_a_cycle_whose_costs_have_a_negative_mean_may_be_followed_for_ever():
    table = {
        "start": {"spend": ("end", 1, 9), "enter": ("charge", 0, 0)},
        "charge": {"next": ("sell", 0, 1), "quit": ("end", -5, 0)},
        "sell": {"next": ("charge", 0, -2)},
    }
    solution = solve_within(table, 1)
    assert (solution.start_value, solution.spent["cost"]) == (pytest.approx(1), -np.inf)


def test_totals_under_a_binding_budget_may_be_infinite():
    table = {
        "start": {"fast": ("start", 2, 1), "enter": ("park", 0, 0)},
        "park": {"slow": ("park", 1, 0)},
    }
    assert solve_within(table, 1).start_value == np.inf
    table = {"start": {"wait": ("start", -1, 0), "go": ("end", 0, 1)}}
    assert solve_within(table, 0.5).start_value == -np.inf


@pytest.mark.parametrize("criterion", ["total", "average"])
def test_staying_in_only_some_episodes_needs_a_state_that_the_others_avoid(criterion):
    table = {"door": {"wait": ("door", 0, 0), "go": ("end", 3, 1)}}
    table |= {"end": {"work": ("end", 3, 1)}} if criterion == "average" else {}
    with pytest.raises(bm.ToleranceError, match=r"no stationary policy .* 1\.5: .*door"):
        solve_within(table, 0.5, **CRITERIA[criterion])
    table["door"]["sit"] = "bench", 0, 0
    table["bench"] = {"wait": ("bench", 0, 0), "stand": ("door", 0, 0)}
    solution = solve_within(table, 0.5, **CRITERIA[criterion])
    assert solution.start_value == pytest.approx(1.5)


def test_an_average_budget_alternates_slowly_between_two_classes():
    table = {
        "idle": {"stay": ("idle", 0, 0), "switch": ("busy", -5, 1)},
        "busy": {"stay": ("busy", 4, 1), "switch": ("idle", -5, 1)},
    }
    solution = solve_within(table, 0.25, average=True)
    assert solution.start_value == pytest.approx(1, abs=1e-8)
    assert bm.analyze(solution.mdp, solution.policy).long_run["busy"] == pytest.approx(0.25)


def test_rounds_are_recorded_and_the_first_starts_from_initial():
    table = {0: {"rest": (0, 0, 0), "walk": (0, 7, 1), "run": (0, 9, 4)}}
    solution = solve_within(table, 1, discount=0.5, record=True)
    assert (solution.iterates[0].v[0], solution.iterates[0].policy[0]) == (pytest.approx(18), "run")
    assert len(solution.iterates) == len(solution.residuals) > 2
    options = {"discount": 0.9, "method": "value_iteration"}
    table = {0: {"work": (1, 1, 1)}, 1: {"work": (2, 0, 0)}, 2: {"work": (0, 0, 0)}}
    cold = solve_within(table, 100, **options)
    assert (
        len(solve_within(table, 100, initial=cold, **options).residuals) < len(cold.residuals) / 5
    )


def test_a_horizon_that_does_not_fit_is_a_limit_error(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 1.5e8)
    rewards = dict.fromkeys(["gain", "cost"], np.arange(2000.0)[None])
    mdp = bm.MDP.from_arrays(np.ones((1, 2000, 1)), rewards, start=0)
    with pytest.raises(bm.LimitError, match="policy for every step"):
        bm.solve(mdp, reward="gain", subject_to={"cost": 0.5}, horizon=6000)
