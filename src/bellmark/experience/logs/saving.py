"""The whole transition table as a data frame, which `Episodes.from_table` reads back.

Format 3 adds the columns of `MARKER_COLUMNS`, each only where a log needs it, and after them the
source's other columns. Formats 1 and 2 are therefore subsets of it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from bellmark.core.arrays import Ints, owners
from bellmark.experience.logs.columns import MARKER_COLUMNS, SAVED_COLUMNS, listed
from bellmark.experience.logs.source import LogSource
from bellmark.experience.logs.table import TransitionTable
from bellmark.experience.steps import ENDED, Steps
from bellmark.model.labels.kinds import columns_at
from bellmark.tables.encoding import cleaned, encode_groups
from bellmark.tables.table import Table, matching_columns, tuple_name

_RESERVED = (*SAVED_COLUMNS, "action", "probability", "weight", *MARKER_COLUMNS)


def build_step_frame(log: LogSource, steps: Steps, is_empty: bool = False) -> pl.DataFrame:
    """The columns of the transitions themselves."""
    metadata = log.metadata
    terminated = steps.following == ENDED
    unknown = np.full(len(terminated), -1, np.int32)
    names = [f"reward_{name}" for name in metadata.reward_names] or ["reward"]
    rewards = steps.named_rewards.T if metadata.reward_names else [steps.reward]
    origin = (log.places, steps.arrival) if is_empty else (log.states, steps.state)
    columns = [
        pl.Series("episode", owners(steps.bounds()), pl.Int64),
        pl.Series("step", steps.ages()),
        *columns_at(*origin, "state"),
        *(
            columns_at(log.actions, unknown if is_empty else steps.action, "action")
            if log.has_actions
            else ()
        ),
        *(
            pl.Series(name, reward).fill_nan(None)
            for name, reward in zip(names, rewards, strict=True)
            if metadata.has_rewards
        ),
        *columns_at(log.places, unknown if is_empty else log.find_arrivals(steps), "next_state"),
        pl.Series("terminated", terminated),
        pl.Series("truncated", steps.last & ~terminated),
    ]
    optional = {"probability": steps.probability, "weight": steps.weight}
    columns += [pl.Series(name, values) for name, values in optional.items() if len(values)]
    if metadata.clusters is not None:
        columns += columns_at(metadata.clusters, steps.unit, "cluster")
    return pl.DataFrame(columns)


def _select_other_columns(log: TransitionTable, steps: Steps) -> list[pl.Series]:
    """A column whose name would have a meaning on reading is saved as source_<name>."""
    if (source := log.metadata.columns) is None:
        return []
    table = source.select_rows(steps)
    own = [name for name in source.episode if matching_columns([name], "episode")]
    columns = []
    for column in table.frame.drop(*own, *table.find("step"), "(row)", strict=False):
        name = column.name
        is_reserved = tuple_name(name) or any(
            matching_columns([name], other) for other in _RESERVED
        )
        if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Duration, pl.Binary):
            column = pl.Series(
                [None if cell is None else str(cell) for cell in column.to_list()], dtype=pl.String
            )
        elif table.is_text:
            column = cleaned(column.to_frame(), replace(table, lookalikes="keep")).to_series()
        columns.append(
            column.alias(f"source_{name}" if is_reserved or name in source.ignored else name)
        )
    return columns


def build_frame(log: TransitionTable, steps: Steps | None = None) -> pl.DataFrame:
    """All rows, or only those of `steps`. Episodes with no step come last."""
    metadata = log.metadata
    parts = [log.written if steps is None else steps]
    parts += [log.empty] if steps is None and log.empty is not None else []
    frames = [build_step_frame(log, part, part is log.empty) for part in parts]
    frame = pl.concat(
        [frames[0], *(f.with_columns(pl.col("episode") + log.episodes) for f in frames[1:])],
        how="diagonal_relaxed",
    )
    markers = {}
    if metadata.is_loose:
        markers["loose"] = pl.lit(True)
    if metadata.horizon is not None:
        markers["simulated_horizon"] = pl.lit(metadata.horizon, pl.Int64)
    if log.empty is not None:
        markers["has_step"] = pl.int_range(pl.len()) < frames[0].height
    if log.imputation.reward_count:
        markers["has_reward"] = pl.all_horizontal(pl.col("^reward(_.*)?$").is_not_null())
    others = pl.concat(
        [pl.DataFrame(_select_other_columns(log, part.with_rows())) for part in parts]
    )
    return frame.with_columns(**markers).hstack(others.get_columns())


def select_columns(log: TransitionTable, names: str | Sequence[str], steps: Steps) -> Table:
    """A table with a row for each of `steps`. `names` are the source's or the saved ones."""
    source = log.metadata.columns
    table = None if source is None else source.select_rows(steps)
    if table is not None and all(map(table.find, listed(names))):
        return table
    own = build_step_frame(log, steps, steps is log.empty)
    if source is None or table is None:
        return Table(own, "the log")
    columns = {column.name: column for column in own}
    columns |= {
        name: own[saved].alias(name) for name, saved in source.aliases.items() if saved in own
    }
    columns |= {column.name: column for column in table.frame}
    requested = [
        name for name in columns if any(matching_columns([name], x) for x in listed(names))
    ]
    exact = [name for name in listed(names) if name in columns]
    shadowed = [
        name
        for name in requested
        if name not in exact and any(matching_columns([name], x) for x in exact)
    ]
    return replace(
        table,
        frame=pl.DataFrame([column for name, column in columns.items() if name not in shadowed]),
    )


def encode_columns(
    log: TransitionTable, names: str | Sequence[str], steps: Steps
) -> tuple[Ints, pl.DataFrame]:
    """A code for each of `steps`, and the distinct values of some columns, a null one last."""
    return encode_groups(select_columns(log, names, steps), names, allows_null=True)
