"""Removal effects: the fraction of a log's value that would be lost without each state."""

from functools import partial

import numpy as np

from bellmark.core import checks, limits
from bellmark.core.arrays import Floats, Ints, sums_by
from bellmark.core.compile import summing_kernel
from bellmark.core.errors import InputError
from bellmark.core.intervals import GroupSums, Uncertainty, adjust_for_clusters, compute_intervals
from bellmark.core.text import counted
from bellmark.experience.episodes import Episodes
from bellmark.experience.grouping import create_cluster_grouping
from bellmark.experience.logs.source import LogSource
from bellmark.experience.logs.transforms import apply_goal
from bellmark.learning.prediction.batch_td import Counts
from bellmark.learning.prediction.driver import counts_of
from bellmark.learning.questions.difference import Difference
from bellmark.linalg.dense_gth import invert_dense
from bellmark.model.graph import leading_to
from bellmark.model.sets import mask_among
from bellmark.model.types import RewardChoice, States

_FLOW_BATCH = 1000


@summing_kernel
def _add_squares(
    origin: Ints,
    target: Ints,
    sums: Floats,
    without: Floats,
    pull: Floats,
    v: Floats,
    shared: Floats,
    kept: Floats,
    variance: Floats,
) -> None:
    """The delta method: each flow's effect on each removed state's ratio, squared and summed."""
    for flow in range(len(origin)):
        x, y = origin[flow], target[flow]
        times, reward, scatter = sums[0, flow], sums[1, flow], sums[2, flow]
        surprise = reward + v[y] - v[x]
        for state in range(len(variance)):
            mine, theirs = pull[x, state], shared[x] * kept[state]
            effect = mine * (reward + without[y, state] - without[x, state]) - theirs * surprise
            variance[state] += times * effect**2 + scatter * (mine - theirs) ** 2


@np.errstate(all="ignore")
def _compute_intervals(
    log: LogSource, counts: Counts, inverse: Floats, v: Floats, effects: Floats
) -> Floats:
    flows = counts.flows()
    per_visit = 1 / counts.averages.visits.clip(1)
    hitting = inverse / inverse.diagonal()  # [from, state]
    without = np.vstack([v[:, None] - hitting * v, np.zeros(len(v))])
    pull = np.ascontiguousarray(
        (inverse[-1][:, None] - inverse.T * hitting[-1]) * per_visit[:, None]
    )
    next_value, shared, kept = np.append(v, 0.0), inverse[-1] * per_visit, 1 - effects
    variance = np.zeros(len(v))
    sums = np.array([flows.times, flows.reward, flows.scatter])
    _add_squares(
        flows.origin, flows.target, sums, without, pull, next_value, shared, kept, variance
    )
    # An effect is a fraction of all rewards, in which a typical large reward has this weight.
    squares = flows.times @ flows.reward**2 + flows.scatter.sum()
    leverage = squares / (flows.times @ np.abs(flows.reward)) ** 2
    possible = (0.0, 1.0) if v.min() >= 0 or v.max() <= 0 else (-np.inf, np.inf)
    u = Uncertainty(
        effects,
        variance * log.inflation / v[-1] ** 2,
        leverage,
        1 / leverage,
        effects.clip(max=0),
        effects.clip(min=1),
        *possible,
    )
    confidence = counts.setting.confidence
    if log.has_clusters:
        grouping = create_cluster_grouping(log, 0, len(flows.origin))
        flow_counts, rewards = counts.sum_flows_by_group(flows, grouping)
        residual = np.zeros((grouping.count, len(v)))
        for begin in range(0, len(flows.origin), _FLOW_BATCH):
            part = slice(begin, begin + _FLOW_BATCH)
            x, y, reward = flows.origin[part], flows.target[part], flows.reward[part, None]
            theirs = shared[x, None] * kept
            effect = pull[x] * (reward + without[y] - without[x]) - theirs * (
                reward + (next_value[y] - v[x])[:, None]
            )
            residual += flow_counts[part].T @ effect + rewards[part].T @ (pull[x] - theirs)
        share = flow_counts[flows.origin == counts.size - 1].sum(axis=0)[:, None] / log.copies
        u, _ = adjust_for_clusters(u, GroupSums(residual / v[-1], share), confidence)
    return np.delete(compute_intervals(u, confidence), -2, axis=0)


def removal_effects(
    log: Episodes,
    *,
    reward: RewardChoice | None = None,
    reach: States | None = None,
    confidence: float = 0.95,
) -> Difference:
    """For each state, the share of a log's value that would be lost if episodes stopped there.

    It is worked out exactly, on the chain that is fitted to the log.

    Parameters
    ----------
    log
        Episodes, such as journeys through channels.
    reward
        Which of several named rewards to use, or `{name: weight}` for a weighted sum.
    reach
        Ask for the chance of arriving in these states, and ignore the rewards. Give states or a
        test of the state.
    confidence
        The level of the intervals.

    Returns
    -------
    Difference
        The shares and their intervals.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.
    LimitError
        If the input is past a stated limit.

    Examples
    --------
    >>> rows = {"path": ["mail > ad", "ad"], "bought": [3, 1], "left": [1, 3]}
    >>> log = bm.Episodes.from_paths(rows, endings={"bought": 1, "left": 0})
    >>> bm.removal_effects(log)["mail"]
    0.5
    """
    if not isinstance(log, Episodes):
        raise InputError("removal_effects needs Episodes")
    if reach is not None and reward is not None:
        raise InputError("reach= asks for a chance, so rewards do not apply")
    source: LogSource
    if reach is None:
        source = log.choosing(reward).opened()
    else:
        table = log.load_table()
        source = apply_goal(table, mask_among(table.places, "reach", reach), 1.0)
    limits.require_within(len(source.states), limits.CHANNELS, "states to remove in turn")
    counts = counts_of(source, 1.0, checks.confidence(confidence))
    onward, ending, mean_reward, _ = counts.averages
    origin, target = onward.nonzero()
    is_lost = ~leading_to(ending > 0, origin, target)
    if lost := np.count_nonzero(is_lost[np.unique(target)]):
        raise InputError(f"from {counted(int(lost), 'state')} no episode was seen to end")
    matrix, mean_reward = onward.toarray(), mean_reward.copy()
    if (empty := source.empty_starts) is not None:
        is_live = empty.state >= 0
        matrix[-1] *= 1 - empty.fraction.sum()
        matrix[-1] += sums_by(empty.state[is_live], empty.fraction[is_live], counts.size)
        mean_reward[-1] = empty.fraction[~is_live] @ empty.value[~is_live]
    inverse = invert_dense(np.eye(counts.size) - matrix)
    v = inverse @ mean_reward
    if not v[-1]:
        raise InputError("the episodes earn nothing; read a reward=, or name an ending with reach=")
    # All that follows the first visit to a state is lost without it.
    effects = inverse[-1] / inverse.diagonal() * v / v[-1]
    effects[-1] = np.nan
    if source.goal is not None:  # the goal is what counts, and no stop on the way to it
        effects[:-2][source.goal] = np.nan
    bounds = partial(_compute_intervals, source, counts, inverse, v, effects)
    notes = (*source.notes, "The effects are those of the chain fitted to the log.")
    return Difference(
        source.states, np.delete(effects, -2), bounds, "removal effect", confidence, notes
    )
