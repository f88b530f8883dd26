"""`solve`, `evaluate` and `analyze` give the reference's answer for every form of a model."""

from dataclasses import replace

import numpy as np
import pytest

import bellmark as bm
from conformance import reference
from conformance.interfaces import Labelling, assert_close, expect_predicted_outcome, run_command
from conformance.model_forms import AVERAGED_FORMS, COMPILED_FORMS, SEVERAL_REWARDS, ModelPresenter
from conformance.processes import VARIANT_COUNT, get_process
from conformance.queries import create_executor, create_options, create_query
from conformance.support import MODELS
from conformance.user_functions import list_catalogue_states

ACCURACY = 1e-6
REFERENCE_ACCURACY = 1e-12
ABSOLUTE_TOLERANCE = 1e-3
CASES = MODELS.list_parameters()


class ModelCheck:
    def __init__(self, case, directory, variant):
        self.case, self.directory = case, directory
        process = get_process(case.process, variant)
        process = process.average_rewards() if case.form in AVERAGED_FORMS else process
        if case.interface == "cli" and case.persistence != "umb":  # --start takes one state
            process = replace(process, start=np.eye(process.state_count)[process.start.argmax()])
        self.process = process
        states = (
            list_catalogue_states(case.process, variant) if case.form in COMPILED_FORMS else None
        )
        self.labelling = Labelling(process, "positions" if states else case.labels, states)
        if case.form in ("square_table", "indexed_table"):  # it has no column for the action
            self.labelling.actions = [0]
        names = ["gain"] if case.reward == "single" else SEVERAL_REWARDS
        self.presenter = ModelPresenter(
            process, self.labelling, names, directory, np.random.default_rng(case.seed)
        )
        temperature = 0.7 if case.operator == "temperature" else None
        self.query = create_query(
            case, process, minimize=case.sense == "minimize", temperature=temperature
        )
        self.options = create_options(case)
        self.policy = None

    def choose_budget(self):
        """Between the least possible cost and that of the unconstrained optimum, or above all."""
        query = replace(
            self.query, reward={"cost": 1.0}, has_terminal_reward=False, transform="none"
        )
        least, most = (
            reference.compute_start_value(
                self.process,
                reference.compute_optimum(self.process, replace(query, minimize=minimize)),
            )
            for minimize in (True, False)
        )
        return float(
            np.nan_to_num(
                2 * most if self.case.operator == "slack_budget" else 0.7 * least + 0.3 * most
            )
        )

    def prepare_arguments(self):
        case, process, presenter, options = self.case, self.process, self.presenter, self.options
        model = presenter.save_and_load(
            presenter.build_model(case.form, case.numbers), case.persistence
        )
        if case.transform:
            name = "until" if case.transform == "until" else "reach"
            model, options[name] = presenter.present_states(model, process.goal, case.goal)
        if case.transform == "reach_avoid":
            model, options["avoid"] = presenter.present_states(model, process.avoid, case.goal)
        if self.query.has_terminal_reward:
            options["terminal_reward"] = presenter.present_numbers(
                model, process.terminal_reward, case.numbers
            )
        if case.policy:
            model, options["policy"], self.policy = presenter.present_policy(model, case.policy)
        if case.operator in ("budget", "slack_budget"):
            options["subject_to"] = {"cost": self.choose_budget()}
        options |= {"minimize": True} if self.query.minimize else {}
        options |= {"temperature": self.query.temperature} if self.query.temperature else {}
        options |= {"method": case.method} if case.method else {}
        options |= {
            "tol": {"tol": ABSOLUTE_TOLERANCE},
            "record": {"record": True},
            "checkpoint": {"checkpoint": self.directory / "checkpoint.npz"},
        }.get(case.setting, {})
        if case.setting == "initial":
            options["initial"] = bm.solve(model, discount=0.5, reward=options.get("reward"))
        return model

    def run_cli(self):
        """The model's file was written when the model was built."""
        case = self.case
        name = f"saved.{case.persistence}" if case.persistence else f"model.{case.form}"
        options = self.options
        if case.persistence != "umb":
            options["start"] = self.labelling.states[self.process.start.argmax()]
        if not case.persistence:
            options.setdefault("reward", "gain")
        return run_command(case.verb, self.directory / name, **options)

    def check_values(self, values, start_value):
        process, query = self.process, self.query
        scale = reference.compute_scale(process, query)
        tolerance = ABSOLUTE_TOLERANCE if self.case.setting == "tol" else ACCURACY * scale
        start_tolerance = process.start @ np.broadcast_to(tolerance, scale.shape)
        if budgets := self.options.get("subject_to"):
            expected = reference.compute_constrained_optimum(
                process, query, "cost", budgets["cost"]
            )
            assert_close(start_value, expected, 20 * start_tolerance)
            return None, tolerance
        if self.policy is None:
            expected = reference.compute_optimum(process, query)
        else:
            expected = reference.evaluate_policy(process, query, self.policy)
        assert_close(values, expected, tolerance)
        assert_close(start_value, reference.compute_start_value(process, expected), start_tolerance)
        return expected, tolerance

    def check_solution(self, solution):
        labelling, process, query = self.labelling, self.process, self.query
        values = labelling.to_array(solution.v)
        expected, tolerance = self.check_values(values, solution.start_value)
        if expected is not None:
            slack = REFERENCE_ACCURACY * reference.compute_scale(process, query)
            assert (labelling.to_array(solution.lower) <= expected + slack).all()
            assert (labelling.to_array(solution.upper) >= expected - slack).all()
        if self.case.setting == "record":
            assert solution.iterates or solution.method == "graph analysis"
        if self.policy is None and not query.temperature:  # the policy earns the values
            steps = [solution.policy.at(t) for t in range(query.horizon or 0)]
            policy = np.array(
                [*map(labelling.to_policy_array, steps)]
                or labelling.to_policy_array(solution.policy)
            )
            assert_close(reference.evaluate_policy(process, query, policy), values, 2 * tolerance)
            if budgets := self.options.get("subject_to"):
                cost = replace(query, reward={"cost": 1.0}, has_terminal_reward=False)
                spent = reference.compute_start_value(
                    process, reference.evaluate_policy(process, cost, policy)
                )
                assert spent <= budgets["cost"] * (1 + ACCURACY)
                assert solution.spent["cost"] == pytest.approx(spent, rel=10 * ACCURACY)

    def check_analysis(self, get_table):
        tables = reference.analyze_policy(self.process, self.query, self.policy)
        for name, expected in tables.items():
            if (actual := get_table(name)) is not None:
                scale = (
                    reference.compute_scale(self.process, self.query) ** 2
                    if name == "variance"
                    else expected
                )
                assert_close(actual, expected, 10 * ACCURACY * np.abs(scale))

    def run(self):
        case, labelling = self.case, self.labelling
        model = self.prepare_arguments()
        if case.interface == "cli":
            report = self.run_cli()
            rows = report["rows"]
            if case.verb != "analyze":
                self.check_values(
                    labelling.read_rows(rows, "value")[:, 0], float(report["start_value"])
                )
            elif self.query.horizon:
                last = [
                    {k: x for k, x in row.items() if k != "step"}
                    for row in rows
                    if row["step"] == self.query.horizon
                ]
                self.check_analysis(
                    {"distribution": labelling.read_rows(last, "probability")[:, 0]}.get
                )
            else:
                self.check_analysis(
                    lambda name: labelling.read_rows(rows, name.replace("endings", "ending"))[:, 0]
                )
        elif case.verb == "analyze":
            start = self.presenter.present_numbers(model, self.process.start, case.numbers)
            behaviour = bm.analyze(
                model.with_start({model.states[0]: 1}), start=start, **self.options
            )
            self.check_analysis(
                lambda name: labelling.to_array(
                    behaviour.distribution[-1]
                    if name == "distribution"
                    else getattr(behaviour, name)
                )
            )
        else:
            with create_executor(case) as executor:
                self.check_solution(
                    getattr(bm, case.verb)(model, executor=executor, **self.options)
                )


@pytest.mark.parametrize("case", CASES)
def test_model_query_matches_reference(case, tmp_path):
    """A known failure must show on one of the variants of its process."""
    for offset in range(VARIANT_COUNT if case.is_known_failure else 1):
        (directory := tmp_path / str(offset)).mkdir()
        with expect_predicted_outcome(case):
            ModelCheck(case, directory, (case.seed + offset) % VARIANT_COUNT).run()
