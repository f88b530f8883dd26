"""Places the nodes of a small graph, and its edges' labels, with no outside program."""

import numpy as np
from scipy.optimize import minimize
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import pdist, squareform

from bellmark.core.arrays import Floats

_TRIES = 6


def node_positions(count: int, edges: list[tuple[int, int, float]]) -> Floats:
    """Distances on the page follow those in the graph (Kamada and Kawai), long axis level."""
    lengths = np.zeros((count, count))
    for a, b, length in sorted(edges, key=lambda edge: -edge[2]):
        lengths[a, b] = lengths[b, a] = length
    wanted = squareform(shortest_path(lengths, directed=False), checks=False)
    wanted[np.isinf(wanted)] = wanted[np.isfinite(wanted)].max(initial=0) + 1

    def stress(flat: Floats) -> tuple[float, Floats]:
        points = flat.reshape(-1, 2)
        apart = pdist(points) + 1e-9
        crowding = np.minimum(apart - 0.9, 0)
        pull = squareform((2 * (apart - wanted) / wanted**2 + 20 * crowding) / apart)
        cost = (((apart - wanted) / wanted) ** 2 + 10 * crowding**2).sum()
        return float(cost), (pull.sum(axis=1)[:, None] * points - pull @ points).ravel()

    starts = np.random.default_rng(0).normal(size=(_TRIES, 2 * count))
    points = min(
        (minimize(stress, start, jac=True, method="L-BFGS-B") for start in starts),
        key=lambda found: found.fun,
    ).x.reshape(-1, 2)
    points -= points.mean(axis=0)
    points = points @ np.linalg.svd(points, full_matrices=False)[2].T
    return np.asarray(points * np.where(points[0] > 0, -1, 1))


def arc_points(start: Floats, stop: Floats, bend: float, along: Floats) -> Floats:
    """Points of Matplotlib's arc3 curve."""
    control = (start + stop) / 2 + bend * np.array([stop[1] - start[1], start[0] - stop[0]])
    t = along[:, None]
    return np.asarray((1 - t) ** 2 * start + 2 * t * (1 - t) * control + t**2 * stop)


def label_positions(
    candidates: list[Floats], sizes: list[Floats], taken: list[tuple[Floats, Floats]]
) -> list[Floats]:
    """For each label, the place that overlaps least with the boxes (centre, size) already taken."""
    centres = np.array([centre for centre, _ in taken] + [options[0] for options in candidates])
    extents = np.array([size for _, size in taken] + sizes)
    for _ in range(4):
        for i, options in enumerate(candidates, len(taken)):
            overlap = (
                ((extents + extents[i]) / 2 - np.abs(options[:, None] - centres))
                .clip(0)
                .prod(axis=2)
            )
            overlap[:, i] = 0
            centres[i] = options[overlap.sum(axis=1).argmin()]
    return list(centres[len(taken) :])
