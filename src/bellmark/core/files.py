"""Writes a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from bellmark.core.errors import InputError
from bellmark.core.text import printable


@contextmanager
def replacing(path: str | os.PathLike[str], *failures: type[Exception]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is complete. `failures` are the writer's."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    draft = target.with_name(f".{secrets.token_hex(6)}.part")
    expected: tuple[type[Exception], ...] = (OSError, *failures)
    try:
        if target.exists() and not target.is_file():
            raise OSError("it is not a regular file")
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except expected as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(printable(f"cannot write {path}: {cause}")) from error
    finally:
        if os.path.lexists(draft):
            draft.unlink()
