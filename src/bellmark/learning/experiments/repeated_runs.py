"""Repeated runs of one experiment, and their learning curves against the exact values."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np

from bellmark.core import limits, progress
from bellmark.core.arrays import Floats, Ints
from bellmark.core.errors import InputError
from bellmark.core.text import counted
from bellmark.exact.api import evaluate
from bellmark.exact.solution import Solution
from bellmark.experience.simulator import Simulator
from bellmark.experience.steps import Source, Steps
from bellmark.learning.experiments.curves import Curves, compute_run_mean, compute_run_stderr
from bellmark.learning.inference.cells import Cells
from bellmark.learning.inference.finalization import finalize_cells
from bellmark.learning.prediction.driver import Recipe, Run, recipe_for
from bellmark.learning.prediction.methods import TD, BatchTD, MonteCarlo
from bellmark.learning.prediction.result import Estimate, create_estimate
from bellmark.learning.snapshots import Snapshot, snapshot_points
from bellmark.model.mdp import MDP
from bellmark.model.results.views import StateTable

_POINTS = 100


def evaluate_source(source: Any, policy: Any, discount: float) -> Solution:
    if isinstance(source, Simulator):
        raise InputError("a Simulator has no model")
    model = source if isinstance(source, MDP) else MDP.from_gymnasium(source)
    return evaluate(model, policy, discount=discount)


def exact_values(given: Any, policy: Any, source: Source, discount: float, truth: Any) -> Floats:
    if truth is None:
        try:
            truth = evaluate_source(given, policy, discount)
        except InputError as error:
            raise InputError(
                f"learning curves need exact values; pass them as truth=, since {error}"
            ) from error
    table = getattr(truth, "v", truth)
    if not hasattr(table, "states"):
        return source.layout.per_state("truth", table)
    return np.asarray(table.in_order_of(source.states))


def _cut_at(blocks: Iterator[Steps], points: Ints) -> Iterator[tuple[Steps, bool]]:
    """The same episodes, in pieces; true where a piece ends at one of the points."""
    done = 0
    for steps in blocks:
        bounds = steps.bounds()
        inside = (points[(points > done) & (points < done + len(bounds))] - done).tolist()
        for begin, stop in zip([0, *inside], [*inside, len(bounds) - 1], strict=True):
            if stop > begin:
                yield steps.part(slice(bounds[begin], bounds[stop])), stop in inside
        done += len(bounds) - 1


def _one_run(
    source: Source, recipes: list[Recipe], points: Ints, exact: Floats, initial: float, number: int
) -> Any:
    """A run's last values and counts, and at each point the squared error less the initial one."""
    run = Run(recipes)
    first = number * int(points[-1])
    gained = []
    detailed = recipes[-1].is_detailed
    ignorance = (initial - exact) ** 2
    blocks = (
        block
        for shard in source.shards(first, int(points[-1]))
        for block in source.blocks(shard, detailed)
    )
    for steps, is_point in _cut_at(blocks, points):
        run.add(steps, first + run.episodes, source, recipes)
        if is_point:
            cells = run.rules[0].cells()
            gained.append(np.nansum((cells.value[: len(exact)] - exact) ** 2 - ignorance))
    return [rule.cells() for rule in run.rules], gained, run.steps, run.cut


def _across(runs: list[Cells]) -> Cells:
    values = np.array([cells.value for cells in runs])
    visits = np.sum([cells.visits for cells in runs], axis=0)
    return Cells(compute_run_mean(values), compute_run_stderr(values), visits)


def repeated(
    source: Source,
    method: MonteCarlo | TD | BatchTD,
    episodes: int,
    discount: float,
    confidence: float,
    seed: int | None,
    runs: int,
    exact: Floats,
    executor: Executor | None,
) -> Estimate:
    exact = np.where(np.isinf(exact), np.nan, exact)
    limits.require_within(runs * len(exact), limits.RECORDED_CELLS // 5, "runs times states")
    points = np.unique(np.linspace(0, episodes, _POINTS + 1).round().astype(np.int64))[1:]
    initial = float(getattr(method, "initial", 0.0))

    def all_runs(kinds: list[bool], executor: Executor | None) -> list[Any]:
        recipes = [recipe_for(method, source, discount, confidence, kind) for kind in kinds]
        results = []
        sent = source if executor is None else source.for_workers()
        for result in source.map(
            lambda number: _one_run(sent, recipes, points, exact, initial, number),
            range(runs),
            executor,
        ):
            results.append(result)
            progress.report("Repeating the experiment", len(results) / runs)
        return list(zip(*results, strict=True))

    finals, gained, steps, cut = all_runs(
        [False] if source.is_replayable else [False, True], executor
    )
    cells = _across([final[0] for final in finals])
    scored = (cells.visits[: len(exact)] > 0) & ~np.isnan(exact)
    errors = np.sqrt(
        np.maximum(np.array(gained) + ((initial - exact[scored]) ** 2).sum(), 0.0)
        / max(scored.sum(), 1)
    )
    note = f"Values are means over {counted(runs, 'run')}. "
    note += "Their standard errors leave out the method's bias, so there are no intervals."

    def pair_cells() -> Cells:
        return _across(
            [final[-1] for final in (all_runs([True], None)[0] if source.is_replayable else finals)]
        )

    counts = episodes * runs, sum(steps), sum(cut)
    curves = Curves(str(method), confidence, points, errors)
    return create_estimate(
        source,
        cells,
        pair_cells,
        counts,
        (*source.notes, note),
        seed,
        method=str(method),
        discount=discount,
        confidence=confidence,
        curves=curves,
    )


def with_snapshots(
    found: Estimate, source: Source, method: MonteCarlo | TD | BatchTD, count: int
) -> Estimate:
    """From a second pass over the same episodes, so that the result itself is untouched."""
    points = np.array(snapshot_points(count, found.episodes))
    limits.require_within(len(points) * len(source.states), limits.RECORDED_CELLS, "values to keep")
    recipes = [recipe_for(method, source, found.discount, found.confidence, False)]
    run = Run(recipes)
    taken = []
    for steps, is_point in _cut_at(source.stream(0, found.episodes, False), points[:-1]):
        run.add(steps, run.episodes, source, recipes)
        if is_point:
            values = finalize_cells(replace(run.rules[0].cells(), influence=None), source).value[
                : len(source.states)
            ]
            taken.append(Snapshot(run.episodes, run.steps, StateTable(source.states, values)))
        if len(taken) == len(points) - 1:
            break
    return replace(found, snapshots=(*taken, Snapshot(found.episodes, found.steps, found.v)))
