"""Estimates that lean on one another: v = b + M v, with M and b both measured.

An error e in the equations becomes an error N e in v, where N = (I - M)^-1.
"""

from collections.abc import Callable
from dataclasses import replace
from enum import Enum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bellmark.core import progress
from bellmark.core.arrays import Floats, Ints, largest, owners
from bellmark.core.compile import i64, kernel, u32, u64
from bellmark.core.errors import ToleranceError
from bellmark.core.randomness import random_signs
from bellmark.core.sparse import Sparse, empty_sparse
from bellmark.core.text import counted
from bellmark.core.threads import interruptibly
from bellmark.learning.inference.cells import Cells
from bellmark.learning.inference.ranges import Span
from bellmark.linalg.bicgstab import gcr
from bellmark.linalg.dense_gth import invert_dense
from bellmark.linalg.lanes import LANES
from bellmark.linalg.multi_rhs_solver import MultiRhsSolver
from bellmark.linalg.system import Outflows
from bellmark.model.graph import graph_of_rows

DENSE_CELLS = 2500
EXACT, ROUGH = 1e-12, 1e-4  # residuals, as shares of the largest term
MOST_UNKNOWN = 0.1  # of what follows a state, for it to be given a value
_PROBE_WORK = 20_000_000
_FEWEST_PROBES = 32
_MOST_PROBES = 400
_MOST_PASSES = 60


class Scope(Enum):
    """The cells whose errors are wanted."""

    START = 1
    STATES = 2
    PAIRS = 3


class Exactly(NamedTuple):
    """For equations whose matrix is only a sample of the true one."""

    product: Callable[[Floats], Floats]  # the true matrix times each of some vectors
    accuracy: float  # of the residuals


def _as_share(solved: Floats) -> Floats:
    return np.where(solved < 1e-10, 0.0, np.minimum(solved, 1.0))


def _parts(matrix: sparse.csr_array) -> Sparse:
    first, column = (part.astype(np.int32, copy=False) for part in (matrix.indptr, matrix.indices))
    return Sparse(first, column, matrix.data)


def _as_matrix(rows: Sparse) -> sparse.csr_array:
    return sparse.csr_array((rows.value, rows.column, rows.first), (len(rows.first) - 1,) * 2)


@kernel
def _collapse(fold: Sparse, matrix: Sparse, place: Ints, flows: Outflows) -> None:
    """The rows of fold @ matrix, over the cells that are no pairs. `place` starts as all -1."""
    first, column, value = flows.onward
    states = len(flows.leak) - 2
    pairs = len(matrix.first) - 1 - len(flows.leak)
    at = 0
    for i in range(len(flows.leak)):
        start = at
        moving = 0.0
        for part in range(u64(fold.first[i]), u64(fold.first[i + 1])):
            cell = u64(fold.column[part])
            for k in range(u64(matrix.first[cell]), u64(matrix.first[cell + u64(1)])):
                target = i64(u32(matrix.column[k]))
                target -= pairs * (target >= states)
                weight = fold.value[part] * matrix.value[k]
                if weight == 0 or target == i:
                    continue
                moving += weight
                if place[u64(target)] >= start:
                    value[u32(place[u64(target)])] += weight
                else:
                    place[u64(target)] = at
                    column[u64(at)] = target
                    value[u64(at)] = weight
                    at += 1
        first[i + 1] = at
        flows.leaving[i] = flows.leak[i] + moving


class Equations:
    """`ending` is the part of each row that needs no more, and `lacking` the part with no data.

    A cell from which neither can be reached is not sound, and is counted as lacking.

    With `choices`, by state and pair, the states lead to their pairs, and no row leads to a pair.
    Only the other cells, which are the core, then need solving.
    """

    def __init__(
        self,
        matrix: sparse.csr_array,
        ending: Floats,
        lacking: Floats,
        choices: sparse.csr_array | None = None,
        accuracy: float = EXACT,
        like: Equations | None = None,
    ) -> None:
        """`like` is for a similar chain, whose solutions and experience save some work."""
        self.n = len(ending)
        self._matrix = matrix
        self._accuracy = accuracy
        self._guess: Floats | None = None if like is None else like._guess
        states, pairs = (self.n - 2, 0) if choices is None else choices.shape
        self._core = np.r_[:states, states + pairs : self.n]
        self._fold = self._folding(choices)
        flows = self._collapsed(self._fold @ (ending + lacking))
        self.is_sound = np.ones(self.n, bool)
        if not flows.leak[:-1].all():  # the start leads to a state, or else is lacking
            graph = graph_of_rows(*flows.onward[:2])
            is_sound = graph.depth(np.append(flows.leak > 0, False))[:-1] >= 0
            self.is_sound = self._expanded(is_sound.astype(float), ending + lacking) > 0
            if not is_sound.all():
                flows.onward.value[~is_sound[owners(flows.onward.first)]] = 0.0
                flows.leak[~is_sound] = flows.leaving[~is_sound] = 1.0
                lacking = lacking.copy()
                lacking[self._core[~is_sound]] = 1.0
        self._solver: MultiRhsSolver = MultiRhsSolver(
            flows, like is None or like._solver.may_iterate
        )
        self._lacking = lacking
        self.unknown = _as_share(self.solve(lacking, max(accuracy, 1e-11)))

    def _folding(self, choices: sparse.csr_array | None) -> sparse.csr_array:
        """By cell of the core: itself, and its pairs."""
        size = len(self._core)
        own = sparse.csr_array((np.ones(size), self._core, np.arange(size + 1)), (size, self.n))
        if choices is None:
            return own
        first = np.append(choices.indptr, choices.indptr[[-1, -1]])
        return own + sparse.csr_array((choices.data, choices.indices + size - 2, first), own.shape)

    def _collapsed(self, leak: Floats) -> Outflows:
        fold, matrix = _parts(self._fold), _parts(self._matrix)
        room = int(np.diff(matrix.first)[fold.column].sum())
        flows = Outflows(empty_sparse(len(leak), room), leak, np.empty(len(leak)))
        interruptibly(_collapse, room, fold, matrix, np.full(len(leak), -1, np.int32), flows)
        first, column, value = flows.onward
        return flows._replace(onward=Sparse(first, column[: first[-1]], value[: first[-1]]))

    def _expanded(self, core: Floats, b: Floats) -> Floats:
        """Every cell's solution, from the core's."""
        if len(core) == self.n:
            return core
        x = np.zeros(b.shape)
        x[self._core] = core
        x = b + self._matrix @ x
        x[self._core] = core
        return x

    @cached_property
    def _core_inverse(self) -> Floats:
        flows = self._solver.flows
        return invert_dense(np.diag(flows.leaving) - _as_matrix(flows.onward))

    @cached_property
    def _squared_inverse(self) -> Floats:
        return self._expanded(self._core_inverse @ self._fold, np.eye(self.n)) ** 2

    @property
    def _is_small(self) -> bool:
        return len(self._core) <= DENSE_CELLS // 8

    def solve(
        self, b: Floats, accuracy: float | None = None, guess: Floats | None = None
    ) -> Floats:
        if self._is_small:
            return self._expanded(self._core_inverse @ (self._fold @ b), b)
        core = self._solver.solve(self._fold @ b, accuracy or self._accuracy, guess)
        return self._expanded(core, b)

    @cached_property
    def from_start(self) -> Floats:
        """The last row of N."""
        if self._is_small:
            return np.asarray(self._core_inverse[-1] @ self._fold)
        flows = self._solver.flows
        back = sparse.csr_array(_as_matrix(flows.onward).T)
        turned = Outflows(_parts(back), flows.leaving - back.sum(axis=1), flows.leaving)
        b = np.zeros(len(self._core))
        b[-1] = 1.0
        accuracy = 1e-4 / len(b)  # as a share of 1, which the start may spread over all states
        return np.asarray(
            MultiRhsSolver(turned, self._solver.may_iterate).solve(b, accuracy) @ self._fold
        )

    def values(
        self, b: Floats, visits: Floats, exactly: Exactly | None = None
    ) -> tuple[Floats, float]:
        """Values, with the typical value put in for what is unknown; and that typical value."""
        b = np.where(self.is_sound, b, 0.0)
        known = self.solve(b, guess=self._guess)
        self._guess = known[self._core]
        if exactly is not None:
            known = self._corrected(b, known, exactly)
        weights = visits * (1 - self.unknown)
        typical = float((visits * known).sum() / weights.sum()) if weights.sum() > 1e-9 else 0.0
        return known + self.unknown * typical, typical

    def _corrected(self, b: Floats, known: Floats, exactly: Exactly) -> Floats:
        """Solves the true equations, for the values and the unknown shares side by side."""
        unit = largest(known) or 1.0

        def image_of(x: Floats) -> Floats:
            return x - (exactly.product(x.reshape(2, -1)) * self.is_sound).ravel()

        def apply(vector: Floats, solved: Floats, image: Floats) -> None:
            solved[:] = np.concatenate([self.solve(half, 1e-2) for half in vector.reshape(2, -1)])
            image[:] = image_of(solved)

        x = np.append(known, unit * self.unknown)
        residual = np.append(b, unit * self._lacking) - image_of(x)
        wanted = max(exactly.accuracy, 1e-10 * unit)
        passes = gcr(apply, x, residual, _MOST_PASSES)
        if largest(residual) > wanted and not any(worst <= wanted for worst in passes):
            raise ToleranceError(
                "the cut episodes are too short to be completed one from another; use BatchTD(), "
                "longer episodes or a lower discount"
            )
        self.unknown = _as_share(x[self.n :] / unit)
        return x[: self.n]

    def probes(self, scope: Scope, is_rough: bool) -> int:
        """How many random errors `spread` tries; as good as infinite where it is exact."""
        if self.n <= DENSE_CELLS or scope is Scope.START:
            return 2**40
        if is_rough:
            return LANES
        wanted = _PROBE_WORK // (self.n + self._matrix.nnz)
        return min(max(wanted, _FEWEST_PROBES), _MOST_PROBES) // LANES * LANES

    def carried(self, errors: Floats) -> Floats:
        """N e for one error, or for a multiple of LANES, as [error, cell]."""
        if self._is_small or "_core_inverse" in vars(self):
            return self._expanded(self._core_inverse @ (self._fold @ errors.T), errors.T).T
        if len(errors) == 1:
            return self.solve(errors[0], ROUGH)[None]
        batches = errors.reshape(-1, LANES, self.n)

        def fold_batch(batch: int) -> Floats:
            lanes = batches[batch].T.copy()
            return lanes if len(self._core) == self.n else self._fold @ lanes

        solved = self._solver.solve_approximately(fold_batch, len(batches))
        found = np.concatenate(
            [self._expanded(x, batch.T).T for x, batch in zip(solved, batches, strict=True)]
        )
        found[:, -1] = np.einsum("ij,j", errors, self.from_start)
        return found

    def spread(self, scale: Floats, scope: Scope, is_rough: bool = False) -> Floats:
        """The standard deviation of N e, for independent errors e of these sizes."""
        if self.n <= DENSE_CELLS:
            return np.sqrt(self._squared_inverse @ scale**2)
        variance = np.full(self.n, np.nan)
        if scope is not Scope.START:
            count = self.probes(scope, is_rough)
            cells = np.arange(self.n) if scope is Scope.PAIRS else self._core
            variance[cells] = self._probed(scale, len(cells) > len(self._core), count)
        variance[-1] = ((self.from_start * scale) ** 2).sum()
        return np.sqrt(variance)

    def _probed(self, scale: Floats, has_pairs: bool, count: int) -> Floats:
        """The mean square of N e, over errors with random signs."""
        size = scale if has_pairs else np.sqrt(self._fold.power(2) @ scale**2)

        def errors(batch: int) -> Floats:
            signs = random_signs(np.random.default_rng(batch), (len(size), LANES))
            return np.asarray(signs * size[:, None])

        def folded(batch: int) -> Floats:
            return self._fold @ errors(batch) if has_pairs else errors(batch)

        total = np.zeros(len(size))
        for batch, x in enumerate(self._solver.solve_approximately(folded, count // LANES)):
            progress.report("Working out standard errors", batch * LANES / count)
            x = self._expanded(x, errors(batch)) if has_pairs else x
            total += np.einsum("ij,ij->i", x, x)
        return total / count

    def leverage(self, per_visit: Floats, scope: Scope) -> Floats:
        """How far one surprising step would move each value: a cell's own, or a later one."""
        steps = self.solve(np.sign(per_visit), 1e-3)
        later = self.spread(np.sqrt(per_visit), scope, is_rough=True) ** 2 / np.maximum(steps, 1.0)
        return np.maximum(per_visit, later)

    def allowing_for_unknown(self, cells: Cells, typical: float, span: Span, most: float) -> Cells:
        """Widen intervals to any value of the unknown part. Past `most`, give no value."""
        u, visits, notes = cells.uncertainty, cells.visits, cells.notes
        assert u is not None
        if (is_unknown := self.unknown > 0).any():
            with np.errstate(invalid="ignore"):
                u = u._replace(
                    bias_low=np.where(is_unknown, self.unknown * max(typical - span.low, 0.0), 0.0),
                    bias_high=np.where(
                        is_unknown, self.unknown * max(span.high - typical, 0.0), 0.0
                    ),
                    floor=np.where(is_unknown, span.floor, u.floor),
                    ceiling=np.where(is_unknown, span.ceiling, u.ceiling),
                )
        u = u._replace(value=np.where((self.unknown > 1 - 1e-9) | (visits == 0), np.nan, u.value))
        withheld = self.unknown > most
        if lost := np.count_nonzero((withheld & (visits > 0))[:-1]):
            notes += (
                f"No value is given for {counted(int(lost), 'visited state')}: too much of what "
                "follows was never seen, or never seen to end.",
            )
        withheld |= visits == 0
        value, stderr = (np.where(withheld, np.nan, x) for x in (cells.value, cells.stderr))
        return replace(cells, value=value, stderr=stderr, uncertainty=u, notes=notes)
