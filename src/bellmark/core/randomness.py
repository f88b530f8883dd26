"""Counter-based random numbers: any draw can be made anywhere, with no generator to pass around."""

import secrets
from typing import Any

import numpy as np

from bellmark.core import checks
from bellmark.core.arrays import Ints
from bellmark.core.compile import inline, u64

GOLDEN = u64(0x9E3779B97F4A7C15)


@inline
def mix(x: int) -> int:
    """The output function of SplitMix64."""
    x = (x ^ (x >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> u64(27))) * u64(0x94D049BB133111EB)
    return x ^ (x >> u64(31))


@inline
def below(bits: int, size: int) -> int:
    """A whole number under `size`, from the upper half of the bits."""
    return ((bits >> u64(32)) * u64(size)) >> u64(32)


def chosen_seed(seed: int | None) -> int:
    return secrets.randbelow(2**32) if seed is None else checks.count("seed", seed, least=0)


def stream_key(seed: int, *stream: int) -> Any:
    return u64(np.random.SeedSequence(seed, spawn_key=stream).generate_state(1, np.uint64)[0])


def random_signs(rng: np.random.Generator, shape: tuple[int, int]) -> Ints:
    return 2 * rng.integers(2, size=shape, dtype=np.int8) - 1
