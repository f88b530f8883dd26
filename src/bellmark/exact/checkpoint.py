"""A file from which a long solve resumes: some arrays, and the question that they answer."""

import os
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bellmark.core.errors import InputError
from bellmark.core.files import replacing
from bellmark.core.text import printable

_FORMAT = "bellmark checkpoint 1"
_WORK_PER_SAVE = 20  # so that saving takes a small share of the time


class Checkpoint:
    """With no path it keeps nothing."""

    def __init__(self, path: str | os.PathLike[str] | None = None, question: str = "") -> None:
        self._path = None if path is None else Path(path).expanduser()
        self._question = f"{_FORMAT}: {question}"
        self._due = 0.0

    def load(self) -> dict[str, Any]:
        """What an earlier run saved, if anything. A file that holds anything else is left alone."""
        if self._path is None:
            return {}
        if not self._path.exists():
            self.save({})  # to find out now if it cannot be written
            return {}
        try:
            with self._path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                question = str(archive["question"])
                if question == self._question:
                    return {name: archive[name] for name in archive if name != "question"}
            cause = f"it is for another model or question ({question[:200]})"
        except OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile:
            cause = "it is not a whole checkpoint"
        raise InputError(printable(f"cannot resume from {self._path}: {cause}; name another file"))

    def save(self, arrays: Mapping[str, Any]) -> None:
        if self._path is None or (began := time.monotonic()) < self._due:
            return
        with replacing(self._path) as file:
            np.savez(file, question=self._question, **arrays)
        if arrays:
            self._due = began + _WORK_PER_SAVE * (time.monotonic() - began)
