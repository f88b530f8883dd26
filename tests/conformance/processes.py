"""Seeded random processes, with the coincidences that break inference from shape."""

from dataclasses import replace
from functools import cache

import numpy as np

from conformance.reference import Process


def generate_process(rng, live_count, action_count, terminal_count=0, step_count=1):
    """Terminal states come last. The goal has the last live state and the last terminal one."""
    size = live_count + terminal_count
    shape = step_count, size, action_count, size
    weights = rng.random(shape) * (rng.random(shape[1:]) < 0.7)
    live = np.arange(live_count)
    weights[:, live, :, (live + 1) % live_count] += 0.4  # so that every state is visited
    weights[..., live_count:] += 0.15
    available = np.zeros((size, action_count), bool)
    available[:live_count] = True
    available[1, 0] = action_count == 1 or size <= 3  # actions depend on the state
    probability = weights / weights.sum(axis=-1, keepdims=True) * available[:, :, None]
    action_effect = rng.permuted(np.tile(np.arange(action_count), (size, 1)), axis=1)[:, :, None]
    terminated = np.broadcast_to(np.arange(size) >= live_count, shape[1:]).copy()
    rewards = {
        "gain": (
            rng.integers(-2, 6, shape) + 3 * action_effect + 2 * np.arange(size)[:, None, None]
        )
        / 2,
        "cost": 1.0 * rng.integers(1, 3, shape) + 2 * action_effect,
        "time": rng.integers(1, 9, shape) * 1.0,
    }
    start = np.zeros(size)
    start[: max(live_count - 2, 1)] = rng.dirichlet(np.full(max(live_count - 2, 1), 5.0))
    policy = (0.5 + rng.random(available.shape)) * available
    return Process(
        probability=probability,
        rewards=rewards,
        terminated=terminated,
        available=available,
        start=start,
        goal=np.isin(np.arange(size), [live_count - 1, size - 1]),
        avoid=np.arange(size) == live_count - 2,
        policy=policy / policy.sum(axis=1, keepdims=True).clip(1e-9),
        terminal_reward=rng.integers(1, 9, size) * available.any(axis=1) * 1.0,
    )


def scale_inflow(process, states, factor):
    """The process in which transitions into `states` have `factor` times their weight."""
    weights = process.probability.copy()
    weights[..., states] *= factor
    return replace(process, probability=weights / weights.sum(-1, keepdims=True).clip(1e-300))


def generate_episodic(rng):
    return generate_process(rng, 4, 2, 2)


def generate_terminal_goal(rng):
    return replace(generate_episodic(rng), goal=np.arange(6) == 5)


def generate_start_in_goal(rng):
    return replace(generate_episodic(rng), start=np.array([0.4, 0.2, 0, 0.4, 0, 0]))


def generate_terminal_start(rng):
    return replace(generate_episodic(rng), start=np.array([0.4, 0.2, 0, 0, 0.1, 0.3]))


def generate_terminating_transitions(rng):
    process = generate_process(rng, 4, 2)
    terminated = process.terminated.copy()
    terminated[np.arange(4), 0, [1, 2, 3, 0]] = True
    terminated[1:, :, 0] = True
    return replace(process, terminated=terminated)


def generate_huge_rewards(rng):
    """No other state leads to state 1, whose rewards are 1e12 times as large."""
    process = scale_inflow(generate_episodic(rng), [1], 0.0)
    factor = np.where(np.arange(6) == 1, 1e12, 1.0)[:, None, None]
    rewards = {name: reward * factor for name, reward in process.rewards.items()}
    return replace(process, rewards=rewards, start=np.eye(6)[0])


def generate_tiny_probabilities(rng):
    process = generate_episodic(rng)
    rewards = {name: reward * 1e-9 for name, reward in process.rewards.items()}
    return scale_inflow(replace(process, rewards=rewards), process.goal, 1e-20)


def generate_rare_goal(rng):
    """The only reward is for the goal, which about one episode in thirty reaches."""
    process = scale_inflow(generate_terminal_goal(rng), [5], 0.035)
    return replace(
        process, rewards=process.rewards | {"gain": 0 * process.probability + process.goal}
    )


def generate_long_lifetime(rng):
    """Each step has the reward 1, and an episode has about fifty."""
    process = scale_inflow(generate_process(rng, 2, 2, 1), [2], 0.04)
    rewards = process.rewards | {"gain": np.ones(process.probability.shape)}
    return replace(process, rewards=rewards, goal=np.arange(3) == 2)


def generate_one_step(rng):
    process = generate_process(rng, 3, 2)
    return replace(process, terminated=np.ones_like(process.terminated), start=np.full(3, 1 / 3))


def generate_chain(rng):
    """No state leads to the first."""
    process = generate_process(rng, 4, 1, 2)
    return scale_inflow(process, [0], 0.0)


GENERATORS = {
    "episodic": generate_episodic,
    "terminal_goal": generate_terminal_goal,
    "single_exit": lambda rng: generate_process(rng, 3, 2, 1),
    "start_in_goal": generate_start_in_goal,
    "terminal_start": generate_terminal_start,
    "terminating_transitions": generate_terminating_transitions,
    "continuing": lambda rng: generate_process(rng, 4, 2),
    "square": lambda rng: generate_process(rng, 3, 3),
    "two_states": lambda rng: generate_process(rng, 2, 2),
    "chain": generate_chain,
    "one_step": generate_one_step,
    "huge_rewards": generate_huge_rewards,
    "tiny_probabilities": generate_tiny_probabilities,
    "rare_goal": generate_rare_goal,
    "long_lifetime": generate_long_lifetime,
    "by_step": lambda rng: generate_process(rng, 3, 2, step_count=3),
    "by_step_square": lambda rng: generate_process(rng, 3, 3, step_count=3),
    "by_step_long": lambda rng: generate_process(rng, 3, 3, step_count=5),
    "by_step_100": lambda rng: generate_process(rng, 2, 2, 1, step_count=100),
}
BY_STEP = {"by_step", "by_step_square", "by_step_long", "by_step_100"}
CONTINUING = {"continuing", "square", "two_states"}
VARIANT_COUNT = 10  # of each kind; the compiled functions hold them all, so that they compile once


@cache
def get_process(kind, variant):
    return GENERATORS[kind](np.random.default_rng([variant, *kind.encode()]))
