"""Each query, defined once from the mathematics. This module imports nothing from bellmark.

States and actions are indices. A policy is `probability[state, action]`. Infinite series are summed
by repeated squaring, which adds only non-negative terms, so that each entry is accurate on its own
scale. Optima are taken over every deterministic policy.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

DOUBLING_COUNT = 40


@dataclass(frozen=True)
class Process:
    """A finite decision process. A state with no available action is terminal."""

    probability: np.ndarray  # [step, state, action, next state]; one step if it is stationary
    rewards: dict[str, np.ndarray]  # each of the shape of `probability`
    terminated: np.ndarray  # [state, action, next state]
    available: np.ndarray  # [state, action]
    start: np.ndarray
    goal: np.ndarray
    avoid: np.ndarray
    policy: np.ndarray
    terminal_reward: np.ndarray

    @property
    def state_count(self):
        return len(self.available)

    @property
    def action_count(self):
        return self.available.shape[1]

    @property
    def step_count(self):
        return len(self.probability) if len(self.probability) > 1 else None

    @property
    def is_terminal(self):
        return ~self.available.any(axis=1)

    @property
    def uniform_policy(self):
        return self.available / self.available.sum(axis=1, keepdims=True).clip(1)

    def combine_rewards(self, weights):
        return sum(weight * self.rewards[name] for name, weight in weights.items())

    def average_rewards(self):
        """The process in which each outcome has the mean reward of its pair at step 0."""
        means = {
            name: (self.probability * reward)[:1].sum(axis=-1, keepdims=True) + 0 * reward
            for name, reward in self.rewards.items()
        }
        return replace(self, rewards=means)


@dataclass(frozen=True)
class Query:
    reward: dict[str, float]
    discount: float = 1.0
    horizon: int | None = None
    has_terminal_reward: bool = False
    average: bool = False
    transform: str = "none"  # or "reach", "reach_avoid" or "until"
    minimize: bool = False
    temperature: float | None = None


@dataclass(frozen=True)
class Equations:
    """q[s, a] = reward[step, s, a] + onward[step, s, a] @ v, and v = fixed where `is_fixed`."""

    onward: np.ndarray
    reward: np.ndarray
    is_fixed: np.ndarray
    fixed: np.ndarray

    def compute_q(self, values, step=0):
        step = min(step, len(self.reward) - 1)
        terms = self.onward[step] * np.where(self.onward[step] > 0, values, 0.0)
        return self.reward[step] + terms.sum(axis=-1)

    def restrict_to_policy(self, policy):
        is_free = ~self.is_fixed
        matrix = np.einsum("sa,sat->st", policy, self.onward[0]) * is_free[:, None]
        return matrix, np.where(is_free, (policy * self.reward[0]).sum(axis=1), self.fixed)


def build_equations(process, query):
    probability = process.probability
    continues = ~process.terminated
    is_fixed, fixed = process.is_terminal, np.zeros(process.state_count)
    reward = process.combine_rewards(query.reward)
    if query.transform != "none":
        stops = process.goal | (process.avoid & (query.transform == "reach_avoid"))
        continues = continues & ~stops
        is_fixed = is_fixed | stops
    if query.transform.startswith("reach"):
        reward, fixed = query.discount * process.goal, 1.0 * process.goal
    onward = query.discount * probability * continues
    return Equations(onward, (probability * reward).sum(axis=-1), is_fixed, fixed)


def sum_series(matrix, vector):
    """vector + matrix @ vector + matrix @ matrix @ vector + ..."""
    for _ in range(DOUBLING_COUNT):
        vector = vector + matrix @ vector
        if not (matrix := matrix @ matrix).any():
            break
    return vector


def compute_limit_matrix(matrix):
    """The Cesaro limit of the powers. Probability that leaves `matrix` is dropped."""
    size = len(matrix)
    lazy = np.eye(size + 1)
    lazy[:size] += np.column_stack([matrix, (1 - matrix.sum(axis=1)).round(14).clip(0)])
    for _ in range(DOUBLING_COUNT):
        lazy /= lazy.sum(axis=1, keepdims=True)
        lazy = lazy @ lazy
    return lazy[:size, :size]


def find_reachable(matrix):
    return np.linalg.matrix_power(1.0 * (matrix > 0) + np.eye(len(matrix)), len(matrix)) > 0


def is_arrival_certain(process, policy):
    """By state, whether the policy reaches the goal with probability 1."""
    flow = np.einsum("sa,sat->sat", policy, process.probability[0]) * ~process.goal[:, None, None]
    reachable = find_reachable((flow * (~process.terminated | process.goal)).sum(axis=1))
    may_fail = (flow * process.terminated * ~process.goal).any(axis=(1, 2))
    may_fail |= ~(reachable & process.goal).any(axis=1)
    return ~(reachable & may_fail).any(axis=1)


def run_backward_induction(process, query, choose):
    """The values at each step. `choose(q, step)` gives the values of the states."""
    equations = build_equations(process, query)
    final = process.terminal_reward * query.has_terminal_reward
    values = [np.where(equations.is_fixed, equations.fixed, final)]
    for step in reversed(range(query.horizon)):
        chosen = choose(equations.compute_q(values[-1], step), step)
        values.append(np.where(equations.is_fixed, equations.fixed, chosen))
    return values[::-1]


def evaluate_policy(process, query, policy):
    """`policy` may have a first axis of steps."""
    if query.horizon:
        by_step = np.broadcast_to(policy, (query.horizon, *process.available.shape))
        return run_backward_induction(process, query, lambda q, t: (by_step[t] * q).sum(1))[0]
    matrix, reward = build_equations(process, query).restrict_to_policy(policy)
    if query.average:
        return compute_limit_matrix(matrix) @ reward
    values = sum_series(matrix, reward)
    if query.transform == "until":
        worst = np.inf if query.minimize else -np.inf
        return np.where(is_arrival_certain(process, policy), values, worst)
    if query.transform == "none" and query.discount == 1:
        gain = compute_limit_matrix(matrix) @ reward
        return np.where(gain == 0, values, np.copysign(np.inf, gain))
    return values


def list_policies(process):
    choices = [np.flatnonzero(row) if row.any() else [0] for row in process.available]
    return [np.eye(process.action_count)[[*c]] * process.available for c in product(*choices)]


def compute_optimum(process, query):
    sign = -1 if query.minimize else 1

    def choose(q, _):
        signed = np.where(process.available | process.is_terminal[:, None], sign * q, -np.inf)
        if query.temperature is None:
            return sign * signed.max(axis=1)
        return sign * query.temperature * np.logaddexp.reduce(signed / query.temperature, axis=1)

    if query.temperature is not None and not query.horizon:
        query = replace(query, horizon=int(np.log(1e-18) / np.log(query.discount)))
    if query.horizon:
        return run_backward_induction(process, query, choose)[0]
    values = [sign * evaluate_policy(process, query, p) for p in list_policies(process)]
    return sign * np.max(values, axis=0)


def compute_scale(process, query):
    """By state, the largest expected sum of |reward|, on which accuracy is promised."""
    magnitude = {"magnitude": np.abs(process.combine_rewards(query.reward))}
    absolute = replace(process, rewards=magnitude, terminal_reward=np.abs(process.terminal_reward))
    scale = compute_optimum(absolute, replace(query, reward={"magnitude": 1}, minimize=False))
    return np.where(np.isfinite(scale), np.abs(scale), magnitude["magnitude"].max())


def compute_start_value(process, values):
    is_start = process.start > 0
    return process.start[is_start] @ values[is_start]


def compute_constrained_optimum(process, query, cost, budget):
    """The best start value with the reward `cost` at most `budget`, by Lagrangian duality.

    It holds under every criterion, for the optimum over all policies, stationary or not.
    """
    sign = -1 if query.minimize else 1
    process = replace(process, terminal_reward=sign * process.terminal_reward)

    def compute_dual(price):
        weights = {name: sign * weight for name, weight in query.reward.items()}
        weights[cost] = weights.get(cost, 0) - price
        values = compute_optimum(process, replace(query, reward=weights, minimize=False))
        return compute_start_value(process, values) + price * budget

    low, high = 0.0, 1e3  # the dual is convex, so a ternary search finds its minimum
    for _ in range(70):
        left, right = low + (high - low) / 3, high - (high - low) / 3
        low, high = (low, right) if compute_dual(left) <= compute_dual(right) else (left, high)
    return sign * compute_dual(low)


def analyze_policy(process, query, policy):
    """The tables of `analyze`, by name."""
    size = process.state_count
    flow = policy[:, :, None] * process.probability
    onward, ending = ((flow * f).sum(axis=2) for f in (~process.terminated, process.terminated))
    is_live = ~process.is_terminal
    reward = process.combine_rewards(query.reward)
    continues = query.discount * ~process.terminated

    def compute_second_moment(step, values):
        return (flow[step] * reward[step] * (reward[step] + 2 * continues * values)).sum((1, 2))

    if query.horizon:
        live, ended, visits = process.start * is_live, process.start * ~is_live, np.zeros(size)
        length, values, second = np.zeros((3, size))
        for t in range(query.horizon):
            step = min(t, len(flow) - 1)
            visits += query.discount**t * live
            live, ended = live @ onward[step], ended + live @ ending[step]
            back = min(query.horizon - 1 - t, len(flow) - 1)
            length = is_live + onward[back] @ length
            second = compute_second_moment(back, values) + query.discount**2 * onward[back] @ second
            values = (flow[back] * (reward[back] + continues * values)).sum(axis=(1, 2))
        tables = {"episode_length": length, "visits": visits, "endings": ended}
        return tables | {"variance": second - values**2, "distribution": live + ended}
    limit = process.start @ compute_limit_matrix(onward[0])
    visits = sum_series(onward[0].T, process.start * is_live)
    endings = visits @ ending[0] + process.start * ~is_live
    is_endless = compute_limit_matrix(onward[0]).any(axis=1)
    values = evaluate_policy(process, query, policy)
    finite = np.where(np.isfinite(values), values, 0.0)
    second = sum_series(query.discount**2 * onward[0], compute_second_moment(0, finite))
    if query.discount < 1:
        visits = sum_series(query.discount * onward[0].T, process.start * is_live)
    return {
        "episode_length": np.where(is_endless, np.inf, sum_series(onward[0], 1.0 * is_live)),
        "visits": np.where((limit > 0) & (query.discount == 1), np.inf, visits),
        "endings": endings,
        "long_run": endings + limit,
        "variance": np.where(np.isfinite(values), second - finite**2, np.nan),
    }


def compute_removal_effects(process, query):
    """By state, the fraction of the start value that is lost if episodes stop on entering it."""
    matrix, reward = build_equations(process, query).restrict_to_policy(process.policy)
    full = process.start @ sum_series(matrix, reward)
    kept = 1 - np.eye(process.state_count)
    return np.array(
        [1 - process.start @ sum_series(matrix * k[:, None], reward * k) / full for k in kept]
    )


def sample_steps(process, rng, episode_count, max_steps):
    """Columns of steps under the process's policy, in order. `max_steps` may be by episode."""
    max_steps = np.broadcast_to(max_steps, episode_count)
    size = process.state_count
    flow = (process.policy[:, :, None] * process.probability[0]).reshape(size, -1).cumsum(axis=1)
    live_start = process.start * ~process.is_terminal
    episode = np.arange(episode_count)
    state = rng.choice(size, episode_count, p=live_start / live_start.sum())
    blocks = []
    while len(episode):
        outcome = (flow[state] <= rng.random(len(state))[:, None] * flow[state, -1:]).sum(axis=1)
        action, next_state = np.divmod(outcome, size)
        terminated = process.terminated[state, action, next_state]
        step = np.full(len(state), len(blocks))
        truncated = ~terminated & (step + 1 >= max_steps[episode])
        blocks.append((episode, step, state, action, next_state, terminated, truncated))
        episode, state = (column[~(terminated | truncated)] for column in (episode, next_state))
    names = "episode", "step", "state", "action", "next_state", "terminated", "truncated"
    columns = [np.concatenate(parts) for parts in zip(*blocks, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    steps = {name: column[order] for name, column in zip(names, columns, strict=True)}
    outcome = steps["state"], steps["action"], steps["next_state"]
    rewards = {name: reward[0][outcome] for name, reward in process.rewards.items()}
    return steps | rewards | {"probability": process.policy[outcome[:2]]}


def fit_process(process, steps):
    """The maximum-likelihood process of some steps, with their frequencies as its policy."""
    counts = np.zeros(process.probability.shape)
    np.add.at(counts[0], (steps["state"], steps["action"], steps["next_state"]), 1)
    pairs = counts[0].sum(axis=-1)
    start = np.bincount(steps["state"][steps["step"] == 0], minlength=process.state_count)
    return replace(
        process,
        probability=counts / pairs[:, :, None].clip(1),
        policy=pairs / pairs.sum(axis=1, keepdims=True).clip(1),
        start=start / start.sum(),
    )


def compute_mean_returns(steps, reward, discount, state_count, first_visit=False):
    """By state, the mean return of terminated episodes."""
    total, count = np.zeros((2, state_count))
    returns, pending = 0.0, []
    for row in reversed(range(len(reward))):
        returns = reward[row] + discount * returns
        pending.append((steps["state"][row], returns))
        if steps["step"][row] == 0:
            for state, value in dict(pending).items() if first_visit else pending:
                total[state] += value
                count[state] += 1
            returns, pending = 0.0, []
    return total / np.where(count > 0, count, np.nan)
