"""Sutton and Barto's examples with a handful of states or a line of them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from bellmark.core import checks, limits
from bellmark.model.mdp import MDP


def recycling_robot(
    alpha: float = 0.8, beta: float = 0.6, search_reward: float = 2.0, wait_reward: float = 1.0
) -> MDP:
    """Example 3.3: a robot that searches for cans, waits or recharges.

    The book gives no numbers but the rescue's -3. The robot never stops, so use a discount.

    Parameters
    ----------
    alpha
        The chance that a search leaves a high battery high.
    beta
        The chance that a search does not flatten a low one.
    search_reward
        What a search earns.
    wait_reward
        What waiting earns.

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
    >>> bm.solve(bm.examples.recycling_robot(), discount=0.9).policy["low"]
    'recharge'
    """
    table: dict[tuple[str, str], list[Sequence[Any]]] = {
        ("high", "search"): [(alpha, "high", search_reward), (1 - alpha, "low", search_reward)],
        ("high", "wait"): [(1, "high", wait_reward)],
        ("low", "search"): [(beta, "low", search_reward), (1 - beta, "high", -3)],
        ("low", "wait"): [(1, "low", wait_reward)],
        ("low", "recharge"): [(1, "high", 0)],
    }
    mdp = MDP.from_function(
        lambda state, action: table[state, action],
        lambda state: [action for where, action in table if where == state],
        start="high",
        states=["low"],
    )
    return mdp.with_policies(
        {
            "careful": {"high": "search", "low": "recharge"},
            "greedy": {"high": "search", "low": "search"},
        }
    )


def _bold(goal: int, capital: int) -> int:
    return min(capital, goal - capital)


def gambler(heads: float = 0.4, goal: int = 100) -> MDP:
    """Example 4.3: stake any part of the capital on a coin, and earn 1 on reaching the goal.

    Parameters
    ----------
    heads
        The chance of winning a bet.
    goal
        The capital at which the gambler stops.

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
    >>> round(bm.solve(bm.examples.gambler()).v[50], 6)
    0.4
    """
    goal = checks.count("goal", goal, least=2)
    limits.require_within(goal**2 // 2, limits.EXPLORED_TRANSITIONS, "transitions")

    def outcomes(capital: int, stake: int) -> list[Sequence[Any]]:
        return [(heads, capital + stake, capital + stake == goal), (1 - heads, capital - stake, 0)]

    mdp = MDP.from_function(
        outcomes,
        lambda capital: range(1, _bold(goal, capital) + 1),
        start=goal // 2,
        states=range(goal + 1),
        state_names=["capital"],
    )
    return mdp.with_policies(
        {"bold": partial(_bold, goal), "timid": dict.fromkeys(range(1, goal), 1)}
    )


def random_walk(states: int = 5, left_reward: float = 0.0) -> MDP:
    """Examples 6.2 and 7.1: from the middle of a row, step either way until falling off.

    Parameters
    ----------
    states
        The length of the row.
    left_reward
        What falling off on the left pays; the right pays 1. Chapter 7 has 19 states and -1.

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
    >>> round(bm.evaluate(bm.examples.random_walk()).v[1], 4)
    0.1667
    """
    right = checks.count("states", states) + 1

    def outcomes(state: int, action: str) -> list[Sequence[Any]]:
        return [(0.5, to, {0: left_reward, right: 1}.get(to, 0)) for to in (state - 1, state + 1)]

    mdp = MDP.from_function(
        outcomes, lambda state: ["walk"] * (0 < state < right), start=right // 2
    )
    return mdp.with_policies({"random": "uniform"})
