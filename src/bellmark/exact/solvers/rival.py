"""Gauss-Seidel value iteration, run beside a faster method in case that one stalls."""

from collections.abc import Iterator
from contextlib import contextmanager

from bellmark.exact.solvers import tuning
from bellmark.exact.solvers.base import Iterate, Search
from bellmark.exact.solvers.gauss_seidel import Relaxation

_SWEEPS = 8  # between checks


class _Overtaken(Exception):
    pass


class _Rival:
    def __init__(self, iterate: Iterate, search: Search) -> None:
        self._problem = iterate.problem
        self._start = search.counter.work + tuning.HEAD_START * iterate.problem.dynamics.size
        self.search = Search(search.wanted)
        self.iterate: Iterate | None = None

    def keep_up(self, work: int) -> None:
        while self.search.counter.work < tuning.RIVAL_SHARE * (work - self._start):
            if self.iterate is None:
                self.iterate = Iterate(self._problem)
                self._relaxation = Relaxation(self.iterate, self.search.counter)
            for _ in range(_SWEEPS):
                self._relaxation.to_and_fro(self.search.margin)
            if self.search.is_over(self.iterate):
                raise _Overtaken(self)


@contextmanager
def with_rival(iterate: Iterate, search: Search) -> Iterator[None]:
    """If the rival finishes first, the block is cut short and the iterate takes its values."""
    rival = _Rival(iterate, search)
    search.counter.observers.append(rival.keep_up)
    try:
        yield
    except _Overtaken as overtaken:
        if overtaken.args[0] is not rival or rival.iterate is None:
            raise
    else:
        return
    finally:
        search.counter.observers.pop()
    search.trace.used("Gauss-Seidel value iteration")
    iterate.values = rival.iterate.values
    iterate.choice = rival.iterate.choice
    search.goal = rival.search.goal
    search.is_over(iterate)
