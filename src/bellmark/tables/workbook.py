"""Spreadsheet files, cell by cell, since readers that guess column types lose digits or labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, CellError

from bellmark.core.errors import InputError
from bellmark.core.text import printable, some
from bellmark.tables.header import SEARCHED_ROWS, best_header, column_names
from bellmark.tables.table import Table


def read_workbook(path: Path, expected: Sequence[str]) -> Table:
    name = printable(str(path))
    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = {
                sheet: book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(
                    skip_empty_area=False, preserve_errors=True
                )
                for sheet in book.sheet_names
            }
    except CalamineError as error:
        raise InputError(f"cannot read {name}: {error}") from error
    found = {
        sheet: best_header([[str(cell) for cell in row] for row in rows[:SEARCHED_ROWS]], expected)
        for sheet, rows in sheets.items()
        if rows
    }
    if not found:
        raise InputError(f"{name} is empty")
    top = max(score for score, _ in found.values())
    best = [sheet for sheet in found if found[sheet][0] == top]
    if len(best) > 1 and top[0]:
        raise InputError(f"{name} has this table on several sheets ({some(best)}); keep one")
    rows = sheets[best[0]]
    at = found[best[0]][1]
    header = column_names([str(_whole(cell)) for cell in rows[at]], name)
    columns = [
        _column(title, [row[place] for row in rows[at + 1 :]]) for place, title in enumerate(header)
    ]
    return Table(pl.DataFrame(columns), name, at + 2, None, True)


def _whole(cell: Any) -> Any:
    if isinstance(cell, CellError):  # as a string, which no column that is used accepts
        return cell.value
    return int(cell) if type(cell) is float and cell.is_integer() and abs(cell) < 2**53 else cell


def _column(title: str, cells: list[Any]) -> pl.Series:
    values = [None if cell == "" else _whole(cell) for cell in cells]
    kinds = {type(value) for value in values if value is not None}
    if kinds == {int, float}:
        return pl.Series(title, values, pl.Float64, strict=False)
    if len(kinds) == 1:
        return pl.Series(title, values)
    return pl.Series(title, [None if value is None else str(value) for value in values], pl.String)
