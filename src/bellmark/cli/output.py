"""Results go to standard output as a table, CSV or JSON; notes go to standard error."""

import io
import json
import math
import sys
from typing import Any

import polars as pl
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text
lazy import matplotlib as mpl

import bellmark as bm
from bellmark.cli.options import Output
from bellmark.cli.session import tell
from bellmark.core import progress
from bellmark.core.files import replacing
from bellmark.core.names import is_umb
from bellmark.core.text import cell_text, printable
from bellmark.model.results.report import Report, fact_text, visited_first
from bellmark.tables.write import write_delimited, write_table


def print_table(frame: pl.DataFrame, most: int = 0, total: int | None = None) -> None:
    """Columns are as wide as their cells, so that no digit is ever cut off or wrapped."""
    total = frame.height if total is None else total
    shown = frame.head(most) if most else frame
    cells = [[printable(column.name), *map(cell_text, column.to_list())] for column in shown]
    widths = [max(map(cell_len, column)) for column in cells]
    is_number = [dtype.is_numeric() for dtype in shown.dtypes]
    lines = []
    for row in zip(*cells, strict=True):
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        lines.append(
            "  ".join(
                g + c if right else c + g for c, g, right in zip(row, gaps, is_number, strict=True)
            ).rstrip()
        )
    Console().print(Text(lines[0], style="bold"), soft_wrap=True)
    print(*lines[1:], sep="\n")
    if total > shown.height:
        print(
            f"... and {total - shown.height:,} more rows; --rows 0 or --format csv gives them all"
        )


def _for_json(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null and "inf"."""
    if isinstance(value, tuple | list):
        return [_for_json(part) for part in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def _json_rows(frame: pl.DataFrame) -> str:
    if not any(column.dtype.is_float() and column.is_infinite().any() for column in frame):
        return frame.write_json()
    return json.dumps(
        [
            {name: _for_json(cell) for name, cell in row.items()}
            for row in frame.iter_rows(named=True)
        ],
        default=str,
    )


def emit(
    result: Report,
    output: Output,
    frame: pl.DataFrame | None = None,
    scores: pl.DataFrame | None = None,
    total: int | None = None,
    picture: str = "draw",
) -> None:
    """Files are written first, so that a closed pipe cannot cost them."""
    is_whole_model = output.output and is_umb(output.output)
    if frame is None:
        is_shown = is_whole_model or not output.output
        is_glimpse = total and output.format == "table" and output.row_limit and is_shown
        frame = result.head(output.row_limit) if is_glimpse else result.to_frame()
    if output.output and is_whole_model:
        result.save(output.output)
    elif output.output:
        write_table(frame, output.output)
    if output.plot:
        _save_picture(result, output, picture)
    progress.clear()
    facts = {name: fact for name, fact in result.summary().items() if fact is not None}
    if output.format == "json":
        head = {name: _for_json(fact) for name, fact in facts.items()} | {"notes": result.notes}
        tables = {"rows": frame} if scores is None else {"methods": scores, "rows": frame}
        print(
            json.dumps(head)[:-1],
            *(f', "{name}": {_json_rows(table)}' for name, table in tables.items()),
            "}",
            sep="",
        )
    elif output.format == "csv":
        tell(result.describe())
        write_delimited(frame, text := io.StringIO())
        written = text.getvalue()
        if sys.stdout.isatty():  # a file keeps the labels as they are; a terminal would obey them
            written = "\n".join(map(printable, written.split("\n")))
        sys.stdout.write(written)
    else:
        for name, fact in facts.items():
            print(f"{name.replace('_', ' '):<{max(map(len, facts))}}  {fact_text(name, fact)}")
        frame = visited_first(frame)
        for table, most, rows in (
            (scores, 0, None),
            (None if output.output and output.rows is None else frame, output.row_limit, total),
        ):
            if table is not None:
                print()
                print_table(table, most, rows)
    sys.stdout.flush()
    for note in result.notes:
        tell(f"note: {note}")


def _save_picture(result: Report, output: Output, picture: str) -> None:
    assert output.plot is not None
    mpl.use("Agg")
    figure = getattr(bm.plot, picture)(result)
    with replacing(output.plot) as file:
        figure.savefig(file, format=output.plot.suffix[1:].lower(), dpi=130)
