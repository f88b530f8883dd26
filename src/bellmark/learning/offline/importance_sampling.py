"""Logged returns reweighted to another policy, with rho = its chance of the action / the log's.

doubly robust:  X_t = v(s_t) + rho_t (r_t + discount X_{t+1} - q(s_t, a_t))
per decision:   the same, with v = q = 0
ordinary:       X_t = W_t G_t, where W_t is the product of rho from t on
weighted:       the mean of G_t, with weights W_t

The first two weigh a step only as far as it matters, by F_t = rho_t (1 - discount + discount
F_{t+1}). Both W and F have a mean of 1 if the log supports the policy.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from bellmark.core.arrays import NO_FLOATS, Flags, Floats, Ints
from bellmark.core.compile import kernel
from bellmark.experience.grouping import Influence, Terms, create_mean_influence
from bellmark.experience.steps import Steps
from bellmark.learning.inference.cells import pair_cells
from bellmark.learning.inference.means import Means
from bellmark.learning.inference.return_kernels import MASS
from bellmark.learning.offline.cross_fitting import dealt
from bellmark.model.layout import Layout

_HEAVIEST = 1e100


@kernel
def _walk_back(
    reward: Floats,
    last: Flags,
    ratio: Floats,
    beyond: Floats,
    v: Floats,
    q: Floats,
    discount: float,
    out: Floats,
) -> None:
    """Rows of `out`: G, W, F, X, and how much of X is the value put in at a cut."""
    plain = product = fading = corrected = borrowed = 0.0
    for t in range(len(reward) - 1, -1, -1):
        if last[t]:
            plain = corrected = beyond[t]
            product = fading = borrowed = 1.0
        plain = reward[t] + discount * plain
        product = min(product * ratio[t], _HEAVIEST)
        fading = min(ratio[t] * (1 - discount + discount * fading), _HEAVIEST)
        corrected = v[t] + ratio[t] * (reward[t] + discount * corrected - q[t])
        borrowed *= discount
        out[0, t] = plain
        out[1, t] = product
        out[2, t] = fading
        out[3, t] = corrected
        out[4, t] = borrowed


class Reweighting(NamedTuple):
    layout: Layout
    kind: str  # one of ImportanceSampling's kinds, or "robust"
    discount: float
    seed: int  # of the folds
    has_clusters: bool
    target: Floats  # by pair
    behaviour: Floats | None  # by pair; None if the log has probabilities
    # [fold, cell]: values fitted without that fold, the end's last; None for the weights alone.
    models: Floats | None = None
    at_cuts: Floats | None = None  # [2, cell]: the doubt of the value put in, and its unknown share


def compute_scores(
    plan: Reweighting, steps: Steps, fold: Ints
) -> tuple[Floats, Floats, Floats, Floats]:
    """By step: its score, the score's mass (empty for 1), its weight, and its discount at a cut."""
    cell = pair_cells(steps, plan.layout)
    pair = cell - len(plan.layout.states)
    logged = steps.probability if plan.behaviour is None else plan.behaviour.take(pair)
    with np.errstate(invalid="ignore", divide="ignore"):  # a pair seen only with weight 0
        ratio = np.nan_to_num(plan.target.take(pair) / logged, posinf=0.0)
    stops = steps.get_stops()
    beyond, v, q = np.zeros((3, len(pair)))
    if plan.models is not None:
        beyond[stops] = plan.models[fold[stops], steps.following[stops]]
        if plan.kind == "robust":
            v, q = (
                plan.models.take(fold * plan.models.shape[1] + at) for at in (steps.state, cell)
            )
    out = np.empty((5, len(pair)))
    _walk_back(steps.reward, stops, ratio, beyond, v, q, plan.discount, out)
    plain, product, fading, corrected, borrowed = out
    if plan.kind == "weighted":
        return plain, product, product, borrowed
    if plan.kind == "ordinary":
        return product * plain, NO_FLOATS, product, borrowed
    return corrected, NO_FLOATS, fading, borrowed


def create_score_influence(plan: Reweighting, scores: Means) -> Influence:
    """Any one fold's model serves, since the folds' models differ only to second order."""
    mass = scores.table[:, MASS]

    def list_terms(steps: Steps) -> Iterator[Terms]:
        score, own_mass, _, _ = compute_scores(plan, steps, np.zeros(len(steps.last), np.int64))
        yield Terms(steps.state, score, own_mass, True)

    per_visit = np.divide(1.0, mass, out=np.zeros(len(mass)), where=mass > 0)
    return create_mean_influence(list_terms, scores.moments()[0], per_visit, True)


class Reweighted:
    """Means by state, with the start last."""

    def __init__(self, plan: Reweighting) -> None:
        n = len(plan.layout.states)
        self.plan: Reweighting | None = plan
        self.scores = Means(n)
        self.weights = Means(n)
        self.at_cuts = Means(n), Means(n)
        self.heaviest = np.zeros(n + 1)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"plan": None}

    def add(self, steps: Steps, first_episode: int) -> None:
        plan = self.plan
        assert plan is not None
        fold_count = 1 if plan.models is None else len(plan.models)
        steps, fold = dealt(steps, first_episode, fold_count, plan.seed, plan.has_clusters)
        score, mass, weight, borrowed = compute_scores(plan, steps, fold)
        heads = self.weights.add(steps, weight)
        if plan.models is None:
            return
        self.scores.add(steps, score, mass)
        np.maximum.at(self.heaviest, steps.state, weight)
        self.heaviest[-1] = max(self.heaviest[-1], weight[heads].max())
        if plan.at_cuts is not None:
            stops = np.flatnonzero(steps.get_stops())
            cut_at = np.repeat(steps.following[stops], np.diff(stops, prepend=-1))
            for means, amounts in zip(self.at_cuts, plan.at_cuts, strict=True):
                if amounts.any():
                    means.add(steps, borrowed * amounts[cut_at], weight)

    def merge(self, other: Self) -> None:
        self.scores.merge(other.scores)
        self.weights.merge(other.weights)
        for mine, theirs in zip(self.at_cuts, other.at_cuts, strict=True):
            mine.merge(theirs)
        np.maximum(self.heaviest, other.heaviest, out=self.heaviest)
