"""What the policy that makes the episodes is worth."""

import math
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bellmark.core.errors import InputError, LimitError
from bellmark.core.text import counted
from bellmark.experience.logs.source import LogSource
from bellmark.experience.logs.table import TransitionTable
from bellmark.experience.steps import EVERY_STEP, Source
from bellmark.learning.inference.cells import PAIRS_END, Cells
from bellmark.learning.inference.finalization import finalize_cells
from bellmark.learning.prediction.driver import Recipe, Run, recipe_for, setting_for
from bellmark.learning.prediction.methods import (
    TD,
    BatchTD,
    MonteCarlo,
)
from bellmark.learning.prediction.monte_carlo import MOST_GROUPS
from bellmark.learning.prediction.result import Estimate, create_estimate
from bellmark.learning.prediction.score import Score

DEFAULT_EPISODES = 10_000
_FEWEST_CLUSTERS = 10
_HORIZONS_A_STRETCH = 12  # so that little of one stretch's returns is earned in the next
_FIRST_ROUND = 1000
_SHORTEST_RUN = 16  # so that the groups are nearly equal
_MOST_FOR_PRECISION = 10**10


def on_policy(
    source: Source,
    method: MonteCarlo | TD | BatchTD,
    episodes: int | None,
    discount: float,
    confidence: float,
    seed: int | None,
    precision: float | None,
    executor: Executor | None,
) -> Estimate:
    stretch = stretch_for(source, episodes or DEFAULT_EPISODES, discount)
    run_length = (
        0 if precision or source.is_replayable else (episodes or DEFAULT_EPISODES) // MOST_GROUPS
    )
    recipe = partial(
        recipe_for,
        source=source,
        discount=discount,
        confidence=confidence,
        stretch=stretch,
        run=run_length if run_length >= _SHORTEST_RUN else 1,
        may_replay=source.is_replayable and not source.is_serial,
    )
    recipes = [recipe(method, over_pairs=False)]
    counting = recipe(BatchTD(), over_pairs=False) if recipes[0].is_sequential else None
    if not source.is_replayable:
        recipes += [recipe(method, over_pairs=True), *filter(None, [counting])]
    if source.is_scored:
        recipes.append(Recipe(partial(Score, setting_for(source, 1.0, confidence, False))))
    run = Run(recipes)
    notes = source.notes

    def second_pass(wanted: Recipe, place: int) -> Any:
        """A rule that has learned from the same episodes; an environment's are played but once."""
        if not source.is_replayable:
            return run.rules[place]
        return Run([wanted]).advance(source, [wanted], run.episodes, None).rules[0]

    if precision is None:
        cells = (
            run.advance(source, recipes, episodes or DEFAULT_EPISODES, executor).rules[0].cells()
        )
    else:
        cells, margin = _until_precise(run, source, recipes, precision, episodes, executor)
        if margin > precision:
            notes += (f"The episodes ran out with the widest interval at ±{margin:.3g}.",)
    cut = 0 if isinstance(source, LogSource) and source.metadata.is_loose else run.cut
    if cut and source.horizon:
        raise InputError(
            f"episodes were cut before the horizon of {source.horizon} steps; raise max_steps"
        )
    if cut and source.may_cut:
        notes += (
            f"The returns of {counted(cut, 'cut episode')} are completed "
            "with the values of the states where they were cut.",
        )
    elif cut:
        notes += (
            f"Episodes were stopped after {2 * source.counted:,} steps, "
            "where the discount leaves nothing that matters.",
        )
    if executor is not None and recipes[0].is_sequential:
        notes += (
            f"The updates of {method} are sequential, so the executor only made the episodes.",
        )
    if (
        stretch != EVERY_STEP
        and isinstance(method, MonteCarlo)
        and run.steps > 2 * stretch * run.episodes
    ):
        notes += (
            f"With so few episodes, stretches of {stretch:,} steps are taken to be independent.",
        )
    unfounded = np.zeros(len(source.states), bool)
    if counting and run.rules[0].leans_on_nothing():
        chain = second_pass(counting, 2).cells()
        unfounded = np.isnan(chain.value[: len(unfounded)])
        cells = replace(cells, value=np.where(np.isnan(chain.value), np.nan, cells.value))
        notes += chain.notes

    def pair_cells() -> Cells:
        found: Cells = second_pass(recipe(method, over_pairs=True), 1).cells()
        found.value[len(unfounded) : PAIRS_END][unfounded[source.layout.pair_state]] = np.nan
        return found

    score, score_interval = run.rules[-1].found() if source.is_scored else (None, None)
    return create_estimate(
        source,
        cells,
        pair_cells,
        method=str(method),
        discount=discount,
        confidence=confidence,
        counts=(run.episodes, run.steps, run.cut),
        seed=seed,
        notes=notes,
        _stretch=stretch,
        score=score,
        score_interval=score_interval,
    )


def stretch_for(source: Source, episodes: int, discount: float, horizon: int | None = None) -> int:
    """A few long episodes say too little of the variance, so it is found from batch means."""
    count = source.copies if isinstance(source, LogSource) else episodes
    if count >= _FEWEST_CLUSTERS:
        return EVERY_STEP
    length = min(1 / (1 - discount) if discount < 1 else math.inf, horizon or math.inf)
    if isinstance(source, TransitionTable) and len(stops := source.steps.stop):
        lengths = np.diff(np.flatnonzero(stops), prepend=-1.0)
        length = min(length, lengths @ (lengths + 1) / 2 / lengths.sum())  # that of a mean return
    return math.ceil(_HORIZONS_A_STRETCH * length) if length < math.inf else EVERY_STEP


def _until_precise(
    run: Run,
    source: Source,
    recipes: Any,
    precision: float,
    most: int | None,
    executor: Executor | None,
) -> tuple[Cells, float]:
    more = min(_FIRST_ROUND, most or _FIRST_ROUND)
    while True:
        source.reopen()
        cells = run.advance(source, recipes, more, executor).rules[0].cells()
        if np.isnan(cells.interval).all():
            raise InputError(
                "precision needs intervals: use MonteCarlo() or BatchTD(), on episodes that end"
            )
        margins = np.diff(finalize_cells(cells, source).interval[cells.visits > 0])[:, 0] / 2
        margin = float(np.nan_to_num(margins, nan=np.inf, posinf=np.inf).max())
        if margin <= precision or run.episodes == most:
            return cells, margin
        growth = min(1.1 * (margin / precision) * (margin / precision), 8.0)
        more = min(math.ceil(run.episodes * max(growth - 1, 0.1)), (most or 2**62) - run.episodes)
        shortfall = min(margin / precision, 1e9) if margin < math.inf else 100
        is_hopeless = run.episodes >= 10**5 and run.episodes * shortfall**2 > _MOST_FOR_PRECISION
        if most is None and is_hopeless:
            worst = int(
                np.flatnonzero(cells.visits > 0)[np.nan_to_num(margins, nan=np.inf).argmax()]
            )
            place = (
                f"state {source.states.text(worst)}" if worst < len(source.states) else "the start"
            )
            raise LimitError(
                f"after {run.episodes:,} episodes the interval of {place} is still ±{margin:.3g}, "
                f"so ±{precision:g} "
                f"would take over {_MOST_FOR_PRECISION:,}; raise precision, "
                "or cap the work with episodes="
            )
