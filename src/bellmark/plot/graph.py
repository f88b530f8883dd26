"""A small model as a graph of states, actions and outcomes."""

from collections import Counter
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

from bellmark.core.arrays import Floats
from bellmark.core.errors import InputError
from bellmark.plot.canvas import COLOURS, Panels, entitle, panels, plain
from bellmark.plot.graph_layout import arc_points, label_positions, node_positions
from bellmark.plot.matrix import matrix
from bellmark.plot.protocols import GraphSource

_MOST_NODES = 45
_MOST_EDGES = 70

_INCHES = 1.45  # for an edge of length 1
_CENTRED = {"ha": "center", "va": "center"}
_ALONG = 0.5 + 0.04 * np.array([0, -1, 1, -2, 2, -3, 3, -4, 4, -5, 5, -6, 6, -7, 7])


Arrow = tuple[int, int, str]  # from a pair's node, to a node, and its label


def is_small(mdp: GraphSource) -> bool:
    size = mdp.summary()
    return bool(
        size["states"] + size["pairs"] <= _MOST_NODES
        and (size["transitions"] or np.inf) <= _MOST_EDGES
    )


def _paid(reward: float | dict[str, float]) -> str:
    if isinstance(reward, dict):
        return ", ".join(f"{plain(name, 10)} {_paid(amount)}" for name, amount in reward.items())
    return f"{reward:+.3g}" if reward else "0"


def _arrows(mdp: GraphSource) -> list[Arrow]:
    """From pair nodes, numbered after the states, to states or to a last node for the end."""
    layout = mdp.tabular.layout
    arrows = []
    n = len(layout.states)
    for pair, state in enumerate(layout.pair_state.tolist()):
        for chance, target, reward, ended in mdp.outcomes(
            layout.states[state], layout.action_label(pair)
        ):
            there = layout.states.index(target)
            node = n + layout.n_pairs if ended and not layout.terminal[there] else there
            arrows.append((n + pair, node, f"{chance:.3g}, {_paid(reward)}"))
    return arrows


def _draw_node(panel: Any, point: Floats, name: str, is_action: bool, is_end: bool) -> Any:
    """Returns its box."""
    box: dict[str, Any] = {"boxstyle": "round,pad=0.3", "facecolor": "0.2"}
    if not is_action:
        shape = "circle,pad=0.4" if len(name) < 7 else "round,pad=0.6,rounding_size=1"
        shape, fill = ("square,pad=0.5", "0.88") if is_end else (shape, "#DCEEF9")
        box = {"boxstyle": shape, "facecolor": fill, "edgecolor": COLOURS[0], "linewidth": 1.5}
    size, colour = (9, "white") if is_action else (11, "black")
    text = panel.text(*point, name, fontsize=size, color=colour, bbox=box, zorder=3, **_CENTRED)
    return text.get_bbox_patch()


def _draw_arrows(
    panel: Any, arrows: list[Arrow], stems: list[tuple[int, int]], points: Floats, boxes: list[Any]
) -> list[Floats]:
    """Returns, for each arrow, the places where its label may go."""
    repeats = Counter[tuple[int, int]]()
    places = []
    for pair, target, _ in arrows:
        turn = repeats[pair, target] + ((target, pair) in stems)
        repeats[pair, target] += 1
        bend = (0.08, 0.5, -0.5, 0.9, -0.9)[turn % 5] + 0.1 * (turn // 5)
        arrow = FancyArrowPatch(
            points[pair],
            points[target],
            patchA=boxes[pair],
            patchB=boxes[target],
            arrowstyle="-|>",
            connectionstyle=f"arc3,rad={bend}",
            mutation_scale=13,
            color=COLOURS[0],
            zorder=2,
        )
        panel.add_patch(arrow)
        places.append(arc_points(points[pair], points[target], bend, _ALONG))
    return places


def _draw_labels(
    panel: Any, labels: list[str], places: list[Floats], points: Floats, names: list[str]
) -> None:
    sizes = [np.array([0.068 * len(label) + 0.06, 0.19]) for label in labels]
    node_sizes = [np.array([0.1 * len(name) + 0.35, 0.5]) for name in names]
    chosen = label_positions(places, sizes, list(zip(points, node_sizes, strict=True)))
    backing = {"boxstyle": "round,pad=0.12", "facecolor": "white", "edgecolor": "none"}
    for label, place in zip(labels, chosen, strict=True):
        panel.text(
            *place, label, fontsize=8.5, color=COLOURS[0], bbox=backing, zorder=4, **_CENTRED
        )


def _network(mdp: GraphSource, ax: Any) -> Figure:
    layout = mdp.tabular.layout
    arrows = _arrows(mdp)
    n = len(mdp.states)
    actions = [layout.action_label(pair) for pair in range(layout.n_pairs)]
    names = [plain(label, 16) for label in (*layout.states, *actions)]
    if any(target == len(names) for _, target, _ in arrows):
        names.append("end")
    stems = [(state, n + pair) for pair, state in enumerate(layout.pair_state.tolist())]
    edges = [(a, b, 1.0) for a, b in stems] + [(a, b, 1.3) for a, b, _ in arrows]
    points = node_positions(len(names), edges) * _INCHES * min(1 + len(arrows) / 40, 1.5)
    points *= min(1.0, 20 / np.ptp(points[:, 0]).clip(1))
    low, high = points.min(axis=0) - 0.7, points.max(axis=0) + 0.7
    figure, (panel,) = panels(ax, 1, 1, (max(high[0] - low[0], 5.5), high[1] - low[1] + 0.4))
    panel.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    panel.set_axis_off()
    boxes = []
    for node, name in enumerate(names):
        is_action = n <= node < n + len(actions)
        is_end = node >= n or layout.terminal[node]
        boxes.append(_draw_node(panel, points[node], name, is_action, bool(is_end)))
    for state, pair in stems:
        panel.plot(*points[[state, pair]].T, color="0.2", linewidth=1.6, zorder=1)
    places = _draw_arrows(panel, arrows, stems, points, boxes)
    _draw_labels(panel, [label for _, _, label in arrows], places, points, names)
    figure.draw_without_rendering()  # arrows stop at boxes, which have no size until drawn
    title = "States, actions, and outcomes as: probability, reward"
    return entitle(figure, [panel], title, ax is None)


def graph(mdp: GraphSource, ax: Panels | None = None) -> Figure:
    """Draw a small model's states, actions and outcomes, or a large one's transition matrix.

    Parameters
    ----------
    mdp
        The model.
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
    >>> figure = bm.plot.graph(bm.examples.recycling_robot())
    """
    if not isinstance(mdp, GraphSource):
        raise InputError(f"graph draws an MDP, not {type(mdp).__name__}")
    return _network(mdp, ax) if is_small(mdp) else matrix(mdp, ax)
