"""Clocks and tables for the benchmarks."""

import math
import multiprocessing
import time

PEER_TIMEOUT = 12.0  # seconds that a peer is given


def seconds(job, repeats: int = 3) -> float:
    """The best of a few runs."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        job()
        times.append(time.perf_counter() - began)
    return min(times)


def _child(prepare, pipe) -> None:
    job = prepare()
    pipe.send(None)
    pipe.send(first := seconds(job, 1))
    repeats = 3 if first < 0.03 else int(first < 1)
    pipe.send(min([first, *(seconds(prepare(), 1) for _ in range(repeats))]))


def race(entrants: dict, timeout: float = PEER_TIMEOUT) -> tuple[str, float]:
    """The fastest entrant. Each runs in a process of its own, and is stopped once it has lost."""
    winner, best = f"none in {timeout:.2g} s", timeout
    for name, prepare in entrants.items():
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("fork").Process(target=_child, args=(prepare, theirs))
        process.start()
        theirs.close()
        try:
            ours.recv()
            if (
                ours.poll(1.3 * best + 0.1)
                and ours.recv() < 1.3 * best + 0.02
                and (took := ours.recv()) < best
            ):
                winner, best = name, took
        except EOFError:
            print(f"({name} failed)")
        process.kill()
        process.join()
    return winner, best


def geometric_mean(numbers) -> float:
    return math.exp(sum(map(math.log, numbers)) / len(numbers))


def header(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n{'|---' * len(names)}|", flush=True)


def row(*cells) -> None:
    texts = [
        (f"{c:,.0f}" if c >= 100 else f"{c:.3g}") if isinstance(c, float) else str(c) for c in cells
    ]
    print(f"| {' | '.join(texts)} |", flush=True)
