"""Values state by state, with their intervals and the exact answer where there is one."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from bellmark.core.arrays import Floats
from bellmark.model.results.plot_data import Drawable, PlotData, get_plot_data
from bellmark.model.types import Values
from bellmark.plot.canvas import COLOURS, MARKERS, Panels, entitle, panels, plain, quiet

MOST_LISTED = 50
_MOST_POINTS = 2000


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, np.nan)


def _listed(ax: Any, data: PlotData, series: dict[str, PlotData]) -> None:
    n = len(data.states)
    rows = np.arange(n)
    for i, (name, one) in enumerate(series.items()):
        at = rows + 0.6 * ((i + 0.5) / len(series) - 0.5)
        colour = COLOURS[i % 6]
        ax.plot(
            _finite(one.get_values()),
            at,
            MARKERS[i % 6],
            color=colour,
            markersize=5 - (len(series) > 2),
            label=name,
        )
        if one.bounds is not None:
            ax.hlines(at, *_finite(one.bounds).T, color=colour, linewidth=1.5)
    if data.exact is not None:
        ax.vlines(
            _finite(data.exact),
            rows - 0.42,
            rows + 0.42,
            color="black",
            linewidth=1.2,
            label="exact",
        )
    for row, value in enumerate(data.get_values()):
        if not np.isfinite(value):
            text = "no data" if np.isnan(value) else f"{value:+}"
            ax.text(
                0.99,
                row,
                text,
                ha="right",
                transform=ax.get_yaxis_transform(),
                va="center",
                color="0.4",
                fontsize=8,
            )
    ax.set_yticks(rows, [plain(state) for state in data.states], fontsize=9)
    ax.set(
        ylim=(n - 0.5, -0.5), xlabel=data.quantity, ylabel=plain(", ".join(data.states.names), 50)
    )
    if data.actions:
        beside = ax.secondary_yaxis("right")
        beside.set_yticks(
            rows,
            [plain(", ".join(map(str, data.actions(row)))) for row in rows.tolist()],
            fontsize=9,
        )
        beside.set_ylabel("action")


def _envelope(values: Floats, size: int, edge: Any) -> Floats:
    return np.asarray(edge.reduceat(_finite(values), np.arange(0, len(values), size)))


def _label_states(ax: Any, data: PlotData) -> None:
    states = data.states
    is_long = len(plain(states[len(states) // 2])) > 7
    ax.xaxis.set_major_locator(MaxNLocator(7 if is_long else 10, integer=True, min_n_ticks=1))
    ax.xaxis.set_major_formatter(
        FuncFormatter(lambda x, _: plain(states[int(x)], 14) if 0 <= x < len(states) else "")
    )
    ax.set_xlabel(plain(", ".join(states.names), 50))


def _along(ax: Any, data: PlotData, series: dict[str, PlotData]) -> None:
    """Past what the eye can tell apart, each point shows the range of a run of states."""
    size = -(-len(data.states) // _MOST_POINTS)
    x = np.arange(0, len(data.states), size)
    for i, (name, one) in enumerate(series.items()):
        low, high = (_envelope(one.get_values(), size, edge) for edge in (np.fmin, np.fmax))
        if size == 1:
            ax.plot(x, low, ".", color=COLOURS[i % 6], markersize=4, label=name)
        else:
            ax.fill_between(x, low, high, color=COLOURS[i % 6], linewidth=1, alpha=0.8, label=name)
        if one.bounds is not None:
            edges = (
                _envelope(one.bounds[:, 0], size, np.fmin),
                _envelope(one.bounds[:, 1], size, np.fmax),
            )
            ax.vlines(x, *edges, color=COLOURS[i % 6], alpha=0.3, linewidth=1)
    if data.exact is not None:
        ax.plot(x, _finite(data.exact)[::size], color="black", linewidth=0.8, label="exact")
    ax.set_ylabel(data.quantity)
    _label_states(ax, data)


def _actions(ax: Any, data: PlotData) -> None:
    assert data.actions is not None
    shown = range(0, len(data.states), -(-len(data.states) // 1000))
    points = [(state, action) for state in shown for action in data.actions(state)]
    kinds = list(dict.fromkeys(action for _, action in points))
    is_number = all(isinstance(kind, int | float) for kind in kinds)
    heights = {kind: kind if is_number else i for i, kind in enumerate(kinds)}
    ax.plot(
        [s for s, _ in points], [heights[a] for _, a in points], ".", color=COLOURS[1], markersize=5
    )
    ax.yaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1))
    if not is_number:
        ax.yaxis.set_major_formatter(
            FuncFormatter(lambda y, _: plain(kinds[int(y)]) if 0 <= y < len(kinds) else "")
        )
    ax.set_ylabel("action")
    _label_states(ax, data)


def intervals(result: Drawable, ax: Panels | None = None, *, exact: Values | None = None) -> Figure:
    """Draw each state's value and interval.

    Parameters
    ----------
    result
        A model, log, policy or result.
    ax
        Matplotlib axes to draw in. By default there is a new figure.
    exact
        A result of `evaluate` or `solve`, to draw beside the estimates.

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
    >>> walk = bm.examples.random_walk()
    >>> figure = bm.plot.intervals(bm.estimate(walk, episodes=200), exact=bm.evaluate(walk))
    """
    data = get_plot_data(result, exact)
    series = {plain(name, 40): one for name, one in data.others.items()} or {"estimate": data}
    is_listed = len(data.states) <= MOST_LISTED and data.values is not None
    rows = 1 + (
        not is_listed and data.values is not None and data.actions is not None and ax is None
    )
    height = (
        1.6 + (0.2 + 0.03 * len(series)) * len(data.states) if is_listed else 4.2 - 1.1 * (rows - 1)
    )
    figure, axes = panels(ax, rows, 1, (7.5, height))
    if data.values is not None:
        (_listed if is_listed else _along)(axes[0], data, series)
    if data.actions and (data.values is None or rows == 2):
        _actions(axes[-1], data)
    if len(series) > 1 or data.exact is not None:
        axes[0].legend(
            loc="upper left",
            bbox_to_anchor=(1.01 + 0.2 * bool(data.actions and is_listed), 1),
            frameon=False,
            fontsize=9,
        )
    for panel in axes:
        quiet(panel)
    return entitle(figure, axes, data.title, ax is None)
