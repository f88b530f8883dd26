"""Bad input gives an answer or a BellmarkError; long jobs stop; files stay whole."""

import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import bellmark as bm
from bellmark.core import limits, memory, progress

MODEL = """state,action,next_state,probability,reward,terminated
a,x,a,0.5,1,no
a,x,b,1/2,2,no
b,y,c,1,3,yes
"""
LOG = """episode,step,state,action,reward,terminated
1,0,a,x,1,0
1,1,b,y,2,1
2,0,a,x,0.5,0
2,1,a,y,1,0
"""
SCRAPS = st.sampled_from(["", "nan", "1e999", *',;\n\r" \t\0-%/é0a.'])
EDITS = st.lists(st.tuples(st.integers(0, 110), st.integers(0, 6), SCRAPS), max_size=3)


def damaged(text, edits, folder):
    for at, length, scrap in edits:
        text = text[:at] + scrap + text[at + length :]
    (path := folder.mktemp("fuzz") / "table.csv").write_bytes(text.encode())
    return path


def check_accepted_inputs(build, check, *strategies):
    """Runs `check` on each input that `build` accepts. Both outcomes must be common."""
    outcomes = []

    @given(st.tuples(*strategies))
    def run_example(arguments):
        try:
            result = build(*arguments)
        except bm.BellmarkError as error:
            outcomes.append(False)
            assert str(error)
        else:
            outcomes.append(True)
            check(result, *arguments)

    run_example()
    assert min(outcomes.count(True), outcomes.count(False)) >= len(outcomes) // 20 > 0


def test_damaged_model_satisfies_bellman_equation_or_raises(tmp_path_factory):
    def build(edits):
        return bm.solve(bm.MDP.from_table(damaged(MODEL, edits, tmp_path_factory)), discount=0.5)

    def check(best, _):
        assert len(best.policy)
        for state, action in best.policy.items():
            outcomes = best.mdp.outcomes(state, action)
            expected = sum(p * (r + 0.5 * best.v[t] * (not end)) for p, t, r, end in outcomes)
            assert best.v[state] == pytest.approx(expected)

    check_accepted_inputs(build, check, EDITS)


def test_damaged_log_keeps_every_step_or_raises(tmp_path_factory):
    def check(log, _):
        for method in (bm.MonteCarlo(), bm.BatchTD(), bm.TD()):
            assert bm.estimate(log, method=method).visits.to_numpy().sum() == log.to_frame().height

    def build(edits):
        return bm.Episodes.from_table(damaged(LOG, edits, tmp_path_factory), reward=["reward"])

    check_accepted_inputs(build, check, EDITS)


def test_unusual_arrays_give_bounded_values_or_raise():
    def build(rows, rewards, codes):
        return bm.solve(bm.MDP.from_pairs(rows, rewards, *codes), discount=0.5)

    def check(best, _, rewards, __):
        assert np.abs(best.v.to_numpy()).max() <= 2.001 * np.abs(rewards).max() + best.error_bound

    check_accepted_inputs(
        build,
        check,
        st.just(np.full((3, 2), 0.5))
        | arrays(float, (3, 2), elements=st.sampled_from([0, 1, 0.5, 0.5, 0.5, -1, np.nan])),
        arrays(float, 3, elements=st.sampled_from([0, 1, 1e300, -1e-320, np.inf])),
        st.just(np.array([[0, 0, 1], [0, 1, 0]]))
        | arrays(int, (2, 3), elements=st.sampled_from([0, 0, 1, 1, -1, 2**40])),
    )


def test_limits_refuse_at_once(lake):
    for job in (
        lambda: bm.MDP.from_function(lambda s, a: [(1, s + 1, 0)], [0], start=0, max_states=1000),
        lambda: bm.MDP.from_function(lambda s, a: [(1, s, 0)], range(10**12), start=0),
        lambda: bm.MDP.from_function(lambda s, a: [(1, s, 0)], [0], states=range(10**12)),
        lambda: bm.MDP.from_arrays(np.broadcast_to(1e-5, (10**5, 3, 10**5)), np.zeros((10**5, 3))),
        lambda: bm.solve(lake, horizon=10**9),
        lambda: bm.estimate(lake, "uniform", max_steps=10**10),
        lambda: bm.simulate(lake, "uniform", episodes=10**12),
        lambda: bm.MDP.from_choices(np.broadcast_to(0.0, (10**5, 5, 10**5)), np.eye(5)),
        lambda: bm.estimate(lake, "uniform", horizon=10**7),
        lambda: bm.estimate(bm.simulate(lake, "uniform"), horizon=10**6),
        lambda: bm.learn(lake, runs=10**5, episodes=2000),
        lambda: bm.DynaQ(planning=10**15),
        lambda: bm.estimate(bm.Simulator(lambda _: 0, max, lambda _: range(10**12)), "uniform"),
        lambda: bm.examples.inventory(10**6),
        lambda: bm.examples.gambler(goal=10**6),
    ):
        with pytest.raises(bm.LimitError, match="limit"):
            job()


def test_what_would_not_fit_in_memory_is_refused_before_it_is_taken(lake, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 10**8)
    for job in (
        lambda: bm.MDP.from_choices(np.broadcast_to(0.0, (3000, 5, 3000)), np.eye(5)),
        lambda: bm.MDP.from_arrays(np.eye(2)[None], np.broadcast_to(0.0, (10**7, 2)), by_step=True),
        lambda: bm.analyze(lake, "uniform", horizon=10**6).distribution,
        lambda: bm.estimate(lake, bm.solve(lake, horizon=40_000).policy),
    ):
        with pytest.raises(bm.LimitError, match="memory is free"):
            job()


def test_a_failed_write_leaves_the_old_file(lake, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "lake.csv").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(bm.InputError, match="No space"):
        lake.save(tmp_path / "lake.csv")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("lake.csv", "old")]


def test_a_lone_quote_for_a_number_is_named(tmp_path):
    (tmp_path / "log.csv").write_text('episode,state,reward\n1,a,1\n1,b,"')
    with pytest.raises(bm.InputError, match="row 3"):
        bm.Episodes.from_table(tmp_path / "log.csv")


WRITER = """
import os, resource, signal, sys
import bellmark as bm
rental = bm.examples.car_rental()
rental.head(1)
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
rental.save(sys.argv[1])
"""


@pytest.mark.parametrize("name", ["model.csv", "model.parquet"])
@pytest.mark.parametrize("at_the_limit", ["SIG_DFL", "SIG_IGN"])
def test_a_kill_or_a_full_disk_in_mid_write_leaves_the_old_file(name, at_the_limit, tmp_path):
    (path := tmp_path / name).write_text("old")
    command = [sys.executable, "-c", WRITER, path, at_the_limit]
    done = subprocess.run(command, capture_output=True, text=True)
    assert path.read_text() == "old"
    if at_the_limit == "SIG_DFL":
        assert done.returncode == -signal.SIGXFSZ
    else:
        assert f"InputError: cannot write {path}" in done.stderr
        assert list(tmp_path.iterdir()) == [path]


def test_results_and_logs_survive_pickling(lake):
    log = bm.simulate(lake, "uniform", episodes=300, seed=0)
    assert pickle.loads(pickle.dumps(log)).to_frame().equals(log.to_frame())
    for found in (
        bm.estimate(log),
        bm.estimate(log, "uniform"),
        bm.estimate(lake, "uniform", seed=0),
        bm.estimate("FrozenLake-v1", "uniform", method=bm.BatchTD(), episodes=50, seed=0),
    ):
        back = pickle.loads(pickle.dumps(found))
        assert back.to_frame(actions=True).equals(found.to_frame(actions=True))
        assert back.to_frame().equals(found.to_frame())


def test_long_work_draws_a_bar_on_a_terminal_unless_told_not_to(lake, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", -1)
    bm.solve(lake, horizon=3)
    assert not capsys.readouterr().err
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with bm.show_progress(False):
        bm.solve(lake, horizon=3)
    assert not capsys.readouterr().err
    bm.solve(lake, horizon=3)
    assert "Backward induction" in capsys.readouterr().err


def both_answers(_):
    rental = bm.examples.car_rental()
    found = bm.estimate(rental, "never-move", discount=0.9, seed=0)
    return bm.solve(rental, discount=0.9).start_value, found.start_value


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forks_agree():
    expected = both_answers(0)
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(both_answers, range(3))) == [expected] * 3
    with get_context("fork").Pool(1) as pool:
        assert pool.apply_async(both_answers, [0]).get(60) == expected


@pytest.mark.parametrize(
    "job",
    [
        "bm.estimate(m, 'uniform', discount=0.9, episodes=n)",
        "bm.learn(m, steps=n)",
        "bm.solve(m, horizon=min(n, 10**7))",
        "m.head(1), interruptibly(time.sleep, 10**10, min(n // 100, 999))",
    ],
)
def test_ctrl_c_stops_long_jobs(job):
    code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    code += "import time, bellmark as bm; m = bm.examples.gridworld()\n"
    code += "from bellmark.core.threads import interruptibly\n"
    code += f"for n in (99, 10**10): print(flush=True); {job}"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.readline(), process.stdout.readline()
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        try:
            assert process.communicate(timeout=20)[1].endswith(b"KeyboardInterrupt\n")
        finally:
            process.kill()


def test_states_that_never_repeat_are_refused_early(monkeypatch):
    monkeypatch.setattr(limits, "FRACTIONAL_STATES", 300)

    def simulator(state):
        return bm.Simulator(state, lambda _, __, rng: (state(rng), 0, True), [0])

    assert len(bm.estimate(simulator(lambda rng: rng.random() // 1e-3), episodes=999).v) > 300
    with pytest.raises(bm.LimitError, match="round or bin"):
        bm.estimate(simulator(lambda rng: (1, rng.random())), episodes=999)
