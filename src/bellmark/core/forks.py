"""Polars waits for ever in a process that was forked after it started its threads."""

import os
import re
import sys

from bellmark.core.errors import BellmarkError

# Importing Polars starts the thread polars-ooc-cleaner, which a forked process can do without.
_POOL_THREAD = re.compile(r"polars-(?!ooc)|async-executor")

_is_stranded = False
_had_threads = False


def _note_threads() -> None:
    global _had_threads
    _had_threads = "polars" in sys.modules and _polars_is_running()


def _polars_is_running() -> bool:
    try:
        for thread in os.listdir("/proc/self/task"):
            with open(f"/proc/self/task/{thread}/comm") as name:
                if _POOL_THREAD.match(name.read()):
                    return True
    except OSError:  # no way to tell
        return True
    return False


def _strand() -> None:
    global _is_stranded
    _is_stranded |= _had_threads


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_note_threads, after_in_child=_strand)


def is_stranded() -> bool:
    """Whether this process has Polars' thread pool without its threads."""
    return _is_stranded


def require_usable_polars() -> None:
    if _is_stranded:
        raise BellmarkError(
            "tables cannot be read in a process that was forked after Polars was used; make the "
            "pool with multiprocessing.get_context('spawn')"
        )
