"""Blackjack from an endless deck, by Gymnasium's rules."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from bellmark.model.mdp import MDP
from bellmark.model.results.pictures import BlackjackPicture

State = tuple[int, int, int]

STICK = 0
HIT = 1
NATURAL = 2  # in place of the usable ace's 1: a 21 in two cards
_CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}
_DEALER_NATURAL = 21.5
_BUST = 0


def _add(total: int, soft: int, card: int) -> tuple[int, int]:
    """A hand's sum, and whether an ace in it counts 11, after one more card."""
    hard = total - 10 * soft + card
    usable = (soft or card == 1) and hard <= 11
    return hard + 10 * usable, int(usable)


@cache
def _dealer(total: int, soft: int, cards: int) -> dict[float, float]:
    if total >= 17:
        return {
            _BUST if total > 21 else _DEALER_NATURAL if (total, cards) == (21, 2) else total: 1.0
        }
    finals: dict[float, float] = {}
    for card, chance in _CARDS.items():
        for final, later in _dealer(*_add(total, soft, card), min(cards + 1, 3)).items():
            finals[final] = finals.get(final, 0.0) + chance * later
    return finals


def blackjack(sab: bool = False, natural: bool = False) -> MDP:
    """Blackjack. States are (sum, dealer's card, usable ace); action 0 sticks and 1 hits.

    With either option, a natural is the state (21, dealer's card, 2).

    Parameters
    ----------
    sab
        A natural beats all but the dealer's natural, as in Sutton and Barto.
    natural
        Unless `sab` is set, a winning natural pays 1.5.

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
    >>> round(bm.solve(bm.examples.blackjack()).start_value, 6)
    -0.046556
    """

    def payoff(state: State, dealer: float) -> float:
        if state[2] == NATURAL and sab:
            return float(dealer != _DEALER_NATURAL)
        result = (state[0] > int(dealer)) - (state[0] < int(dealer))
        return 1.5 if state[2] == NATURAL and result > 0 else result

    def outcomes(state: State, action: int) -> Iterator[tuple[float, State, float, bool]]:
        total, shown, ace = state
        chances: dict[tuple[State, float, bool], float] = Counter()  # type: ignore[assignment]
        if action == STICK:
            for dealer, chance in _dealer(*_add(0, 0, shown), 1).items():
                chances[state, payoff(state, dealer), True] += chance
        else:
            for card, chance in _CARDS.items():
                after, soft = _add(total, min(ace, 1), card)
                chances[(state, -1, True) if after > 21 else ((after, shown, soft), 0, False)] += (
                    chance
                )
        return ((chance, *outcome) for outcome, chance in chances.items())

    start: dict[State, float] = Counter()  # type: ignore[assignment]
    for first, second, shown in product(_CARDS, repeat=3):
        total, soft = _add(*_add(0, 0, first), second)
        ace = NATURAL if total == 21 and (sab or natural) else soft
        start[total, shown, ace] += _CARDS[first] * _CARDS[second] * _CARDS[shown]
    picture = BlackjackPicture()
    mdp = MDP.from_function(
        outcomes, [STICK, HIT], start=start, state_names=picture.NAMES, picture=picture
    )
    return mdp.with_policies(picture.policies())


def easy21() -> MDP:
    """Easy21, from David Silver's course. States are (dealer, player); action 0 sticks and 1 hits.

    Returns
    -------
    MDP
        The model.

    Examples
    --------
    >>> round(bm.solve(bm.examples.easy21()).start_value, 4)
    0.0631
    """
    cards = {value: (2 if value > 0 else 1) / 30 for value in (*range(-10, 0), *range(1, 11))}
    # The dealer draws from totals 1 to 16, and may go back, so the endings solve linear equations.
    moves = np.zeros((16, 22))  # to a total, where 0 stands for bust
    for total, (value, chance) in product(range(1, 17), cards.items()):
        moves[total - 1, total + value if 1 <= total + value <= 21 else 0] += chance
    finals = [0, *range(17, 22)]
    endings = np.linalg.solve(np.eye(16) - moves[:, 1:17], moves[:, finals])

    def outcomes(state: tuple[int, int], action: int) -> list[tuple[Any, ...]]:
        dealer, player = state
        if action == 0:
            shares = zip(endings[dealer - 1].tolist(), finals, strict=True)
            return [
                (chance, state, float(np.sign(player - final)), True) for chance, final in shares
            ]
        return [
            (chance, (dealer, player + value), 0.0)
            if 1 <= player + value <= 21
            else (chance, state, -1.0, True)
            for value, chance in cards.items()
        ]

    start = dict.fromkeys(product(range(1, 11), repeat=2), 0.01)
    mdp = MDP.from_function(outcomes, [0, 1], start=start, state_names=("dealer", "player"))
    return mdp.with_policies({"stick-17": {state: int(state[1] < 17) for state in mdp.states}})
