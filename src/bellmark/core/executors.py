"""Runs shards of work on the local threads or on any Executor, and gives their results in order.

Workers keep the last few parcels, so that a model travels about once to each worker and not
with each shard. The only pickles here are the ones that this process makes for its own workers.
"""

import os
import pickle
import platform
import threading
import uuid
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple, cast

import cloudpickle

from bellmark.core.errors import BellmarkError, InputError
from bellmark.core.forks import is_stranded
from bellmark.core.threads import LONGEST_WAIT, awaited, in_order

_SMALL_PARCEL = 200_000  # bytes; cheaper to send each time than to ask after
_PARCELS_KEPT = 2
_FEWEST_IN_FLIGHT = 8
_MOST_IN_FLIGHT = 4096

_shelves: tuple[OrderedDict[str, Any], ...] = OrderedDict(), OrderedDict()  # jobs, and the lasting
_lock = threading.Lock()


class Parcel:
    """Something for workers, which is pickled once and known to them by its token."""

    def __init__(self, content: Any) -> None:
        self.content = content
        self.token = uuid.uuid4().hex

    @cached_property
    def payload(self) -> bytes:
        try:
            return bytes(cloudpickle.dumps(self.content))
        except Exception as error:
            raise cannot_send(error) from error


class _Missing(NamedTuple):
    worker: str
    tokens: frozenset[str]


class _Task(NamedTuple):
    turn: int
    shard: Any
    carried: frozenset[str]  # the parcels that go with it


class _Failed(NamedTuple):
    """Pickling an exception drops its cause, so the two travel side by side."""

    error: BaseException
    cause: BaseException | None


def _work(payloads: dict[str, bytes | None], shard: Any) -> Any:
    contents = {}
    with _lock:
        for shelf, (token, payload) in zip(_shelves, payloads.items(), strict=False):
            if token not in shelf and payload is not None:
                shelf[token] = pickle.loads(payload)
            if token in shelf:
                shelf.move_to_end(token)
                contents[token] = shelf[token]
            if len(shelf) > _PARCELS_KEPT:
                shelf.popitem(last=False)
    if missing := frozenset(payloads.keys() - contents.keys()):
        return _Missing(f"{platform.node()}:{os.getpid()}", missing)
    job, *lasting = contents.values()
    try:
        return job(*lasting, shard)
    except BellmarkError as error:
        try:
            return _Failed(error, pickle.loads(pickle.dumps(error.__cause__)))
        except Exception:  # a cause that cannot travel is still quoted in the message
            return _Failed(error, None)


@contextmanager
def _reporting_failure() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor as error:
        raise BellmarkError(f"the executor stopped working: {error}") from error


def cannot_send(error: Exception) -> InputError:
    return InputError(
        f"the source or policy cannot be sent to workers ({error}); "
        "pass an environment's id, or a function that makes it"
    )


def checked_executor(executor: Any) -> Executor | None:
    if hasattr(executor, "get_executor"):  # a Dask client
        executor = executor.get_executor(pure=False)
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(
            f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}"
        )
    if type(executor).__name__ == "InterpreterPoolExecutor":
        raise InputError(
            "executor=InterpreterPoolExecutor cannot load NumPy or Numba; "
            "use a ProcessPoolExecutor or a ThreadPoolExecutor"
        )
    return cast(Executor | None, executor)


def map_shards(
    job: Callable[..., Any],
    shards: Iterable[Any],
    executor: Executor | None,
    locally: Callable[..., Iterator[Any]] = in_order,
    reads_tables: bool = False,
    lasting: Parcel | None = None,
) -> Iterator[Any]:
    """Without an executor that can do the job, it is done `locally`.

    The content of `lasting` is the job's first argument. Workers keep it for later jobs.
    """
    here = job if lasting is None else partial(job, lasting.content)
    if (executor := checked_executor(executor)) is None:
        return locally(here, shards)
    parcels = [Parcel(job), *filter(None, [lasting])]
    # A frame in a parcel can be unpickled only by Polars.
    if reads_tables or any(b"polars" in parcel.payload for parcel in parcels):
        with _reporting_failure():
            if awaited(executor.submit(is_stranded)):
                return locally(here, shards)
    return _Dispatch(executor, parcels).results(shards)


class _Dispatch:
    def __init__(self, executor: Executor, parcels: list[Parcel]) -> None:
        self.executor = executor
        self.parcels = parcels
        self.running: dict[Future[Any], _Task] = {}
        self.deliveries: dict[Future[Any], str] = {}  # tasks that carry large parcels, and for whom
        self.refused: deque[_Task] = deque()

    def _submit(self, task: _Task) -> Future[Any]:
        payloads = {
            parcel.token: parcel.payload if parcel.token in task.carried else None
            for parcel in self.parcels
        }
        future = self.executor.submit(_work, payloads, task.shard)
        self.running[future] = task
        return future

    def _collect(self, finished: dict[int, Any]) -> None:
        done = wait(self.running, LONGEST_WAIT, return_when=FIRST_COMPLETED).done
        for future in done:
            task = self.running.pop(future)
            answer = future.result()
            self.deliveries.pop(future, None)
            if isinstance(answer, _Failed):
                raise answer.error from answer.cause
            if not isinstance(answer, _Missing):
                finished[task.turn] = answer
            elif answer.worker in self.deliveries.values():
                self.refused.append(task)
            else:
                loaded = task._replace(carried=task.carried | answer.tokens)
                self.deliveries[self._submit(loaded)] = answer.worker
        while self.refused and not self.deliveries:
            self._submit(self.refused.popleft())

    def results(self, shards: Iterable[Any]) -> Iterator[Any]:
        """The window of shards in flight widens as results come, unless they wait to be merged."""
        small = frozenset(p.token for p in self.parcels if len(p.payload) <= _SMALL_PARCEL)
        tasks = (_Task(turn, shard, small) for turn, shard in enumerate(shards))
        finished = dict[int, Any]()
        turn = 0
        sent = 0
        window = _FEWEST_IN_FLIGHT
        try:
            with _reporting_failure():
                while True:
                    for task in islice(tasks, max(turn + window - sent, 0)):
                        self._submit(task)
                        sent += 1
                    if turn == sent:
                        return
                    self._collect(finished)
                    while turn in finished:
                        yield finished.pop(turn)
                        turn += 1
                        window = min(window + (len(finished) < window // 2), _MOST_IN_FLIGHT)
        finally:
            for future in self.running:
                future.cancel()
