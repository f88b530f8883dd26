"""A pytest plugin: a run of the whole suite fails if a public parameter was never exercised.

A parameter counts when code in this package passes it something other than its default. Each test
reports what it passed, so that the counts of all xdist workers reach the controller.
"""

import inspect
import sys
from pathlib import Path

import pytest

import bellmark as bm

DIRECTORY = Path(__file__).parent
PROPERTY = "exercised_parameters"
# They only draw or show progress, and have no answer to compare. tests/plot has their tests.
PRESENTATION = {"plot", "animate", "picture", "Animation", "show_progress"}
TOOL_ID = 4


def list_public_functions():
    """By code object, the public names that it has and its parameters."""
    candidates = {}
    for name in set(bm.__all__) - PRESENTATION:
        member = getattr(bm, name)
        if inspect.isfunction(member):
            candidates[name] = member
        elif inspect.isclass(member) and not issubclass(member, Exception | bm.Labels):
            if "Attributes\n" not in member.__doc__:  # else users do not construct it
                candidates[name] = member.__init__
            for own, method in inspect.getmembers(member, inspect.isroutine):
                is_public = own[0] != "_" and not (method.__doc__ or "").startswith("For bellmark")
                if (
                    is_public
                    and own not in PRESENTATION
                    and "bellmark" in (getattr(method, "__module__", None) or "")
                ):
                    candidates[f"{name}.{own}"] = getattr(method, "__func__", method)
    functions = {}
    for name, function in sorted(candidates.items()):
        if inspect.isfunction(function := inspect.unwrap(function)):
            parameters = list(inspect.signature(function).parameters.values())
            named = [p for p in parameters if p.name not in {"self", "cls", *PRESENTATION}]
            functions.setdefault(function.__code__, (name, named))
    return functions


exercised = set()


def record_call(functions, code, frame):
    caller = frame.f_back
    while caller.f_code.co_filename.endswith("progress.py"):  # the wrapper for the progress bar
        caller = caller.f_back
    if Path(caller.f_code.co_filename).parent == DIRECTORY:
        name, parameters = functions[code]
        for parameter in parameters:
            value = frame.f_locals[parameter.name]
            is_empty = (
                parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL) and not value
            )
            if not (is_empty or value is parameter.default):
                exercised.add(f"{name}({parameter.name}=)")


class ParameterCoverage:
    def __init__(self):
        self.reported, self.modules = set(), set()

    def pytest_sessionstart(self):
        self.functions = functions = list_public_functions()
        events = sys.monitoring.events
        sys.monitoring.use_tool_id(TOOL_ID, __name__)
        sys.monitoring.register_callback(
            TOOL_ID, events.PY_START, lambda code, _: record_call(functions, code, sys._getframe(1))
        )
        for code in functions:
            sys.monitoring.set_local_events(TOOL_ID, code, events.PY_START)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        try:
            return (yield)
        finally:
            item.user_properties.append((PROPERTY, sorted(exercised)))

    def pytest_runtest_logreport(self, report):
        self.reported.update(dict(report.user_properties).get(PROPERTY, ()))
        if DIRECTORY.name in report.nodeid:
            self.modules.add(Path(report.fspath).name)

    def pytest_sessionfinish(self, session):
        config = session.config
        is_whole = self.modules == {path.name for path in DIRECTORY.glob("test_*.py")}
        if (
            not is_whole
            or config.option.keyword
            or hasattr(config, "workerinput")
            or session.shouldfail
        ):
            return
        expected = {
            f"{name}({p.name}=)" for name, parameters in self.functions.values() for p in parameters
        }
        if missing := sorted(expected - self.reported):
            print(f"\nNo conformance case exercises: {', '.join(missing)}")
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
