"""A result's snapshots as the frames of a GIF, all on the scales of the last."""

import io
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from bellmark.core import progress
from bellmark.core.errors import InputError
from bellmark.core.text import counted
from bellmark.model.results.plot_data import get_plot_data
from bellmark.plot.choose import draw

_DOTS = 80  # an inch
_PAUSE = 6  # frames for which the last is held


@progress.watched
def gif_of(result: Any, fps: float) -> bytes:
    if not result.snapshots:
        raise InputError("there is nothing to animate; pass snapshots= to learn or estimate")
    final = get_plot_data(result)
    frames = []
    places: list[Any] = []
    for snapshot in reversed(result.snapshots):
        values = snapshot.v.in_order_of(final.states)
        data = replace(final, values=values, bounds=None)
        if snapshot.policy is not None:
            data = replace(
                snapshot.policy.to_plot_data(), values=snapshot.v.to_numpy(), picture=final.picture
            )
        title = f"{result.method}: {counted(snapshot.episodes, 'episode')}"
        figure = draw(replace(data, title=title[0].upper() + title[1:], scale=final.values))
        pyplot.close(figure)
        figure.set_dpi(_DOTS)
        canvas: Any = FigureCanvasAgg(figure)
        if len(places) == len(figure.axes):
            figure.set_layout_engine("none")
            for axes, (box, limits) in zip(figure.axes, places, strict=True):
                axes.set_position(box)
                axes.set(**limits)
        canvas.draw()
        places = places or [(axes.get_position(), _limits(axes)) for axes in figure.axes]
        frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
        progress.report("Drawing", len(frames) / len(result.snapshots))
    first, *rest = (frame.resize(frames[0].size) for frame in reversed(frames))
    durations = [1000 / fps] * len(rest) + [_PAUSE * 1000 / fps]
    first.save(
        gif := io.BytesIO(), "GIF", save_all=True, append_images=rest, duration=durations, loop=0
    )
    return gif.getvalue()


def _limits(axes: Any) -> dict[str, Any]:
    names = "xyz" if axes.name == "3d" else "xy"
    return {f"{name}lim": getattr(axes, f"get_{name}lim")() for name in names}
