"""Each query of a log means what it means on the model, however the log is written."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import bellmark as bm
from conformance import reference
from conformance.estimates import CONFIDENCE, assert_covers, assert_equivalent, read_estimates
from conformance.interfaces import (
    Labelling,
    assert_close,
    expect_predicted_outcome,
    run_command,
    to_report,
)
from conformance.log_forms import (
    LogPresenter,
    sample_log,
    sample_segments,
    save_and_load,
    to_arrays,
)
from conformance.pairwise import Case
from conformance.processes import VARIANT_COUNT, get_process
from conformance.queries import (
    TD_METHODS,
    create_executor,
    create_method_options,
    create_options,
    create_query,
)
from conformance.support import LOGS, LOSSY_LAYOUTS

EPISODE_COUNT = 3000
CASES = LOGS.list_parameters()


def adapt_process(process, case):
    """The process of which the layout is a complete record."""
    rewards = dict(process.rewards)
    if case.layout == "paths":
        rewards["gain"] = 0 * rewards["gain"] + (np.arange(6) == 5)
    if case.layout in LOSSY_LAYOUTS:  # the last event takes no time
        rewards["time"] = rewards["time"] * ~process.terminated
    return replace(process, rewards=rewards)


class LogCheck:
    def __init__(self, case, directory):
        self.case, self.directory = case, directory
        self.process = process = adapt_process(
            get_process(case.process, case.seed % VARIANT_COUNT), case
        )
        self.labelling = Labelling(process, case.labels)
        self.rng = np.random.default_rng(case.seed)
        self.query = create_query(case, process)
        self.options = (
            create_options(case) | create_method_options(case) | {"confidence": CONFIDENCE}
        )
        if case.transform:
            self.options["reach"] = self.labelling.select_states(process.goal)
        sizes = self.rng.integers(2, 5, EPISODE_COUNT) if case.cluster else None
        sampling = process, self.rng, EPISODE_COUNT, case.censoring, sizes
        self.steps, self.segments = (
            sample_segments(*sampling) if case.question == "by" else (sample_log(*sampling), None)
        )
        self.target = 0.6 * process.policy + 0.4 * reference.list_policies(process)[0]
        arrays = to_arrays(self.steps)
        self.steps = self.steps.with_columns(
            target=self.target[arrays["state"], arrays["action"]],
            player=pl.when(pl.col("state") + pl.col("action") == 1).then(pl.lit("ann")),
        )
        self.is_live = ~process.is_terminal
        self.scale = max(reference.compute_scale(process, self.query).max(), 1e-9)

    def read_log(self):
        case = self.case
        self.presenter = LogPresenter(
            case, self.process, self.labelling, self.steps, self.directory, self.rng
        )
        self.log = save_and_load(self.presenter.read_log(), case.persistence, self.directory)

    def run_cli(self, command, **options):
        if self.case.persistence:
            return run_command(
                command, self.directory / f"saved.{self.case.persistence}", **options
            )
        return run_command(
            command, self.presenter.source, **self.presenter.list_cli_options() | options
        )

    def estimate(self, **options):
        with create_executor(self.case) as executor:
            return bm.estimate(self.log, executor=executor, **self.options | options)

    def get_report(self, **options):
        if self.case.interface == "cli":
            return self.run_cli("estimate", **self.options | options)
        is_by_action = options.pop("q", False)
        return to_report(self.estimate(**options), actions=is_by_action)

    def compute_values(self, policy=None, process=None, query=None):
        """By state, and last for the start."""
        process = process or self.process
        values = reference.evaluate_policy(
            process, query or self.query, process.policy if policy is None else policy
        )
        return np.append(values, process.start @ values)

    def get_checked_rows(self):
        """The start of loose transitions is a random row, and one sequence has one start."""
        has_start = self.case.layout != "loose" and self.case.censoring != "single"
        return np.append(self.is_live, has_start)

    def assert_covers(self, estimates, expected):
        rows = self.get_checked_rows()
        assert_covers(
            estimates[rows], expected[rows], self.scale, self.case.method not in TD_METHODS
        )

    def present_policy(self, policy):
        if self.case.interface == "python":
            return self.labelling.to_policy_mapping(policy)
        is_utf16 = self.case.container == "utf16" and not self.case.persistence
        (path := self.directory / "policy.csv").write_text(  # --encoding covers every text file
            self.labelling.to_policy_frame(policy).write_csv(), "utf-16" if is_utf16 else "utf-8"
        )
        return path

    def compute_exact_estimates(self):
        """What the method must give on these very steps, where that is defined."""
        case, steps = self.case, to_arrays(self.steps)
        if case.layout in LOSSY_LAYOUTS and case.censoring:
            return None
        is_loose = case.layout == "loose"  # each row's return is completed with the next value
        if is_loose and case.method in ("incremental", *TD_METHODS):
            return None
        if case.method == "batch_td" or is_loose:
            return self.compute_values(process=reference.fit_process(self.process, steps))[:-1]
        if case.censoring or case.transform or self.query.horizon or case.method in TD_METHODS:
            return None
        reward = sum(weight * steps[name] for name, weight in self.query.reward.items())
        return reference.compute_mean_returns(
            steps,
            reward,
            self.query.discount,
            self.process.state_count,
            case.method == "first_visit",
        )

    def check_values(self):
        case = self.case
        report = self.get_report()
        estimates = read_estimates(report, self.labelling)
        self.assert_covers(estimates, self.compute_values())
        if (exact := self.compute_exact_estimates()) is not None:
            assert_close(estimates[:-1, 0][self.is_live], exact[self.is_live], 1e-8 * self.scale)
        if (
            not self.query.horizon
            and case.method != "first_visit"
            and case.layout not in ("events", "wide")
        ):
            visits = self.labelling.read_rows(report["rows"], "visits")[self.is_live, 0]
            assert_close(visits, np.bincount(self.steps["state"]), 0)  # every row is used
        self.case = Case(
            case
            | {"container": "polars", "weights": None, "persistence": None, "interface": "python"}
        )
        self.options = {
            name: x for name, x in self.options.items() if name not in create_method_options(case)
        }
        self.options |= create_method_options(self.case)
        self.read_log()
        rows = self.get_checked_rows()
        assert_equivalent(estimates[rows], read_estimates(self.get_report(), self.labelling)[rows])

    def check_q(self):
        rows = self.get_report(q=True)["rows"]
        equations = reference.build_equations(self.process, self.query)
        expected = equations.compute_q(self.compute_values()[:-1])
        expected = np.where(equations.is_fixed[:, None], equations.fixed[:, None], expected)
        for action, is_available in enumerate(self.process.available.T):
            own = [
                row
                for row in rows
                if row["action"] is not None and self.labelling.find_action(row["action"]) == action
            ]
            estimates = self.labelling.read_rows(own, "value", "low", "high")
            assert_covers(
                estimates[is_available],
                expected[is_available, action],
                self.scale,
                self.case.method not in TD_METHODS,
            )

    def check_by(self):
        rows = self.get_report(by="segment")["rows"]
        for name, process in self.segments.items():
            own = [
                {key: x for key, x in row.items() if key != "segment"}
                for row in rows
                if row["segment"] == name
            ]
            estimates = self.labelling.read_rows(own, "value", "low", "high")
            expected = self.compute_values(process=process)[:-1]
            assert_covers(
                estimates[self.is_live],
                expected[self.is_live],
                self.scale,
                self.case.method not in TD_METHODS,
            )
            if (
                not self.query.horizon
                and self.case.method != "first_visit"
                and self.case.layout not in ("events", "wide")
            ):
                visits = self.labelling.read_rows(own, "visits")[self.is_live, 0]
                assert_close(visits, np.bincount(self.steps.filter(segment=name)["state"]), 0)

    def check_memory(self):
        """The process is Markov, so only the present state matters."""
        estimate = self.estimate(memory=2)
        expected = self.compute_values()
        frequent = [state for state, visits in estimate.visits.items() if visits >= 300]
        estimates = [(estimate.v[state], *estimate.interval[state]) for state in frequent]
        indices = [self.labelling.find_state(state[-1]) for state in frequent]
        assert frequent
        assert_covers(
            estimates, expected[indices], 2 * self.scale, self.case.method not in TD_METHODS
        )

    def check_off_policy(self):
        report = self.get_report(policy=self.present_policy(self.target), seed=1)
        self.assert_covers(read_estimates(report, self.labelling), self.compute_values(self.target))

    def check_target(self):
        report = self.get_report(target="target")
        self.assert_covers(read_estimates(report, self.labelling), self.compute_values(self.target))

    def check_difference(self):
        difference = bm.difference(self.estimate(), self.estimate(discount=0.5))
        expected = self.compute_values() - self.compute_values(
            query=replace(self.query, discount=0.5)
        )
        self.assert_covers(read_estimates(to_report(difference), self.labelling), expected)

    def check_transitions(self):
        labelling, process = self.labelling, self.process
        if self.case.interface == "cli":
            rows = self.run_cli("transitions", confidence=CONFIDENCE)["rows"]
        else:
            rows = self.log.transitions(CONFIDENCE).to_dicts()
        joint = process.probability[0] * process.policy[:, :, None]
        totals = np.zeros(process.state_count)
        for row in rows:
            state, target = (
                labelling.find_state(tuple(x for key, x in row.items() if key.startswith(name)))
                for name in ("state", "next_state")
            )
            if row.get("action", "any") is None:  # a row that only says where an episode stopped
                continue
            action = [labelling.find_action(row["action"])] if "action" in row else slice(None)
            probability = joint[state, action] / joint[state, action].sum()
            if self.case.layout in LOSSY_LAYOUTS:  # the log does not say where episodes ended
                is_over = process.terminated[state, action]
                expected = (
                    (probability * is_over).sum()
                    if target < 0
                    else (probability * ~is_over)[:, target].sum()
                )
            else:
                expected = probability[:, target].sum()
            assert_covers(
                [[row["probability"], row["low"], row["high"]]], np.array([expected]), 1.0
            )
            totals[state] += row["probability"]
        assert_close(
            totals, process.available.sum(axis=1) if "action" in rows[0] else self.is_live, 1e-9
        )

    def check_fit(self):
        model = self.log.fit(reward=self.options.get("reward"))
        options = {
            name: self.options[name]
            for name in ("discount", "horizon", "reach")
            if name in self.options
        }
        policy = (
            self.labelling.to_policy_mapping(self.process.policy)
            if len(model.actions) > 1
            else None
        )
        values = self.labelling.to_array(bm.evaluate(model, policy, **options).v)
        assert_close(
            values[self.is_live], self.compute_values()[:-1][self.is_live], 0.06 * self.scale
        )

    def check_improve(self):
        minimize = bool(self.case.seed % 2)
        options = self.options | {"minimize": minimize, "min_count": 20, "seed": 3}
        if self.case.interface == "cli":
            report = self.run_cli("improve", **options)
        else:
            with create_executor(self.case) as executor:
                report = to_report(bm.improve(self.log, executor=executor, **options))
        policy = np.zeros(self.process.available.shape)
        for row in report["rows"]:
            state = self.labelling.find_state(
                tuple(x for key, x in row.items() if key.startswith("state"))
            )
            if row["action"] is not None:
                policy[state, self.labelling.find_action(row["action"])] = row.get(
                    "probability", 1.0
                )
        values, logged = self.compute_values(policy), self.compute_values()
        assert (logged[0] - values[0]) * (1 if minimize else -1) > -0.02 * self.scale
        if self.get_checked_rows()[-1]:
            assert_covers(
                [[report["start_value"], *report["start_interval"]]], values[-1:], self.scale
            )
            assert_close(report["logged_value"], logged[-1], 0.06 * self.scale)

    def check_value_added(self):
        """The expected value added by a row is its advantage over the logged actions."""
        if self.case.interface == "cli":
            rows = self.run_cli("credit", by="player", **self.options)["rows"]
        else:
            rows = self.estimate().value_added(by="player").to_dicts()
        frequencies = reference.fit_process(self.process, to_arrays(self.steps)).policy
        values = self.compute_values(frequencies)[:-1]
        equations = reference.build_equations(self.process, self.query)
        advantage = (equations.compute_q(values) - values[:, None]) * ~equations.is_fixed[:, None]
        assert len(rows) == 2
        for row in rows:
            own = self.steps.filter(pl.col("player").eq_missing(row["player"]))
            assert row["rows"] + row["unvalued"] == len(own)
            expected = advantage[own["state"], own["action"]].sum()
            assert_covers(
                [[row["value_added"], row["low"], row["high"]]],
                np.array([expected]),
                len(own) * self.scale,
            )

    def check_removal_effects(self):
        if self.case.interface == "cli":
            report = self.run_cli("credit", **self.options)
        else:
            report = to_report(bm.removal_effects(self.log, **self.options))
        expected = reference.compute_removal_effects(self.process, self.query)
        estimates = self.labelling.read_rows(report["rows"], "value", "low", "high")
        rows = self.is_live & ~(self.process.goal & bool(self.case.transform))
        assert_covers(estimates[rows], expected[rows], 1.0)

    def check_compare(self):
        options = self.options | {"memory": 1}
        if self.case.interface == "cli":
            report = self.run_cli("compare", **options)
        else:
            report = to_report(bm.compare(self.log, **options))
        assert report["flagged_states"] == 0
        values = self.labelling.read_rows(report["rows"], "Monte Carlo", "chain")[self.is_live]
        assert_close(values, self.compute_values()[:-1][self.is_live, None], 0.08 * self.scale)

    def run(self):
        self.read_log()
        getattr(self, f"check_{self.case.question}")()


@pytest.mark.parametrize("case", CASES)
def test_log_query_matches_reference(case, tmp_path):
    with expect_predicted_outcome(case):
        LogCheck(case, tmp_path).run()
