"""Finds the header among a file's first rows by the column names that the caller expects."""

from collections import Counter
from collections.abc import Sequence

from bellmark.core.errors import InputError
from bellmark.core.names import squeezed
from bellmark.tables.table import tuple_name

SEARCHED_ROWS = 100


def best_header(
    rows: Sequence[Sequence[str]], expected: Sequence[str]
) -> tuple[tuple[int, int], int]:
    """The score and the index of the row that looks most like the header; the first of equals."""

    wanted = {squeezed(name) for name in expected}

    def score(row: Sequence[str]) -> tuple[int, int]:
        cells = {cell.strip() for cell in row} - {""}
        names = {squeezed(cell) for cell in cells} | {tuple_name(cell) for cell in cells}
        return len(names & wanted), len(cells) > 1

    scores = [score(row) for row in rows[:SEARCHED_ROWS]] or [(0, 0)]
    return max(scores), scores.index(max(scores))


def column_names(cells: Sequence[str], source: str) -> list[str]:
    names = [cell.strip() or f"(column {place + 1})" for place, cell in enumerate(cells)]
    for name, times in Counter(names).items():
        if times > 1:
            raise InputError(f"{source} has {times} columns called {name!r}; rename all but one")
    return names
