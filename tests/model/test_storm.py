"""Storm reads the archives that bellmark writes, and bellmark reads Storm's."""

import numpy as np
import pytest

import bellmark as bm

stormpy = pytest.importorskip("stormpy")

EXAMPLES = [
    *("blackjack", "easy21", "gridworld", "small_gridworld", "windy_gridworld", "dyna_maze"),
    *("recycling_robot", "gambler", "random_walk", "inventory", "machine_replacement"),
]


def build_named_lottery():
    def list_outcomes(state, action):
        rewards = [{"win": 1.0, "fee": -1.0}, {"win": 5.0 * action, "fee": -1.0}]
        return [
            (0.3, 1 - state, rewards[0]),
            (0.2, state, rewards[0]),
            (0.5, 1 - state, rewards[1]),
        ]

    return bm.MDP.from_function(list_outcomes, [1, 2], start=0)


MODELS = {name: getattr(bm.examples, name) for name in EXAMPLES} | {
    "cliff": lambda: bm.MDP.from_gymnasium("CliffWalkingSlippery-v1"),
    "named_rewards": build_named_lottery,
    "init_set": lambda: bm.examples.random_walk().with_sets({"init": [1], "init_set": [2]}),
    "empty_init_set": lambda: bm.MDP.from_arrays(np.eye(2), [1, 2]).with_sets({"init": []}),
}


@pytest.mark.parametrize("name", MODELS)
def test_storm_computes_our_values_and_the_round_trip_is_lossless(name, tmp_path):
    model = MODELS[name]()
    model.save(path := tmp_path / "model.umb")
    storm_model = stormpy.build_model_from_umb(path)
    starts = range(len(model.states)) if model.start is None else np.flatnonzero(model.start)
    assert list(storm_model.initial_states) == list(starts)
    for reward in model.rewards or ["reward"]:
        (query,) = stormpy.parse_properties(f'R{{"{reward}"}}max=? [C<=12]')
        result = stormpy.model_checking(storm_model, query)
        expected = [result.get_value(state) for state in range(len(model.states))]
        actual = bm.solve(model, horizon=12, reward=reward).v.to_numpy()
        assert actual == pytest.approx(expected, abs=1e-10)
    restored = bm.MDP.from_file(path)
    assert restored.to_frame().equals(model.to_frame())
    assert (restored.sets, restored.start) == (model.sets, model.start)


PROGRAM = """mdp
module counter
  x : [-2..3] init -2;
  done : bool init false;
  [] x < 3 -> 0.25 : (x' = x + 1) + 0.75 : true;
  [stop] x = 3 -> (done' = true);
endmodule
rewards "steps" !done : 1; endrewards
"""


def test_state_variables_from_storm_are_the_labels(tmp_path):
    (source := tmp_path / "counter.prism").write_text(PROGRAM)
    options = stormpy.BuilderOptions(build_full=True)
    built = stormpy.build_model(stormpy.parse_prism_program(str(source)), options=options)
    stormpy.io.export_to_umb(built, tmp_path / "counter.umb")
    model = bm.MDP.from_file(tmp_path / "counter.umb")
    bm.solve(model).policy.save(tmp_path / "policy.csv")
    rows = bm.evaluate(model, tmp_path / "policy.csv").v.to_frame().filter(done=False)
    expected = {x: 4 * (3 - x) + 1 for x in range(-2, 4)}
    assert dict(rows.select("x", "value").iter_rows()) == pytest.approx(expected)
    model.save(tmp_path / "again.umb")
    assert bm.MDP.from_file(tmp_path / "again.umb").states == model.states
