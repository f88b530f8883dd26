"""When two spellings are one label, and when the reader cannot tell."""

import numpy as np
import polars as pl

from bellmark.core.rounded import representatives

LOOKALIKES = ("refuse", "merge", "keep")

_MISSING_TOKENS = ["NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"]
_SPREADSHEET_ERROR = r"^#(?:N/A|NAME\?|(?:DIV/0|REF|VALUE|NUM|NULL|SPILL|CALC)!)$"
_WHOLE = r"^-?(?:0|[1-9]\d*)\.0+$|^-?[1-9](?:\.\d+)?[eE]\+(?:0?\d|1[0-4])$"
_DECIMAL = r"^-?(?:0|[1-9]\d*)(?:\.\d+|,0|(?:\.\d+)?[eE][+-]\d\d?)$"


def plain_numbers(text: pl.Series) -> pl.Series:
    """1 for 1.0 and 100000 for 1e+05, as programs write whole numbers that were held as floats."""
    is_whole = text.str.contains(_WHOLE).fill_null(False)
    if not is_whole.any():
        return text
    spelled = text.filter(is_whole)
    raised = (
        spelled.cast(pl.Float64).cast(pl.String).zip_with(spelled.str.contains("[eE]"), spelled)
    )
    digits = raised.str.replace(r"\.0+$", "").str.replace(r"^-0$", "0")
    return text.clone().scatter(is_whole.arg_true(), digits)


def folded(text: pl.Series) -> pl.Series:
    """Without regard to case, padding, Unicode form, a full stop and a number's trailing zeros."""
    if not text.str.contains(r"[^a-z0-9_/:-]").any():
        return text
    if text.str.contains(r"[^\x00-\x7f]").any():
        text = text.str.normalize("NFKC")
    text = text.str.strip_chars_end("\0").str.strip_chars().str.to_lowercase()
    if text.str.ends_with(".").any():
        text = text.str.replace(r"^([^.]*\p{L}{3})\.$", "${1}")
    text = plain_numbers(text)
    is_decimal = text.str.contains(_DECIMAL).fill_null(False)
    if is_decimal.any():
        values = text.filter(is_decimal).str.replace(",", ".", literal=True).cast(pl.Float64)
        text = text.clone().scatter(is_decimal.arg_true(), plain_numbers(values.cast(pl.String)))
    return text


def likeness(column: pl.Series) -> pl.Series:
    """A value that labels share if they differ only in spelling or by rounding."""
    if column.dtype == pl.String:
        column = folded(column)
        is_fraction = column.str.contains(r"^-?\d+\.\d{9,}(?:e-\d+)?$|^-?[\d.]+e-\d+$")
        if not is_fraction.any():
            return column
        is_number = column.str.contains(_DECIMAL) | column.str.contains(r"^-?(?:0|[1-9]\d{0,14})$")
        is_number = is_number.fill_null(False)
        values = representatives(column.filter(is_number).cast(pl.Float64).to_numpy())
        return column.clone().scatter(is_number.arg_true(), pl.Series(values).cast(pl.String))
    if column.dtype.is_float():
        return pl.Series(column.name, representatives(column.to_numpy().astype(np.float64)))
    return column


def respelled(column: pl.Series, key: pl.Series) -> pl.Series:
    """Among cells with the same key, the shortest spelling, whatever order they came in."""
    if key is column:
        return column
    cells = pl.DataFrame({"cell": column, "key": key})
    length = pl.col("cell").cast(pl.String).str.len_bytes()
    shortest = pl.col("cell").sort_by(length, "cell").first().over("key")
    return cells.select(shortest.alias(column.name)).to_series()


def blank_missing_tokens(text: pl.Series) -> pl.Series:
    """Null for NA and its kin, in a column of numbers."""
    return text.set(text.str.strip_chars().is_in(_MISSING_TOKENS).fill_null(False), None)


def drop_missing_tokens(text: pl.Series) -> pl.Series:
    """Null for NA and its kin, if most of the other distinct labels are numbers."""
    is_token = text.is_in(_MISSING_TOKENS).fill_null(False)
    if not is_token.any():
        return text
    others = text.filter(~is_token).drop_nulls().unique()
    number_count = others.cast(pl.Float64, strict=False).count()
    return text.set(is_token, None) if 2 * number_count > len(others) else text


def is_spreadsheet_error(text: pl.Series) -> pl.Series:
    return text.str.contains(_SPREADSHEET_ERROR).fill_null(False)
