"""Which columns of a log hold what."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from bellmark.core.errors import InputError
from bellmark.tables.parsing import CUT_NAMES, ENDING_NAMES, flags
from bellmark.tables.read import Request
from bellmark.tables.table import Table

Names = str | Sequence[str]

_LABELS = ("episode", "state", "action", "next_state", "cluster", "sequence")
_FLAGS = ("terminated", "truncated")
_NUMBERS = ("reward", "weight", "probability")
_USUAL = ("episode", "action", "next_state", *_FLAGS)
_COUNT_NAMES = ("count", "counts", "weight", "frequency", "freq")
SAVED_COLUMNS = ("episode", "step", "state", "next_state", *_FLAGS)  # a saved log has them all
MARKER_COLUMNS = ("cluster", "loose", "simulated_horizon", "has_step", "has_reward")
MISSING_OPTIONS = ("refuse", "drop", "zero")

HOW_TO_END = (
    "Give terminated= (--terminated) a column, True if every episode ended or False if none did; "
    "or list the states that end an episode with terminal= (--terminal)"
)


@dataclass(frozen=True)
class LogColumns:
    """The options of a reader. `complete` adds what the table's own column names say."""

    state: Names | None
    reward: Names | None
    action: Names | None
    next_state: Names | None
    terminated: str | bool | None
    weight: str | None
    cluster: Names | None
    terminal: tuple[Any, ...] | None
    missing: str
    ignore: tuple[str, ...]
    lookalikes: str
    encoding: str
    episode: Names | None = None
    truncated: str | None = None
    order: Names | None = None
    order_format: str | None = None
    probability: str | None = None
    elapsed: str | None = None
    sequence: Sequence[str] | None = None
    is_loose: bool = False
    markers: tuple[str, ...] = ()  # those of MARKER_COLUMNS that a saved table has

    @property
    def lists_events(self) -> bool:
        """Whether a row is just a state, with a step between it and the next row."""
        is_bare = self.reward is None and self.action is None and self.terminated is False
        has_times = self.elapsed is not None and self.reward is None
        return self.next_state is None and (self.terminal is not None or has_times or is_bare)

    @property
    def can_stream(self) -> bool:
        needs_all_rows = (
            self.lists_events or self.is_loose or self.missing == "drop" or self.markers
        )
        needs_labels = self.cluster or self.sequence or (self.terminal and not self.episode)
        return not (needs_all_rows or needs_labels or None in (self.reward, self.state))

    @property
    def infers_endings(self) -> bool:
        return self.terminated is None and self.truncated is None and self.terminal is None

    @property
    def _optional_roles(self) -> list[str]:
        """The roles whose usual column may be absent."""
        is_bandit = self.terminated is True and self.episode is None
        roles = ["reward"] + ["state"] * (is_bandit or self.sequence is not None)
        return [role for role in roles if getattr(self, role) == role]

    def list_names(self, *roles: str) -> list[str]:
        names = []
        for role in roles:
            given = getattr(self, role)
            is_unnamed = given is None or (role == "terminated" and isinstance(given, bool))
            for name in [] if is_unnamed else listed(given):
                if not isinstance(name, str):
                    raise InputError(f"{role} must name columns, not {name!r}")
                names.append(name.partition("=")[0].strip() if role in _FLAGS else name)
        return names

    def list_used_names(self) -> list[str]:
        return self.list_names(*_LABELS, *_NUMBERS, *_FLAGS, "order")

    def number_columns(self) -> list[str]:
        roles = _NUMBERS[1:] if self.elapsed else _NUMBERS
        return [name for name in self.list_names(*roles) if name not in self.list_names(*_LABELS)]

    def request(self) -> Request:
        usual = replace(self, probability=self.probability or "probability")
        absent: dict[str, Any] = dict.fromkeys(self._optional_roles)
        meaningful = [
            *ENDING_NAMES,
            *CUT_NAMES,
            *_COUNT_NAMES,
            *MARKER_COLUMNS,
            "duration",
            "rewards",
        ]
        return Request(
            required=[*replace(self, **absent).list_used_names(), *self.ignore],
            optional=["state", *_USUAL, "step", *_NUMBERS, *meaningful],
            numeric=usual.number_columns(),
            encoding=self.encoding,
            only=True,
            ordering=self.list_names("order") or ["step"],
            lookalikes=self.lookalikes,
            has_missing_tokens=True,
        )

    def complete(self, table: Table) -> LogColumns:
        """With columns of the usual names put to their usual use."""
        absent: dict[str, Any] = {
            role: None for role in self._optional_roles if not table.find(role)
        }
        if "reward" in absent and self.find_unused(table, ["rewards"]):
            table.columns("reward")  # the error suggests the other spelling
        if absent:
            return replace(self, **absent).complete(table)
        ignored = table.columns(self.ignore)

        def has_column(name: str) -> bool:
            return bool(set(table.find(name)) - set(ignored))

        usual = [name for name in _USUAL[self.is_loose :] if has_column(name)]
        own = table.find("state")
        if set(table.columns(self.state or ())) != set(own) or len(table.find("next_state")) != len(
            own
        ):
            usual = [name for name in usual if name != "next_state"]
        found: dict[str, Any] = {}
        # These could be anything, unless the table is laid out as `save` writes it.
        if all(map(table.find, SAVED_COLUMNS)):
            usual += ["probability", "weight", "cluster"]
            found["markers"] = tuple(filter(has_column, MARKER_COLUMNS[1:]))
            if "loose" in found["markers"]:
                found["is_loose"] = bool(flags(table, "loose").all())
        elif all(map(table.find, ("step", *_USUAL[:4]))):
            usual += ["probability"]
        found |= {role: role for role in usual if getattr(self, role) is None and has_column(role)}
        if self.order is None and has_column("step") and not self.is_loose:
            found["order"] = "step"
        complete = replace(self, **found)
        complete._refuse_unused_columns(table)
        complete._check_options(table)
        return complete

    def _check_options(self, table: Table) -> None:
        if self.is_loose:
            table.columns(self.next_state or "next_state")
        elif self.episode is None and self.terminated is None and self.terminal is None:
            raise InputError(
                f"{table.name} has no column 'episode', and nothing says where episodes end. Name "
                "the column with episode= (--episode), or pass terminated=False for one unfinished "
                f"sequence. {HOW_TO_END}"
            )
        if self.elapsed and self.reward is None and (self.next_state or not self.order):
            raise InputError(
                "elapsed= needs durations in reward=, or times in order= and no next_state"
            )
        if self.order_format is not None and self.order is None:
            raise InputError("order_format= needs order=")
        if self.missing != "refuse" and self.reward is None:
            raise InputError(
                f"missing={self.missing!r} is for blank rewards, and the log has no reward column"
            )

    def find_unused(self, table: Table, names: Sequence[str]) -> str | None:
        used = [
            column
            for name in (*self.list_used_names(), *self.ignore)
            for column in table.find(name)
        ]
        return next(
            (column for name in names for column in table.find(name) if column not in used), None
        )

    def _refuse_unused_columns(self, table: Table) -> None:
        def format_advice(column: str) -> str:
            return f"If it means something else, pass ignore=[{column!r}] (--ignore)"

        if self.weight is None and (column := self.find_unused(table, _COUNT_NAMES)):
            raise InputError(
                f"{table.name} has a column {column!r}, which may say how often each episode or "
                f"transition happened. If so, pass weight={column!r} (--weight). "
                f"{format_advice(column)}"
            )
        if self.terminated is not None or self.truncated is not None:
            return
        for role, names in (("terminated", ENDING_NAMES), ("truncated", CUT_NAMES)):
            if column := self.find_unused(table, names):
                raise InputError(
                    f"{table.name} has a column {column!r}, which may tell ended episodes from "
                    f"cut ones. If it marks just those that were {role}, pass {role}={column!r} "
                    f"(--{role}); if every episode ended, terminated=True. {format_advice(column)}"
                )

    def is_saved(self, table: Table) -> bool:
        return len(table.files) < 2 and table.is_laid_out_as(SAVED_COLUMNS, None)

    def list_assumptions(self, complete: LogColumns) -> tuple[str, ...]:
        notes: tuple[str, ...] = ()
        if (
            complete.is_loose
            or self.sequence
            or (complete.episode is None and complete.terminated is True)
        ):
            return notes
        if complete.order != self.order:
            notes += ("Steps are ordered by the column step.",)
        elif complete.order is None:
            notes += ("Each episode's rows are taken to be in order.",)
        if complete.episode is None:
            notes += (
                "With no episode column, an episode runs up to the next row that ends or cuts it.",
            )
        if complete.infers_endings:
            notes += (
                "Every episode is taken to have ended at its last row; terminated= marks the "
                "ones that did.",
            )
        return notes


def listed(names: Names) -> list[str]:
    return list(names) if isinstance(names, Sequence) and not isinstance(names, str) else [names]
