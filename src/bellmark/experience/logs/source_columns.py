"""The columns of a log's source that are not part of its transitions, for `by=` and `target=`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from bellmark.experience.steps import Steps
from bellmark.tables.table import Table


@dataclass(frozen=True, eq=False)
class SourceColumns:
    """`Steps.row` indexes `table`."""

    table: Table
    aliases: Mapping[str, str]  # for each column that was read into the steps, its saved name
    episode: Sequence[str] = ()  # the columns that name an episode
    ignored: Sequence[str] = ()

    @cached_property
    def full_table(self) -> Table:
        return self.table.with_all_columns()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"table": self.full_table}

    def select_rows(self, steps: Steps) -> Table:
        """A row for each step."""
        table = self.full_table
        return table.take(steps.row) if len(steps.row) else table
