"""Published protocol models beside Storm, as total-reward problems. Needs Python 3.12 or later.

They are large, mostly acyclic and numbered breadth first, unlike those of `workloads.py`.
"""

import gzip
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import stormpy
from scipy import sparse
from timing import geometric_mean, header, row, seconds

import bellmark as bm

FOLDER = Path(__file__).parents[2] / "shared/data/prism"

# name: (file, constants, the PRISM operator, the goal)
QUERIES = {
    "consensus": ("consensus.4.prism", "K=4", "Pmax", '"finished" & !"agree"'),
    "consensus steps": ("consensus.4.prism", "K=4", 'R{"steps"}min', '"finished"'),
    "csma": ("csma.4-2.prism", "", 'R{"time"}max', '"all_delivered"'),
    "firewire": ("firewire.false.prism", "delay=36,deadline=200", 'R{"time"}min', '"done"'),
    "wlan": ("wlan.4.prism", "COL=0", 'R{"cost"}min', "s1=12 & s2=12"),
    "zeroconf": ("zeroconf.prism", "N=20,K=6,reset=false", "Pmin", "l=4 & ip=1"),
    "crowds": ("crowds.prism", "TotalRuns=5,CrowdSize=15", "P", "observe0>1"),
    "brp": ("brp.prism", "N=1024,MAX=6", "P", "s=5"),
}


@dataclass(frozen=True)
class Query:
    pairs: tuple  # the arguments of MDP.from_pairs; goal states have no rows
    minimize: bool
    start: int
    umb: bytes  # Storm's own export of the model
    storm: Callable[[bool], float]  # solves it, soundly or not, and gives the start's value


def build(file: str, constants: str, operator: str, goal: str, folder: Path = FOLDER) -> Query:
    source = (folder / file).read_text()
    if '"' not in goal:
        source, goal = f'{source}\nlabel "goal" = {goal};\n', '"goal"'
    with tempfile.TemporaryDirectory() as scratch:
        text, export = Path(scratch, "model.prism"), Path(scratch, "model.umb")
        text.write_text(source)
        program = stormpy.parse_prism_program(str(text))
        if constants:
            program, _ = stormpy.instantiate_constants(program, constants)
        formulas = stormpy.parse_properties(f"{operator}=? [F {goal}]", program)
        model = stormpy.build_model(program, formulas)
        stormpy.io.export_to_umb(model, export)
        umb = export.read_bytes()
        with tarfile.open(export) as archive:
            files = {f.name: archive.extractfile(f).read() for f in archive if f.isfile()}

    def array(name: str, kind: type = np.int64) -> np.ndarray:
        return np.frombuffer(files[name], kind)

    def flags(name: str) -> np.ndarray:
        return np.unpackbits(array(name, np.uint8), bitorder="little")[:n].astype(bool)

    n = model.nr_states
    first = array("state-to-choices.bin") if "state-to-choices.bin" in files else np.arange(n + 1)
    rows = array("branch-to-probability.bin", float), array("branch-to-target.bin")
    matrix = sparse.csr_array((*rows, array("choice-to-branches.bin")), shape=(first[-1], n))
    state_of = np.repeat(np.arange(n), np.diff(first))
    is_goal = np.ones(n, bool)
    for term in goal.split(" & "):
        label = term.strip('!"')
        is_goal &= flags(f"annotations/aps/{label}/states/values.bin") ^ term.startswith("!")
    reward = matrix @ is_goal.astype(float) if operator[0] == "P" else np.zeros(len(state_of))
    for name in files:
        if operator[0] == "R" and name.startswith("annotations/rewards"):
            reward += array(name, float)[state_of] if "/states/" in name else array(name, float)
    keep, start = ~is_goal[state_of], int(flags("state-is-initial.bin").argmax())
    action_of = np.arange(len(state_of)) - first[state_of]

    def storm(sound: bool) -> float:
        settings = stormpy.environments.sound() if sound else stormpy.Environment()
        return stormpy.model_checking(model, formulas[0], environment=settings).get_value(start)

    pairs = matrix[keep], reward[keep], state_of[keep], action_of[keep]
    return Query(pairs, operator.endswith("min"), start, umb, storm)


def main() -> None:
    header("Query", "States", "bellmark, s", "Storm, s", "Ratio", "Read UMB, s", "Unpack only, s")
    ratios = []
    for name, about in QUERIES.items():
        query = build(*about)
        theirs = min(seconds(partial(query.storm, sound)) for sound in (False, True))
        mdp = bm.MDP.from_pairs(*query.pairs, start=query.start)
        ours = seconds(partial(bm.solve, mdp, minimize=query.minimize), 4)
        found = bm.solve(mdp, minimize=query.minimize).start_value
        assert abs(found / query.storm(True) - 1) < 1e-5
        with tempfile.TemporaryDirectory() as scratch:
            (path := Path(scratch, "model.umb")).write_bytes(query.umb)
            reading = seconds(partial(bm.MDP.from_file, path))
        unpacking = seconds(partial(gzip.decompress, query.umb))
        ratios.append(theirs / ours)
        row(name, f"{len(mdp.states):,}", ours, theirs, ratios[-1], reading, unpacking)
    row("**geometric mean**", "", "", "", geometric_mean(ratios), "", "")


if __name__ == "__main__":
    main()
