"""Backward induction in bounded memory.

A short horizon keeps every step. A long one keeps evenly spaced snapshots, and recomputes the steps
between two of them on demand. A backup depends only on the next step's values, so recomputed steps
are bit-identical.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from bellmark.core import memory, progress
from bellmark.core.arrays import Floats, Ints, largest
from bellmark.exact.checkpoint import Checkpoint
from bellmark.exact.proof.backward_induction import (
    StepRows,
    accumulate_rounding,
    back_up_step,
    back_up_steps,
)
from bellmark.exact.proof.bellman import Bellman
from bellmark.exact.proof.problem import Problem

KEPT_BYTES = 64_000_000  # of the steps or snapshots of one table
_MIN_KEPT_STEPS = 8
_CHUNK_BYTES = 1_000_000  # of the steps that are computed at once and then discarded
_SMALL_BACKUP = 20_000  # entries; below this, a call from Python costs as much as the backup
_STEPS_PER_CALL = 500  # of small backups, between two opportunities for Ctrl-C


class StepOperators(Protocol):
    """The backup of each step."""

    discount: float
    choice_dtype: Any
    # The problem of all steps, if one kernel call can back up several of them.
    fused_problem: Problem | None

    def get_backup(self, step: int) -> Bellman: ...


def is_fusable(problem: Problem) -> bool:
    return problem.dynamics.unshared_size < _SMALL_BACKUP * (problem.horizon or 1)


class Snapshot(NamedTuple):
    values: Floats
    errors: Floats | None


class Step(NamedTuple):
    """One decision: its values, those of the next decision, and the greedy pairs."""

    current: Snapshot
    next: Snapshot
    choice: Ints


def _get_snapshot(rows: StepRows, index: int) -> Snapshot:
    return Snapshot(rows.values[index], None if rows.errors is None else rows.errors[index])


def _copy_snapshot(snapshot: Snapshot) -> Snapshot:
    values, errors = snapshot
    return Snapshot(values.copy(), None if errors is None else errors.copy())


def _allocate_rows(step_count: int, last: Snapshot, choice_dtype: Any) -> StepRows:
    def allocate_above(last_row: Floats) -> Floats:
        table = np.empty((step_count + 1, len(last_row)))
        table[:, -1] = 0.0
        table[-1] = last_row
        return table

    errors = None if last.errors is None else allocate_above(last.errors)
    choices = np.full((step_count, len(last.values) - 1), -1, choice_dtype)
    return StepRows(allocate_above(last.values), errors, choices, *np.empty((2, step_count)))


def _slice_rows(rows: StepRows, begin: int, stop: int) -> StepRows:
    errors = None if rows.errors is None else rows.errors[begin : stop + 1]
    return StepRows(rows.values[begin : stop + 1], errors, *(x[begin:stop] for x in rows[2:]))


class InductionTable:
    """The results of the decisions in `steps`, given the values that follow the last one.

    Attributes
    ----------
    magnitude
        The largest absolute value at any step.
    bound
        A bound on the error of any state at any step, if `last` has none of its own.
    """

    def __init__(
        self,
        create_operators: Callable[[], StepOperators],
        steps: range,
        last: Snapshot,
        kept_bytes: float = KEPT_BYTES,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self._create_operators = create_operators
        self._steps = steps
        self._kept_bytes = kept_bytes
        self.magnitude = largest(last.values)
        self.bound = self._first_bound = self._largest_error = 0.0
        self._rows: StepRows | None = None
        self._segment: InductionTable | None = None
        step_bytes = len(last.values) * (12 if last.errors is None else 20) + 16
        capacity = max(int(kept_bytes / step_bytes), _MIN_KEPT_STEPS)
        operators = create_operators()
        if len(steps) <= capacity or checkpoint:
            memory.require(step_bytes * len(steps), f"the values of {len(steps):,} steps")
            self._rows = _allocate_rows(len(steps), last, operators.choice_dtype)
            self._fill_rows(operators, steps.start, self._rows, checkpoint)
        else:
            self._stride = max(math.ceil(len(steps) / capacity), math.isqrt(len(steps)))
            count = math.ceil(len(steps) / self._stride)
            memory.require(step_bytes * (count + 4), f"the values of {count:,} steps")
            self._take_snapshots(operators, last, max(_CHUNK_BYTES // step_bytes, 1))
        if last.errors is not None:
            self.bound = min(self.bound, self._largest_error)

    def _take_snapshots(self, operators: StepOperators, last: Snapshot, chunk_size: int) -> None:
        """Keep the values that follow each segment of `_stride` steps, and the first step."""
        self._snapshots: list[Snapshot] = []
        buffer = _allocate_rows(chunk_size, last, operators.choice_dtype)
        for segment_begin in reversed(self._steps[:: self._stride]):
            self._snapshots.append(last := _copy_snapshot(last))
            stop = min(segment_begin + self._stride, self._steps.stop)
            while count := min(chunk_size, stop - segment_begin):
                rows = _slice_rows(buffer, 0, count)
                rows.values[-1] = last.values
                if rows.errors is not None:
                    rows.errors[-1] = last.errors
                stop -= count
                self._fill_rows(operators, stop, rows)
                last = _get_snapshot(rows, 0)
        self._snapshots.reverse()
        self._first_step = Step(last, _get_snapshot(buffer, 1), buffer.choices[0])

    def _fill_rows(
        self,
        operators: StepOperators,
        first_step: int,
        rows: StepRows,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        stop = count = len(rows.choices)
        if checkpoint and (saved := checkpoint.load()):
            stop -= len(saved["choices"])
            rows.values[stop:] = saved["values"]
            rows.choices[stop:] = saved["choices"]
            rows.magnitudes[stop:], rows.rounding_errors[stop:] = saved["sizes"]
        while stop:
            if (problem := operators.fused_problem) is not None:
                begin = max(stop - _STEPS_PER_CALL, 0)
                back_up_steps(problem, first_step + begin, _slice_rows(rows, begin, stop))
            else:
                begin = stop - 1
                if stop < count:  # action elimination starts from the pair in `choices`
                    rows.choices[begin] = rows.choices[stop]
                back_up_step(operators.get_backup(first_step + begin), begin, rows)
            stop = begin
            remaining = first_step + stop - self._steps.start
            progress.report("Backward induction", 1 - remaining / len(self._steps))
            if checkpoint and stop:
                tail = _slice_rows(rows, stop, count)
                checkpoint.save({"values": tail.values, "choices": tail.choices, "sizes": tail[3:]})
        self._first_bound, bound = accumulate_rounding(
            rows.rounding_errors, operators.discount, self._first_bound
        )
        self.bound = max(self.bound, bound)
        self.magnitude = max(self.magnitude, largest(rows.magnitudes))
        if rows.errors is not None:
            self._largest_error = float(np.maximum(self._largest_error, rows.errors.max()))

    def get_step(self, step: int) -> Step:
        index = step - self._steps.start
        if (rows := self._rows) is not None:
            current, following = _get_snapshot(rows, index), _get_snapshot(rows, index + 1)
            return Step(current, following, rows.choices[index])
        if not index:
            return self._first_step
        if (segment := self._segment) is None or step not in segment._steps:
            number = index // self._stride
            steps = self._steps[number * self._stride :][: self._stride]
            self._segment = segment = None  # so that two are never in memory
            self._segment = segment = InductionTable(
                self._create_operators, steps, self._snapshots[number], self._kept_bytes
            )
        return segment.get_step(step)
