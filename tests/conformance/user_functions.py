"""A process as a user's functions: outcomes, a simulator and an environment.

The compiled functions read one catalogue of all stationary processes, and a state is (process,
index), so that they compile only once.
"""

import gymnasium as gym
import numpy as np
from numba import njit

from conformance.processes import BY_STEP, GENERATORS, VARIANT_COUNT, get_process

CATALOGUE = [(kind, v) for kind in GENERATORS if kind not in BY_STEP for v in range(VARIANT_COUNT)]


def stack_padded(get_array, shape):
    stacked = np.zeros((len(CATALOGUE), *shape))
    for target, key in zip(stacked, CATALOGUE, strict=True):
        array = get_array(get_process(*key))
        target[tuple(map(slice, array.shape))] = array
    return stacked


PROBABILITY = stack_padded(lambda process: process.probability[0], (6, 3, 6))
REWARD = stack_padded(lambda process: process.rewards["gain"][0], (6, 3, 6))
TERMINATED = stack_padded(lambda process: process.terminated, (6, 3, 6)) > 0
AVAILABLE = stack_padded(lambda process: process.available, (6, 3)) > 0


def list_catalogue_states(kind, variant):
    return [(CATALOGUE.index((kind, variant)), index) for index in range(6)]


def list_catalogue_actions(state):
    return np.flatnonzero(AVAILABLE[state]).tolist()


@njit()
def list_compiled_outcomes(state, action):
    key, index = state
    for target in range(6):
        probability = PROBABILITY[key, index, action, target]
        if probability > 0:
            reward = REWARD[key, index, action, target]
            yield probability, (key, target), reward, TERMINATED[key, index, action, target]


@njit()
def draw_index(probabilities, rng):
    remaining = rng.random()
    for index in range(len(probabilities)):
        remaining -= probabilities[index]
        if remaining < 0:
            return index
    return probabilities.argmax()


@njit()
def step_compiled(state, action, rng):
    key, index = state
    target = draw_index(PROBABILITY[key, index, action], rng)
    return (key, target), REWARD[key, index, action, target], TERMINATED[key, index, action, target]


COMPILED_KIND = "start_in_goal"  # a compiled reset() is particular to one process
COMPILED_KEY = CATALOGUE.index((COMPILED_KIND, 0))
COMPILED_START = get_process(COMPILED_KIND, 0).start


@njit()
def reset_compiled(rng):
    return COMPILED_KEY, draw_index(COMPILED_START, rng)


class PlainFunctions:
    """`reward_names` has one name, or several for named rewards."""

    def __init__(self, process, labelling, reward_names):
        self.process, self.labelling, self.reward_names = process, labelling, reward_names

    def list_actions(self, state):
        available = self.process.available[self.labelling.states.index(state)]
        return [self.labelling.actions[index] for index in np.flatnonzero(available)]

    def find_pair(self, state, action):
        return self.labelling.states.index(state), self.labelling.actions.index(action)

    def get_outcome(self, pair, target):
        rewards = {
            name: float(self.process.rewards[name][0][pair][target]) for name in self.reward_names
        }
        reward = rewards if len(rewards) > 1 else rewards[self.reward_names[0]]
        return self.labelling.states[target], reward, bool(self.process.terminated[pair][target])

    def list_outcomes(self, state, action):
        row = self.process.probability[0][pair := self.find_pair(state, action)]
        return [(row[target], *self.get_outcome(pair, target)) for target in np.flatnonzero(row)]

    def reset(self, rng):
        return self.labelling.states[draw_index.py_func(self.process.start, rng)]

    def step(self, state, action, rng):
        pair = self.find_pair(state, action)
        return self.get_outcome(pair, draw_index.py_func(self.process.probability[0][pair], rng))


class Environment(gym.Env):
    """With a table `P`. An action that a state lacks acts as its first."""

    def __init__(self, process, labelling):
        self.functions = PlainFunctions(process, labelling, ["gain"])
        self.observation_space = gym.spaces.Discrete(process.state_count)
        self.action_space = gym.spaces.Discrete(process.action_count)
        self.initial_state_distrib = process.start
        self.P = {
            s: {a: self.list_outcomes(s, a) for a in labelling.actions} for s in labelling.states
        }

    def resolve_action(self, state, action):
        actions = self.functions.list_actions(state)
        return action if action in actions else actions[0]

    def list_outcomes(self, state, action):
        if not self.functions.list_actions(state):
            return [(1.0, state, 0.0, True)]
        return self.functions.list_outcomes(state, self.resolve_action(state, action))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.functions.reset(self.np_random)
        return self.state, {}

    def step(self, action):
        action = self.resolve_action(self.state, int(action))
        self.state, reward, terminated = self.functions.step(self.state, action, self.np_random)
        return self.state, reward, terminated, False, {}
