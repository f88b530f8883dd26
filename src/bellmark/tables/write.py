"""Writes tables, and keeps text from turning into spreadsheet formulas."""

import gzip
import os
from pathlib import Path
from typing import Any

import polars as pl

from bellmark.core.errors import InputError
from bellmark.core.files import replacing
from bellmark.core.text import printable

_FORMULA = r"^'*(?:[=@\t\r]|[+-].)"


def guarded(text: pl.Series) -> pl.Series:
    """An apostrophe before anything that a spreadsheet would run."""
    is_number = text.str.contains(r"^[+-]?[\d.]+(?:[eE][+-]?\d+)?$")
    return (
        ("'" + text)
        .alias(text.name)
        .zip_with((text.str.contains(_FORMULA) & ~is_number).fill_null(False), text)
    )


def unguarded(text: pl.Series) -> pl.Series:
    quoted = text.str.starts_with("'")
    if not quoted.any():
        return text
    return text.str.slice(1).zip_with((quoted & text.str.contains(_FORMULA)).fill_null(False), text)


def write_delimited(frame: pl.DataFrame, file: Any, separator: str = ",") -> None:
    names = guarded(pl.Series(frame.columns))
    columns = [guarded(column) if column.dtype == pl.String else column for column in frame]
    safe = pl.DataFrame([column.alias(name) for column, name in zip(columns, names, strict=True)])
    safe.write_csv(file, separator=separator)


def table_format(path: str | os.PathLike[str]) -> str:
    name = Path(path).name.lower()
    for ending in (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet"):
        if name.endswith(ending):
            return ending
    raise InputError(
        printable(f"cannot write {path}: end its name in .csv, .tsv, .csv.gz or .parquet")
    )


def write_table(frame: pl.DataFrame, path: str | os.PathLike[str]) -> None:
    ending = table_format(path)
    separator = "\t" if ".tsv" in ending else ","
    with replacing(path, pl.exceptions.PolarsError) as file:
        if ending == ".parquet":
            frame.write_parquet(file)
        elif ending.endswith(".gz"):
            with gzip.GzipFile("", "wb", 6, file) as packed:
                write_delimited(frame, packed, separator)
        else:
            write_delimited(frame, file, separator)
