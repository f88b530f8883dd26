import json
import os
from pathlib import Path

import numpy as np
import pytest
from conformance.parameter_coverage import ParameterCoverage
from hypothesis import HealthCheck, settings

import bellmark as bm

os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("BELLMARK_EXAMPLES", "150")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.pluginmanager.register(ParameterCoverage())


@pytest.fixture(scope="session")
def data():
    """Outside data with published results, kept beside the clone."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is absent")
    return folder


@pytest.fixture(scope="session")
def reference(data):
    return json.loads((data / "reference.json").read_text())


@pytest.fixture(scope="session")
def icu(data):
    arrays = np.load(data / "icu_sepsis_dynamics.npz")
    mdp = bm.MDP.from_arrays(
        arrays["tx_mat"], arrays["r_mat"], start=arrays["d_0"], terminal=[713, 714, 715]
    )
    return mdp, arrays["expert_policy"]


@pytest.fixture(scope="session")
def lake():
    return bm.MDP.from_gymnasium("FrozenLake-v1")


@pytest.fixture(scope="session")
def blackjack():
    return bm.examples.blackjack()
