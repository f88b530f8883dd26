"""One pool of threads for kernels. Results never depend on its size."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from bellmark.core import checks
from bellmark.core.errors import InputError

_SMALLEST_SPLIT = 150_000  # below this many array entries, waking a thread costs more than it saves
_LARGEST_CHUNK = 4_000_000  # keeps each kernel call short, so that Ctrl-C is prompt

# Seconds. Once Polars is loaded, its signal handler keeps Ctrl-C from ending a wait.
LONGEST_WAIT = 0.1

_chosen: int | None = None
_local = threading.local()


def set_threads(count: int | None) -> None:
    """Choose how many threads bellmark computes on. No result depends on it.

    Parameters
    ----------
    count
        The number of threads. None restores `BELLMARK_THREADS`, or else every usable core.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.

    Examples
    --------
    >>> bm.set_threads(None)
    """
    global _chosen
    _chosen = None if count is None else checks.count("threads", count)


def thread_count() -> int:
    if getattr(_local, "in_pool", False):
        return 1  # a task that waited for its own pool could deadlock it
    if _chosen is not None:
        return _chosen
    if setting := os.environ.get("BELLMARK_THREADS"):
        if not (setting.isdecimal() and int(setting) > 0):
            raise InputError(f"BELLMARK_THREADS must be a positive whole number, not {setting!r}")
        return int(setting)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(min(cores or 1, _quota()))


@cache
def _quota(groups: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> float:
    """How many cores' time a container or any control group above it allows, rounded up."""
    least = math.inf
    with suppress(OSError):
        for line in Path(membership).read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            for folder in (Path(group), *Path(group).parents):
                here = Path(groups, controllers, folder.relative_to("/"))
                with suppress(OSError, ValueError):  # no such file, or "max"
                    time, period = " ".join((here / name).read_text() for name in names).split()
                    least = min(
                        least, math.ceil(int(time) / int(period)) if int(time) > 0 else least
                    )
    return least


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, "bellmark", lambda: setattr(_local, "in_pool", True))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def awaited[Answer](future: Future[Answer]) -> Answer:
    while True:
        with suppress(TimeoutError):
            future.exception(LONGEST_WAIT)
            break
    return future.result()


def in_order[Item, Answer](
    function: Callable[[Item], Answer], items: Iterable[Item]
) -> Iterator[Answer]:
    """Map over the threads, a few items ahead of the consumer."""
    threads = thread_count()
    if threads == 1:
        yield from map(function, items)
        return
    waiting: deque[Future[Answer]] = deque()
    abandoned = threading.Event()

    def task(item: Item) -> Answer:
        _local.abandoned = abandoned
        return function(item)

    try:
        for item in items:
            waiting.append(_pool(threads).submit(task, item))
            if len(waiting) > threads:
                yield awaited(waiting.popleft())
        while waiting:
            yield awaited(waiting.popleft())
    finally:
        abandoned.set()
        for future in waiting:
            future.cancel()


def produce_ahead[Item](items: Iterator[Item]) -> Iterator[Item]:
    """The same items, which another thread computes as fast as it can."""
    if (threads := thread_count()) == 1:
        yield from items
        return
    futures: deque[Future[list[Item]]] = deque([Future()])

    def produce(future: Future[list[Item]]) -> None:
        try:
            for item in items:
                futures.append(following := Future[list[Item]]())
                future.set_result([item])
                future = following
            future.set_result([])
        except BaseException as error:
            future.set_exception(error)

    _pool(threads).submit(produce, futures[0])
    while produced := awaited(futures.popleft()):
        yield from produced


def stop_if_abandoned() -> None:
    """Lets a long task of `in_order` end early once nobody waits for it, as after Ctrl-C."""
    if (abandoned := getattr(_local, "abandoned", None)) and abandoned.is_set():
        raise CancelledError


def over_range[Answer](
    function: Callable[..., Answer], size: int, work: int, *args: Any
) -> list[Answer]:
    """Call function(begin, stop, *args) on pieces of range(size) that hold `work` entries."""
    if work < _SMALLEST_SPLIT:
        return [function(0, size, *args)]
    threads = thread_count()
    pieces = threads * max(
        1, min(work // (2 * _SMALLEST_SPLIT), 4), work // _LARGEST_CHUNK // threads
    )
    return run_pieces(function, size, pieces, *args)


def run_pieces[Answer](
    function: Callable[..., Answer], size: int, pieces: int, *args: Any
) -> list[Answer]:
    """Call function(begin, stop, *args) on so many pieces of range(size), on all threads."""
    if (pieces := min(pieces, size)) <= 1:
        return [function(0, size, *args)]
    threads = thread_count()
    todo = deque(range(pieces))
    answers: list[Any] = [None] * pieces

    def drain() -> None:
        while True:
            try:
                piece = todo.popleft()
            except IndexError:
                return
            answers[piece] = function(size * piece // pieces, size * (piece + 1) // pieces, *args)

    helpers = [_pool(threads).submit(drain) for _ in range(min(threads, pieces) - 1)]
    try:
        drain()
    finally:
        todo.clear()
        for helper in helpers:
            if not helper.cancel():
                awaited(helper)
    return answers


def interruptibly[Answer](function: Callable[..., Answer], work: int, *args: Any) -> Answer:
    """Call a kernel that cannot be split. If it is long, wait where Ctrl-C can be heard."""
    if work < _LARGEST_CHUNK:
        return function(*args)
    future: Future[Answer] = Future()

    def run() -> None:
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return awaited(future)
