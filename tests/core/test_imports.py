"""The import graph has no cycle, and the kernel cache's keys follow it."""

import ast
import shutil
from graphlib import TopologicalSorter

import pytest

from bellmark.core.kernel_cache import PACKAGE_DIRECTORY, compute_cache_key, find_import_closure


def find_module_file(name):
    path = PACKAGE_DIRECTORY.parent.joinpath(*name.split("."))
    files = [file for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()]
    return files[0] if files and name.startswith("bellmark") else None


@pytest.fixture(scope="module")
def import_graph():
    graph = {}
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        names = []
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
        graph[path] = set(filter(None, map(find_module_file, names))) - {path}
    return graph


def test_import_graph_is_acyclic(import_graph):
    assert len(list(TopologicalSorter(import_graph).static_order())) == len(import_graph)


def test_find_import_closure_matches_parsed_imports(import_graph):
    expected = {}
    for path in TopologicalSorter(import_graph).static_order():
        expected[path] = {path}.union(*(expected[other] for other in import_graph[path]))
        assert find_import_closure(path) == expected[path], path


def test_cache_key_changes_only_with_imported_files(tmp_path):
    def compute_key_after_edit(edited):
        root = tmp_path / edited.replace("/", "_")
        shutil.copytree(PACKAGE_DIRECTORY, root, ignore=shutil.ignore_patterns("__pycache__"))
        with (root / edited).open("a") as file:
            file.write("# an edit\n")
        (stale := root / "linalg" / "__pycache__" / "dense_gth.f_0123456789ab-1.nbi").parent.mkdir()
        stale.touch()
        key = compute_cache_key(root / "linalg" / "dense_gth.py", root)
        assert not stale.exists()
        return key

    original = compute_cache_key(PACKAGE_DIRECTORY / "linalg" / "dense_gth.py")
    assert compute_key_after_edit("cli/main.py") == original
    assert compute_key_after_edit("core/kernel_cache.py") != original  # imported indirectly
