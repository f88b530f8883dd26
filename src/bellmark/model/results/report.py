"""What models, logs and results share: a table, a short description and a picture."""

import html
import os
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Sequence
from typing import Any

lazy import polars as pl
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from bellmark.core import checks
from bellmark.core.errors import InputError
from bellmark.core.files import replacing
from bellmark.core.text import cell_text, printable
from bellmark.model.results.plot_data import PlotData, PlotKind
lazy from bellmark.plot import draw, gif_of
lazy from bellmark.tables.write import write_table

_HTML_ROWS = 12
_SLOWEST = 0.01  # frames a second


class Report(ABC):
    """Anything that can be printed, tabulated, saved and drawn."""

    notes: tuple[str, ...] = ()
    """What was assumed or left out, in sentences."""

    @property
    def plot_kind(self) -> PlotKind | None:
        """For bellmark's own use: the default plot, if it is not one of values by state."""
        return None

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """The headline facts, by name."""

    @abstractmethod
    def to_frame(self) -> pl.DataFrame:
        """The content as a Polars data frame."""

    def head(self, rows: int) -> pl.DataFrame:
        """The first rows of `to_frame()`.

        Parameters
        ----------
        rows
            How many rows.

        Returns
        -------
        polars.DataFrame
            Those rows.
        """
        return self.to_frame().head(rows)

    def _glimpse(self, rows: int) -> pl.DataFrame:
        is_cheap = type(self).head is not Report.head
        return self.head(rows) if is_cheap else visited_first(self.to_frame()).head(rows)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `to_frame()` to a file, whole or not at all.

        Parameters
        ----------
        path
            A `.csv`, `.tsv`, `.csv.gz` or `.parquet` file.

        Raises
        ------
        InputError
            If an input is not valid. The message names the place and the cause.
        """
        write_table(self.to_frame(), path)

    def plot(self, ax: Axes | Sequence[Axes] | None = None, **options: Any) -> Figure:
        """Draw the picture that suits the shape of the states.

        Parameters
        ----------
        ax
            Matplotlib axes to draw in. By default there is a new figure.
        options
            Those of `bellmark.plot.draw`, such as `exact`.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn in.

        Raises
        ------
        InputError
            If an input is not valid. The message names the place and the cause.
        """
        return draw(self, ax, **options)

    def describe(self) -> str:
        """The summary on one line."""
        facts = {name: fact for name, fact in self.summary().items() if fact is not None}
        return ", ".join(
            f"{name.replace('_', ' ')} {fact_text(name, fact)}" for name, fact in facts.items()
        )

    def __repr__(self) -> str:
        notes = "".join(f"\n  note: {printable(note)}" for note in self.notes)
        return f"<{type(self).__name__}: {self.describe()}{notes}>"

    def _repr_html_(self) -> str:
        frame = self._glimpse(_HTML_ROWS + 1)
        rows = [_html_row("td", row) for row in frame.head(_HTML_ROWS).iter_rows()]
        rows += [_html_row("td", ["..."] * frame.width)] * (frame.height > _HTML_ROWS)
        notes = "".join(f"<p><small>{html.escape(note)}</small></p>" for note in self.notes)
        return (  # the classes keep MathJax from reading $ in a label as mathematics
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{type(self).__name__}</b>: '
            f"{html.escape(self.describe())}</p><table><thead>{_html_row('th', frame.columns)}"
            f"</thead><tbody>{''.join(rows)}</tbody></table>{notes}</div>"
        )

    def to_plot_data(self) -> PlotData:
        """For bellmark's own use: the data that `bellmark.plot` draws."""
        raise InputError(f"there is no picture of a {type(self).__name__}")


def visited_first(frame: pl.DataFrame) -> pl.DataFrame:
    """A result's rows for people to read: those with no data go last."""
    if "visits" in frame.columns and "value" in frame.columns:
        return frame.sort(pl.col("visits") == 0, maintain_order=True)
    numbers = pl.selectors.float().exclude("p_value")
    is_empty = pl.any_horizontal(numbers.is_nan().fill_null(False), pl.lit(False))
    return (
        frame.sort(is_empty, maintain_order=True) if len(frame.select(numbers).columns) else frame
    )


def fact_text(name: str, fact: Any) -> str:
    if name == "discount":
        return f"{fact:.15g}"
    if name == "error_bound":
        return f"{fact * 1.05:.2g}"  # so that rounding never makes it smaller
    if isinstance(fact, tuple):
        return f"[{', '.join(map(cell_text, fact))}]"
    return f"{fact:,}" if type(fact) is int and name != "seed" else cell_text(fact)


def _html_row(tag: str, cells: Any) -> str:
    return "<tr>" + "".join(f"<{tag}>{html.escape(cell_text(c))}</{tag}>" for c in cells) + "</tr>"


class Animation:
    """A GIF of a result's snapshots. A notebook plays it.

    Parameters
    ----------
    gif
        The bytes of the file.

    Attributes
    ----------
    gif
        The bytes of the file.

    Examples
    --------
    >>> played = bm.estimate(bm.examples.random_walk(), episodes=100, snapshots=2).animate()
    >>> played.gif[:3]
    b'GIF'
    """

    def __init__(self, gif: bytes) -> None:
        self.gif = gif

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the GIF.

        Parameters
        ----------
        path
            The file.

        Raises
        ------
        InputError
            If an input is not valid. The message names the place and the cause.
        """
        if not os.fspath(path).lower().endswith(".gif"):
            raise InputError(printable(f"cannot write {path}: end its name in .gif"))
        with replacing(path) as file:
            file.write(self.gif)

    def _repr_html_(self) -> str:
        return (
            f'<img alt="An animation" src="data:image/gif;base64,{b64encode(self.gif).decode()}">'
        )


def animated(result: Report, path: str | os.PathLike[str] | None, fps: float) -> Animation:
    if checks.positive("fps", fps) < _SLOWEST:
        raise InputError(f"fps must be at least {_SLOWEST}, the slowest that a GIF can hold")
    played = Animation(gif_of(result, fps))
    if path is not None:
        played.save(path)
    return played
