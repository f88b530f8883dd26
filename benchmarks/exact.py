"""Exact answers beside the fastest peers.

python benchmarks/exact.py [race] [main] [motion] [graphs] ... [shuffled] [criteria] [family...]
"""

import sys
from dataclasses import replace
from functools import partial

import families
import numpy as np
import peers
import workloads
from scipy import sparse
from scipy.sparse import linalg
from timing import geometric_mean, header, race, row, seconds

import bellmark as bm

TOL = peers.TOLERANCE
IS_RACE = "race" in sys.argv


EVERY_FAMILY = workloads.FAMILIES | families.FAMILIES
SHUFFLED = {
    name: lambda name=name: families.shuffled(EVERY_FAMILY[name]())
    for name in ("maze", "queues", "replacement", "hill", "seats", "pendulum", "delivery")
}


def _storm_on_costs(w):
    """Lowering every reward alike changes no policy, and gives Storm the costs that it needs."""
    return peers.storm(replace(w, rewards=w.rewards - w.rewards.max()))


EVERY_PEER = {
    "QuantEcon MPI(100)": partial(peers.quantecon, method="mpi", sweeps=100),
    "QuantEcon PI": partial(peers.quantecon, method="pi"),
    "QuantEcon MPI(20)": partial(peers.quantecon, method="mpi", sweeps=20),
    "QuantEcon MPI(5)": partial(peers.quantecon, method="mpi", sweeps=5),
    "Storm": _storm_on_costs,
}
NAMES = {"garnet": "QuantEcon MPI(5)", "maze": "Storm", "savings": "QuantEcon MPI(100)"}
# The winners of `python benchmarks/exact.py race`, which tries every peer and takes much longer.
WINNERS = {
    "QuantEcon MPI(100)": (
        "torus clusters network smallworld reservoir jobs battery buses fleet projects growth "
        "gambler epidemic option customers "
    ),
    "QuantEcon MPI(20)": (
        "hill rooms pursuit pendulum forks patients machines fishery forest firms "
    ),
    "Storm": ("lake delivery routes tree stages seats knapsack dice cards "),
    "QuantEcon MPI(5)": ("racetrack dense web wide perishable beliefs "),
    "QuantEcon PI": ("admission "),
}


def build(w, **options):
    return bm.MDP.from_pairs(w.transitions, w.rewards, w.state_of, w.action_of, **options)


def on_new_models(make, job) -> float:
    return min(seconds(partial(job, make()), 1) for _ in range(3))


def warmed(peer, small, w):
    peer(small)()
    return peer(w)


def solve_table(kind, made, names) -> None:
    if not (chosen := [name for name in made if name in names or not names]):
        return
    header(kind, "Transitions", "Build, s", "Solve, s", "Default, s", "Fastest peer", "Ratio")
    ratios = []
    small = families.FAMILIES["fishery"](0.02)
    small = replace(small, rewards=small.rewards - small.rewards.max())
    for name in chosen:
        w = made[name]()
        winners = [peer for peer, own in WINNERS.items() if name in own.split()]
        entrants = {
            peer: EVERY_PEER[peer] for peer in (EVERY_PEER if IS_RACE else winners or EVERY_PEER)
        }
        if made is workloads.FAMILIES:
            entrants = {NAMES.get(name, "QuantEcon PI"): peers.FASTEST[name]}
        winner, theirs = race(
            {title: partial(warmed, peer, small, w) for title, peer in entrants.items()}
        )
        ours, default = (
            on_new_models(partial(build, w), partial(bm.solve, discount=w.discount, tol=tol))
            for tol in (TOL, None)
        )
        ratios.append(theirs / ours)
        built = seconds(partial(build, w))
        row(name, f"{w.transitions.nnz:,}", built, ours, default, winner, ratios[-1])
    row("**geometric mean**", *[""] * 5, geometric_mean(ratios))


def _scipy(w, pairs, solver):
    """Iterative solvers stop at a residual that guarantees the tolerance, in their own norm."""

    def job():
        matrix = sparse.eye_array(len(pairs), format="csr") - w.discount * w.transitions[pairs]
        if solver is linalg.spsolve:
            return solver(matrix.tocsc(), w.rewards[pairs])
        values, _ = solver(matrix, w.rewards[pairs], rtol=0, atol=TOL * (1 - w.discount))
        assert np.abs(matrix @ values - w.rewards[pairs]).max() <= 2 * TOL * (1 - w.discount)
        return values

    return job


def _evaluation(w):
    policy = bm.solve(build(w), discount=w.discount, tol=TOL).policy
    solvers = linalg.bicgstab, linalg.spsolve, linalg.gmres, linalg.lgmres
    entrants = {
        f"SciPy {solver.__name__}": partial(_scipy, w, policy.choice, solver) for solver in solvers
    }
    actions = policy.to_numpy()
    return (
        entrants,
        partial(build, w),
        lambda mdp: bm.evaluate(mdp, actions, discount=w.discount, tol=TOL),
    )


def _total(w):
    """Storm's model, in which the discount is a chance of ending, solved at discount 1."""
    w, n = replace(w, rewards=w.rewards - w.rewards.max()), w.transitions.shape[1]
    leak = sparse.csr_array(np.full((len(w.rewards), 1), 1 - w.discount))
    ending = replace(w, transitions=sparse.hstack([w.discount * w.transitions, leak], format="csr"))
    return (
        {"Storm": partial(peers.storm, w)},
        partial(build, ending, terminal=[n]),
        partial(bm.solve, tol=TOL),
    )


def _horizon(w, steps=50):
    def prepare(w):
        from quantecon.markov import DiscreteDP, backward_induction

        model = DiscreteDP(
            w.rewards, sparse.csr_matrix(w.transitions), w.discount, w.state_of, w.action_of
        )
        return partial(backward_induction, model, steps)

    entrants = {"QuantEcon": partial(warmed, prepare, families.FAMILIES["fishery"](0.02), w)}
    return entrants, partial(build, w), partial(bm.solve, discount=w.discount, horizon=steps)


def _average(w):
    entrants = {"mdpsolver": partial(peers.mdpsolver, w, "standard", "average")}
    return entrants, partial(build, w), partial(bm.solve, average=True, tol=TOL)


CRITERIA = {
    "evaluate": _evaluation,
    "discount 1": _total,
    "horizon 50": _horizon,
    "average": _average,
}


def criteria_table(names) -> None:
    header("Job", "Family", "bellmark, s", "Fastest peer", "Peer, s", "Ratio")
    for title in [title for title in CRITERIA if title.split()[0] in names] or CRITERIA:
        for name in [name for name in names if name in workloads.FAMILIES] or workloads.FAMILIES:
            entrants, make, job = CRITERIA[title](workloads.FAMILIES[name]())
            winner, theirs = race(entrants)
            ours = on_new_models(make, job)
            row(title, name, ours, winner, theirs, theirs / ours)


if __name__ == "__main__":
    kinds = {"main": workloads.FAMILIES, **families.BY_KIND, "shuffled": SHUFFLED}
    tables = {kind: partial(solve_table, kind.title(), made) for kind, made in kinds.items()}
    tables["criteria"] = criteria_table
    for table in [name for name in sys.argv[1:] if name in tables] or tables:
        tables[table]([name for name in sys.argv[1:] if name not in (*tables, "race")])
