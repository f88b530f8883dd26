"""States that are tuples: a surface over two parts, or a heat map for each value of the others."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from bellmark.core.arrays import Floats, Ints
from bellmark.core.errors import InputError
from bellmark.model.results.plot_data import Drawable, PlotData, get_plot_data
from bellmark.plot.canvas import HEAT, Panels, arrangement, entitle, panels, plain, shading
from bellmark.plot.lines import intervals
from bellmark.tables.encoding import merged

_MOST_FACETS = 12
_MOST_BINS = 400
_MOST_SURFACE = 100


class _Part(NamedTuple):
    name: str
    codes: Ints
    levels: Any  # a data frame


def _parts(data: PlotData) -> list[_Part]:
    """The two parts with the most values, in their own order, and then all others as one."""
    frame = data.states.frame()
    if frame.width < 2:
        raise InputError("the states are not tuples; use plot.intervals")
    by_size = sorted(frame.columns, key=lambda name: -frame[name].n_unique())
    groups = [[name] for name in frame.columns if name in by_size[:2]]
    groups += [rest] if (rest := [name for name in frame.columns if name in by_size[2:]]) else []
    coded = [merged([frame[names]]) for names in groups]
    return [
        _Part(", ".join(names), codes[0], levels)
        for names, (codes, levels) in zip(groups, coded, strict=True)
    ]


def _binned(values: Floats, y: _Part, x: _Part, chosen: Any, most: int) -> Floats:
    """Means over bins of neighbouring levels, where there are more than can be seen."""
    shape = [min(part.levels.height, most) for part in (y, x)]
    chosen = chosen & np.isfinite(values)
    row, column = (
        part.codes[chosen].astype(np.int64) * size // part.levels.height
        for part, size in zip((y, x), shape, strict=True)
    )
    cell = row * shape[1] + column
    sums, counts = (
        np.bincount(cell, weights, shape[0] * shape[1]) for weights in (values[chosen], None)
    )
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan).reshape(shape)


def _label(axis: Any, part: _Part) -> None:
    levels = part.levels[:, 0]
    axis.set_major_locator(MaxNLocator(5, integer=True))
    axis.set_major_formatter(
        FuncFormatter(
            lambda at, _: plain(_short(levels[int(at)]), 10) if 0 <= at < len(levels) else ""
        )
    )
    axis.set_label_text(plain(part.name))


def _short(level: Any) -> Any:
    return f"{level:.4g}" if isinstance(level, float) else level


def surface(result: Drawable, ax: Panels | None = None) -> Figure:
    """Draw the values of states with two parts, as a surface.

    Parameters
    ----------
    result
        A model, log, policy or result.
    ax
        Matplotlib axes to draw in. By default there is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that was drawn in.

    Raises
    ------
    InputError
        If the picture does not suit the input.

    Examples
    --------
    >>> figure = bm.plot.surface(bm.solve(bm.examples.gridworld(), discount=0.9))
    """
    data = get_plot_data(result)
    y, x, *rest = _parts(data)
    if rest:
        raise InputError("a surface needs states with two parts; use plot.facets")
    heights = _binned(data.get_values(), y, x, True, _MOST_SURFACE)
    figure, (panel,) = panels(ax, 1, 1, (6.4, 5.2), True)
    mesh = np.meshgrid(
        *(
            np.linspace(0, part.levels.height - 1, size)
            for part, size in zip((x, y), heights.shape[::-1], strict=True)
        )
    )
    panel.plot_surface(*mesh, heights, cmap=HEAT, edgecolor="white", linewidth=0.2)
    _label(panel.xaxis, x)
    _label(panel.yaxis, y)
    panel.set_zlabel(data.quantity)
    panel.set_box_aspect((1, 1, 0.7), zoom=0.9)
    return entitle(figure, [panel], data.title, ax is None)


def facets(result: Drawable, ax: Panels | None = None) -> Figure:
    """Draw heat maps over two parts of tuple states, one for each value of the other parts.

    Parameters
    ----------
    result
        A model, log, policy or result.
    ax
        Matplotlib axes to draw in. By default there is a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        The figure that was drawn in.

    Raises
    ------
    InputError
        If the picture does not suit the input.

    Examples
    --------
    >>> figure = bm.plot.facets(bm.solve(bm.examples.blackjack()))
    """
    data = get_plot_data(result)
    y, x, *rest = _parts(data)
    total = rest[0].levels.height if rest else 1
    shown = np.unique(np.linspace(0, total - 1, _MOST_FACETS).round().astype(int)).tolist()
    figure, axes = panels(ax, *arrangement(len(shown)), (3.4, 3.0) if rest else (6.0, 4.8))
    norm = shading(data.get_colour_values())
    extent = (-0.5, x.levels.height - 0.5, -0.5, y.levels.height - 0.5)
    for facet, panel in zip(shown, axes, strict=False):
        cells = _binned(
            data.get_values(), y, x, rest[0].codes == facet if rest else True, _MOST_BINS
        )
        image = panel.imshow(
            cells,
            origin="lower",
            aspect="auto",
            extent=extent,
            cmap=HEAT,
            norm=norm,
            interpolation="nearest",
        )
        _label(panel.xaxis, x)
        _label(panel.yaxis, y)
        if rest:
            panel.set_title(
                plain(
                    f"{rest[0].name} = "
                    f"{', '.join(str(_short(v)) for v in rest[0].levels.row(facet))}",
                    36,
                ),
                fontsize=10,
            )
    for panel in axes[len(shown) :]:
        panel.set_axis_off()
    figure.colorbar(image, ax=axes, label=data.quantity, shrink=0.8)
    return entitle(
        figure,
        axes,
        data.title + f" ({len(shown)} of {total:,} slices)" * (total > len(shown)),
        ax is None,
    )


def draw_tuples(data: PlotData, ax: Any) -> Figure:
    y, x, *rest = _parts(data)
    cells = y.levels.height * x.levels.height
    if min(y.levels.height, x.levels.height) < 2 or len(data.states) < cells / 20:
        return intervals(data, ax)
    is_solid = not rest and getattr(ax, "name", "") == "3d"
    return surface(data, ax) if is_solid else facets(data, ax)
