"""Chooses among a model's named rewards, or weighs them."""

from collections.abc import Iterable, Mapping

import numpy as np

from bellmark.core import checks, limits
from bellmark.core.arrays import NO_FLOATS, ROUNDOFF, largest, owners
from bellmark.core.errors import InputError
from bellmark.core.text import some
from bellmark.model.tabular import Rewards, Tabular
from bellmark.model.types import RewardChoice
lazy from bellmark.model.builders.assemble import outcome_rewards


def weights_of(names: Iterable[str], choice: RewardChoice | None) -> dict[str, float]:
    """Empty if there is nothing to choose."""
    names = list(names)
    if choice is None:
        if len(names) > 1:
            raise InputError(
                f"there are several rewards: {some(names, 20)}; choose one with reward= "
                "(--reward), or weigh them as {name: weight}"
            )
        return {}
    weights = {choice: 1.0} if isinstance(choice, str) else choice
    if not isinstance(weights, Mapping) or not weights:
        raise InputError(f"reward must be a name or {{name: weight}}, not {choice!r}")
    for name in weights:
        if name not in (names or ["reward"]):
            raise InputError(
                f"there is no reward {name!r}; the rewards are {some(names or ['reward'], 20)}"
            )
    return {name: checks.finite(f"the weight of {name}", weights[name]) for name in weights}


def chosen(model: Tabular, choice: RewardChoice | None) -> Tabular:
    weights = weights_of(model.named, choice)
    if not weights or (weights == {"reward": 1.0} and not model.named):
        return model
    if model.function is not None:
        raise InputError("this model's function pays one reward, so there is nothing to weigh")
    terms = [(weight, model.named.get(name, model.rewards)) for name, weight in weights.items()]
    if len(terms) == 1 and terms[0][0] == 1:
        return model.paying(terms[0][1])
    return model.paying(_weighted(model, terms))


def _weighted(model: Tabular, terms: list[tuple[float, Rewards]]) -> Rewards:
    """The weighted sums, as doubles, are the new model's own numbers."""
    if not sum(abs(weight) * rewards.largest for weight, rewards in terms) <= limits.REWARD:
        raise InputError(f"the weighted rewards are past the limit of {limits.REWARD}")
    d = model.dynamics
    if not any(len(rewards.by_outcome) for _, rewards in terms):
        total = np.sum([weight * rewards.by_pair for weight, rewards in terms], axis=0)
        size = np.sum([np.abs(weight * rewards.by_pair) for weight, rewards in terms], axis=0)
        total[np.abs(total) <= 2 * len(terms) * ROUNDOFF * size] = 0.0  # 0.1 + 0.2 - 0.3
        return Rewards(total, NO_FLOATS, NO_FLOATS, largest(total))
    pair = owners(d.first_outcome)  # a model with named rewards by outcome shares no rows
    paid = [w * (r.by_outcome if len(r.by_outcome) else r.by_pair[pair]) for w, r in terms]
    return outcome_rewards(model, np.sum(paid, axis=0))
