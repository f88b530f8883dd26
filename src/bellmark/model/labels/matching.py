"""Matches many labels at once, where their columns are plain enough for a join."""

import numpy as np
import polars as pl

from bellmark.core.arrays import Ints


def _is_plain(column: pl.Series) -> bool:
    """Truth values, 1.0, padding and accents have several spellings; a quote marks mixed types."""
    if column.dtype == pl.String:
        is_odd = column.str.contains(r"^(?i:true|false)$|^-?\d+\.0$|^['\s]|\s$")
        return not (is_odd | (column != column.str.normalize("NFC"))).any()
    return column.dtype.is_integer()


def joined_positions(mine: pl.DataFrame, theirs: pl.DataFrame) -> Ints | None:
    """Where each of their rows stands among mine, or -1; None if a join cannot tell."""
    if mine.width != theirs.width or not all(map(_is_plain, [*mine, *theirs])):
        return None
    kinds = [a if a == b else pl.String for a, b in zip(mine.dtypes, theirs.dtypes, strict=True)]
    keys = [pl.nth(place).cast(kind).alias(str(place)) for place, kind in enumerate(kinds)]
    mine = mine.select(keys)
    theirs = theirs.select(keys)
    found = theirs.join(mine.with_row_index(), theirs.columns, "left", maintain_order="left")
    if found.height != theirs.height:  # two of mine are spelled alike
        return None
    return np.asarray(found["index"].cast(pl.Int32).fill_null(-1).to_numpy())
