"""Which states lead to which, as a matrix: with names and numbers if it is small."""

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from bellmark.core.errors import InputError
from bellmark.model.types import PolicyLike
from bellmark.plot.canvas import HEAT, Panels, entitle, panels, plain
from bellmark.plot.protocols import MatrixSource

_MOST_NAMED = 40
_MOST_NUMBERED = 16
_MOST_BINS = 400


def matrix(
    source: MatrixSource, ax: Panels | None = None, *, policy: PolicyLike | None = None
) -> Figure:
    """Draw a transition matrix, with the names of its states if they are few.

    Parameters
    ----------
    source
        A model, or a log.
    ax
        Matplotlib axes to draw in. By default there is a new figure.
    policy
        The policy to follow. By default all actions count alike.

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
    >>> figure = bm.plot.matrix(bm.examples.recycling_robot())
    """
    if not isinstance(source, MatrixSource):
        raise InputError(f"matrix draws an MDP or Episodes, not {type(source).__name__}")
    mass, rows, columns, label = source.to_matrix_data(policy, _MOST_BINS)
    chances = mass / mass.sum(axis=1, keepdims=True).clip(1e-300)
    shown = np.ma.masked_equal(chances, 0)
    figure, (panel,) = panels(ax, 1, 1, (6.8, 5.6))
    norm = LogNorm(min(max(shown.min(), 1e-6), 0.1), 1)
    colours = HEAT.reversed().with_extremes(bad="white")
    extent = -0.5, len(columns) - 0.5, len(rows) - 0.5, -0.5
    image = panel.imshow(shown, cmap=colours, norm=norm, extent=extent, interpolation="nearest")
    figure.colorbar(image, ax=panel, label=label, shrink=0.8)
    if max(len(rows), len(columns)) > _MOST_NAMED:
        panel.set(xlabel="next state, by position", ylabel="state, by position")
        return entitle(figure, [panel], f"Where {len(rows):,} states lead", ax is None)
    names = [plain(state, 16) for state in columns]
    panel.set_xticks(range(len(names)), names, rotation=90 * (max(map(len, names)) > 4), fontsize=9)
    panel.set_yticks(range(len(rows)), [plain(state, 16) for state in rows], fontsize=9)
    panel.set(xlabel="next state", ylabel="state")
    if max(len(rows), len(columns)) <= _MOST_NUMBERED:
        for row, column in zip(*np.nonzero(chances), strict=True):
            chance = chances[row, column]
            text = f"{chance:.2f}" if chance >= 0.1 else f"{chance:.1g}".replace("e-0", "e-")
            ink = "white" if norm(chance) > 0.5 else "black"
            size = min(10, 75 / len(columns))
            panel.text(column, row, text, ha="center", va="center", color=ink, fontsize=size)
    return entitle(figure, [panel], "Transition probabilities", ax is None)
