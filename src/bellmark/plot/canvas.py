"""Axes, colours and text that every picture shares."""

import math
from collections.abc import Iterable
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from bellmark.core.arrays import Floats
from bellmark.core.errors import InputError
from bellmark.core.text import label_text

type Panels = Axes | Iterable[Axes]

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9")
MARKERS = "osD^vP"
MISSING = "#DDDDDD"
HEAT = mpl.colormaps["viridis"].with_extremes(bad=MISSING)


class _ShownOnce(Figure):
    """A notebook shows a cell's result, and then every figure that is still open."""

    def _repr_mimebundle_(self, **_: Any) -> None:
        if "inline" in mpl.get_backend():
            pyplot.close(self)


def plain(label: Any, longest: int = 28) -> str:
    """Text that Matplotlib will not read as mathematics."""
    text = label_text(label)
    if len(text) > longest:
        text = text[: longest // 2] + "…" + text[-(longest // 2 - 1) :]
    return text.replace("$", r"\$")


def number(value: float) -> str:
    if abs(value) == math.inf:
        return "∞" if value > 0 else "-∞"
    digits = 0 if abs(value) >= 100 else 1 if abs(value) >= 1 else 2
    return f"{value:.2g}" if abs(value) >= 1e5 else f"{round(value, digits) + 0.0:.{digits}f}"


def shading(values: Floats) -> Normalize:
    known = values[np.isfinite(values)]
    low, high = (known.min(), known.max()) if len(known) else (0.0, 1.0)
    margin = (0.05 * abs(low) or 1.0) if high - low <= 1e-7 * abs(low) else 0.0
    return Normalize(low - margin, high + margin)


def panels(
    ax: Any, rows: int, columns: int, size: tuple[float, float], solid: Any = False
) -> tuple[Figure, list[Any]]:
    """Axes row by row: new ones, those given, or ones that share out a single given one.

    `size` is that of one panel, and `solid` says which are three-dimensional.
    """
    kinds = [
        {"projection": "3d"} if flag else {}
        for flag in np.broadcast_to(solid, (rows, columns)).flat
    ]
    if ax is None:
        inches = size[0] * columns, size[1] * rows
        figure = pyplot.figure(figsize=inches, layout="constrained", FigureClass=_ShownOnce)
        return figure, [
            figure.add_subplot(rows, columns, i + 1, **kind) for i, kind in enumerate(kinds)
        ]
    given = list(np.ravel(np.array(ax, object)))
    figure = given[0].get_figure(root=True)
    if len(given) == len(kinds) and all(
        (a.name == "3d") == bool(kind) for a, kind in zip(given, kinds, strict=True)
    ):
        return figure, given
    if len(given) > 1:
        raise InputError(
            f"this picture needs one Axes, or {len(kinds)} of which {sum(map(bool, kinds))} are 3-D"
        )
    given[0].set_axis_off()
    boxes = [
        ((c + 0.08) / columns, (rows - r - 0.92) / rows, 0.84 / columns, 0.8 / rows)
        for r in range(rows)
        for c in range(columns)
    ]
    return figure, [
        given[0].inset_axes(box, **kind) for box, kind in zip(boxes, kinds, strict=True)
    ]


def arrangement(count: int, widest: int = 4) -> tuple[int, int]:
    rows = -(-count // widest)
    return rows, -(-count // rows)


def entitle(figure: Figure, axes: list[Any], title: str, owns_figure: bool) -> Figure:
    if len(axes) == 1 and not axes[0].get_title():
        axes[0].set_title(plain(title, 70))
    elif owns_figure:
        figure.suptitle(plain(title, 120))
    return figure


def quiet(ax: Any) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    ax.set_axisbelow(True)
