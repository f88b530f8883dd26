"""Numbers and yes-or-no cells as people type them: 0,5 and 1/3 and 25% and TRUE."""

import numpy as np
import polars as pl

from bellmark.core.arrays import Flags, Floats
from bellmark.tables.spelling import is_spreadsheet_error
from bellmark.tables.table import Table, as_array

_YES = ["true", "t", "yes", "y", "1", "1.0", "1,0"]
_NO = ["false", "f", "no", "n", "0", "0.0", "0,0", ""]
ENDING_NAMES = (
    *("done", "dones", "is_done", "terminal", "terminals", "is_terminal", "is_terminated"),
    *("ended", "is_ended", "finished", "is_finished", "absorbed", "is_last", "is_final"),
)
CUT_NAMES = ("censored", "is_censored", "censor", "timeout", "timeouts", "is_truncated", "cut")
_CURRENCY = "[$€£¥]"
_SPACES = "\\s'\u2019"  # between thousands


def _groups(mark: str) -> str:
    return rf"[+-]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+"


def _tidy(column: pl.Series) -> pl.Series:
    text = column.cast(pl.String).str.strip_chars().str.replace_all("\u2212", "-")
    text = text.str.replace(rf"^([(+-]?){_CURRENCY}\s*|\s*{_CURRENCY}$", "${1}")
    text = text.str.replace(r"^\((.*)\)$", "-${1}")
    spaced = text.str.contains(rf"^{_groups(_SPACES)}(?:[.,]\d+)?$").fill_null(False)
    return text.str.replace_all(f"[{_SPACES}]", "").zip_with(spaced, text)


def _could_be_either(text: pl.Series, mark: str) -> pl.Series:
    return text.str.contains(rf"^[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}\s*%?$")


def _proves_decimal(text: pl.Series, mark: str) -> bool:
    """Whether some cell is a number in which the mark cannot be a thousands separator."""
    other = ",.".replace(mark, "")
    shape = rf"^(?:[+-]?\d*|{_groups(other)})[{mark}]\d+(?:[eE][+-]?\d+)?\s*%?$"
    return bool((text.str.contains(shape) & ~_could_be_either(text, mark)).any())


def _decimal_mark(table: Table, column: pl.Series, text: pl.Series) -> str:
    doubtful = _could_be_either(text, ",")
    if table.separator == ";":
        doubtful |= _could_be_either(text, ".")
    for mark in ".,":
        if _proves_decimal(text, mark):
            return mark
    if table.separator == ";" and not _could_be_either(text, ".").any():
        return "," if text.str.contains(r"^[^,]*,[^,]*$").any() else "."
    table.refuse(
        doubtful,
        column,
        "{} could have a decimal mark or a thousands separator, and no other cell of the column "
        "shows which; write it without the separator, or add a 0 to its decimals",
    )
    return "."


def _parse(table: Table, column: pl.Series) -> pl.Series:
    if table.separator != ";":
        plain = column.cast(pl.String).cast(pl.Float64, strict=False)
        if plain.null_count() == column.null_count():
            return plain
    text = _tidy(column)
    mark = _decimal_mark(table, column, text)
    other = ",.".replace(mark, "")
    grouped = text.str.contains(rf"^{_groups(other)}(?:[{mark}]\d+)?\s*%?$").fill_null(False)
    text = text.str.replace_all(other, "", literal=True).zip_with(grouped, text)
    if mark == ",":
        text = text.str.replace(",", ".", literal=True)
    parts = text.str.replace(r"\s*%$", "e-2").str.splitn("/", 2).struct.unnest()
    above = parts[:, 0]
    below = parts[:, 1].fill_null("1")
    numerator, denominator = (
        x.str.strip_chars().cast(pl.Float64, strict=False) for x in (above, below)
    )
    return (numerator / denominator).set(text.is_null() | (text == ""), None)


def parsed(table: Table, name: str) -> pl.Series:
    """The column's numbers, and null where a cell is blank."""
    column = table.column(name)
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        values = column.cast(pl.Float64)
    elif column.dtype in (pl.String, pl.Categorical, pl.Enum):
        values = _parse(table, column)
    else:
        table.fail(0, column.name, f"a {column.dtype} is not a number")
    if values.null_count() > column.null_count():
        is_written = column.cast(pl.String).str.strip_chars().fill_null("") != ""
        table.refuse(values.is_null() & is_written, column, "{} is not a number")
    return values.alias(column.name)


def numbers(table: Table, name: str, finite: bool = True) -> Floats:
    column = table.column(name)
    values = parsed(table, name)
    if values.has_nulls():
        table.refuse(values.is_null(), column, "the number is missing")
    array = as_array(values, np.float64)
    if table.is_borrowed and column.dtype == pl.Float64 and not array.flags.owndata:
        array = array.copy()
    if finite and not column.dtype.is_integer() and not np.isfinite(array).all():
        table.refuse(~values.is_finite(), column, "{} is not a finite number")
    return array


def flags(table: Table, name: str) -> Flags:
    """A yes-or-no column, in which an empty cell is no; or `column=value`, a test of any column."""
    if "=" in name and not table.find(name):
        name, _, values = name.partition("=")
        column = table.column(name.strip())
        if column.dtype == pl.String:
            table.refuse(is_spreadsheet_error(column), column, "{} is a spreadsheet's error value")
        wanted = [part.strip() for part in values.lstrip("=").lower().split("|")]
        if column.dtype == pl.Boolean:
            found = column.is_in([word in _YES for word in wanted])
        elif column.dtype.is_numeric():
            as_numbers = pl.Series(wanted).cast(pl.Float64, strict=False).to_list()
            found = column.cast(pl.Float64).is_in(as_numbers)
        else:
            found = column.cast(pl.String).str.strip_chars().str.to_lowercase().is_in(wanted)
        return found.fill_null(False).to_numpy()
    column = table.column(name)
    if column.dtype == pl.Boolean:
        return column.fill_null(False).to_numpy()
    if column.dtype.is_numeric():
        yes = (column == 1).fill_null(False)
        table.refuse(~yes & (column != 0), column, "{} is neither true nor false")
        return yes.to_numpy()
    if column.dtype.is_nested() or column.dtype == pl.Object:
        table.fail(0, column.name, f"a {column.dtype} is neither true nor false")
    text = column.cast(pl.String).fill_null("")
    if not text.is_in(["true", "false", "0", "1", ""]).all():
        text = text.str.strip_chars().str.to_lowercase()
        table.refuse(~text.is_in(_YES + _NO), column, "{} is neither true nor false")
    return text.is_in(_YES).to_numpy()
