"""The work budget of a solve. Work is counted in array entries read, and not in seconds, so that
every decision that depends on it is the same on any machine."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


class WorkLimitError(Exception):
    """A `WorkCounter` has passed its limit."""


@dataclass
class WorkCounter:
    """Work is charged to a counter and to those that were active when it was created."""

    work: int = 0
    # Each is called with the work so far, and may raise to abort the computation.
    observers: list[Callable[[int], None]] = field(default_factory=list)
    parent: WorkCounter | None = field(default_factory=lambda: _active_counter.get())

    def set_limit(self, work_limit: int) -> None:
        def check_limit(work: int) -> None:
            if work > work_limit:
                raise WorkLimitError

        self.observers.append(check_limit)

    @contextmanager
    def limit_work(self, further_work: int) -> Iterator[None]:
        """A limit that holds within the block."""
        self.set_limit(self.work + further_work)
        observer = self.observers[-1]
        try:
            yield
        finally:
            self.observers.remove(observer)

    def charge(self, work: int) -> None:
        self.work += work
        if self.parent is not None:
            self.parent.charge(work)
        for observer in self.observers:
            observer(self.work)


_active_counter: ContextVar[WorkCounter | None] = ContextVar("work_counter", default=None)


@contextmanager
def count_work() -> Iterator[WorkCounter]:
    """A counter of all the solvers' work within the block."""
    token = _active_counter.set(counter := WorkCounter())
    try:
        yield counter
    finally:
        _active_counter.reset(token)
