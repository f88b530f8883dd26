"""Exploration stops with `LimitError` when the model will not fit in memory."""

import pytest
from numba import njit

import bellmark as bm
from bellmark.core import memory


def list_outcomes(state, action):
    return [(0.5, (state[0] + 1, state[1]), 1.0), (0.5, (state[0], state[1] + 1), 1.0)]


@pytest.mark.parametrize(
    "function", [list_outcomes, njit(list_outcomes)], ids=["plain", "compiled"]
)
def test_unbounded_model_raises_before_memory_is_exhausted(function, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 5e7)
    with pytest.raises(bm.LimitError, match="memory is free; bound the states"):
        bm.MDP.from_function(function, [0], start=(0, 0))
