"""The random generators that a user's function or environment draws from."""

import pickle
import random
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

Generators = dict[str, Any]  # by the path that leads to each

_KINDS = (np.random.Generator, np.random.RandomState, random.Random)
_LIBRARIES = ("bellmark", "builtins", "numba", "numpy", "pandas", "polars", "abc", "typing")
_MOST_OBJECTS = 5000
_MOST_MEMBERS = 50


def shared_generators() -> Generators:
    """Those behind `random.random` and `np.random.random`."""
    draws: Any = random.random, np.random.rand
    return {"random": draws[0].__self__, "numpy": draws[1].__self__}


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _neighbours(thing: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(thing, list | tuple):
        yield from enumerate(thing[:_MOST_MEMBERS])
    elif isinstance(thing, dict):
        yield from enumerate(islice(thing.values(), _MOST_MEMBERS))
    elif isinstance(thing, partial):
        yield from enumerate([thing.func, thing.args, thing.keywords])
    elif isinstance(thing, FunctionType):
        if not (thing.__module__ or "").startswith((*_LIBRARIES, "gymnasium", "scipy")):
            yield from ((name, thing.__globals__.get(name)) for name in _names(thing.__code__))
        yield from enumerate([thing.__defaults__, thing.__kwdefaults__])
        for name, cell in zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True):
            try:
                yield name, cell.cell_contents
            except ValueError:  # a variable that is not yet assigned
                continue
    elif isinstance(thing, type):
        for kind in thing.__mro__:
            if not kind.__module__.startswith((*_LIBRARIES, "gymnasium", "scipy")):
                yield from vars(kind).items()
    elif hasattr(type(thing), "__self__"):  # a bound method
        yield from enumerate([thing.__self__, getattr(thing, "__func__", None)])
    elif not (isinstance(thing, ModuleType) or type(thing).__module__.startswith(_LIBRARIES)):
        if hasattr(type(thing), "np_random"):  # Gymnasium makes its generators on first use
            yield "_np_random", thing.np_random
        yield from list(getattr(thing, "__dict__", {}).items())
        yield "class", type(thing)


def own_generators(*things: Any) -> Generators:
    """Those that can be reached through attributes, closures and the globals that code names."""
    found = Generators()
    waiting = deque((str(place), thing) for place, thing in enumerate(things))
    seen = {id(thing): thing for thing in (*things, *shared_generators().values())}
    while waiting and len(seen) < _MOST_OBJECTS:
        path, thing = waiting.popleft()
        for name, other in _neighbours(thing):
            if id(other) in seen or isinstance(other, int | float | str | None):
                continue
            seen[id(other)] = other
            if not isinstance(other, _KINDS):
                waiting.append((f"{path}.{name}", other))
            elif not isinstance(other, random.SystemRandom):
                found[f"{path}.{name}"] = other
    return found


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state(False)


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (generator.setstate if hasattr(generator, "setstate") else generator.set_state)(state)


def fingerprint(generators: Generators) -> bytes:
    """Changes when any of them draws."""
    return pickle.dumps([_state(generator) for generator in generators.values()])


def reseed(generators: Generators, key: int) -> None:
    for path, generator in generators.items():
        seed = np.random.SeedSequence([key, zlib.crc32(path.encode())])
        if isinstance(generator, np.random.Generator):
            _set_state(generator, type(generator.bit_generator)(seed).state)
        elif isinstance(generator, np.random.RandomState):
            generator.seed(seed.generate_state(4))
        else:
            generator.seed(seed.generate_state(4).tobytes())


@contextmanager
def restoring(generators: Generators) -> Iterator[None]:
    """Leave the generators as they were found."""
    states = [(generator, _state(generator)) for generator in generators.values()]
    try:
        yield
    finally:
        for generator, state in states:
            _set_state(generator, state)
