"""Pictures. Each function takes `ax=` and returns the Figure. `result.plot()` calls `draw`."""

from bellmark.plot.animation import gif_of as gif_of
from bellmark.plot.blackjack import hit_or_stick, wireframes
from bellmark.plot.choose import draw
from bellmark.plot.curves import convergence, curves
from bellmark.plot.episode import episode
from bellmark.plot.graph import graph
from bellmark.plot.grid import grid
from bellmark.plot.lines import intervals
from bellmark.plot.matrix import matrix
from bellmark.plot.trace import trace
from bellmark.plot.tuples import facets, surface

__all__ = [
    "convergence",
    "curves",
    "draw",
    "episode",
    "facets",
    "graph",
    "grid",
    "hit_or_stick",
    "intervals",
    "matrix",
    "surface",
    "trace",
    "wireframes",
]
