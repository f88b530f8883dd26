"""The cohort trace: each state's share at each step."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bellmark.core.errors import InputError
from bellmark.plot.canvas import COLOURS, Panels, panels, plain, quiet
from bellmark.plot.protocols import TraceSource

_MOST_LINES = 12


def trace(result: TraceSource, ax: Panels | None = None) -> Figure:
    """Draw a cohort trace: the share of each state at each step.

    Parameters
    ----------
    result
        The result of `analyze`, with a horizon.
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
    >>> figure = bm.plot.trace(bm.analyze(bm.examples.random_walk(), horizon=20))
    """
    if not isinstance(result, TraceSource):
        raise InputError("a cohort trace is drawn for the result of analyze, with a horizon")
    shares = result.distribution.to_numpy()
    figure, (panel,) = panels(ax, 1, 1, (7.4, 4.2))
    count = shares.shape[1]
    shown = np.sort(np.argsort(-shares.sum(axis=0))[: _MOST_LINES - (count > _MOST_LINES)])
    lines, names = [], [plain(result.distribution.states[state]) for state in shown]
    for place, state in enumerate(shown):
        style = "-" if place < len(COLOURS) else "--"
        lines += panel.plot(shares[:, state], style, color=COLOURS[place % len(COLOURS)])
    if others := count - len(shown):
        lines += panel.plot(np.delete(shares, shown, axis=1).sum(axis=1), ":", color="grey")
        names.append(f"{others:,} others")
    panel.set(
        xlabel="step", ylabel="share of the cohort", xlim=(0, len(shares) - 1), ylim=(0, None)
    )
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.legend(lines, names, frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    quiet(panel)
    return figure
