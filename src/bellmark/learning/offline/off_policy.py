"""What another policy would have earned, from a log."""

from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np

from bellmark.core.arrays import Floats, sums_by
from bellmark.core.errors import InputError
from bellmark.core.threads import in_order
from bellmark.experience.logs.source import LogSource
from bellmark.learning.inference.cells import PAIRS_END
from bellmark.learning.inference.delta_method import ROUGH, Scope
from bellmark.learning.inference.finalization import apply_clusters
from bellmark.learning.offline.cross_fitting import (
    Folds,
    count_folds,
    idle_pairs,
    sum_inverse_probabilities,
)
from bellmark.learning.offline.importance_sampling import Reweighted, Reweighting
from bellmark.learning.offline.weight_intervals import MOST_UNSUPPORTED, effective_size, from_scores
from bellmark.learning.prediction.batch_td import FittedChain
from bellmark.learning.prediction.driver import Recipe, Run
from bellmark.learning.prediction.methods import BatchTD, DoublyRobust, ImportanceSampling
from bellmark.learning.prediction.result import Estimate, create_estimate
from bellmark.model.labels.base import ListLabels
from bellmark.model.layout import Layout
from bellmark.model.policies.entries import Needs
from bellmark.model.policies.forms import as_policy
from bellmark.model.policies.policy import require_stationary
from bellmark.model.results.pictures import named_policies

_FEWEST_EFFECTIVE = 30
_LEAST_WORTH = 0.1  # of a continuing log's episodes, for reweighting to be the default there


def resolve_policy(log: LogSource, policy: Any) -> Floats:
    """The policy's chance of each of the log's pairs."""
    if not log.has_actions:
        raise InputError(
            "policy= needs a log with actions; name their column with action= (--action)"
        )
    layout = log.layout
    is_chosen = np.ones(log.layout.n_pairs, bool)
    named = {**named_policies(layout), **log.metadata.policies}
    if len(idle := idle_pairs(log)):
        is_chosen[idle] = False
        codes = layout.pair_state[is_chosen], layout.pair_action[is_chosen]
        layout = Layout.of_pairs(layout.states, ListLabels("action", layout.actions[:-1]), *codes)
    needs = Needs(
        every_state=False, known_actions=log.metadata.layout is not None, places=log.places
    )
    target = np.ones(len(is_chosen))
    target[is_chosen] = require_stationary(as_policy(policy, layout, named, needs)).weights
    return target


def _model(chain: FittedChain, layout: Layout, target: Floats) -> Floats:
    """Values by cell, in which v is exactly the target's mean of q, as double robustness needs."""
    n = len(layout.states)
    values = np.append(chain.value[:-1], 0.0)
    untried = 1 - sums_by(layout.pair_state, target, n)
    values[:n] = (
        sums_by(layout.pair_state, target * values[n:PAIRS_END], n) + untried * chain.typical
    )
    return values


def _models(folds: Folds, whole: FittedChain, layout: Layout, target: Floats) -> Floats:
    """For each fold, the values fitted to the others; or with one fold, to all."""
    if folds.count == 1:
        return _model(whole, layout, target)[None]

    def without(fold: int) -> Floats:
        others = folds.together(set(range(folds.count)) - {fold})
        return _model(FittedChain(others, target, ROUGH, whole), layout, target)

    return np.array(list(in_order(without, range(folds.count))))


def _at_cuts(chain: FittedChain, log: LogSource) -> Floats:
    """By cell: how far off the value that is put in at a cut may be, and its unknown share."""
    bounds = apply_clusters(
        chain.cells(Scope.STATES, MOST_UNSUPPORTED, is_rough=True), log
    ).interval
    reach = np.abs(bounds - chain.value[:, None]).max(axis=1)
    widest = min(chain.span.high - chain.span.low, 1e100)
    at_cuts = np.array([np.where(np.isfinite(reach), reach, widest), chain.equations.unknown])
    at_cuts[:, -1] = 0.0
    return at_cuts


def _is_continuing(log: LogSource, discount: float) -> bool:
    is_long = log.size * (1 - discount) >= 2 * log.episodes
    return discount < 1 and (is_long or 2 * log.cut >= log.episodes)


def off_policy(
    log: LogSource,
    target: Floats | None,
    given: ImportanceSampling | DoublyRobust | BatchTD | None,
    discount: float,
    confidence: float,
    seed: int,
    executor: Executor | None,
) -> Estimate:
    """`target` is by pair. If it is None, the log's probabilities are already divided by it."""
    method = given or DoublyRobust()
    may_use_model = given is None and _is_continuing(log, discount)
    fold_count = int(method.folds) if isinstance(method, DoublyRobust) else 1
    count = partial(count_folds, log, discount, confidence, seed=seed, executor=executor)
    folds = count(1 if may_use_model else fold_count)  # the model alone needs no folds
    layout = log.layout
    n = len(log.states)
    numerator = np.ones(layout.n_pairs) if target is None else target
    if target is None or len(folds.find_varying_pairs()):
        # The choices depended on more than the state, so plain counts would be confounded.
        totals, pair_scale = sum_inverse_probabilities(log)
        count = partial(count, pair_scale=pair_scale)
        folds = count(folds.count)
        if target is None:
            target = totals / sums_by(layout.pair_state, totals, n)[layout.pair_state].clip(1e-300)
    chain = FittedChain(folds.together(range(folds.count)), target)
    shares = chain.visits[n:PAIRS_END] / np.maximum(chain.visits[layout.pair_state], 1e-300)
    plan = Reweighting(
        layout=layout,
        kind=method.kind if isinstance(method, ImportanceSampling) else "robust",
        discount=discount,
        seed=seed,
        has_clusters=log.has_clusters,
        target=numerator,
        behaviour=None if log.has_probabilities else shares,
    )

    def reweighted(plan: Reweighting) -> tuple[Reweighted, float]:
        recipes = [Recipe(partial(Reweighted, plan), is_detailed=True)]
        scored = Run(recipes).advance(log, recipes, log.episodes, executor).rules[0]
        return scored, float(effective_size(scored)[-1])

    notes = log.notes
    if isinstance(method, BatchTD) or may_use_model:
        effective = reweighted(plan)[1]
        if given is None and effective < max(_FEWEST_EFFECTIVE, _LEAST_WORTH * log.copies):
            method = BatchTD()
            notes += (
                f"Reweighted, these long episodes are worth only {effective:.1f} of this policy's, "
                "so the fitted model answers instead. That assumes that the state is Markov.",
            )
    if isinstance(method, BatchTD):
        cells = chain.cells(Scope.STATES, MOST_UNSUPPORTED)
        unsupported = float(chain.equations.unknown[-1])
        notes += ("The values are those of the model fitted to the log.",)
    else:
        folds = folds if folds.count == fold_count else count(fold_count)
        models = _models(folds, chain, layout, target)
        at_cuts = _at_cuts(chain, log) if log.may_cut else None
        scored, effective = reweighted(plan := plan._replace(models=models, at_cuts=at_cuts))
        untried = chain.equations.unknown[np.r_[:n, -1]]
        cells, unsupported = from_scores(scored, plan, untried, chain.span, confidence)
        notes += _reweighting_notes(log, effective)
    if unsupported > 0:
        result = (
            "so no value is given"
            if unsupported > MOST_UNSUPPORTED
            else "and the interval allows for any return there"
        )
        notes += (
            f"With a chance of {unsupported:.2%} the policy takes a step that the log does not "
            f"support, {result}.",
        )
    return create_estimate(
        log,
        cells,
        partial(chain.cells, Scope.PAIRS, MOST_UNSUPPORTED),
        method=str(method),
        discount=discount,
        confidence=confidence,
        notes=notes,
        effective_sample_size=effective,
        unsupported=unsupported,
    )


def _reweighting_notes(log: LogSource, effective: float) -> tuple[str, ...]:
    origin = (
        "come from the log's column"
        if log.has_probabilities
        else "are estimated from how often each action was taken"
    )
    thin = (
        f"The log is worth only {effective:.1f} episodes of this policy; "
        "if its states are Markov, BatchTD() (--method batch-td) gets more from it."
    )
    return f"The logged policy's probabilities {origin}.", *[thin] * (effective < _FEWEST_EFFECTIVE)
