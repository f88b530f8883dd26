"""Presents a process as a model, and its arguments, in every form that bellmark accepts."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse

import bellmark as bm
from conformance import user_functions

SEVERAL_REWARDS = ["gain", "cost"]
AVERAGED_FORMS = {
    "pair_rewards",
    "pairs",
    "sparse_list",
    "pandas",
    "square_table",
    "indexed_table",
    "with_rewards",
}
COMPILED_FORMS = {"compiled", "implicit"}
FILE_FORMS = {"csv", "parquet"}


def shuffle_rows(frame, rng):
    """A pandas object in an order that differs from the model's."""
    return (
        frame.iloc[np.roll(np.arange(len(frame)), rng.integers(1, len(frame)))]
        if len(frame) > 1
        else frame
    )


def to_series(labels, values, rng):
    return shuffle_rows(pd.Series(values, pd.Index(labels, tupleize_cols=False)), rng)


def to_data_frame(rows, columns, values, rng):
    indices = (pd.Index(labels, tupleize_cols=False) for labels in (rows, columns))
    return shuffle_rows(shuffle_rows(pd.DataFrame(values, *indices), rng).T, rng).T


class ModelPresenter:
    def __init__(self, process, labelling, reward_names, directory, rng):
        self.process, self.labelling, self.reward_names = process, labelling, reward_names
        self.directory, self.rng = directory, rng
        self.terminal = labelling.select_states(process.is_terminal)
        self.pairs = np.nonzero(process.available)
        self.steps = slice(None) if process.step_count else 0

    def map_rewards(self, convert):
        rewards = {name: convert(self.process.rewards[name]) for name in self.reward_names}
        return rewards if len(rewards) > 1 else rewards[self.reward_names[0]]

    def build_from_arrays(self, start, probability=None, rewards=None, **options):
        labelling = self.labelling
        probability = self.process.probability[self.steps] if probability is None else probability
        options = {
            "available": self.process.available,
            "by_step": bool(self.process.step_count),
        } | options
        model = bm.MDP.from_arrays(
            probability,
            self.map_rewards(lambda r: r[self.steps]) if rewards is None else rewards,
            start=start,
            terminal=self.terminal,
            states=labelling.states,
            actions=labelling.actions,
            state_names=["state_0", "state_1"] if isinstance(labelling.states[0], tuple) else (),
            **options,
        )
        assert list(model.states) == labelling.states
        return model

    build_arrays = build_from_arrays

    def build_pair_rewards(self, start):
        return self.build_from_arrays(start, rewards=self.map_rewards(lambda r: r[0, :, :, 0]))

    def build_with_rewards(self, start):
        model = self.build_from_arrays(start, rewards=np.zeros(self.process.state_count))
        return model.with_rewards(self.map_rewards(lambda r: r[0, :, :, 0]))

    def build_rounded(self, start):
        factor = self.rng.choice([0.98, 101.0])
        return self.build_from_arrays(
            start, factor * self.process.probability[self.steps], rescale=True
        )

    def build_roundoff(self, start):
        """As if the zeros had been computed as 1 minus the other probabilities."""
        probability = self.process.probability[self.steps]
        return self.build_from_arrays(start, np.where(probability == 0, -1e-17, probability))

    def build_sparse_list(self, start):
        matrices = [
            sparse.csr_array(matrix) for matrix in self.process.probability[0].swapaxes(0, 1)
        ]
        return self.build_from_arrays(start, matrices, self.map_rewards(lambda r: r[0, :, :, 0]))

    def build_pandas(self, start):
        states, actions, process, rng = (
            self.labelling.states,
            self.labelling.actions,
            self.process,
            self.rng,
        )
        if process.action_count == 1:
            matrix = to_data_frame(states, states, process.probability[0, :, 0], rng)
            rewards = self.map_rewards(lambda r: to_series(states, r[0, :, 0, 0], rng))
            return bm.MDP.from_arrays(
                matrix, rewards, start=start, terminal=self.terminal, actions=actions
            )
        rewards = self.map_rewards(lambda r: to_data_frame(states, actions, r[0, :, :, 0], rng))
        return self.build_from_arrays(
            start, None, rewards, available=to_data_frame(states, actions, process.available, rng)
        )

    def build_pairs(self, start):
        state, action = self.rng.permutation(np.transpose(self.pairs)).T
        return bm.MDP.from_pairs(
            sparse.csr_array(self.process.probability[0, state, action]),
            self.map_rewards(lambda r: r[0, state, action, 0]),
            state,
            action,
            start=start,
            terminal=self.terminal,
            states=self.labelling.states,
            actions=self.labelling.actions,
            state_names=["state_0", "state_1"]
            if isinstance(self.labelling.states[0], tuple)
            else (),
        )

    def create_table(self):
        """Rows and columns are shuffled, and one outcome is split over two rows."""
        process, labelling = self.process, self.labelling
        outcomes = np.transpose(np.nonzero(process.probability))
        step, state, action, target = outcome = tuple(np.vstack([outcomes, outcomes[:1]]).T)
        probability = process.probability[outcome]
        probability[[0, -1]] /= 2
        columns = labelling.to_columns("state", state) | labelling.to_columns("next_state", target)
        columns |= {
            "action": [labelling.actions[index] for index in action],
            "probability": probability,
        }
        columns |= {name: process.rewards[name][outcome] for name in self.reward_names}
        columns |= {"terminated": process.terminated[state, action, target]}
        columns |= {"step": step} if process.step_count else {}
        table = pl.DataFrame(columns)[self.rng.permutation(len(step))]
        names = [name for name in columns if "state" not in name]
        return table.select(*self.rng.permutation(names), pl.exclude(names))

    def read_table(self, source, start, **options):
        reward = self.reward_names if len(self.reward_names) > 1 else self.reward_names[0]
        return bm.MDP.from_table(
            source, start=start, reward=reward, terminal=self.terminal or None, **options
        )

    def build_table(self, start):
        return self.read_table(self.create_table(), start)

    def build_table_with_duration(self, start):
        return self.read_table(self.create_table().with_columns(duration=2.5), start)

    def build_categorical_table(self, start):
        table = self.create_table().to_pandas()
        for name in ("state", "next_state"):
            table[name] = pd.Categorical(table[name], self.labelling.states, ordered=True)
        model = self.read_table(table, start)
        assert list(model.states) == self.labelling.states
        return model

    def build_lookalike_table(self, start):
        """One cell has a full stop, and the file is in UTF-16."""
        table = self.create_table()
        table[-1, "next_state"] = table[-1, "next_state"] + "."
        (path := self.directory / "lookalikes.csv").write_text(table.write_csv(), "utf-16")
        return self.read_table(path, start, lookalikes="merge", encoding="utf-16")

    def build_rounded_table(self, start):
        table = self.create_table().with_columns(pl.col("probability") * 0.98)
        return self.read_table(table, start, rescale=True)

    def build_square_table(self, start, has_index=False):
        """Terminal states have no row. With an index, a state never entered has no column."""
        states = self.labelling.states
        live = np.flatnonzero(~self.process.is_terminal)
        percentages = 100 * self.process.probability[0, live, 0]
        matrix = to_data_frame([states[i] for i in live], states, percentages, self.rng)
        table = (
            matrix.loc[:, matrix.any()] if has_index else matrix.rename_axis("from").reset_index()
        )
        model = bm.MDP.from_table(table, start=start, rescale=True)
        return model.with_rewards(
            self.map_rewards(lambda r: lambda state, _: r[0, states.index(state), 0, 0])
        )

    def build_indexed_table(self, start):
        return self.build_square_table(start, has_index=True)

    def write_file(self, suffix):
        path = self.directory / f"model.{suffix}"
        getattr(self.create_table(), f"write_{suffix}")(path)
        return path

    def build_csv(self, start):
        return self.read_table(self.write_file("csv"), start)

    def build_parquet(self, start):
        return self.read_table(self.write_file("parquet"), start)

    def build_function(self, start):
        functions = user_functions.PlainFunctions(self.process, self.labelling, self.reward_names)
        names = ["state_0", "state_1"] if isinstance(self.labelling.states[0], tuple) else ()
        return bm.MDP.from_function(
            functions.list_outcomes,
            functions.list_actions,
            start=start,
            states=self.labelling.states,
            state_names=names,
            max_states=self.process.state_count,
        )

    def build_compiled(self, start, store=True):
        return bm.MDP.from_function(
            user_functions.list_compiled_outcomes,
            user_functions.list_catalogue_actions,
            start=start,
            states=self.labelling.states,
            store=store,
        )

    def build_implicit(self, start):
        return self.build_compiled(start, store=False)

    def build_gymnasium(self, start):
        return bm.MDP.from_gymnasium(
            user_functions.Environment(self.process, self.labelling), start=start
        )

    def build_model(self, form, start_form="mapping"):
        build = getattr(self, f"build_{form}")
        if start_form == "mapping":
            return build(self.labelling.to_mapping(self.process.start))
        model = build(None)
        return model.with_start(self.present_numbers(model, self.process.start, start_form))

    def save_and_load(self, model, file_format):
        if file_format is None:
            return model
        if file_format == "pickle":
            return pickle.loads(pickle.dumps(model))
        model.save(path := self.directory / f"saved.{file_format}")
        start = None if file_format == "umb" else self.labelling.to_mapping(self.process.start)
        return bm.MDP.from_file(path, start=start)

    def order_by_model(self, model, values):
        return np.asarray(values)[[self.labelling.find_state(state) for state in model.states]]

    def present_numbers(self, model, values, form):
        if form == "array":
            return self.order_by_model(model, values)
        if form == "series":
            return to_series(self.labelling.states, values, self.rng)
        return self.labelling.to_mapping(values)

    def present_states(self, model, mask, form):
        """The model, which may have gained a named set, and the argument."""
        states = self.labelling.select_states(mask)
        if form == "named_set":
            name = f"set_{len(model.sets)}"
            return model.with_sets({name: states}), name
        return model, {
            "list": lambda: states,
            "function": lambda: lambda state: mask[self.labelling.find_state(state)],
            "flag_list": lambda: self.order_by_model(model, mask).tolist(),
            "flag_array": lambda: self.order_by_model(model, mask),
            "flag_series": lambda: to_series(self.labelling.states, mask, self.rng),
        }[form]()

    def present_policy(self, model, form):
        """The model, the argument, and the policy that it stands for."""
        labelling, policy = self.labelling, self.process.policy
        if form == "uniform":
            return model, form, self.process.uniform_policy
        if form in ("actions", "action_series", "action_array"):
            is_live = ~self.process.is_terminal
            policy = np.eye(len(labelling.actions))[policy.argmax(axis=1)] * is_live[:, None]
        mapping = labelling.to_policy_mapping(policy)
        actions = {state: next(iter(row)) for state, row in mapping.items()}
        columns = [labelling.find_action(action) for action in model.actions]
        if form == "named":
            return model.with_policies({"habit": mapping}), "habit", policy
        if form == "file":
            labelling.to_policy_frame(policy).write_csv(self.directory / "policy.csv")
        argument = {
            "mapping": lambda: mapping,
            "actions": lambda: actions,
            "action_series": lambda: to_series(list(actions), list(actions.values()), self.rng),
            "action_array": lambda: self.order_by_model(model, policy[:, columns].argmax(axis=1)),
            "array": lambda: self.order_by_model(model, policy[:, columns]),
            "data_frame": lambda: to_data_frame(
                labelling.states, labelling.actions, policy, self.rng
            ),
            "function": lambda: (
                lambda state: mapping[labelling.states[labelling.find_state(state)]]
            ),
            "table": lambda: labelling.to_policy_frame(policy),
            "file": lambda: self.directory / "policy.csv",
        }[form]()
        return model, argument, policy
