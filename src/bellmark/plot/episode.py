"""One episode, as a path over its grid."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.figure import Figure

from bellmark.core import checks
from bellmark.core.errors import InputError
from bellmark.model.results.pictures import GridPicture
from bellmark.model.results.plot_data import Drawable, PlotData, get_plot_data
from bellmark.plot.canvas import COLOURS, Panels
from bellmark.plot.grid import cells_of, grid
from bellmark.plot.protocols import PathSource

_MOST_ARROWS = 200


def episode(
    log: PathSource, ax: Panels | None = None, *, number: int = 0, over: Drawable | None = None
) -> Figure:
    """Draw one episode as a path over its grid.

    Parameters
    ----------
    log
        Episodes on a grid.
    ax
        Matplotlib axes to draw in. By default there is a new figure.
    number
        Which episode, from 0.
    over
        A model or result to draw beneath the path.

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
    >>> figure = bm.plot.episode(bm.simulate(bm.examples.dyna_maze(), "uniform", episodes=1))
    """
    if not isinstance(log, PathSource):
        raise InputError(f"episode draws Episodes, not {type(log).__name__}")
    states, picture, path, title = log.to_path_data(checks.count("number", number, least=0))
    data = PlotData(states, picture, None, title) if over is None else get_plot_data(over)
    if not isinstance(data.picture, GridPicture):
        raise InputError("this log has no map; pass its model as over=")
    path = data.states.positions_of(states)[path]
    if (path < 0).any():
        raise InputError("the episode has a state that is not on the map")
    figure = grid(replace(data, title=title, actions=None), ax)
    panel: Any = figure.axes[0] if ax is None else np.ravel(np.array(ax, object))[0]
    _, row, column = (part[path] for part in cells_of(data, data.picture))
    # A slow drift keeps steps that are retraced apart.
    drift = np.linspace(-0.15, 0.15, len(path)) * (len(set(path.tolist())) < len(path))
    x, y = column + drift, row + drift
    outline = [patheffects.withStroke(linewidth=3.5, foreground="white")]
    panel.plot(x, y, color=COLOURS[1], linewidth=1.8, path_effects=outline)
    panel.plot(x[:1], y[:1], "o", color=COLOURS[1], markeredgecolor="white", markersize=8)
    if len(path) <= _MOST_ARROWS:
        style = {"angles": "xy", "scale_units": "xy", "scale": 1, "width": 0.005, "zorder": 3}
        panel.quiver(x[:-1], y[:-1], np.diff(x), np.diff(y), color=COLOURS[1], **style)
    return figure
