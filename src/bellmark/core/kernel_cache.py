"""Cache keys for kernels.

Numba names cache files after the function but checks only the function's own file, so a changed
callee or constant in another file would leave a kernel stale. The key is therefore a digest of
every source file that the kernel's module imports, directly or not.
"""

import hashlib
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parents[1]

# The linter allows only absolute imports at the top of a module. Matching those takes a hundredth
# of the time of parsing the files, which would delay every process.
_IMPORT = re.compile(
    rb"^(?:lazy )?(?:from bellmark([\w.]*) import (\([^)]*\)|.*)|import bellmark([\w.]*))", re.M
)


@cache
def _read_source(path: Path) -> bytes:
    return path.read_bytes()


@cache
def _find_module(root: Path, name: bytes) -> Path | None:
    path = root.joinpath(*name.decode().split("."))
    candidates = path / "__init__.py", path.with_suffix(".py")
    return next((candidate for candidate in candidates if candidate.is_file()), None)


@cache
def _find_direct_imports(root: Path, path: Path) -> set[Path]:
    imported = set[Path | None]()
    for parent, members, plain in _IMPORT.findall(_read_source(path)):
        module = _find_module(root, parent + plain)
        if module is not None and module.name == "__init__.py":  # its members may be modules
            names = re.findall(rb"\w+", members)
            imported.update(_find_module(root, parent + b"." + name) for name in names)
        imported.add(module)
    return {module for module in imported if module is not None}


def find_import_closure(path: Path, root: Path = PACKAGE_DIRECTORY) -> set[Path]:
    """`path` and the files of the package at `root` that it imports, directly or not."""
    closure: set[Path] = set()
    frontier = {path}
    while frontier:
        closure |= frontier
        frontier = {file for source in frontier for file in _find_direct_imports(root, source)}
        frontier -= closure
    return closure


@cache
def compute_cache_key(path: Path, root: Path = PACKAGE_DIRECTORY) -> str:
    """The key of the kernels in `path`. Cache files of that module with another key are deleted."""
    source = b"".join(map(_read_source, sorted(find_import_closure(path, root))))
    key = hashlib.sha256(source).hexdigest()[:12]
    for file in (path.parent / "__pycache__").glob(f"{path.stem}.*.nb[ci]"):
        if key not in file.name:
            with suppress(OSError):  # read-only, or deleted by another process
                file.unlink()
    return key
