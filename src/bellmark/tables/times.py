"""A column that puts rows in order: numbers, times, periods or ordered categories."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from bellmark.core import checks
from bellmark.core.arrays import Floats, Ints
from bellmark.core.errors import InputError
from bellmark.tables.parsing import numbers
from bellmark.tables.table import Table

_TIME_NAME = r"(?i)^(?:year|quarter|month|week|day|hour|min|minute|sec|second|time)s?$"
_COUNTER_NAME = r"(?i)step|seq|index|row|order|event|rank|(?:^|_)(?:id|n|no)$"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SAMPLE_SIZE = 20
_ADVICE = "give its format with order_format= (--order-format), such as '%d/%m/%y' or '%m.%Y'"
_MONTH = r"(?:0[1-9]|1[0-2])"
_YEAR = r"(?:19|20)\d\d"
_DATE_LIKE_NUMBER = (
    rf"^(?:(?:{_MONTH}|\d[.,])[.,]?{_YEAR}|{_YEAR}[.,](?:\d|{_MONTH})|[0-3]?\d[.,]{_MONTH}"
    rf"|0\d[.,]\d\d|1[0-2][.,][1-3]\d|[0-3]?\d[0-3]\d{_YEAR})$"
)
_CLOCK = (
    r"(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d)(?:[.,](?<fraction>\d{1,9}))?)?"
    r" ?(?<half>[ap]m)? ?(?<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?)?"
)
_DATES = (
    r"(?<year>\d{4})(?:[-/.](?<month>\d\d?)(?:[-/.](?<day>\d\d?))?)",
    r"(?<day>\d\d?|[a-z]+)[-/., ]+(?<month>\d\d?|[a-z]+)[-/., ]+(?<year>\d{4})",
    r"(?<month>\d\d?|[a-z]+)[-/ ](?<year>\d{4})",
)
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: str(number)
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3])
}


def order_keys(table: Table, name: str, pattern: str | None) -> list[list[Ints]]:
    """Sort keys for each reading of the column: two if 01/02/2024 may be either way round."""
    column = table.column(name)
    table.refuse(column.is_null(), column, "the order is missing")
    if column.dtype.is_temporal() or column.dtype == pl.Enum:
        return [[column.to_physical().to_numpy()]]
    if pattern not in (None, "number"):
        return [[_by_format(table, column, str(pattern))]]
    if column.dtype not in (pl.String, pl.Categorical):
        return [[column.to_numpy() if column.dtype.is_integer() else numbers(table, name)]]
    text = column.cast(pl.String)
    if (whole := text.cast(pl.Int64, strict=False)).has_nulls():
        text = text.str.strip_chars()
        whole = text.cast(pl.Int64, strict=False)
    if pattern is None and re.match(r"[+-]?[\d.,]+(?:[eE][+-]?\d+)?$", text[0]):
        if re.match(_DATE_LIKE_NUMBER, text[0]) and text.str.contains(_DATE_LIKE_NUMBER).all():
            cause = f"{text[0]!r} could be a date or a number; {_ADVICE}, or 'number'"
            table.fail(0, column.name, cause)
        pattern = None if re.match(r"\d+\.\d+\.(?:\d\d|\d{4})$|\d{4}\.\d+\.", text[0]) else "number"
    if pattern is None:
        return _by_fields(table, text)
    if not whole.has_nulls():
        return [[whole.to_numpy()]]
    table.refuse(text.str.contains("/"), column, "{} is not a number like the others; " + _ADVICE)
    return [[numbers(table, name)]]


def _by_format(table: Table, column: pl.Series, pattern: str) -> Ints:
    """Microseconds, as `datetime.strptime` reads the format.

    Polars is far faster but has another dialect, so it is used only where it agrees on a sample.
    """
    if "%Z" in pattern:
        raise InputError(
            f"order_format={pattern!r} has %Z, and time zone names are ambiguous; write offsets "
            "and use %z, or put a name that every row shares into the format as it is"
        )
    text = column.cast(pl.String).str.strip_chars()
    if re.fullmatch("%[dmyHM](?:%[dmyYHMS])+", pattern):  # stored as a number, it lost its zeros
        text = text.str.zfill(len(pattern) + 2 * pattern.count("Y"))
    times = None if re.search("%[UWV]", pattern) else _parse_with_polars(text, pattern)
    sample = np.linspace(0, len(text) - 1, _SAMPLE_SIZE).astype(int)
    if times is None or not _agrees_with_strptime(text[sample], times[sample], pattern):
        distinct = text.unique()
        parsed = pl.Series(
            [_parse_with_strptime(cell, pattern) for cell in distinct], dtype=pl.Int64
        )
        times = text.replace_strict(distinct, parsed)
    shown = repr(pattern).replace("{", "{{").replace("}", "}}")
    table.refuse(times.is_null(), column, "{} does not fit the format " + shown)
    years = times.cast(pl.Datetime("us")).dt.year().to_numpy()
    if "%y" in pattern and np.ptp(years) > 50:
        cause = "the century of {} is not clear beside the other dates; write four-digit years"
        table.refuse(pl.Series(years == years.max()), column, cause)
    return times.to_numpy()


def _complete_format(pattern: str) -> tuple[str, str]:
    """A format with the fields that `strptime` needs, and the suffix that each cell then needs.

    The default year is a leap year. A week number is ignored unless there is a weekday.
    """
    suffix = ""
    if re.search("%[UWV]", pattern) and not re.search("%-?[aAuwdej]", pattern):
        pattern, suffix = f"{pattern}|%w", "|0" if "%U" in pattern else "|1"
    if not re.search("%-?[YyGFDscx]", pattern):
        pattern, suffix = f"{pattern}|%Y", f"{suffix}|2000"
    return pattern, suffix


def _parse_with_strptime(cell: str, pattern: str) -> int | None:
    pattern, suffix = _complete_format(pattern)
    try:
        time = datetime.strptime(cell + suffix, pattern)
    except ValueError, re.PatternError:
        return None
    return (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


def _parse_with_polars(text: pl.Series, pattern: str) -> pl.Series | None:
    """None unless every cell is read. Polars needs a whole date, and its bare %f is an integer."""
    full, suffix = _complete_format(pattern.replace(".%f", "%.f"))
    for codes, directive in (("mbBjVFDs", "%m"), ("dejVFDs", "%d")):
        if not re.search(f"%-?[{codes}]", pattern):
            full, suffix = f"{full}|{directive}", f"{suffix}|1"
    if "%f" in full:
        return None
    try:
        times = (text + suffix).str.to_datetime(full, time_unit="us", time_zone="UTC")
    except pl.exceptions.PolarsError:
        return None
    return None if (times.dt.year() < 1000).any() else times.to_physical()


def _agrees_with_strptime(text: pl.Series, times: pl.Series, pattern: str) -> bool:
    """A cell that only Polars can read, such as one with %s or nanoseconds, is no disagreement."""
    expected = (_parse_with_strptime(cell, pattern) for cell in text)
    return all(time in (None, actual) for time, actual in zip(expected, times, strict=True))


def _by_fields(table: Table, text: pl.Series) -> list[list[Ints]]:
    """Times with a four-digit year, whose fields can be told apart but for day and month."""
    iso = text.str.to_datetime("%Y-%m-%dT%H:%M:%S%.6f", strict=False)
    if not iso.has_nulls() and text.str.contains(r"^\d{4}-").all():
        return [[iso.to_physical().to_numpy()]]
    lower = text.str.to_lowercase()
    period = lower.str.extract_groups(r"^(\d{4})[- ]?([qw])(\d\d?)$").struct.unnest()
    if not period[:, 0].has_nulls() and period[:, 1].n_unique() == 1:
        return [[period[:, place].cast(pl.Int64).to_numpy() for place in (0, 2)]]
    shapes = [rf"^{date}(?:(?:t|,? +){_CLOCK})?$" for date in _DATES] + [f"^{_CLOCK}$"]
    shape = next((shape for shape in shapes if lower[:1].str.contains(shape)[0]), shapes[0])
    unread = "{} is not a number, or a time like the others with a four-digit year; " + _ADVICE
    table.refuse(~lower.str.contains(shape), text, unread)
    fields = lower.str.extract_groups(shape).struct.unnest()
    has_zone = fields["zone"].is_not_null()
    table.refuse(has_zone != has_zone[0], text, "some times have a time zone and some have none")
    readings = [_instants(fields)]
    if shape == shapes[1]:
        readings.append(_instants(fields.rename({"day": "month", "month": "day"})))
    if not (complete := [reading for reading in readings if not reading.has_nulls()]):
        table.refuse(min(readings, key=pl.Series.null_count).is_null(), text, unread)
    nanoseconds = fields["fraction"].fill_null("").str.pad_end(9, "0").cast(pl.Int64).to_numpy()
    return [[reading.to_numpy(), nanoseconds] for reading in complete]


def _instants(fields: pl.DataFrame) -> pl.Series:
    """Seconds in universal time, or null where there is no such date."""

    def field(name: str, absent: str) -> pl.Expr:
        return pl.col(name).fill_null(absent) if name in fields.columns else pl.lit(absent)

    month = field("month", "1").replace(_MONTH_NUMBERS)
    date = pl.concat_str(field("year", "2000"), month, field("day", "1"), separator="-")
    hour, minute, second = (
        field(name, "0").cast(pl.Int64) for name in ("hour", "minute", "second")
    )
    hour = pl.when(pl.col("half").is_null()).then(hour).otherwise(hour % 12)
    hour += 12 * (field("half", "") == "pm")
    zone = field("zone", "").str.replace_all(r"[a-z:]", "").str.pad_end(5, "0")
    ahead = 60 * zone.str.slice(1, 2).cast(pl.Int64) + zone.str.slice(3).cast(pl.Int64)
    ahead = pl.when(zone.str.starts_with("-")).then(-ahead).otherwise(ahead)
    days = date.str.to_date("%Y-%m-%d", strict=False).cast(pl.Int64)
    return fields.select(((days * 24 + hour) * 60 + minute - ahead) * 60 + second).to_series()


_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}


def _seconds_in(unit: str) -> float:
    return _UNITS[checks.one_of("elapsed", unit, [*_UNITS, "units"])]


def instants(table: Table, name: str, pattern: str | None, unit: str) -> Floats:
    """Times in some unit, from the first row's. "units" stands for a column's own numbers."""
    column = table.column(name)
    if unit == "units":
        whole = column.cast(pl.Int64, strict=False) if column.dtype == pl.String else column
        if whole.dtype.is_integer() and not whole.has_nulls():  # float64 would round nanoseconds
            whole = whole.cast(pl.Int128)
            return (whole - whole[:1]).cast(pl.Float64).to_numpy()
        return numbers(table, name)
    readings = order_keys(table, name, pattern)
    text = column.cast(pl.String) if column.dtype != pl.Duration else column
    if column.dtype == pl.Date:
        seconds = readings[0][0] * 86_400.0
    elif column.dtype.is_temporal():
        ticks = {"ms": 1e3, "us": 1e6, "ns": 1e9}[getattr(column.dtype, "time_unit", "ns")]
        seconds = (readings[0][0] - readings[0][0][0]) / ticks
    elif pattern not in (None, "number") or (len(readings[0]) == 1 and "T" in text[0]):
        seconds = (readings[0][0] - readings[0][0][0]) / 1e6
    elif len(readings[0]) == 1 or re.fullmatch(r"\d{4}[- ]?[qQwW]\d\d?", text[0].strip()):
        cause = "is no time; for the column's own numbers use elapsed='units', or else "
        table.fail(0, column.name, f"{text[0]!r} {cause}{_ADVICE}")
    else:
        if (differs := readings[0][0] != readings[-1][0]).any():
            cause = "{} could be day-first or month-first; " + _ADVICE
            table.refuse(pl.Series(differs), column, cause)
        seconds = readings[0][0] - readings[0][0][0] + readings[0][1] / 1e9
    return np.asarray(seconds / _seconds_in(unit))


def parse_durations(table: Table, name: str, unit: str) -> pl.Series:
    """From a column of durations, or of text such as 1:30:00. Numbers are in the unit already."""
    column = table.column(name)
    if column.dtype == pl.Duration:
        seconds = column.dt.total_microseconds() / 1e6
    elif column.dtype == pl.String and column.str.contains(":").any():
        parts = column.str.extract_groups(r"^\s*(\d+):(\d\d):(\d\d(?:\.\d+)?)\s*$").struct.unnest()
        hours, minutes, rest = (part.cast(pl.Float64) for part in parts)
        seconds = 3600 * hours + 60 * minutes + rest
    else:
        return column
    table.refuse(
        seconds.is_null() & column.is_not_null(), column, "{} is not a duration such as 1:30:00"
    )
    return (seconds / _seconds_in("seconds" if unit == "units" else unit)).alias(column.name)


def is_time_of_day(column: pl.Series, pattern: str | None) -> bool:
    """Whether a column that orders rows has clock times with no date."""
    if column.dtype not in (pl.String, pl.Categorical):
        return column.dtype == pl.Time
    if pattern is not None:
        return bool(re.search("%[HITR]", pattern)) and not re.search("%-?[YyGmbBdejFDs]", pattern)
    return bool(column[:1].cast(pl.String).str.to_lowercase().str.contains(rf"^\s*{_CLOCK}\s*$")[0])


def compute_elapsed(table: Table, names: Sequence[str], pattern: str | None, unit: str) -> Floats:
    """Times in `unit`, from a date and a time of day in two columns, or else from the first."""
    times = instants(table, names[0], pattern, unit)
    for name in names[1:]:
        column = table.column(name)
        if unit != "units" and (column.dtype == pl.Duration or is_time_of_day(column, None)):
            times = times + instants(table, name, None, unit)
        elif (
            re.search(_TIME_NAME, column.name)
            or is_time_of_day(column, None)
            or (unit == "units" and not re.search(_COUNTER_NAME, column.name))
        ):
            raise InputError(
                f"with elapsed={unit!r}, the column {column.name!r} in order= could be part of the "
                f"time or could only break ties; combine it with {names[0]!r} into one column of "
                "times, or rename it to 'step'"
            )
    return times
