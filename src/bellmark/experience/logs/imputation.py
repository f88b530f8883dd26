"""Fills in what a log leaves out of a step: the state after a truncation, or a reward.

A truncated last step with no next state is known not to have terminated. Leaving it out would keep
the last steps that terminated and lose those that did not, and so bias every value. It instead
takes the next state of a donor (hot-deck imputation): a step with the same state, action and reward
that went on. Without a donor, what follows stays unseen, and the estimators allow for that.

An unknown reward becomes the mean of like steps. That understates the variance of their mean by
the square of the fraction that is known, so variances are inflated by the largest such factor.
"""

from typing import NamedTuple

import numpy as np
lazy import polars as pl

from bellmark.core.arrays import Floats, Ints, owners, spans
from bellmark.core.errors import InputError
from bellmark.core.text import counted
from bellmark.experience.steps import ENDED, UNSEEN, Steps
lazy from bellmark.tables.encoding import distinct

_GOLDEN_RATIO = 0.6180339887498949  # stepping by it covers the donors evenly from any offset
_RARE = 0.1  # of a pair's steps; a reward no commoner than this is an amount, not a kind of event


class ImputationCounts(NamedTuple):
    """What was imputed. The counts of batches add up."""

    next_state_count: int = 0
    unseen_count: int = 0  # of the truncated steps that have no donor
    reward_count: int = 0
    overcount: float = 0.0  # the variance that reusing donors adds, as a number of steps
    onward_count: float = 0.0  # of the steps that did not terminate
    reward_variance_excess: float = 0.0  # the fraction by which imputed rewards raise variances

    @property
    def inflation(self) -> float:
        return 1 + self.overcount / max(self.onward_count, 1)

    def list_notes(self) -> tuple[str, ...]:
        remedies = (
            "each takes one from a step with the same state, action and reward that went on",
            "no step like the last one went on, so what follows is unknown",
        )
        notes = [
            f"For {counted(count, 'cut episode')} the log has no last next state; {remedy}."
            for remedy, count in zip(
                remedies, (self.next_state_count, self.unseen_count), strict=True
            )
            if count
        ]
        if self.reward_count:
            notes.append(
                f"Left out: the reward of {counted(self.reward_count, 'step')}, which is unknown; "
                "the mean of like steps stands in."
            )
        return tuple(notes)


def _donors(steps: Steps, width: int, cuts: Ints) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The distinct donors in order; and for each cut that has some, the first and their weight."""
    every = pl.DataFrame(
        {
            "pair": steps.pair_keys(width),
            "reward": np.nan_to_num(steps.reward) + 0.0,
            "following": steps.following,
            "times": steps.weights(),
        }
    )
    wanted = every[cuts].select("pair", "reward", row=pl.Series(cuts))
    keys = ["pair", "reward", "following"]
    times = pl.col("times")
    reward = pl.col("reward")
    pool = (
        every.filter(pl.col("following") >= 0, times > 0)
        .join(wanted.select("pair"), "pair", "semi")
        .group_by(keys)
        .agg(times.sum())
        .sort(keys)
    )
    kinds = (
        pool.with_row_index("first")
        .group_by(keys[:2])
        .agg(pl.col("first").min(), times.sum(), varies=pl.len() > 1)
        .with_columns(
            nearest=reward,
            is_rare=(times == 1) | (times <= _RARE * times.sum().over("pair")),
            extent=(reward.max() - reward.min()).over("pair"),
        )
    )
    matched = wanted.sort("reward").join_asof(
        kinds.sort("reward"), on="reward", by="pair", strategy="nearest", check_sortedness=False
    )
    gap = (reward - pl.col("nearest")).abs()
    is_like = (gap == 0) | (pl.col("is_rare") & (gap <= pl.col("extent")))
    return pool, matched.filter(is_like).sort("first", "row")


def _dealt(ends: Floats, first: Ints, total: Floats, copies: Floats) -> list[Ints]:
    """Deal each cut's copies evenly over its donors, whose running weights are `ends`.

    Returns the cut, the donor and the number of copies of each share.
    """
    begin = np.searchsorted(first, first)
    offset = np.random.default_rng(0).random(len(first))[begin]
    offset = (offset + _GOLDEN_RATIO * (np.arange(len(first)) - begin)) % 1
    base = np.append(0.0, ends)[first]
    gap = total / copies
    cut = np.arange(len(first))
    dealt = np.zeros(len(first))
    shares = []
    last = np.searchsorted(ends, base + total * (1 - 1e-15))
    while len(cut):
        position = base[cut] + (dealt + offset[cut]) * gap[cut]
        donor = np.minimum(np.searchsorted(ends, position, "right"), last[cut])
        reached = np.ceil((ends[donor] - base[cut]) / gap[cut] - offset[cut])
        reached = reached.clip(dealt + 1, copies[cut])
        shares.append((cut, donor, reached - dealt))
        is_left = reached < copies[cut]
        cut = cut[is_left]
        dealt = reached[is_left]
    return [np.concatenate(column) for column in zip(*shares, strict=True)]


def _overcount(matched: pl.DataFrame, weight: Floats) -> float:
    """What reusing donors adds to the variance, in steps' worth."""
    kinds = (
        matched.with_columns(cuts=weight)
        .filter("varies")
        .group_by("first", maintain_order=True)
        .agg(pl.col("cuts").sum(), pl.col("times").first())
    )
    return float((kinds["cuts"] * (1 + kinds["cuts"] / kinds["times"])).sum())


def _impute_next_states(steps: Steps, actions: int) -> tuple[Steps, int, float]:
    """The steps with donors' next states put in, how many episodes took one, and the overcount.

    An episode with a weight splits, as its copies would.
    """
    pool, matched = _donors(steps, actions, np.flatnonzero(steps.following == UNSEEN))
    if matched.is_empty():
        return steps, 0, 0.0
    rows, first, total = (matched[name].to_numpy() for name in ("row", "first", "times"))
    weight = steps.weights()[rows]
    overcount = _overcount(matched, weight)
    copies = np.ceil(weight).clip(1)
    cut, donor, count = _dealt(pool["times"].to_numpy().cumsum(), first, total, copies)
    target = pool["following"].to_numpy()[donor]
    if len(cut) == len(rows):
        following = steps.following.copy()
        following[rows[cut]] = target
        return steps._replace(following=following), len(rows), overcount
    bounds = steps.bounds().astype(np.int32)
    split = np.searchsorted(bounds, rows, "right") - 1
    episodes = np.append(np.setdiff1d(np.arange(len(bounds) - 1), split), split[cut])
    whole = episodes[: -len(cut)]
    order = np.argsort(episodes, kind="stable")
    weights = np.append(steps.weight[bounds[whole]], count * (weight / copies)[cut])[order]
    finals = np.append(steps.following[bounds[whole + 1] - 1], target)[order]
    edges, picked = spans(bounds, episodes[order])
    steps = steps.with_rows().part(picked)
    steps.following[steps.last] = finals
    return steps._replace(weight=weights[owners(edges)]), len(rows), overcount


def _impute_outcomes(steps: Steps, actions: int, state_count: int) -> tuple[Steps, int, float]:
    """For truncated steps with no reward either. Any step with a known next state is a donor."""
    is_final = steps.following == ENDED
    arrival = steps.arrival if len(steps.arrival) else np.full(len(is_final), -1, np.int32)
    outcome = np.where(is_final & (arrival >= 0), state_count + arrival, steps.following)
    has_own_donors = (steps.following == UNSEEN) & ~np.isnan(steps.reward)
    coded = steps._replace(
        reward=np.zeros(len(outcome)),
        following=np.where(has_own_donors, np.int32(ENDED), outcome),
        row=np.arange(len(outcome)),
    )
    coded, count, overcount = _impute_next_states(coded, actions)
    steps = steps.with_rows()._replace(arrival=arrival).part(coded.row)
    is_imputed = (steps.following == UNSEEN) & (coded.following >= 0)
    terminates = is_imputed & (coded.following >= state_count)
    steps.following[is_imputed] = coded.following[is_imputed]
    steps.following[terminates] = ENDED
    steps.arrival[terminates] = coded.following[terminates] - state_count
    return steps._replace(weight=coded.weight), count, overcount


def _impute_rewards(steps: Steps) -> tuple[Steps, float]:
    """The steps with every reward, and the factor by which variances must grow.

    Like steps have the same pair and next state, or else the same pair, state or nothing.
    """
    inflation = 1.0
    arrival = steps.arrival if len(steps.arrival) else steps.following
    keys = {"state": steps.state, "action": steps.actions(), "following": steps.following}
    frame = pl.DataFrame(keys | {"final": np.where(steps.following == ENDED, arrival, -1)})
    weight = steps.weights()
    rewards = (steps.named_rewards.T if len(steps.named_rewards) else steps.reward[None]).copy()
    for key_count in (4, 2, 1, 0):
        if not np.isnan(rewards).any():
            break
        codes = distinct(frame[:, :key_count])[0] if key_count else np.zeros(len(weight), int)
        for reward in rewards:
            is_known = ~np.isnan(reward)
            known_weight, total_weight, total = (
                np.bincount(codes, x)[codes]
                for x in (weight * is_known, weight, weight * np.nan_to_num(reward))
            )
            with np.errstate(all="ignore"):
                mean = total / known_weight
            # Two more steps on each side keep a tiny group from setting the factor.
            ratio = (total_weight + 2) / (known_weight + 2)
            varies = (weight > 0) & (np.abs(reward - mean) > 1e-9 * np.abs(mean))
            inflation = max(inflation, ratio.max(where=varies, initial=1.0) ** 2)
            np.copyto(reward, mean, where=~is_known & (known_weight > 0))
            np.copyto(reward, 0.0, where=~is_known & (weight == 0))
    if np.isnan(rewards).any():
        raise InputError("no step of the log has a reward")
    named_rewards = rewards.T if len(steps.named_rewards) else steps.named_rewards
    return steps._replace(reward=rewards[0], named_rewards=named_rewards), float(inflation)


def impute_steps(
    steps: Steps, actions: int, state_count: int, may_lack_rewards: bool = False
) -> tuple[Steps, ImputationCounts]:
    """The steps that estimators learn from: the same object, if nothing is missing."""
    lacks_reward = (
        np.isnan(steps.named_rewards.sum(axis=1) if len(steps.named_rewards) else steps.reward)
        if may_lack_rewards
        else None
    )
    reward_count = 0 if lacks_reward is None else int(np.count_nonzero(lacks_reward))
    count, overcount, onward = 0, 0.0, 0.0
    if missing_count := int(np.count_nonzero(steps.following == UNSEEN)):
        onward = float(steps.weights()[steps.following != ENDED].sum())
        if reward_count:
            steps, count, overcount = _impute_outcomes(steps, actions, state_count)
        steps, other_count, other_overcount = _impute_next_states(steps, actions)
        count, overcount = count + other_count, overcount + other_overcount
    steps, inflation = _impute_rewards(steps) if reward_count else (steps, 1.0)
    return steps, ImputationCounts(
        count, missing_count - count, reward_count, overcount, onward, inflation - 1
    )
