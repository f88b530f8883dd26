"""Outcomes as flat arrays, and the error that names an invalid row of them."""

from typing import NamedTuple, NoReturn

import numpy as np

from bellmark.core import limits
from bellmark.core.arrays import Flags, Floats, Ints
from bellmark.core.errors import InputError
from bellmark.model.builders.row_kernels import NEGATIVE_TOLERANCE

RESCALE_TOLERANCE = 0.05  # how far from 1 a row of rounded numbers may sum


class OutcomeColumns(NamedTuple):
    pair: Ints
    arrival: Ints
    probability: Floats
    reward: Floats
    ended: Flags


class Rows(NamedTuple):
    """The caller's outcomes, pair by pair. `reward` is empty if rewards belong to pairs."""

    first: Ints
    target: Ints
    probability: Floats
    reward: Floats


def explain(place: str, rows: Rows, pair: int, targets: int) -> NoReturn:
    outcomes = slice(rows.first[pair], rows.first[pair + 1])
    target, probability, reward = (column[outcomes] for column in rows[1:])
    if not np.isfinite(probability).all():
        raise InputError(f"non-finite probability at {place}")
    if (probability < -NEGATIVE_TOLERANCE).any():
        raise InputError(f"negative probability {probability.min()} at {place}")
    if (outside := target[(target < 0) | (target >= targets)]).size:
        raise InputError(f"{place} leads to state number {outside[0]}, which does not exist")
    if (
        unusable := reward[~(np.abs(reward) <= limits.REWARD) & (probability[: len(reward)] > 0)]
    ).size:
        raise_invalid_reward(place, unusable[0])
    total = sum(probability.tolist())
    is_near = min(abs(total - 1), abs(total / 100 - 1)) <= RESCALE_TOLERANCE
    advice = "; a table or array that was rounded in print takes rescale=True" * is_near
    raise InputError(f"the probabilities of {place} sum to {total:.10g}, not 1{advice}")


def raise_invalid_reward(place: str, reward: float) -> NoReturn:
    if np.isfinite(reward):
        raise InputError(f"the reward {reward} at {place} is past the limit of {limits.REWARD}")
    advice = "; to forbid an action, leave it out or use available=" if reward == -np.inf else ""
    if np.isnan(reward):
        advice = "; the number or its label is missing"
    raise InputError(f"non-finite reward {reward} at {place}{advice}")
