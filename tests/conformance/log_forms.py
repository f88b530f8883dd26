"""Presents sampled steps as a log, in every layout and container that bellmark accepts."""

import pickle
from dataclasses import replace
from datetime import datetime

import numpy as np
import polars as pl

import bellmark as bm
from conformance import reference

MAX_STEPS = 400
PANEL_LENGTH = 3  # equal to the horizon of the queries
FIRST_TIME = datetime(2024, 2, 27, 20)
EPISODE = pl.col("episode")
IS_LAST = pl.col("terminated") | pl.col("truncated")


def sample_log(process, rng, episode_count, censoring=None, cluster_sizes=None):
    """Steps as a frame of indices. A cluster consists of copies of one episode."""
    max_steps = {
        None: MAX_STEPS,
        "fixed": PANEL_LENGTH,
        "random": rng.integers(1, 8, episode_count),
        "single": 3 * episode_count,
    }[censoring]
    count = 1 if censoring == "single" else episode_count
    steps = pl.DataFrame(reference.sample_steps(process, rng, count, max_steps))
    if cluster_sizes is None:
        return steps
    copies = pl.DataFrame({"episode": np.repeat(np.arange(count), cluster_sizes[:count])})
    steps = copies.with_row_index("copy").join(steps, "episode").sort("copy", "step")
    return steps.with_columns(cluster=EPISODE, episode=pl.col("copy").cast(pl.Int64)).drop("copy")


def sample_segments(process, rng, episode_count, *options):
    """Segment "a" follows the process's policy and "b" the uniform one. Episodes alternate."""
    processes = {"a": process, "b": replace(process, policy=process.uniform_policy)}
    parts = [
        sample_log(own, rng, episode_count, *options).with_columns(
            pl.col("^episode|cluster$") * 2 + index, segment=pl.lit(name)
        )
        for index, (name, own) in enumerate(processes.items())
    ]
    return pl.concat(parts).sort("episode", "step"), processes


def to_arrays(steps):
    return {column.name: column.to_numpy() for column in steps}


def merge_equal_episodes(steps):
    """One episode of each kind, with a column `count`."""
    content = pl.struct(pl.exclude("episode")).hash().sum()
    kinds = (
        steps.group_by("episode")
        .agg(kind=content)
        .group_by("kind")
        .agg(EPISODE.min(), count=pl.len())
    )
    return steps.join(kinds.drop("kind"), "episode").sort("episode", "step")


class LogPresenter:
    """Builds `table` and the keywords that read it. `reader` names the constructor."""

    def __init__(self, case, process, labelling, steps, directory, rng):
        self.case, self.process, self.labelling = case, process, labelling
        self.directory, self.rng = directory, rng
        self.reader = "from_table"
        self.options = {"probability": "probability"}
        self.terminal = labelling.select_states(process.is_terminal)
        if case.weights:
            steps = merge_equal_episodes(steps)
            self.options["weight"] = "count"
        if case.cluster:
            self.options["cluster"] = "cluster"
        elapsed = (pl.col("time").cum_sum() - pl.col("time")).over("episode")
        self.table = getattr(self, f"lay_out_{case.layout}")(steps.with_columns(clock=elapsed))
        self.select_rewards()
        self.apply_labels()

    def lay_out_steps(self, steps):
        return steps

    def lay_out_terminal_list(self, steps):
        self.options["terminal"] = self.terminal
        return steps.drop("terminated", "truncated")

    def lay_out_no_next_state(self, steps):
        return steps.drop("next_state", "truncated")

    def lay_out_named_columns(self, steps):
        self.options |= {
            "episode": "user",
            "terminated": "status=closed",
            "truncated": "timeout",
            "action": "choice",
        }
        status = pl.when("terminated").then(pl.lit("closed")).otherwise(pl.lit("open"))
        return steps.with_columns(status=status).drop("terminated")

    def lay_out_no_episode(self, steps):
        return steps

    def lay_out_terminal_no_episode(self, steps):
        return self.lay_out_terminal_list(steps)

    def lay_out_unflagged(self, steps):
        return steps.drop("next_state", "terminated", "truncated")

    def lay_out_unused_done(self, steps):
        self.options["terminal"] = self.terminal
        return steps.drop("terminated", "truncated").with_columns(done=steps["step"] >= 1)

    def lay_out_closing_rows(self, steps):
        """Each episode has one more row, with its last state and no action."""
        closing = steps.filter(IS_LAST).with_columns(
            pl.col("step") + 1,
            pl.col("gain", "cost", "time") * 0,
            state="next_state",
            action=None,
            probability=None,
            clock=pl.col("clock") + pl.col("time"),
        )
        rows = pl.concat([steps.with_columns(terminated=False), closing], how="vertical_relaxed")
        return rows.sort("episode", "step").drop("next_state", "truncated")

    def lay_out_events(self, steps):
        """Rows are states. Episodes that start in a terminal state have that one row."""
        rows = self.lay_out_closing_rows(steps).drop("terminated", "action", "probability")
        self.options = self.options | {"terminal": self.terminal}
        del self.options["probability"]
        if not self.terminal:
            self.options = {k: x for k, x in self.options.items() if k != "terminal"} | {
                "terminal": []
            }
        start = self.process.start * self.process.is_terminal
        count = round(
            steps["count"].filter(steps["step"] == 0).sum()
            if self.case.weights
            else steps["episode"].n_unique()
        )
        states = np.repeat(
            np.arange(len(start)), np.round(count * start / (1 - start.sum())).astype(int)
        )
        extra = rows.head(1)[[0] * len(states)].with_columns(
            pl.col("^episode|cluster$") * 0 + 10**6 + pl.int_range(pl.len()),
            pl.col("gain", "cost", "time") * 0,
            *[pl.col("count") * 0 + 1] * bool(self.case.weights),
            state=pl.Series(states, dtype=pl.Int64),
        )
        return pl.concat([rows, extra], how="vertical_relaxed")

    def lay_out_wide(self, steps):
        rows = self.lay_out_events(steps).with_columns(visit=pl.format("visit_{}", "step"))
        index = [name for name in ("episode", "count", "cluster", "segment") if name in rows]
        table = rows.pivot("visit", index=index, values="state")
        self.options["sequence"] = [name for name in table.columns if name.startswith("visit")]
        return table

    def lay_out_loose(self, steps):
        self.reader = "from_transitions"
        del self.options["probability"]
        return steps.drop("truncated", "probability", "step")[self.rng.permutation(len(steps))]

    def lay_out_loose_unflagged(self, steps):
        return self.lay_out_loose(steps).drop("terminated")

    def lay_out_loose_blank(self, steps):
        """A blank next state stands for one of the two terminal states."""
        self.options["terminal"] = self.terminal[:1]
        return self.lay_out_loose_unflagged(steps).with_columns(
            pl.col("next_state").replace(5, None)
        )

    def lay_out_loose_unused_count(self, steps):
        return self.lay_out_loose(steps).with_columns(count=1 + pl.col("state"))

    def lay_out_paths(self, steps):
        """Only the ending has a reward."""
        self.reader = "from_paths"
        names = np.array(self.labelling.states)
        self.options = {"endings": {"sold": 0, "lost": 1}, "path": "journey", "separator": "/"}
        journeys = (
            steps.with_columns(name=pl.Series(names[steps["state"]]))
            .group_by("episode")
            .agg(
                journey=pl.col("name").str.join(" / "),
                sold=(pl.col("next_state") == 4).sum(),
                lost=(pl.col("next_state") == 5).sum(),
            )
        )
        return journeys.group_by("journey").agg(pl.sum("sold", "lost")).sort("journey")

    def select_rewards(self):
        table, reward = self.table, self.case.reward
        if "gain" not in table:
            return
        self.table = table.drop("gain", "cost", "time")
        if reward in ("named", "weighted"):
            self.table = self.table.hstack(table.select("gain", "cost"))
            self.options["reward"] = ["gain", "cost"]
        elif reward in ("single", "blank"):
            blanks = pl.col("gain").replace(0, None) if reward == "blank" else pl.col("gain")
            self.table = self.table.hstack(table.select(reward=blanks))
            self.options |= {"missing": "zero"} if reward == "blank" else {}
        elif reward == "durations":
            self.table = self.table.hstack(table.select("time", "cost"))
            self.options |= {"reward": ["time", "cost"], "elapsed": "hours"}
        elif reward == "elapsed":
            self.options["elapsed"] = (
                "hours" if self.case.order in ("dates", "date_and_time") else "units"
            )

    def apply_labels(self):
        table, labelling = self.table, self.labelling
        for name in ("state", "next_state", *self.options.get("sequence", ())):
            if name in table:
                table = table.drop(name).with_columns(
                    **labelling.to_columns(name, table[name].fill_null(-1))
                )
        if "action" in table:
            table = table.with_columns(action=pl.Series(labelling.actions).gather(table["action"]))
        self.table = table

    def order_rows(self):
        """With `order`, the rows are shuffled, and times take the place of the step."""
        table, order = self.table, self.case.order
        if order:
            time = pl.lit(FIRST_TIME) + pl.duration(hours=pl.col("clock").cast(pl.Int64))
            columns = {
                "numbers": {"t": pl.col("clock")},
                "dates": {"t": time.dt.strftime("%d/%m/%y %H:%M")},
                "date_and_time": {
                    "day": time.dt.strftime("%Y-%m-%d"),
                    "t": time.dt.strftime("%H:%M"),
                },
            }[order]
            table = table.with_columns(x.alias(name) for name, x in columns.items()).drop("step")[
                self.rng.permutation(len(table))
            ]
            self.options |= {"order": list(columns)} | (
                {"order_format": "%d/%m/%y %H:%M"} if order == "dates" else {}
            )
        return table.drop("clock", strict=False)

    def create_source(self):
        table, container = self.order_rows(), self.case.container
        parts = [table]
        if container in ("files", "mixed_files"):
            index = (
                pl.int_range(pl.len())
                if container == "mixed_files" or "episode" not in table
                else EPISODE
            )
            parts = [table.filter(index % 3 == remainder) for remainder in (2, 0, 1)]
        if self.case.layout == "named_columns":
            parts = [
                part.rename({"episode": "user", "truncated": "timeout", "action": "choice"})
                for part in parts
            ]
        if "no_episode" in self.case.layout or "loose" in self.case.layout:
            parts = [part.drop("episode") for part in parts]
        if container in ("polars", "pandas"):
            return parts[0] if container == "polars" else parts[0].to_pandas()
        suffix = "parquet" if container == "parquet" else "csv"
        for index, part in enumerate(parts):
            path = self.directory / f"part{index}.{suffix}"
            if container == "utf16":
                self.options |= {"encoding": "utf-16", "lookalikes": "merge"}
                path.write_text(part.write_csv(separator=";"), "utf-16")
            else:
                getattr(part, f"write_{suffix}")(path)
        return self.directory / f"part{'*' if 'files' in container else 0}.{suffix}"

    def read_log(self):
        self.source = self.create_source()
        return getattr(bm.Episodes, self.reader)(self.source, **self.options)

    def list_cli_options(self):
        return self.options | ({"loose": True} if self.reader == "from_transitions" else {})


def save_and_load(log, file_format, directory):
    if file_format is None:
        return log
    if file_format == "pickle":
        return pickle.loads(pickle.dumps(log))
    log.save(path := directory / f"saved.{file_format}")
    return bm.Episodes.from_table(path)
