"""Feeds a source's episodes to rules, on the threads or on an executor."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bellmark.core import progress
from bellmark.core.arrays import NO_INTS
from bellmark.core.errors import InputError
from bellmark.core.threads import stop_if_abandoned
from bellmark.experience.logs.table import TransitionTable
from bellmark.experience.steps import EVERY_STEP, Renaming, Shard, Source, Steps
from bellmark.learning.inference.cells import Rule, with_pairs
from bellmark.learning.prediction.methods import TD, BatchTD, MonteCarlo
from bellmark.learning.prediction.monte_carlo import Replay, SampleMean
from bellmark.learning.prediction.setting import Setting
from bellmark.learning.prediction.td import Stepwise
lazy from bellmark.learning.prediction.batch_td import Counts


@dataclass(frozen=True)
class Recipe:
    """How to make a rule, and what it must be fed."""

    make: Callable[[], Any]
    is_sequential: bool = False
    is_detailed: bool = False
    is_doubled: bool = False


def setting_for(source: Source, discount: float, confidence: float, over_pairs: bool) -> Setting:
    return Setting(
        cells=source.count + (source.layout.n_pairs if over_pairs else 0) + 1,
        discount=discount,
        confidence=confidence,
        may_cut=source.may_cut,
        counted=source.counted,
        rewards=source.rewards,
        inflation=source.inflation,
        is_fixed=not source.is_open,
        copies=1 + over_pairs,
    )


def recipe_for(
    method: MonteCarlo | TD | BatchTD,
    source: Source,
    discount: float,
    confidence: float,
    over_pairs: bool,
    **grouping: Any,
) -> Recipe:
    """`grouping` has the `stretch`, `run` and `may_replay` of the rule's setting."""
    setting = setting_for(source, discount, confidence, over_pairs)._replace(**grouping)
    if isinstance(method, BatchTD):
        return Recipe(
            partial(Counts, setting, source.layout if over_pairs else None), False, over_pairs
        )
    if isinstance(method, MonteCarlo) and method.step_size is None:
        return Recipe(
            partial(SampleMean, setting, bool(method.first_visit)), False, over_pairs, over_pairs
        )
    return Recipe(
        partial(Stepwise, setting._replace(may_replay=False), method), True, over_pairs, over_pairs
    )


def _replayed(
    source: Source, recipe: Recipe, first: int, episodes: int, executor: Executor | None
) -> Iterator[tuple[Steps, int]]:
    for steps in source.stream(first, episodes, recipe.is_detailed, executor):
        yield with_pairs(steps, source.layout) if recipe.is_doubled else steps, first
        first += int(np.count_nonzero(steps.last))


class Run:
    """Some rules that learn from the same episodes, and a count of those."""

    def __init__(self, recipes: Sequence[Recipe]) -> None:
        self.rules: list[Any] = [recipe.make() for recipe in recipes]
        self.episodes = self.steps = self.cut = 0

    def renamed(self, renaming: Renaming) -> Run:
        """For a source that finds its states as it goes. The rules are over states alone."""
        for rule in self.rules:
            cells = np.full(rule.setting.cells + 1, -1)
            known = renaming.states[: rule.setting.cells - 1]
            cells[: len(known)] = known
            cells[-2:] = renaming.count, renaming.count + 1
            rule.move(cells, rule.setting._replace(cells=renaming.count + 1))
        return self

    @property
    def _room(self) -> int:
        return int(self.rules[0].setting.cells) - 1

    def _make_room(self, count: int) -> None:
        if count > self._room:
            self.renamed(Renaming(np.arange(self._room), NO_INTS, count + count // 4))

    def add(
        self, steps: Steps, first_episode: int, source: Source, recipes: Sequence[Recipe]
    ) -> int:
        if len(steps.weight) and (steps.weight % 1).any():
            raise InputError(
                "the log has weights that are not whole numbers; a weight says how many times "
                "the episode happened"
            )
        if source.is_open:
            self._make_room(source.count)
        rule: Rule
        for rule, recipe in zip(self.rules, recipes, strict=True):
            rule.add(
                with_pairs(steps, source.layout) if recipe.is_doubled else steps, first_episode
            )
        episodes = int(np.count_nonzero(steps.last))
        self.episodes += episodes
        self.steps += len(steps.last)
        if source.may_cut or source.counted != EVERY_STEP:
            self.cut += steps.count_cuts()
        return episodes

    def feed(
        self,
        blocks: Iterable[Steps],
        first: int,
        source: Source,
        recipes: Sequence[Recipe],
        total: int = 0,
    ) -> Run:
        for steps in blocks:
            stop_if_abandoned()
            first += self.add(steps, first, source, recipes)
            if total:
                progress.report("Learning from episodes", self.episodes / total)
        return self

    def advance(
        self,
        source: Source,
        recipes: Sequence[Recipe],
        episodes: int,
        executor: Executor | None,
        first: int = 0,
    ) -> Run:
        """Learn from the next episodes. Summaries merge in the order of their shards."""
        origin = first
        first += self.episodes
        total = self.episodes + episodes
        detailed = any(r.is_detailed for r in recipes)
        if any(recipe.is_sequential for recipe in recipes):
            blocks = source.stream(first, episodes, detailed, executor)
            self.feed(blocks, first, source, recipes, total)
        else:

            def summarise(own: Source, shard: Shard) -> Run:
                return Run(recipes).feed(own.blocks(shard, detailed), shard.first, own, recipes)

            for part in source.gather(summarise, source.shards(first, episodes), executor):
                if source.is_open and part._room != self._room:
                    self._make_room(part._room)
                    part.renamed(Renaming(np.arange(part._room), NO_INTS, self._room))
                self._merge(part)
                progress.report("Learning from episodes", self.episodes / total)
        for rule, recipe in zip(self.rules, recipes, strict=True):
            if isinstance(rule, SampleMean):
                again = partial(_replayed, source, recipe, origin, total, executor)
                rule.replay = Replay(again, isinstance(source, TransitionTable))
        return self.renamed(source.close()) if source.is_open else self

    def _merge(self, part: Run) -> None:
        for rule, other in zip(self.rules, part.rules, strict=True):
            rule.merge(other)
        self.episodes += part.episodes
        self.steps += part.steps
        self.cut += part.cut


def counts_of(log: Source, discount: float, confidence: float) -> Counts:
    """The transitions between a log's states."""
    recipes = [recipe_for(BatchTD(), log, discount, confidence, over_pairs=False)]
    counts: Counts = Run(recipes).advance(log, recipes, 1, None).rules[0]
    return counts
