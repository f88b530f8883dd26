"""How much memory a job may take."""

import math
import os
from contextlib import suppress
from pathlib import Path
lazy import resource  # absent on Windows

from bellmark.core.errors import LimitError

_SMALL = 10**8  # bytes that are not worth asking after


def available() -> float:
    """In bytes: what the machine has free, or less under a container's or a process's limit."""
    limits = [math.inf]
    with suppress(OSError, ValueError, AttributeError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, IndexError):
        listed = Path("/proc/meminfo").read_text()
        limits.append(1024 * int(listed.partition("MemAvailable:")[2].split()[0]))
    mapped = resident = 0
    with suppress(OSError):
        pages = Path("/proc/self/statm").read_text().split()
        mapped, resident = (int(count) * os.sysconf("SC_PAGE_SIZE") for count in pages[:2])
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # no such file, or "max"
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()) - resident)
    with suppress(ImportError):
        if (most := resource.getrlimit(resource.RLIMIT_AS)[0]) > 0:
            limits.append(most - mapped)
    return min(limits) if min(limits) < math.inf else 8e9


def require(needed: float, what: str, advice: str = "") -> None:
    """Refuse, before it is taken, what would not fit."""
    if needed > _SMALL and needed > (free := available()):
        raise LimitError(
            f"{what} would need {needed / 1e9:,.1f} GB, and {max(free, 0) / 1e9:.1f} GB of memory "
            f"is free{'; ' * bool(advice)}{advice}"
        )
