"""Blackjack over the player's sums 12 to 21 and the dealer's card, as in Sutton and Barto."""

from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from bellmark.core.arrays import Floats, Ints
from bellmark.core.errors import InputError
from bellmark.model.results.pictures import BlackjackPicture
from bellmark.model.results.plot_data import Drawable, PlotData, get_plot_data
from bellmark.plot.canvas import COLOURS, MISSING, Panels, entitle, panels, plain

_SUMS, _CARDS = range(12, 22), range(1, 11)
_HANDS = {1: "Usable ace", 0: "No usable ace"}
_CHOICES = {"stick": COLOURS[3], "hit": COLOURS[0], "either": "white"}


def _positions(data: PlotData, ace: int) -> Ints:
    if not isinstance(data.picture, BlackjackPicture):
        raise InputError("these are not Blackjack's states")
    return np.array([[data.states.match((total, card, ace)) for card in _CARDS] for total in _SUMS])


def _wireframe(ax: Any, data: PlotData, values: Floats, ace: int, colour: str) -> None:
    heights = np.append(values, np.nan)[_positions(data, ace)]
    ax.plot_wireframe(*np.meshgrid(_CARDS, _SUMS), heights, color=colour, linewidth=0.9)
    if data.quantity == "value":
        ax.set(
            zlim=(min(-1, np.nanmin(heights, initial=0)), max(1, np.nanmax(heights, initial=0))),
            zticks=[-1, 0, 1],
        )
    ax.set_xticks([1, 4, 7, 10], ["A", "4", "7", "10"])
    ax.set_yticks([12, 15, 18, 21])
    ax.set_xlabel("dealer shows", labelpad=-4, fontsize=9)
    ax.set_ylabel("player's sum", labelpad=-4, fontsize=9)
    ax.tick_params(labelsize=8, pad=-2)
    ax.set_box_aspect((1, 1, 0.6), zoom=0.92)
    ax.view_init(28, -60)


def _chart(ax: Any, data: PlotData, ace: int) -> None:
    if data.actions is None:
        raise InputError("this result holds no policy to chart")
    codes = np.full((10, 10), np.nan)
    for cell, state in np.ndenumerate(_positions(data, ace)):
        is_known = state >= 0 and (data.values is None or not np.isnan(data.values[state]))
        if is_known and (best := data.actions(int(state))):
            codes[cell] = 2 if len(best) > 1 else int(best[0])
            ax.text(
                _CARDS[cell[1]],
                _SUMS[cell[0]],
                "SH="[int(codes[cell])],
                ha="center",
                va="center",
                fontsize=8,
                color="white" if codes[cell] == 1 else "black",
            )
    colours = ListedColormap(list(_CHOICES.values())).with_extremes(bad=MISSING)
    ax.imshow(
        codes, origin="lower", extent=(0.5, 10.5, 11.5, 21.5), cmap=colours, vmin=-0.5, vmax=2.5
    )
    ax.set_xticks(_CARDS, ["A", *map(str, _CARDS[1:])])
    ax.set(yticks=_SUMS, xlabel="dealer shows", ylabel="player's sum", title=_HANDS[ace])
    keys = [Patch(facecolor=colour, label=name) for name, colour in list(_CHOICES.items())[:2]]
    ax.legend(
        handles=keys,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize=9,
        handlelength=1,
    )


def hit_or_stick(result: Drawable, ax: Panels | None = None) -> Figure:
    """Draw Blackjack's strategy chart, with and without a usable ace.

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
    >>> figure = bm.plot.hit_or_stick(bm.solve(bm.examples.blackjack()))
    """
    data = get_plot_data(result)
    figure, axes = panels(ax, 1, 2, (4.6, 3.9))
    for panel, ace in zip(axes, _HANDS, strict=True):
        _chart(panel, data, ace)
    return entitle(figure, axes, data.title, ax is None)


def wireframes(result: Drawable, ax: Panels | None = None) -> Figure:
    """Draw Blackjack's values with and without a usable ace.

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
    >>> figure = bm.plot.wireframes(bm.evaluate(bm.examples.blackjack(), "stick-20"))
    """
    data = get_plot_data(result)
    series = {name: one.get_values() for name, one in data.others.items()} or {
        "": data.get_values()
    }
    series = ({} if data.exact is None else {"exact": data.exact}) | series
    if len(series) > 1:
        figure, axes = panels(ax, 2, len(series), (2.9, 2.9), True)
    elif has_chart := data.actions is not None and ax is None:
        figure, both = panels(ax, 2, 2, (4.6, 3.8), [[False], [True]])
        axes = both[2:]
        for panel, ace in zip(both, _HANDS, strict=False):
            _chart(panel, data, ace)
    else:
        figure, axes = panels(ax, 1, 2, (4.6, 4.0), True)
    for i, panel in enumerate(axes):
        ace = 1 - i // len(series)
        name, values = list(series.items())[i % len(series)]
        _wireframe(panel, data, values, ace, "black" if name == "exact" else COLOURS[0])
        if name or not has_chart:
            panel.set_title(
                f"{plain(name)}\n{_HANDS[ace].lower()}" if name else _HANDS[ace],
                fontsize=10,
                y=0.97,
            )
    return entitle(figure, axes, data.title, ax is None)
