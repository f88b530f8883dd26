"""Counts of a log's transitions, kept apart by fold of episodes."""

from collections.abc import Iterable
from concurrent.futures import Executor
from functools import partial
from typing import Self

import numpy as np

from bellmark.core.arrays import Floats, Ints, owners, spans
from bellmark.core.errors import InputError
from bellmark.experience.logs.source import LogSource
from bellmark.experience.steps import Steps
from bellmark.learning.prediction.batch_td import Counts
from bellmark.learning.prediction.driver import Recipe, Run, setting_for
from bellmark.learning.prediction.setting import Setting
from bellmark.model.layout import Layout

_ROUNDING = 0.02


def assign_cluster_folds(cluster: Ints, folds: int, seed: int) -> Ints:
    return (cluster.astype(np.int64) + seed % folds) % folds


def dealt(
    steps: Steps, first_episode: int, folds: int, seed: int, has_clusters: bool
) -> tuple[Steps, Ints]:
    """Steps and their folds. Each episode, and each copy of one, goes to a fold at random.

    Clusters stay whole, and go to the folds in turn.
    """
    if folds == 1:
        return steps, np.zeros(len(steps.last), np.int64)
    if has_clusters:
        return steps, assign_cluster_folds(steps.unit, folds, seed)
    bounds = steps.bounds().astype(np.int32)
    rng = np.random.default_rng([seed, first_episode])
    if not len(steps.weight):
        return steps, rng.integers(folds, size=len(bounds) - 1)[owners(bounds)]
    copies = steps.weight[bounds[:-1]].astype(np.int64)
    shares = rng.multinomial(copies, np.full(folds, 1 / folds))
    episode, fold = np.nonzero(shares if shares.any() else shares + 1)
    edges, picked = spans(bounds, episode)
    each = owners(edges)
    return steps.part(picked)._replace(weight=shares[episode, fold][each].astype(float)), fold[each]


class Folds:
    def __init__(
        self,
        setting: Setting,
        layout: Layout,
        count: int,
        seed: int,
        has_clusters: bool,
        pair_scale: Floats | None = None,
    ) -> None:
        self.count = count
        self._counts = Counts(setting, layout, pair_scale)
        self._has_clusters = has_clusters
        self._seed = seed
        # The least and the greatest probability that the log gives each pair.
        self.least = np.full(layout.n_pairs, np.inf)
        self.most = np.zeros(layout.n_pairs)

    def add(self, steps: Steps, first_episode: int) -> None:
        if len(steps.probability) and (layout := self._counts.layout) is not None:
            pairs = layout.pairs_of(steps.state, steps.actions())
            np.minimum.at(self.least, pairs, steps.probability)
            np.maximum.at(self.most, pairs, steps.probability)
        steps, fold = dealt(steps, first_episode, self.count, self._seed, self._has_clusters)
        self._counts.add(steps, 0, fold if self.count > 1 else None)

    def merge(self, other: Self) -> None:
        np.minimum(self.least, other.least, out=self.least)
        np.maximum(self.most, other.most, out=self.most)
        self._counts.merge(other._counts)

    def find_varying_pairs(self) -> Ints:
        """The pairs whose logged probability varies by more than its rounding."""
        return np.flatnonzero(self.most > (1 + _ROUNDING) * self.least)

    def settle(self) -> None:
        self._counts.sums.totals()

    def together(self, numbers: Iterable[int]) -> Counts:
        if self.count == 1:
            return self._counts
        return self._counts.of_parts(np.isin(np.arange(self.count), list(numbers)))


def idle_pairs(log: LogSource) -> Ints:
    """The pairs that stand for a paid last row with no action, which every policy takes."""
    layout = log.layout
    if layout.actions[-1] is not None or log.metadata.layout is not None:
        return np.empty(0, np.intp)
    pairs = np.flatnonzero(layout.pair_action == len(layout.actions) - 1)
    if (is_mixed := np.diff(layout.first_pair)[layout.pair_state[pairs]] > 1).any():
        state = layout.states.text(layout.pair_state[pairs[is_mixed.argmax()]])
        raise InputError(
            f"in state {state} some rows have an action and some last rows have none; name an "
            "action there if stopping was a choice, or else give those rows a state of their own"
        )
    return pairs


def count_folds(
    log: LogSource,
    discount: float,
    confidence: float,
    folds: int,
    seed: int,
    executor: Executor | None,
    pair_scale: Floats | None = None,
) -> Folds:
    if not log.has_actions:
        raise InputError("this needs a log with actions; name their column with action= (--action)")
    if not log.metadata.has_rewards:
        raise InputError("this needs a log with rewards; name their column with reward= (--reward)")
    if log.counted == 1:
        raise InputError(
            f"this log was simulated over a horizon of {log.horizon} steps, so a state has no one "
            "value; simulate it with max_steps= in place of horizon="
        )
    idle_pairs(log)
    # Another policy may earn rewards that the one which was simulated could not.
    setting = setting_for(log, discount, confidence, True)._replace(
        rewards=None if log.goal is None else log.rewards
    )
    recipes = [
        Recipe(
            partial(Folds, setting, log.layout, folds, seed, log.has_clusters, pair_scale),
            is_detailed=True,
        )
    ]
    counted: Folds = Run(recipes).advance(log, recipes, log.episodes, executor).rules[0]
    counted.settle()  # before any threads share it
    return counted


def sum_inverse_probabilities(log: LogSource) -> tuple[Floats, Floats]:
    """By pair, the sum of 1 / probability over its steps, and the `pair_scale` of `Counts`.

    That scale makes a pair's weights add up to its effective number of steps.
    """
    total, squares = np.zeros((2, log.layout.n_pairs))
    for steps in log.stream(0, log.episodes, True):
        pairs = log.layout.pairs_of(steps.state, steps.actions())
        np.add.at(total, pairs, weight := steps.weights() / steps.probability)
        np.add.at(squares, pairs, weight / steps.probability)
    return total, total / np.maximum(squares, 1e-300)
