"""Picks the picture that suits a result."""

from matplotlib.figure import Figure

from bellmark.model.results.pictures import BlackjackPicture, GridPicture
from bellmark.model.results.plot_data import Drawable, get_plot_data
from bellmark.model.types import Values
from bellmark.plot.blackjack import hit_or_stick, wireframes
from bellmark.plot.canvas import Panels
from bellmark.plot.curves import curves
from bellmark.plot.graph import graph, is_small
from bellmark.plot.grid import grid
from bellmark.plot.lines import MOST_LISTED, intervals
from bellmark.plot.protocols import GraphSource, TraceSource
from bellmark.plot.trace import trace
from bellmark.plot.tuples import draw_tuples


def draw(result: Drawable, ax: Panels | None = None, *, exact: Values | None = None) -> Figure:
    """Draw a model, log, policy or result in the way that its states suggest.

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
    >>> figure = bm.plot.draw(bm.solve(bm.examples.gambler()))
    """
    kind = getattr(result, "plot_kind", None)
    if kind == "curves":
        return curves(result, ax)
    if kind == "trace" and isinstance(result, TraceSource):
        return trace(result, ax)
    data = get_plot_data(result, exact)
    if isinstance(result, GraphSource) and (
        is_small(result) or not isinstance(data.picture, GridPicture)
    ):
        return graph(result, ax)
    if exact is not None:
        return intervals(data, ax)
    if isinstance(data.picture, BlackjackPicture):
        return hit_or_stick(data, ax) if data.values is None else wireframes(data, ax)
    if isinstance(data.picture, GridPicture) and not data.others:
        return grid(data, ax)
    is_listed = data.others or (data.bounds is not None and len(data.states) <= MOST_LISTED)
    if len(data.states.names) > 1 and data.values is not None and not is_listed:
        return draw_tuples(data, ax)
    return intervals(data, ax)
