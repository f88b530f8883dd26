"""CSV and TSV files. Every label is read as text, so that 01 and 1 stay apart."""

import csv
import gzip
import io
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from bellmark.core.errors import InputError
from bellmark.core.text import printable
from bellmark.tables.header import SEARCHED_ROWS, best_header, column_names
from bellmark.tables.table import Table, matching_columns

_SEPARATORS = ",;\t|"
_LONGEST_HEADER = 100_000  # characters; below the csv module's limit on a cell
_HEADER_LINES = 20  # over which a header's wrapped cells may run


class DelimitedFile:
    """Of a path, or of the bytes that a stream held."""

    def __init__(
        self, source: Path | bytes, name: str, expected: Sequence[str], encoding: str
    ) -> None:
        self.source = source
        self.name = name
        self.encoding = encoding
        with self._open() as text:
            lines = list(islice(text, SEARCHED_ROWS))
        if not "".join(lines).strip():
            raise InputError(f"{self.name} is empty")
        lines[0] = lines[0].removeprefix("\ufeff")
        lines = [line[:_LONGEST_HEADER] for line in lines]
        records = {
            mark: [_record(lines[at : at + _HEADER_LINES], mark) for at in range(len(lines))]
            for mark in _SEPARATORS
        }
        found = {
            mark: best_header([cells for cells, _ in records[mark]], expected)
            for mark in _SEPARATORS
        }
        self.separator = max(_SEPARATORS, key=lambda mark: (found[mark][0], -found[mark][1]))
        self.title_rows = found[self.separator][1]
        cells, header_lines = records[self.separator][self.title_rows]
        self.header = column_names(cells, self.name)
        self.skipped_lines = self.title_rows + header_lines
        self.line_end = "\r" if lines[self.skipped_lines - 1].endswith("\r") else "\n"
        self._is_even = False
        self._resembles_zlib = lines[0].startswith("x^")  # which Polars would decompress

    def _bytes(self) -> gzip.GzipFile | IO[bytes]:
        if isinstance(self.source, bytes):
            return io.BytesIO(self.source)
        is_packed = self.source.suffix.lower() == ".gz"
        return gzip.open(self.source) if is_packed else self.source.open("rb")

    def _open(self) -> IO[str]:
        return io.TextIOWrapper(self._bytes(), self.encoding, newline="")

    def _scan(self, numeric: Sequence[str], requoted: bool) -> pl.LazyFrame:
        source, skipped_lines = self.source, self.skipped_lines
        if requoted:  # here and below, an empty first line keeps text from resembling zlib
            source, skipped_lines = b"\n" + self._requoted(), 1
        elif self.encoding != "utf-8" or self._resembles_zlib:
            with self._open() as text:
                source, skipped_lines = (self.line_end + text.read()).encode(), skipped_lines + 1
        return pl.scan_csv(
            source,
            has_header=False,
            separator=self.separator,
            skip_lines=skipped_lines,
            schema={name: pl.Float64 if name in numeric else pl.String for name in self.header},
            eol_char="\n" if requoted else self.line_end,
            raise_if_empty=False,
            glob=False,
        )

    def tables(self, numeric: Sequence[str], batch_rows: int | None) -> Iterator[Table]:
        """Let Polars parse the number columns; if it cannot, go on with them as text."""
        typed = [column for name in numeric for column in matching_columns(self.header, name)]
        attempts = [(typed, False), ([], False), ([], True)]
        done = 0
        # Beside semicolons, 1.234 may be a thousand and more, so those files are read as text.
        for columns, requoted in attempts[not typed or self.separator == ";" :]:
            scan = self._scan(columns, requoted).slice(done)
            try:
                batches = (
                    scan.collect_batches(chunk_size=batch_rows) if batch_rows else [scan.collect()]
                )
                for frame in batches:
                    if frame[:, -1].has_nulls():  # which is how Polars pads a short row
                        self._require_even_rows()
                    first_row = self.title_rows + 2 + done
                    done += frame.height
                    yield Table(frame, self.name, first_row, None, True, self.separator)
                return
            # Polars panics at a number column whose last cell is a lone quote.
            except pl.exceptions.PolarsError, pl.exceptions.PanicException:
                if requoted:
                    raise

    def _requoted(self) -> bytes:
        """The rows with every quote escaped, since Polars cannot read an inch mark in a cell."""
        out = io.StringIO()
        csv.writer(out, delimiter=self.separator).writerows(self._rows())
        return out.getvalue().encode()

    def _require_even_rows(self) -> None:
        if not self._is_even:
            if self.encoding != "utf-8" or not self._separators_tally():
                deque(self._rows(), maxlen=0)
            self._is_even = True

    def _separators_tally(self) -> bool:
        """A quick proof that every row is full, for files without quotes or empty lines."""
        separators = lines = 0
        with self._bytes() as raw:
            while block := raw.read(1 << 20):
                if b'"' in block:
                    return False
                data = np.frombuffer(block, np.uint8)
                separators += int(np.count_nonzero(data == ord(self.separator)))
                lines += int(np.count_nonzero(data == ord(self.line_end)))
                unfinished = data[-1] != ord(self.line_end)
        return not self.title_rows and separators == (lines + unfinished) * (len(self.header) - 1)

    def _rows(self) -> Iterator[list[str]]:
        """The rows below the header. A ragged one is an error."""
        width = len(self.header)
        number = self.title_rows + 1
        named = max(
            place for place, name in enumerate(self.header, 1) if name != f"(column {place})"
        )
        with self._open() as text:
            reader = csv.reader(
                islice(text, self.skipped_lines, None), delimiter=self.separator, strict=True
            )
            try:
                for number, row in enumerate(reader, self.title_rows + 2):
                    if not named <= len(row) <= width and "".join(row).strip():
                        column = self.header[min(len(row), width - 1)]
                        raise InputError(
                            f"{self.name}, row {number}, {'after ' * (len(row) > width)}column "
                            f"{printable(column)}: "
                            f"the row has {len(row)} cells and the header {width}"
                        )
                    yield (row + [""] * width)[:width]
            except csv.Error as error:
                raise InputError(
                    f"{self.name}, row {number + 1}: a quote is misplaced ({error})"
                ) from error


def _record(lines: list[str], separator: str) -> tuple[list[str], int]:
    """The cells of the record that begins at the first line, and how many lines it takes."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        return [], 1
