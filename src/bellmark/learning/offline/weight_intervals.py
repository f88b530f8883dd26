"""Intervals for reweighted returns, which allow for the weights that the log has not yet shown.

Importance weights have a mean of 1, and much of it may lie in episodes too rare to have come up.
As in empirical likelihood for off-policy evaluation (Karampatziakis, Langford and Mineiro, 2020),
the weight that may be missing is allowed to carry any return in the range.
"""

import numpy as np
from scipy.special import ndtri

from bellmark.core.arrays import Floats
from bellmark.learning.inference.cells import Cells
from bellmark.learning.inference.ranges import Span
from bellmark.learning.inference.return_kernels import MASS, MM
from bellmark.learning.offline.importance_sampling import (
    Reweighted,
    Reweighting,
    create_score_influence,
)

MOST_UNSUPPORTED = 0.05
_SURELY = 3.0  # standard errors by which the weights must fall short for that to be no accident
_TAIL = 4.0  # unless they do, what is missing weighs at most this many of the heaviest episode


@np.errstate(all="ignore")
def effective_size(scored: Reweighted) -> Floats:
    """How many episodes of equal weight each mean is worth."""
    mean, variance, count = scored.weights.moments()
    spread = np.nan_to_num(variance / scored.weights.small_sample())
    return np.asarray(np.nan_to_num(mean**2 / (spread + mean**2 / count)))


@np.errstate(all="ignore")
def from_scores(
    scored: Reweighted, plan: Reweighting, untried: Floats, span: Span, confidence: float
) -> tuple[Cells, float]:
    """The cells, and the start's unsupported share.

    `untried` is the chance, by the fitted model, of reaching an action or state with no data.
    """
    value, variance, _ = scored.scores.moments()
    value = value.clip(span.floor, span.ceiling) if plan.kind == "robust" else value
    stderr = np.sqrt(variance)
    effective = effective_size(scored)
    mean_weight, weight_variance, _ = scored.weights.moments()
    visits = scored.weights.table[:, MASS]
    weight_error = np.sqrt(weight_variance)
    doubt, unknown = (np.nan_to_num(means.moments()[0]) for means in scored.at_cuts)
    shortfall = (1 - mean_weight).round(12)
    is_short = shortfall > _SURELY * weight_error
    if plan.behaviour is None:  # an action that the log could have taken biases nothing
        unsupported = np.minimum(untried, unknown + np.where(is_short, shortfall, 0.0))
    else:
        unsupported = untried
    # Of the weight, `missing` is known to be absent and `hidden` may be.
    missing = np.where(is_short, shortfall, 0.0)
    allowance = ndtri((1 + confidence) / 2) * np.nan_to_num(weight_error, nan=1.0)
    heaviest = scored.heaviest * scored.weights.table[:, MM] / visits**2
    hidden = np.minimum(shortfall - missing + allowance, _TAIL * heaviest).clip(0, 1)
    if plan.kind == "robust":  # its model speaks for all that has data
        missing, hidden = np.minimum(missing, untried), np.minimum(hidden, untried)
    missing = np.maximum(missing, unsupported)
    u = span.describe_errors(value, variance, 1 / effective, effective)
    if span.high - span.low < np.inf:
        # What stands in for a missing return: the others, a model's guess, or nothing.
        stand_in = {"weighted": value[:, None], "robust": [[span.high, span.low]]}.get(plan.kind, 0)
        reach = ((np.array([span.low, span.high]) - stand_in) * [-1, 1]).clip(0)
        slack, bias = hidden[:, None] * reach, missing[:, None] * reach
        u = u._replace(
            slack_low=slack[:, 0],
            slack_high=slack[:, 1],
            bias_low=bias[:, 0],
            bias_high=bias[:, 1],
            borrowed=doubt,
        )
    is_blind = (effective == 0) & (visits > 0)
    u = u._replace(value=np.where(is_blind, 0.0, value), low=np.where(is_blind, -np.inf, span.low))
    is_withheld = (unsupported > MOST_UNSUPPORTED) | (effective == 0)
    value, stderr = (np.where(is_withheld, np.nan, column) for column in (value, stderr))
    influence = create_score_influence(plan, scored.scores)
    return Cells(value, stderr, visits, u, confidence, influence), float(unsupported[-1])
