"""Small random models, rich in zero rewards, loops and ties, in the form that `oracle` takes."""

from contextlib import contextmanager
from fractions import Fraction

import pytest
from hypothesis import strategies as st

from bellmark.exact.proof import action_elimination
from bellmark.linalg import auto_solver as linear

SPLITS = [[1], [1], [1, 1], [1, 3], [1, 1, 2], [1, 2**20 - 1], [1, 2**40 - 1]]


@st.composite
def models(draw, splits=SPLITS):
    n = draw(st.integers(1, 5))
    penalty = 2.0**40 if splits is SPLITS else 64  # sweeps would take as many rounds to avoid it
    rewards = draw(
        st.sampled_from(
            [
                [0, 0, 0, 1],
                [0, 0, -1, -2],
                [0, 0, 0, 1, -1, -3, 2],
                [1, -2, -3],
                [0, 0, 1, -1, -penalty],
            ]
        )
    )
    scale = draw(st.sampled_from([1, 1, 2.0**-600, 2.0**700]))
    model = {}
    for state in range(n):
        model[state] = {}
        for action in range(draw(st.integers(1, 3))):
            split = draw(st.sampled_from(splits))
            model[state][action] = [
                (
                    Fraction(part, sum(split)),
                    draw(st.integers(0, n)),
                    scale * draw(st.sampled_from(rewards)),
                )
                for part in split
            ]
    return model | {n: {}}


@contextmanager
def as_if_large():
    """Small models then take the paths of those past the dense threshold."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(linear, "DENSE_STATES", 0)
        patch.setattr(action_elimination, "pays", lambda _: True)
        yield
