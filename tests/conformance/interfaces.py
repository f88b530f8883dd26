"""Labels, and the two interfaces through which a case asks its query."""

import io
import json
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import numpy as np
import polars as pl
import pytest

import bellmark as bm
from bellmark.cli.main import run

STATE_NAMES = ["worn", "new", "idle", "busy", "sold", "lost"]
LABELS = {
    "positions": list(range(6)),
    "permuted": [1, 0, 3, 5, 2, 4],  # integers that could be taken for positions
    "strings": STATE_NAMES,
    "tuples": [(1, 0), (0, 2), (0, 0), (2, 1), (1, 1), (0, 1)],
}
ACTION_LABELS = {"positions": [0, 1, 2], "permuted": [1, 0, 2], "strings": ["wait", "buy", "fix"]}


class Labelling:
    """The labels of a process's states and actions, by index."""

    def __init__(self, process, kind, states=None):
        self.states = (states or LABELS[kind])[: process.state_count]
        self.actions = ACTION_LABELS.get(kind, ACTION_LABELS["strings"])[: process.action_count]

    def select_states(self, mask):
        return [self.states[index] for index in np.flatnonzero(mask)]

    def find_state(self, label):
        """Labels may come back from a file as strings. An unknown one has the index -1."""
        texts = [format_label(state) for state in self.states]
        return texts.index(text) if (text := format_label(label)) in texts else -1

    def find_action(self, label):
        return [str(action) for action in self.actions].index(str(label))

    def to_array(self, table, shape=()):
        """A table by label as an array by index, with NaN for the states that it lacks."""
        values = np.full((len(self.states) + 1, *shape), np.nan)
        for label, value in table.items():
            values[self.find_state(label)] = value
        return values[:-1]

    def to_mapping(self, values):
        return {state: float(x) for state, x in zip(self.states, values, strict=True) if x}

    def to_columns(self, name, indices):
        """The columns of some states. The index -1 is a null."""
        is_split = isinstance(self.states[0], tuple)
        parts = zip(*self.states, strict=True) if is_split else [self.states]
        rows = pl.Series(np.asarray(indices)).replace(-1, None)
        return {
            f"{name}_{i}" if is_split else name: pl.Series(part).gather(rows)
            for i, part in enumerate(parts)
        }

    def to_policy_mapping(self, policy):
        return {
            state: {action: float(p) for action, p in zip(self.actions, row, strict=True) if p}
            for state, row in zip(self.states, policy, strict=True)
            if row.any()
        }

    def to_policy_frame(self, policy):
        state, action = np.nonzero(policy)
        actions = [self.actions[index] for index in action]
        return pl.DataFrame(
            self.to_columns("state", state)
            | {"action": actions, "probability": policy[state, action]}
        )

    def to_policy_array(self, policy):
        """A `Policy` as probability[state, action]."""
        probabilities = np.zeros((len(self.states), len(self.actions)))
        for state in policy:
            if (index := self.find_state(state)) >= 0:
                for action, probability in policy.probabilities(state).items():
                    probabilities[index, self.find_action(action)] = probability
        return probabilities

    def read_rows(self, rows, *columns):
        """Columns of a result's rows, as an array [state, column]. Labels come first in a row."""
        width = len(self.states[0]) if isinstance(self.states[0], tuple) else 1
        table = {
            tuple(row.values())[:width]: [parse_number(row[name]) for name in columns]
            for row in rows
        }
        return self.to_array(table, [len(columns)])


def format_label(label):
    return ",".join(map(str, label)) if isinstance(label, tuple) else str(label)


def parse_number(value):
    return np.nan if value is None else float(value)


def format_option(value):
    if isinstance(value, dict):
        return ",".join(f"{format_label(key)}={amount!r}" for key, amount in value.items())
    return ",".join(value) if isinstance(value, list) else format_label(value)


def run_command(command, source, **options):
    """Runs a command with the keywords of the Python call as flags, and returns its JSON."""
    arguments = [command, str(source), "--format", "json"]
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if name in ("reach", "avoid", "until", "terminal"):
            brackets = "({})" if isinstance(value[0], tuple) else "{}"
            arguments += [
                x for state in value for x in (flag, brackets.format(format_label(state)))
            ]
        elif name == "terminated" and isinstance(value, bool):
            arguments += [flag, str(value)]
        elif value is not False and value is not None:
            arguments += [flag] if value is True else [flag, format_option(value)]
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()) as messages:
        status = run(arguments)
    if status == 1:
        raise bm.InputError(messages.getvalue())
    assert status == 0, messages.getvalue()
    return json.loads(output.getvalue())


def to_report(result, **frame_options):
    """A result in the form that `run_command` returns."""
    return result.summary() | {"rows": result.to_frame(**frame_options).to_dicts()}


@contextmanager
def expect_predicted_outcome(case):
    """The block must raise the error that the support table predicts, and no other exception."""
    if not case.errors:
        yield
        return
    with pytest.raises(bm.InputError) as raised:
        yield
    assert any(text in str(raised.value) for text in case.errors), raised.value


def assert_close(actual, expected, tolerance):
    """Infinities and NaNs must match exactly."""
    actual, expected, tolerance = np.broadcast_arrays(actual, expected, tolerance)
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~is_finite], expected[~is_finite])
    error = np.abs(actual[is_finite] - expected[is_finite])
    assert (error <= tolerance[is_finite]).all(), f"{actual} is not {expected}"
