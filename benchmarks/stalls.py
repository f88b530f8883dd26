"""The default method beside the fastest textbook method, on the seeded models of `stall_cases`.

python benchmarks/stalls.py [first seed] [seed count] [family...]
"""

import statistics
import sys
from functools import partial

import stall_cases
from timing import header, race, row

import bellmark as bm

TEXTBOOK_TIMEOUT = 2  # times the default's time; a slower method counts as that slow
MAX_PROGRAM_STATES = 3000  # past this, the set-up of a linear program takes longer than the others


def prepare_job(case: stall_cases.Case, method: str):
    return partial(bm.solve, case.mdp, method=method, **case.options)


def compile_kernels() -> None:
    for family in ("grid", "queue"):
        for criterion in stall_cases.ALL_CRITERIA:
            case = stall_cases.create_case(family, criterion, 0, 10_000)
            for method in ["auto", *stall_cases.list_textbook_methods(case)[:-1]]:
                prepare_job(case, method)()
    prepare_job(stall_cases.create_case("grid", "discount", 0, 500), "linear_programming")()
    for criterion in ("total", "average"):
        for seed in range(6):
            prepare_job(stall_cases.create_case("metastable", criterion, seed, 10_000), "auto")()


def measure_ratio(case: stall_cases.Case) -> tuple[float, str]:
    """The default's time over that of the fastest textbook method, and that method."""
    if not case.mdp.tabular.is_stored:
        bm.solve(case.mdp, discount=0.1)  # compiles the model's function
    _, default_seconds = race({"auto": partial(prepare_job, case, "auto")}, 120)
    entrants = {
        method: partial(prepare_job, case, method)
        for method in stall_cases.list_textbook_methods(case)
        if method != "linear_programming" or len(case.mdp.states) <= MAX_PROGRAM_STATES
    }
    method, seconds = race(entrants, TEXTBOOK_TIMEOUT * default_seconds)
    return default_seconds / seconds, method


def main(first_seed: int, seed_count: int, families: list[str]) -> None:
    compile_kernels()
    header(
        "Family",
        "Criterion",
        "Models",
        "Over 2",
        "Median",
        "Worst",
        "Its seed",
        "Its fastest method",
    )
    ratios = []
    for family in families or stall_cases.FAMILIES:
        for criterion in stall_cases.FAMILIES[family][1]:
            results = [
                (*measure_ratio(stall_cases.create_case(family, criterion, seed)), seed)
                for seed in range(first_seed, first_seed + seed_count)
            ]
            own = [ratio for ratio, _, _ in results]
            worst, method, seed = max(results)
            row(
                family,
                criterion,
                len(own),
                sum(r > 2 for r in own),
                statistics.median(own),
                worst,
                seed,
                method,
            )
            ratios += own
    row(
        "**all**",
        "",
        len(ratios),
        sum(r > 2 for r in ratios),
        statistics.median(ratios),
        max(ratios),
        "",
        "",
    )


if __name__ == "__main__":
    numbers = [int(word) for word in sys.argv[1:] if word.isdigit()]
    main(*numbers, *(200, 11)[len(numbers) :], [word for word in sys.argv[1:] if word.isalpha()])
