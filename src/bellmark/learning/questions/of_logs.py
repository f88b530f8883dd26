"""Passes a question about a log to the method that can answer it."""

from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import numpy as np

from bellmark.core.arrays import Flags, Floats
from bellmark.core.errors import InputError
from bellmark.core.intervals import GroupSums
from bellmark.core.text import some
from bellmark.experience.episodes import load_table
from bellmark.experience.grouping import Grouping
from bellmark.experience.logs.source import LogSource, refuse_unused_duration
from bellmark.experience.steps import EmptyStarts, Source
from bellmark.learning.inference.cells import Cells
from bellmark.learning.inference.finalization import mix_start
from bellmark.learning.prediction.methods import (
    TD,
    BatchTD,
    ImportanceSampling,
    MonteCarlo,
)
from bellmark.learning.prediction.on_policy import on_policy, stretch_for
from bellmark.learning.prediction.result import Estimate, get_cells
from bellmark.model.sets import mask_among
from bellmark.query.specification import Specification
lazy from bellmark.experience.logs.transforms import Segments, add_history, apply_goal, apply_target
lazy from bellmark.learning.offline.off_policy import off_policy, resolve_policy
lazy from bellmark.learning.questions.horizon import estimate_over_horizon


def describe_criterion(specification: Specification) -> str | None:
    """What the values are, for a result's summary; None for a plain return."""
    horizon = specification.criterion.horizon
    within = f" within {horizon} steps" if horizon else ""
    if specification.transform.reach is not None:
        return f"chance of arriving{within}"
    return f"reward{within}" if within else None


def select_method(
    method: MonteCarlo | TD | BatchTD | None, source: Source
) -> MonteCarlo | TD | BatchTD:
    """The on-policy estimator: `method`, or else the default for `source`."""
    is_loose = isinstance(source, LogSource) and source.metadata.is_loose
    method = method or (BatchTD() if is_loose else MonteCarlo())
    if source.horizon and not isinstance(method, MonteCarlo):
        raise InputError(
            f"the log was simulated with horizon={source.horizon}, over which a state's value "
            f"changes with the step, so {method} does not apply; use MonteCarlo()"
        )
    return method


def estimate_log(log: LogSource, specification: Specification) -> Estimate:
    """Answer the query on the whole log, and with `by=` on each segment."""
    policy, criterion = specification.policy, specification.criterion
    reach, memory = specification.transform.reach, specification.transform.memory
    by, target = specification.sampling.by, specification.sampling.target
    if reach is None and not log.metadata.has_rewards:
        raise InputError(
            "the log has no reward: ask for a chance with reach= (--reach), or read it with "
            "reward= or elapsed="
        )
    refuse_unused_duration(log, criterion.discount, criterion.horizon)
    if any(x is not None for x in (by, reach, memory, target, criterion.horizon)):
        log = load_table(log)
    goal = None if reach is None else mask_among(log.places, "reach", reach)
    weights = None if policy is None else resolve_policy(log, policy)
    executor = specification.settings.executor
    # A segment's estimate keeps the specification, and must not keep the executor.
    specification = specification._replace(settings=specification.settings._replace(executor=None))
    estimate = _apply_query(log, specification, goal, weights, executor)
    if by is None:
        return estimate
    segments = Segments(load_table(log), by)
    estimates = {}
    for index, key in segments:
        table, states, places = segments.build_table(index)
        own_weights = weights
        if weights is not None:
            own_weights = weights[
                log.layout.pairs_of(states[table.layout.pair_state], table.layout.pair_action)
            ]
        repeat = partial(
            _apply_query,
            table,
            specification,
            None if goal is None else goal[places],
            own_weights,
            None,
        )
        all_states = (log.states, states) if (memory or 1) == 1 else None
        estimates[key] = replace(_release_equations(repeat(), repeat), _all_states=all_states)
    notes = estimate.notes
    if omitted := [key for key in segments.keys if key not in estimates]:
        notes += (f"Left out: the segments in which no episode has a step: {some(omitted)}.",)
    return replace(estimate, segments=estimates, _segment_names=segments.names, notes=notes)


def _release_equations(estimate: Estimate, repeat: partial[Estimate]) -> Estimate:
    """Without the estimator's matrices, which can outgrow its rows. `repeat` rebuilds them."""
    cells = get_cells(estimate)

    def compute_influence(grouping: Grouping) -> GroupSums:
        influence = get_cells(repeat()).influence
        assert influence is not None
        return influence.compute(grouping)

    def compute_pair_cells() -> Cells:
        return repeat()._pair_cells()

    influence = cells.influence and cells.influence._replace(compute=compute_influence)
    return replace(
        estimate, _cells=replace(cells, influence=influence), _pair_cells=compute_pair_cells
    )


def _apply_query(
    log: LogSource,
    specification: Specification,
    goal: Flags | None,
    weights: Floats | None,
    executor: Executor | None,
) -> Estimate:
    """`goal` is by place, and `weights` are another policy's by pair."""
    discount, horizon, *_ = specification.criterion
    memory, target = specification.transform.memory, specification.sampling.target
    method, fold_seed = specification.settings.method, specification.sampling.seed or 0
    if goal is not None:
        log = apply_goal(load_table(log), goal, discount)
    if memory is not None:
        log = add_history(load_table(log), memory)
    level = discount, specification.sampling.confidence
    is_loose = log.metadata.is_loose
    if horizon:
        estimate = estimate_over_horizon(load_table(log), method, horizon, *level)
    elif target is not None:
        log = apply_target(load_table(log), target)
        estimate = off_policy(
            log, None, method or ImportanceSampling(), *level, fold_seed, executor
        )
    elif weights is not None:
        method = method or (BatchTD() if is_loose else None)
        estimate = off_policy(log, weights, method, *level, fold_seed, executor)
    else:
        estimate = on_policy(
            log, select_method(method, log), log.episodes, *level, None, None, executor
        )
        estimate = replace(estimate, _is_own_policy=(memory or 1) == 1 and not log.horizon)
    if is_loose:
        estimate = replace(estimate, notes=(*estimate.notes, "The start is a row drawn at random."))
    return replace(
        _use_every_visit_for_start(estimate, log, horizon),
        _about=describe_criterion(specification),
    )


def _use_every_visit_for_start(estimate: Estimate, log: LogSource, horizon: int | None) -> Estimate:
    """A few long episodes that all begin in one state say most of it by coming back to it."""
    if (
        log.size <= 2 * stretch_for(log, log.episodes, estimate.discount, horizon) * log.episodes
        or log.empty_starts
    ):
        return estimate
    firsts = np.unique(
        np.concatenate([steps.state[steps.bounds()[:-1]] for steps in log.as_written()])
    )
    if len(firsts) > 1 or log.horizon:
        return estimate
    cells = mix_start(
        get_cells(estimate), EmptyStarts(firsts, firsts, np.zeros(1), np.ones(1), np.inf)
    )
    note = (
        f"The start value is that of the first state, {log.states.text(firsts[0])}, from every "
        "visit."
    )
    return replace(estimate, _cells=cells, notes=(*estimate.notes, note))
