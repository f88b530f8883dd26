"""Estimates from a model, a simulator or an environment converge to the reference's values."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import bellmark as bm
from conformance import reference, user_functions
from conformance.estimates import CONFIDENCE, assert_covers, read_estimates
from conformance.interfaces import (
    Labelling,
    assert_close,
    expect_predicted_outcome,
    run_command,
    to_report,
)
from conformance.log_forms import save_and_load
from conformance.model_forms import SEVERAL_REWARDS, ModelPresenter
from conformance.processes import VARIANT_COUNT, get_process
from conformance.queries import (
    TD_METHODS,
    create_executor,
    create_method_options,
    create_options,
    create_query,
)
from conformance.support import AGENTS, SIMULATIONS

EPISODE_COUNT = 1500
CASES = SIMULATIONS.list_parameters()


class SimulationCheck:
    def __init__(self, case, directory):
        self.case, self.directory = case, directory
        variant = 0 if case.source == "compiled_simulator" else case.seed % VARIANT_COUNT
        self.process = process = get_process(case.process, variant)
        is_compiled = case.source in ("implicit", "compiled_simulator")
        states = (
            user_functions.list_catalogue_states(case.process, variant) if is_compiled else None
        )
        self.labelling = Labelling(process, "positions" if states else case.labels, states)
        self.reward_names = ["gain"] if case.reward == "single" else SEVERAL_REWARDS
        self.presenter = ModelPresenter(
            process, self.labelling, self.reward_names, directory, np.random.default_rng(case.seed)
        )
        self.query = create_query(case, process)
        self.scale = reference.compute_scale(process, self.query).max()
        self.expected = reference.evaluate_policy(process, self.query, process.policy)
        if case.policy == "optimal":
            self.expected = reference.compute_optimum(process, self.query)
        self.options = create_options(case) | {"seed": case.seed, "episodes": EPISODE_COUNT}
        self.options |= {"max_steps": 4} if case.truncation else {}
        if case.transform:
            goal = self.labelling.select_states(process.goal)
            self.options["reach"] = tuple(goal) if case.goal == "tuple" else goal
        if self.query.has_terminal_reward:
            self.options["terminal_reward"] = self.labelling.to_mapping(process.terminal_reward)

    def create_source(self):
        source, process, labelling = self.case.source, self.process, self.labelling
        if source == "simulator":
            functions = user_functions.PlainFunctions(process, labelling, ["gain"])
            names = ["state_0", "state_1"] if self.case.labels == "tuples" else ()
            return bm.Simulator(
                functions.reset, functions.step, functions.list_actions, state_names=names
            )
        if source == "compiled_simulator":
            return bm.Simulator(
                user_functions.reset_compiled,
                user_functions.step_compiled,
                user_functions.list_catalogue_actions,
            )
        if source in ("environment", "environment_factory"):
            factory = partial(user_functions.Environment, process, labelling)
            return factory() if source == "environment" else factory
        model = self.presenter.build_model("implicit" if source == "implicit" else "table")
        return model.to_gymnasium() if source == "model_environment" else model

    def call(self, verb, **options):
        """Returns a result, or on the command line a report."""
        policy = self.labelling.to_policy_mapping(self.process.policy)
        if self.case.interface == "cli":
            self.create_source().save(path := self.directory / "model.umb")
            if self.case.policy == "optimal":
                options["policy"] = "optimal"
            elif verb != "learn":
                options["policy"] = self.directory / "policy.csv"
                self.labelling.to_policy_frame(self.process.policy).write_csv(options["policy"])
            return run_command(verb, path, **options)
        if verb != "learn":
            options["policy"] = (
                (lambda state: policy.get(state, self.labelling.actions[-1]))
                if self.case.policy == "function"
                else policy
            )
        with create_executor(self.case) as executor:
            return getattr(bm, verb)(self.create_source(), executor=executor, **options)

    def check_report(self, report, has_intervals=True):
        """With a horizon, a model is simulated from its start states only."""
        estimates = read_estimates(report, self.labelling)
        is_visited = (
            self.process.start > 0
            if self.query.horizon or self.case.policy == "optimal"
            else np.ones(len(self.expected), bool)
        )
        rows = np.append(is_visited & ~self.process.is_terminal, True)
        expected = np.append(self.expected, self.process.start @ self.expected)
        assert_covers(
            estimates[rows],
            expected[rows],
            self.scale,
            has_intervals and self.case.method not in TD_METHODS,
        )

    def check_estimate(self):
        setting = self.case.setting
        options = self.options | create_method_options(self.case) | {"confidence": CONFIDENCE}
        options |= {
            "precision": {"precision": 0.3 * self.scale, "episodes": None},
            "runs": {
                "runs": 3,
                "episodes": EPISODE_COUNT // 2,
                "truth": self.labelling.to_mapping(self.expected),
            },
            "snapshots": {"snapshots": 3},
        }.get(setting, {})
        result = self.call("estimate", **options)
        self.check_report(
            result if self.case.interface == "cli" else to_report(result), setting != "runs"
        )
        if setting == "runs":
            assert result.curves.errors.shape[0] == 3
            assert result.curves.error[-1] < 0.3 * self.scale
        if setting == "snapshots":
            assert len(result.snapshots) == 3
            assert_close(result.snapshots[-1].v.to_numpy(), result.v.to_numpy(), 0)

    def check_simulate(self):
        """A horizon may be asked of the simulation or of its log."""
        case = self.case
        names = ["seed", "episodes", "max_steps", "reward"]
        is_horizon_simulated = case.criterion == "terminal_reward" or (
            case.criterion == "horizon" and case.seed % 2 and case.source == "model"
        )
        names += ["horizon", "terminal_reward"] * bool(is_horizon_simulated and not case.transform)
        recording = {name: x for name, x in self.options.items() if name in names}
        options = {name: x for name, x in self.options.items() if name not in names}
        if case.criterion == "terminal_reward":  # it is received one step after the last reward
            recording["terminal_reward"] = self.labelling.to_mapping(
                self.query.discount * self.process.terminal_reward
            )
        if case.interface == "cli":
            self.call(
                "simulate",
                output=(path := self.directory / f"saved.{case.persistence}"),
                **recording,
            )
            report = run_command(
                "estimate", path, confidence=CONFIDENCE, **options | create_method_options(case)
            )
        else:
            log = save_and_load(
                self.call("simulate", **recording), case.persistence, self.directory
            )
            report = to_report(
                bm.estimate(log, confidence=CONFIDENCE, **options | create_method_options(case))
            )
        self.check_report(report)

    def check_compare(self):
        methods = {"mean": bm.MonteCarlo(), "chain": bm.BatchTD()}
        comparison = self.call("compare", methods=methods, confidence=CONFIDENCE, **self.options)
        for estimate in comparison.estimates.values():
            self.check_report(to_report(estimate))
        if self.case.source in ("model", "implicit") and comparison.exact is not None:
            assert_close(
                self.labelling.to_array(comparison.exact.v), self.expected, 1e-6 * self.scale
            )

    def check_learn(self):
        """The learned policy closes most of the gap between the uniform policy and the best."""
        case, process = self.case, self.process
        query = replace(self.query, minimize=bool(case.seed % 2))
        method, flags = AGENTS[case.agent]
        options = (
            self.options
            | {"minimize": query.minimize}
            | (flags if case.interface == "cli" else {"method": method})
        )
        if case.source in ("model", "implicit"):
            options |= {"steps": 60_000, "episodes": None}
        if case.setting == "runs":
            model = self.presenter.build_model("table")
            truth = bm.solve(model, minimize=query.minimize, **create_options(case))
            options |= {"runs": 2, "truth": truth, "initial": truth}
        options |= {"snapshots": 2} if case.setting == "snapshots" else {}
        result = self.call("learn", **options)
        if case.interface == "cli":
            policy = np.zeros(process.available.shape)
            for row in result["rows"]:
                if row["action"] is not None:
                    state = self.labelling.find_state(
                        tuple(x for key, x in row.items() if key.startswith("state"))
                    )
                    policy[state, self.labelling.find_action(row["action"])] = 1
        else:
            policy = self.labelling.to_policy_array(result.policy)
        policy[:, 1] += (policy * ~process.available).sum(axis=1)  # as an environment replaces it
        best, learned, uniform = (
            process.start @ values
            for values in (
                reference.compute_optimum(process, query),
                reference.evaluate_policy(process, query, policy * process.available),
                reference.evaluate_policy(process, query, process.uniform_policy),
            )
        )
        assert abs(best - learned) <= 0.5 * abs(best - uniform) + 0.05 * self.scale


@pytest.mark.parametrize("case", CASES)
def test_simulation_matches_reference(case, tmp_path):
    with expect_predicted_outcome(case):
        getattr(SimulationCheck(case, tmp_path), f"check_{case.verb}")()
