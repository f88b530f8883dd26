"""Finds an environment whose copies all play the same episodes, however they are seeded."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import zip_longest
from typing import Any

import gymnasium as gym

from bellmark.core.errors import InputError
from bellmark.core.generators import own_generators, reseed
from bellmark.experience.simulation.gym_codec import ActionValues

_EPISODES = 40
_STEPS = 25
_TELLING = 12  # unusual episodes, which two honest copies match less than once in 4,000 tries


def _sample(env: gym.Env[Any, Any], seed: int) -> Iterator[str]:
    reseed(own_generators(env), seed)
    action = ActionValues(env.action_space)[0]
    for episode in range(_EPISODES):
        seen = [repr(env.reset(seed=None if episode else seed)[0])]
        for _ in range(_STEPS):
            observation, reward, ended, cut, _info = env.step(action)
            seen.append(repr((observation, reward)))
            if ended or cut:
                break
        yield "".join(seen)


def require_independent_copies(copy: Callable[[], gym.Env[Any, Any]]) -> None:
    episodes = Counter[str]()
    with closing(copy()) as first, closing(copy()) as second:
        try:
            for mine, theirs in zip_longest(_sample(first, 1), _sample(second, 2)):
                if mine != theirs:
                    return
                episodes[mine] += 1
        except Exception:  # it may not allow this action; a real fault will show in the real run
            return
    if _EPISODES - max(episodes.values()) >= _TELLING:
        raise InputError(
            "copies of the environment play the same episodes whatever their seed, so workers "
            "would repeat one another; draw from self.np_random, or leave executor= out"
        )
