"""Reads a UMB archive's members into memory, once its index has said how large each must be."""

import json
import lzma
import tarfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bellmark.core import limits

_PIECE = 1 << 22  # bytes read at a time, so that none is held twice
_MAX_HEADER_BYTES = 1 << 16
_EXTENDED = (
    tarfile.XHDTYPE,
    tarfile.XGLTYPE,
    tarfile.SOLARIS_XHDTYPE,
    tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
)

Bytes = NDArray[np.uint8]


class Malformed(Exception):
    """Its argument completes the sentence "the file ..."."""


class Size(NamedTuple):
    """The bytes that a member may have."""

    least: int
    most: int


class _Header(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """`tarfile` would read an extended header of any size into memory.

        Its source names this method as the one for subclasses to override.
        """
        if self.type in _EXTENDED and self.size > _MAX_HEADER_BYTES:
            raise Malformed(f"has a tar header of {self.size:,} bytes; the limit is 64 KiB")
        return super()._proc_member(archive)  # type: ignore[misc]


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo, size: Size) -> Bytes:
    if not member.isreg() or member.issparse():
        raise Malformed(f"holds {member.name} as something other than a plain file")
    if not size.least <= member.size <= size.most:
        expected = f"{size.least:,}" if size.least == size.most else f"at most {size.most:,}"
        raise Malformed(f"has {member.size:,} bytes in {member.name}, where {expected} belong")
    content = np.empty(member.size, np.uint8)
    source: Any = archive.fileobj
    source.seek(member.offset_data)
    filled = 0
    while filled < member.size:
        if not (count := source.readinto(content[filled : filled + _PIECE].data)):
            raise Malformed(f"stops in the middle of {member.name}")
        filled += count
    return content


def _members(archive: tarfile.TarFile, most: Callable[[], int]) -> Any:
    skipped = 0
    for count, member in enumerate(archive):
        limits.require_within(count, limits.ARCHIVE_MEMBERS, "files in the archive")
        if (skipped := skipped + member.size) > most():
            raise Malformed(f"holds more than its model can account for, at {member.name}")
        yield member.name.removeprefix("./").lstrip("/"), member


def read_members(
    path: Any, wanted_by: Callable[[Any], tuple[dict[str, Size], int]]
) -> tuple[Any, dict[str, Bytes]]:
    """`wanted_by(index)` gives the members to read, and the most bytes that all may have."""
    try:
        with tarfile.open(Path(path).expanduser(), "r:*", tarinfo=_Header) as archive:
            before = _members(archive, lambda: limits.BYTES_BEFORE_INDEX)
            first = next((member for name, member in before if name == "index.json"), None)
            if first is None:
                raise Malformed("has no index.json")
            index = json.loads(_content(archive, first, Size(0, limits.INDEX_BYTES)).tobytes())
            wanted, most = wanted_by(index)
            found: dict[str, Bytes] = {}
            for name, member in _members(archive, lambda: most):
                if name in found:
                    raise Malformed(f"holds {name} twice")
                if name in wanted:
                    found[name] = _content(archive, member, wanted[name])
            source: Any = archive.fileobj
            source.read(1 << 20)  # a compressed stream is checked at its end
            return index, found
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise Malformed(f"is not a whole tar archive: {str(error).splitlines()[0]}") from error
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Malformed(f"has an index.json that is not JSON: {error}") from error
    except OSError as error:
        raise Malformed(f"cannot be read: {error.strerror or error}") from error
