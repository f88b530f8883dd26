"""Gridworlds as heat maps, with values, walls and an arrow for every best action."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bellmark.core.arrays import Ints
from bellmark.core.errors import InputError
from bellmark.model.results.pictures import GridPicture
from bellmark.model.results.plot_data import Drawable, PlotData, get_plot_data
from bellmark.model.types import Values
from bellmark.plot.canvas import HEAT, Panels, arrangement, entitle, number, panels, plain, shading

_MOST_NUMBERED, _MOST_ARROWED = 20, 50  # cells along a side


def cells_of(data: PlotData, picture: GridPicture) -> tuple[Ints, Ints, Ints]:
    """Each state's layer, row and column. Further parts, such as a speed, are left out."""
    columns = [column.to_numpy() for column in data.states.frame()]
    if len(columns) > 1:
        return np.zeros_like(columns[0]), columns[0], columns[1]
    cell, layer = np.divmod(columns[0], max(len(picture.layers), 1))
    return layer, *np.divmod(cell, len(picture.rows[0]))


def _positions(data: PlotData, picture: GridPicture) -> Ints:
    """[layer, row, column]: each cell's state, or -1. Of several, it is the one worth the most."""
    positions = np.full((max(len(picture.layers), 1), len(picture.rows), len(picture.rows[0])), -1)
    order = np.argsort(np.nan_to_num(data.get_values(), nan=-np.inf), kind="stable")
    positions[tuple(part[order] for part in cells_of(data, picture))] = order
    return positions


def _annotate(
    ax: Any,
    data: PlotData,
    picture: GridPicture,
    positions: Ints,
    shown: Any,
    dark: Any,
    points: float,
) -> None:
    is_numbered = max(positions.shape) <= _MOST_NUMBERED
    arrows = []
    for (row, column), state in np.ndenumerate(positions):
        letter = picture.rows[row][column]
        ink = "white" if dark[row, column] else "black"
        is_blank = letter in picture.blank
        if letter not in "#. ":
            corner = (column, row) if is_blank else (column - 0.37, row - 0.35)
            ax.text(
                *corner,
                plain(letter),
                ha="center",
                va="center",
                color=ink,
                weight="bold",
                fontsize=points * (1.3 if is_blank else 0.9),
            )
        if state < 0 or is_blank:
            continue
        if is_numbered and not np.isnan(shown[row, column]):
            ax.text(
                column,
                row,
                number(shown[row, column]),
                ha="center",
                va="center",
                color=ink,
                fontsize=points,
            )
        is_known = data.values is None or not np.isnan(shown[row, column])
        for action in data.actions(int(state)) if data.actions and is_known else ():
            if action in picture.moves:
                arrows.append((column, row, *picture.moves[action][::-1], ink))
            elif is_numbered and picture.moves:
                ax.text(
                    column,
                    row + 0.3,
                    plain(picture.marks.get(action, action)),
                    ha="center",
                    va="center",
                    color=ink,
                    fontsize=0.9 * points,
                )
    if arrows:
        x, y, right, down, inks = map(np.array, zip(*arrows, strict=True))
        gap = np.where(right != 0, 0.29, 0.22) if is_numbered and data.values is not None else 0.0
        style = {
            "angles": "xy",
            "scale_units": "xy",
            "scale": 1,
            "units": "xy",
            "width": 0.035 if is_numbered else 0.07,
        }
        ax.quiver(
            x + gap * right,
            y + gap * down,
            (0.47 - gap) * right,
            (0.47 - gap) * down,
            color=inks.tolist(),
            headwidth=4.5,
            headlength=3.5,
            headaxislength=3.2,
            minshaft=0.5,
            **style,
        )


def grid(
    result: Drawable,
    ax: Panels | None = None,
    *,
    values: Values | None = None,
    colorbar: bool = True,
) -> Figure:
    """Draw a gridworld's map with its values and best actions. Grey is no data, and black a wall.

    Parameters
    ----------
    result
        A model, log, policy or result.
    ax
        Matplotlib axes to draw in. By default there is a new figure.
    values
        Values to show in place of the result's own, such as another result's `v`.
    colorbar
        Whether to draw the scale of the colours.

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
    >>> figure = bm.plot.grid(bm.solve(bm.examples.gridworld(), discount=0.9))
    """
    data = get_plot_data(result)
    if values is not None:
        data = replace(data, values=get_plot_data(values).values)
    if not isinstance(picture := data.picture, GridPicture):
        raise InputError("this model has no map; use plot.facets for tuple states")
    positions = _positions(data, picture)
    letters = np.array([list(row) for row in picture.rows])
    shown = np.append(data.get_values(), np.nan)[positions]
    shown[:, np.isin(letters, list(picture.blank))] = np.nan
    layers = range(len(shown) if data.values is not None or data.actions else 1)
    norm = shading(shown.ravel() if data.scale is None else data.scale)
    height, width = letters.shape
    cell = min(0.75 if len(layers) == 1 else 0.5, 9 / max(height, width))
    figure, axes = panels(
        ax,
        *arrangement(len(layers)),
        (cell * width + 0.3 + 1.1 * (len(layers) == 1), cell * height + 0.7),
    )
    for layer, panel in zip(layers, axes, strict=False):
        image = panel.imshow(
            shown[layer].clip(norm.vmin, norm.vmax), cmap=HEAT, norm=norm, interpolation="nearest"
        )
        plain_cells = np.zeros((height, width, 4))
        plain_cells[np.isin(letters, list(picture.blank)) | (data.values is None)] = 1.0
        plain_cells[letters == "#"] = 0, 0, 0, 1
        panel.imshow(plain_cells, interpolation="nearest")
        if max(height, width) <= _MOST_ARROWED:
            dark = np.nan_to_num(norm(shown[layer]).filled(np.nan), nan=1.0) < 0.55
            room = min(panel.bbox.width / width, panel.bbox.height / height) / figure.dpi
            _annotate(
                panel,
                data,
                picture,
                positions[layer],
                shown[layer],
                dark,
                min(10.0, 16 * min(cell, room * 1.25)),
            )
            panel.hlines(np.arange(height + 1) - 0.5, -0.5, width - 0.5, color="0.6", linewidth=0.5)
            panel.vlines(np.arange(width + 1) - 0.5, -0.5, height - 0.5, color="0.6", linewidth=0.5)
        for row, column in picture.fences:
            panel.plot([column + 0.5] * 2, [row - 0.5, row + 0.5], color="#D55E00", linewidth=2.5)
        panel.set(xticks=[], yticks=[], xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))
        if len(layers) > 1:
            panel.set_title(plain(picture.layers[layer]), fontsize=10)
    if colorbar and data.values is not None:
        figure.colorbar(
            image, ax=axes, label=data.quantity, shrink=0.8 if len(layers) == 1 else 0.4
        )
    return entitle(figure, axes, data.title, ax is None)
