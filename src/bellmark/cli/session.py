"""What surrounds every verb: checks before the work, progress during it, and workers."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
lazy import signal
lazy from concurrent.futures import ProcessPoolExecutor
lazy from multiprocessing import active_children, get_context, parent_process
lazy from threading import Thread

lazy from distributed import Client
lazy from numba.core import event

from bellmark.cli.options import Acting, Criterion, Finite, Origin, Output, Workers
from bellmark.cli.sources import require_text_input
from bellmark.core.errors import InputError
from bellmark.core.names import is_umb
from bellmark.core.text import printable
lazy from bellmark.core import checks
lazy from bellmark.core.progress import show_progress
lazy from bellmark.core.threads import set_threads
lazy from bellmark.tables.read import files_in
lazy from bellmark.tables.write import table_format

PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def tell(line: str) -> None:
    print(printable(line), file=sys.stderr)


def _check_targets(output: Output, save_policy: Path | None, inputs: list[str]) -> None:
    """Find out before a long job, not after it, that its result has nowhere to go."""
    targets = [path for path in (output.output, output.plot, save_policy) if path]
    if not targets:
        return
    for path in filter(None, (output.output, save_policy)):
        if path is save_policy or not is_umb(path):
            table_format(path)
    if output.plot and output.plot.suffix.lower() not in PICTURES:
        raise InputError(f"cannot draw {output.plot}: end its name in {', '.join(PICTURES)}")
    read = [os.fstat(0)] if "-" in inputs else []
    for name in inputs:
        with suppress(InputError, OSError):  # it names no file
            read += [path.stat() for path in files_in(name)]
        with suppress(OSError):
            read.append(os.stat(name))
    places = [path.expanduser().resolve() for path in targets]
    for path, place in zip(targets, places, strict=True):
        if not place.parent.is_dir():
            raise InputError(f"cannot write {path}: there is no such folder")
        is_read = place.exists() and any(os.path.samestat(place.stat(), other) for other in read)
        if is_read or places.count(place) > 1:
            raise InputError(f"cannot write {path}: this command also reads or writes it")


@contextmanager
def session(
    origin: Origin,
    output: Output,
    save_policy: Path | None = None,
    policy: str | None = None,
    acting: Acting | None = None,
    criterion: Criterion | None = None,
    finite: Finite | None = None,
    against: str | None = None,
    animate: Path | None = None,
    **_: Any,
) -> Iterator[None]:
    class Announcer(event.Listener):
        has_spoken = False

        def on_start(self, _: Any) -> None:
            if not self.has_spoken:
                self.has_spoken = True
                tell(
                    "note: Compiling what this job needs. That takes some seconds, "
                    "and only the first time."
                )

        def on_end(self, _: Any) -> None:
            pass

    finite = finite or criterion
    inputs = policy, acting and acting.policy, against, finite and finite.terminal_reward
    other_inputs = [name for name in inputs if name]
    require_text_input(origin, other_inputs)
    if output.rows and output.format != "table":
        raise InputError(
            f"--rows {output.rows} limits a table, but --format {output.format} prints every row; "
            "omit one of them"
        )
    if animate and not (animate.suffix.lower() == ".gif" and animate.resolve().parent.is_dir()):
        raise InputError(f"cannot write {animate}: name a .gif file in a folder that exists")
    _check_targets(output, save_policy, [origin.source, *other_inputs])
    set_threads(output.threads)
    with event.install_listener("numba:compile", Announcer()), show_progress():
        yield


@contextmanager
def executor_for(choice: Workers) -> Iterator[Executor | None]:
    if choice.workers is not None and choice.scheduler:
        raise InputError("give --workers or --scheduler, not both")
    if choice.scheduler:
        try:
            client = Client(choice.scheduler, timeout=10)
        except ImportError as error:
            raise InputError(
                "--scheduler needs Dask: install bellmark with its dask extra"
            ) from error
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot reach the scheduler at {choice.scheduler}: {error}"
            ) from error
        with client:
            yield client.get_executor(pure=False)
    elif choice.workers is not None:
        pool = ProcessPoolExecutor(
            checks.count("--workers", choice.workers), get_context("spawn"), _start_worker
        )
        others = set(active_children())
        try:
            yield pool
        except BaseException:
            for worker in set(active_children()) - others:
                worker.terminate()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
    else:
        yield None


def _start_worker() -> None:
    """The parent hears Ctrl-C and ends its workers. If it dies instead, they follow."""

    def follow() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=follow, daemon=True).start()
