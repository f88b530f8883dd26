"""Progress of long work, as a bar on standard error if that is a terminal."""

import functools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

lazy from rich import progress
lazy from rich.console import Console
lazy from rich.progress import Progress

_QUIET_SECONDS = 0.7


class _Bar:
    """Costs nothing until the work has lasted long enough to need it."""

    def __init__(self, is_wanted: bool | None) -> None:
        self.is_wanted = is_wanted  # None: on the main thread of a terminal
        self.due = time.monotonic() + _QUIET_SECONDS
        self._drawn: Progress | None = None

    def _open(self) -> Progress:
        console = Console(stderr=True)
        is_main = threading.current_thread() is threading.main_thread()
        can_draw = console.is_terminal or console.is_jupyter
        drawn = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=not (can_draw if self.is_wanted else console.is_terminal and is_main),
        )
        drawn.add_task("", total=1.0)
        return drawn

    def show(self, task: str, done: float) -> None:
        drawn = self._drawn = self._drawn or self._open()
        drawn.update(drawn.task_ids[0], description=task, completed=min(max(done, 0.0), 0.999))
        drawn.start()

    def clear(self) -> None:
        if self._drawn and self._drawn.live.is_started:
            self._drawn.stop()


_bar: ContextVar[_Bar | None] = ContextVar("progress", default=None)


def _due() -> _Bar | None:
    bar = _bar.get()
    return bar if bar and bar.is_wanted is not False and time.monotonic() > bar.due else None


def is_watched() -> bool:
    return _due() is not None


def report(task: str, done: float) -> None:
    """Say that a share `done` of a task is finished."""
    if bar := _due():
        bar.show(task, done)


def clear() -> None:
    """Take the bar off the terminal, so that it cannot overwrite what is printed next."""
    if bar := _bar.get():
        bar.clear()


@contextmanager
def show_progress(is_wanted: bool = True) -> Iterator[None]:
    """Within this block, long work draws its progress bar in a notebook too, or nowhere.

    Parameters
    ----------
    is_wanted
        False hides the bar, even on a terminal.

    Examples
    --------
    >>> with bm.show_progress(False):
    ...     best = bm.solve(bm.examples.gambler())
    """
    token = _bar.set(bar := _Bar(bool(is_wanted)))
    try:
        yield
    finally:
        bar.clear()
        _bar.reset(token)


def watched[**Options, Result](verb: Callable[Options, Result]) -> Callable[Options, Result]:
    """Give a verb a bar of its own, unless its caller has one."""

    @functools.wraps(verb)
    def call(*args: Options.args, **kwargs: Options.kwargs) -> Result:
        token = _bar.set(bar := _bar.get() or _Bar(None))
        try:
            return verb(*args, **kwargs)
        finally:
            _bar.reset(token)
            if _bar.get() is None:
                bar.clear()

    return call
