"""Examples from operations research. None ends: use a discount, a horizon or average reward."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from bellmark.core import checks, limits
from bellmark.core.arrays import Floats
from bellmark.model.mdp import MDP

_LOT = 20
_MOST_MOVED = 5


def _capped_poisson(mean: float, cap: int) -> Floats:
    chances = [math.exp(-mean) * mean**k / math.factorial(k) for k in range(cap)]
    return np.array([*chances, 1 - sum(chances)])


def _one_lot(requests: float, returns: float) -> tuple[Floats, Floats]:
    """For each number of cars in the morning: the chances of the evening's, and the mean rented."""
    evening, rented = np.zeros((_LOT + 1, _LOT + 1)), np.zeros(_LOT + 1)
    for cars in range(_LOT + 1):
        for out, chance in enumerate(_capped_poisson(requests, cars)):
            evening[cars, cars - out :] += chance * _capped_poisson(returns, _LOT - cars + out)
            rented[cars] += chance * out
    return evening, rented


def car_rental() -> MDP:
    """Jack's car rental (example 4.2; discount 0.9). Actions move cars to the second lot.

    Each day pays its expected takings, so simulated returns vary less than Jack's would.

    Returns
    -------
    MDP
        The model.

    Examples
    --------
    >>> bm.solve(bm.examples.car_rental(), discount=0.9).policy[20, 0]
    5
    """
    (first, rented_first), (second, rented_second) = _one_lot(3, 3), _one_lot(4, 2)
    states = list(product(range(_LOT + 1), repeat=2))
    moves = range(-_MOST_MOVED, _MOST_MOVED + 1)
    state_of, action_of = np.array(
        [(i, j) for i, (a, b) in enumerate(states) for j, m in enumerate(moves) if -b <= m <= a]
    ).T
    moved = action_of - _MOST_MOVED
    here = np.minimum(state_of // (_LOT + 1) - moved, _LOT)
    there = np.minimum(state_of % (_LOT + 1) + moved, _LOT)
    mdp = MDP.from_pairs(
        (first[here, :, None] * second[there, None, :]).reshape(len(moved), -1),
        10 * (rented_first[here] + rented_second[there]) - 2 * np.abs(moved),
        state_of,
        action_of,
        start=(10, 10),
        states=states,
        actions=moves,
        state_names=("first_lot", "second_lot"),
    )
    return mdp.with_policies({"never-move": dict.fromkeys(states, 0)})


def inventory(
    capacity: int = 3,
    demand: Sequence[float] = (0.25, 0.5, 0.25),
    price: float = 8.0,
    order_cost: float = 4.0,
    unit_cost: float = 2.0,
    holding_cost: float = 1.0,
) -> MDP:
    """Puterman's stock control. A state is the stock, and an action is an order.

    Parameters
    ----------
    capacity
        The most that can be held.
    demand
        `demand[k]` is the chance that k are wanted.
    price
        What a sale earns.
    order_cost
        The cost of placing an order.
    unit_cost
        The cost of each unit ordered.
    holding_cost
        The cost of holding a unit for a period.

    Returns
    -------
    MDP
        The model.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.

    Examples
    --------
    >>> round(bm.solve(bm.examples.inventory(), average=True).start_value, 4)
    2.2045
    """
    capacity = checks.count("capacity", capacity)
    size = (capacity + 1) * (capacity + 2) // 2 * len(demand)
    limits.require_within(size, limits.EXPLORED_TRANSITIONS, "transitions")

    def outcomes(stock: int, order: int) -> Iterator[Sequence[Any]]:
        cost = order_cost * (order > 0) + unit_cost * order + holding_cost * (stock + order)
        for wanted, chance in enumerate(demand):
            sold = min(wanted, stock + order)
            yield chance, stock + order - sold, price * sold - cost

    stocks = range(capacity + 1)
    mdp = MDP.from_function(
        outcomes,
        lambda stock: range(capacity - stock + 1),
        start=0,
        states=stocks,
        state_names=["stock"],
    )
    return mdp.with_policies(
        {
            "fill-up": {s: capacity - s for s in stocks},
            "when-empty": {s: capacity * (s == 0) for s in stocks},
        }
    )


def machine_replacement(
    levels: int = 10, wear: float = 0.3, running_cost: float = 1.0, price: float = 15.0
) -> MDP:
    """Keep or replace a machine that grows dearer to run as it wears.

    Parameters
    ----------
    levels
        The number of levels of wear.
    wear
        The chance of wearing a level in a period.
    running_cost
        What each level adds to the cost of a period.
    price
        The cost of a new machine.

    Returns
    -------
    MDP
        The model.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.

    Examples
    --------
    >>> bm.solve(bm.examples.machine_replacement(), discount=0.95).policy[9]
    'replace'
    """
    worst = checks.count("levels", levels, least=2) - 1

    def outcomes(level: int, action: str) -> list[Sequence[Any]]:
        cost, level = (price, 0) if action == "replace" else (running_cost * level, level)
        return [(1 - wear, level, -cost), (wear, min(level + 1, worst), -cost)]

    every = range(worst + 1)
    mdp = MDP.from_function(
        outcomes, ["keep", "replace"], start=0, states=every, state_names=["wear"]
    )
    return mdp.with_policies(
        {
            "when-worn-out": {s: "replace" if s == worst else "keep" for s in every},
            "never": dict.fromkeys(every, "keep"),
        }
    )
