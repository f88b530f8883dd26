"""Every public name documents its parameters and has an example that runs, and has real types."""

import dataclasses
import doctest
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

import bellmark as bm

INTERNAL = "For bellmark's own use"
PUBLIC = {
    f"{module.__name__}.{name}": thing
    for module in (bm, bm.plot, bm.examples)
    for name in module.__all__
    if not inspect.ismodule(thing := getattr(module, name))
}


def members(thing):
    if not inspect.isclass(thing) or issubclass(thing, bm.Labels):  # to users, just sequences
        return {}
    owners = [kind for kind in reversed(thing.__mro__) if kind.__module__.startswith("bellmark")]
    found = {name: getattr(thing, name, None) for kind in owners for name in vars(kind)}
    return {
        name: member
        for name, member in found.items()
        if name[0] != "_"
        and (inspect.isroutine(member) or isinstance(member, property))
        and not (member.__doc__ or "").startswith(INTERNAL)
    }


def section(thing, title):
    found = re.search(
        rf"^{title}\n-+\n(.*?)(?=\n\n\w+\n---|\Z)", inspect.getdoc(thing), re.M | re.S
    )
    return re.findall(r"^(\S+)$", found[1], re.M) if found else None


def is_made_by_users(thing):
    return not inspect.isclass(thing) or section(thing, "Attributes") is None


def parameters(function):
    if inspect.isclass(function) and issubclass(function, Exception):
        return []
    return [p for p in inspect.signature(function).parameters.values() if p.name != "self"]


CALLABLES = {name: thing for name, thing in PUBLIC.items() if is_made_by_users(thing)} | {
    f"{name}.{own}": member
    for name, thing in PUBLIC.items()
    for own, member in members(thing).items()
    if callable(member)
}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    thing = PUBLIC[name]
    assert ">>>" in thing.__doc__
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for own, part in {name: thing, **members(thing)}.items():
        assert part.__doc__, own
        assert ">>>" in part.__doc__ or not own.startswith("from_")
        test = doctest.DocTestParser().get_doctest(inspect.getdoc(part), {"bm": bm}, own, None, 0)
        assert not runner.run(test).failed
    pyplot.close("all")
    if dataclasses.is_dataclass(thing) and not is_made_by_users(thing):
        fields = {field.name for field in dataclasses.fields(thing) if field.name[0] != "_"}
        assert fields <= set(section(thing, "Attributes"))


def test_every_parameter_is_documented():
    for name, function in CALLABLES.items():
        assert (section(function, "Parameters") or []) == [p.name for p in parameters(function)], (
            name
        )


def test_verbs_say_what_they_return_and_raise():
    verbs = [f for name, f in CALLABLES.items() if "from_" in name or name.count(".") == 1]
    for verb in filter(inspect.isroutine, verbs):
        if verb not in (bm.set_threads, bm.show_progress):
            assert section(verb, "Returns") and section(verb, "Raises"), verb


def test_few_parameters_are_untyped():
    every = [p for function in CALLABLES.values() for p in parameters(function)]
    untyped = [p for p in every if p.annotation is p.empty or str(p.annotation) == "typing.Any"]
    assert len(untyped) <= len(every) / 10


def test_the_site_lists_every_public_name():
    listed = (Path(__file__).parents[1] / "docs" / "reference.md").read_text().split()
    assert [name for name in PUBLIC if name.removeprefix("bellmark.") not in listed] == []


SCRIPT = """
import gymnasium as gym
import numpy as np
import polars as pl
import bellmark as bm

lake = bm.MDP.from_gymnasium("FrozenLake-v1", map_name="8x8")
best: bm.Solution = bm.solve(lake, reach=lambda cell: cell == 63, avoid=[19, 29])
chance: float = best.v[0] + best.lower[0] + best.q[0, 1]
chain = bm.MDP.from_arrays(np.ones((1, 1, 1)), [[0.0]], start={0: 1.0})
found = bm.estimate(gym.make("FrozenLake-v1"), best.policy, method=bm.TD(lam=0.5))
low, high = bm.estimate(bm.Episodes.from_table(pl.DataFrame()), {0: 1}).start_interval
bm.plot.intervals(found, exact=bm.evaluate(lake, "uniform")).savefig("lake.png")
bm.learn("Taxi-v4", method=bm.Sarsa(exploration=bm.Decay(scale=10))).policy.save("taxi.csv")
bm.solve("lake")  # type: ignore[arg-type]
bm.estimate(3)  # type: ignore[arg-type]
"""


def test_a_users_script_passes_mypy_and_a_mistake_does_not(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "script.py"]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
