"""How learning and solving went."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bellmark.core import checks
from bellmark.core.errors import InputError
from bellmark.model.results.plot_data import Drawable
from bellmark.plot.canvas import COLOURS, Panels, panels, plain, quiet
from bellmark.plot.protocols import EpisodeHistory, ErrorHistory, ResidualHistory

_MOST_POINTS = 250
_DASHES = ("-", "--", ":", "-.")


def _named(results: Any) -> list[tuple[str, Any, dict[str, str]]]:
    listed = results if isinstance(results, Mapping | list | tuple) else [results]
    pairs = (
        listed.items()
        if isinstance(listed, Mapping)
        else [(getattr(result, "method", ""), result) for result in listed]
    )
    return [
        (plain(name, 60), result, {"color": COLOURS[i % 6], "linestyle": _DASHES[i // 6 % 4]})
        for i, (name, result) in enumerate(pairs)
    ]


def _of_episodes(
    panel: Any, result: EpisodeHistory, show: str | None, name: str, style: Any
) -> None:
    if show is None and result.returns.ndim == 1:
        panel.plot(*result.curve.T, label=name, **style)
        panel.set(xlabel="steps", ylabel="mean return while learning")
        return
    table = np.atleast_2d(result.lengths if show == "lengths" else result.returns)
    if not table.size:
        raise InputError("no episode was finished, so there is no curve")
    edges = np.unique(np.linspace(0, table.shape[1], _MOST_POINTS + 1).astype(int))
    table = np.add.reduceat(table, edges[:-1], axis=1) / np.diff(edges)
    panel.plot(edges[1:], table.mean(axis=0), label=name, **style)
    spread = np.quantile(table, [0.1, 0.9], axis=0)
    panel.fill_between(edges[1:], *spread, color=style["color"], alpha=0.2, linewidth=0)
    quantity = "steps in the episode" if show == "lengths" else "return while learning"
    panel.set(xlabel="episode", ylabel=quantity + " (mean; 80% of runs)" * (len(table) > 1))


def curves(
    results: Drawable | Sequence[Drawable] | Mapping[str, Drawable],
    ax: Panels | None = None,
    *,
    show: str | None = None,
) -> Figure:
    """Draw the learning curves of `estimate(runs=...)` or `learn`.

    Parameters
    ----------
    results
        One result, a list, or `{name: result}`.
    ax
        Matplotlib axes to draw in. By default there is a new figure.
    show
        For `learn`: `"returns"` or `"lengths"` by episode, or the `"error"` of q. A band holds 80%
        of the runs.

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
    >>> figure = bm.plot.curves(bm.estimate(bm.examples.random_walk(), episodes=100, runs=20))
    """
    show = show and checks.one_of("show", show, ["returns", "lengths", "error"])
    figure, (panel,) = panels(ax, 1, 1, (7.0, 4.2))
    for name, result, style in _named(results):
        if isinstance(result, EpisodeHistory) and show != "error":
            _of_episodes(panel, result, show, name, style)
            continue
        if not isinstance(found := getattr(result, "curves", result), ErrorHistory):
            raise InputError(
                "learning curves of the error need runs= and exact values, from a model or truth="
            )
        panel.plot(found.episodes, found.error, label=name, **style)
        panel.fill_between(
            found.episodes, *found.band, color=style["color"], alpha=0.2, linewidth=0
        )
        panel.set(xlabel="episodes", ylabel="root-mean-square error")
    panel.legend(frameon=False, fontsize=9)
    quiet(panel)
    return figure


def convergence(
    results: Drawable | Sequence[Drawable] | Mapping[str, Drawable], ax: Panels | None = None
) -> Figure:
    """Draw the Bellman residual at each iteration of `solve` or `evaluate`.

    Parameters
    ----------
    results
        One result, a list, or `{name: result}`.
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
    >>> figure = bm.plot.convergence(bm.solve(bm.examples.gambler(), method="value_iteration"))
    """
    figure, (panel,) = panels(ax, 1, 1, (7.0, 4.2))
    for name, result, style in _named(results):
        if not isinstance(result, ResidualHistory):
            raise InputError("convergence is drawn for results of solve or evaluate")
        residuals = np.maximum(result.residuals, 1e-17 * max(result.residuals, default=0) or 1e-17)
        panel.semilogy(
            residuals,
            marker="o" if len(residuals) < 40 else None,
            markersize=4,
            label=name,
            **style,
        )
    panel.set(xlabel="iteration", ylabel="span of the Bellman residual")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.legend(frameon=False, fontsize=9)
    quiet(panel)
    return figure
