"""Every `LinearSolver` against SciPy, and the work that each one charges."""

import large_models
import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

from bellmark.linalg import ilu
from bellmark.linalg.auto_solver import AutoSolver
from bellmark.linalg.base import SolverHistory
from bellmark.linalg.dense_gth import DenseSolver
from bellmark.linalg.ilu import IlutSolver
from bellmark.linalg.krylov import BicgstabSolver
from bellmark.linalg.system import System
from bellmark.linalg.work_counter import WorkLimitError, count_work

SOLVERS = {
    "dense": lambda system, history: DenseSolver(
        system.dynamics, system.dynamics.first_choices(), system.discount, history.counter
    ),
    "gauss_seidel": lambda system, history: BicgstabSolver(system.flows, history),
    "jacobi": lambda system, history: BicgstabSolver(system.flows, history, has_long_rows=True),
    "ilut": lambda system, history: IlutSolver(system.flows, system.discount, history),
    "auto": lambda system, history: AutoSolver(system.flows, system.discount, history),
}


def create_system(state_count, discount):
    dynamics = large_models.clusters(state_count, 1, 0.01, 0).tabular.dynamics
    system = System(dynamics, discount)
    system.follow(dynamics.first_choices())
    return system


@pytest.mark.parametrize("name", SOLVERS)
def test_solver_matches_scipy_and_charges_its_work(name):
    system = create_system(200, 0.9)
    d, n = system.dynamics, 201
    rows = sparse.csr_array((d.probability, d.target, d.first_outcome))[:, :200]
    chain = rows[d.row[d.first_pair[:200]]]
    b = np.append(np.random.default_rng(0).normal(size=200), 0.0)
    expected = spsolve((sparse.eye_array(200) - 0.9 * chain).tocsc(), b[:200])
    with count_work() as counter:
        actual = SOLVERS[name](system, SolverHistory()).solve(b, 1e-11)
    assert actual == pytest.approx(np.pad(expected, (0, n + 1 - 200)), abs=1e-9)
    assert counter.work > system.size


def test_factorisation_stops_at_the_work_limit():
    """Exact elimination of this chain fills in completely, at a work of about 1e10."""
    system = create_system(5000, 0.999)
    history = SolverHistory(level=ilu.EXACT_LEVEL)
    history.counter.set_limit(10**7)
    with pytest.raises(WorkLimitError):
        IlutSolver(system.flows, 0.999, history)
    assert history.counter.work < 2 * 10**7


def test_abandoned_factorisation_is_charged():
    system = create_system(5000, 0.999)
    solver = IlutSolver(system.flows, 0.999, history := SolverHistory())
    work_before = history.counter.work
    assert not solver._factorise(ilu.EXACT_LEVEL, 10**6)
    assert history.counter.work - work_before > 10**6
