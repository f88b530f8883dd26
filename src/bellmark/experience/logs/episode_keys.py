"""Recognises the episodes that two logs share, where the logs were read apart."""

from typing import NamedTuple

import numpy as np
import polars as pl

from bellmark.core.arrays import Floats, Ints
from bellmark.experience.logs.table import TransitionTable
from bellmark.experience.steps import Steps
from bellmark.model.labels.base import Labels
from bellmark.tables.encoding import label_columns


class _EpisodeSummaries(NamedTuple):
    """By episode, what was recorded, before any query or imputation."""

    key: Ints
    first_state: Ints
    last_state: Ints
    length: Ints
    weight: Floats
    total_reward: Floats


def _hash_rows(frame: pl.DataFrame) -> Ints:
    """The same for labels that are written alike, whatever their types."""
    hashes = frame.select(
        pl.concat_str(pl.all().cast(pl.String), separator="\0").hash()
    ).to_series()
    return (hashes.to_numpy() >> np.uint64(2)).astype(np.int64)


def _hash_labels(labels: Labels, indices: Ints) -> Ints:
    return _hash_rows(labels.frame())[indices]


def _get_first_steps(steps: Steps) -> Steps:
    return steps.with_rows().part(steps.bounds()[:-1])


def _select_keys(log: TransitionTable, first_steps: Steps) -> pl.DataFrame:
    """The episode column, or else the row indices."""
    columns = log.metadata.columns
    if columns is None or not columns.episode:
        return pl.DataFrame({"row": first_steps.row})
    return label_columns(columns.select_rows(first_steps), columns.episode)


def _summarize_episodes(log: TransitionTable) -> tuple[_EpisodeSummaries, bool]:
    """The summaries, and whether the keys rise in file order, as a mere numbering does."""
    steps = log.written
    bounds, first_steps = steps.bounds(), _get_first_steps(steps)
    keys = _select_keys(log, first_steps)
    arrival, last_state = log.find_arrivals(steps)[steps.last], steps.state[steps.last]
    state_hashes = _hash_rows(log.states.frame())
    summaries = _EpisodeSummaries(
        _hash_rows(keys),
        state_hashes[first_steps.state],
        np.where(arrival >= 0, _hash_labels(log.places, arrival), state_hashes[last_state]),
        np.diff(bounds),
        first_steps.weights(),
        np.add.reduceat(np.nan_to_num(steps.reward), bounds[:-1]),
    )
    digits = keys[:, -1].cast(pl.String).str.extract(r"(\d+)\D*$").cast(pl.Float64)
    return summaries, digits.is_sorted() and not digits.has_nulls()


def _list_reward_columns(log: TransitionTable) -> list[str]:
    aliases = {} if log.metadata.columns is None else log.metadata.columns.aliases
    return [name for name, role in aliases.items() if role.startswith("reward")]


def _have_shared_episodes(a: TransitionTable, b: TransitionTable) -> bool:
    """Equal keys are no proof, since two independent logs may number their episodes alike.

    If both are also sorted by outcome or grouped with weights, pairing them would cancel errors
    that they do not share. So where the keys may be a numbering, the outcomes must agree as well.
    """
    (own, is_own_numbered), (other, is_other_numbered) = map(_summarize_episodes, (a, b))
    _, *indices = np.intersect1d(own.key, other.key, return_indices=True)
    own, other = (
        _EpisodeSummaries(*(field[index] for field in summaries))
        for summaries, index in zip((own, other), indices, strict=True)
    )
    fields = ["first_state", "weight"]
    if is_own_numbered and is_other_numbered:
        fields.append("last_state")
        if (names := _list_reward_columns(a)) and names == _list_reward_columns(b):
            is_same_reading = own.length == other.length
            if not np.allclose(
                own.total_reward[is_same_reading], other.total_reward[is_same_reading], 1e-9, 0
            ):
                return False
    # One reading of a table may count its last rows as steps, and the other not.
    length_gaps = set(np.unique(own.length - other.length).tolist())
    return (
        len(own.key) > 0
        and (length_gaps <= {0, 1} or length_gaps <= {0, -1})
        and all(np.array_equal(getattr(own, name), getattr(other, name)) for name in fields)
    )


def match_episodes(a: TransitionTable, b: TransitionTable) -> list[Ints] | None:
    """For each log, a hash of each episode's cluster or key. None if the logs share neither."""
    logs = a, b
    keys = [
        _hash_labels(log.metadata.clusters, _get_first_steps(log.steps).unit)
        for log in logs
        if log.metadata.clusters is not None
    ]
    if len(keys) == 2:
        return keys if np.isin(keys[0], keys[1]).any() else None
    if not _have_shared_episodes(a.recorded or a, b.recorded or b):
        return None
    return [_hash_rows(_select_keys(log, _get_first_steps(log.steps))) for log in logs]
