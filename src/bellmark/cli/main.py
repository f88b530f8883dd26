"""The program: runs a command line, and turns its errors into one line and an exit status."""

import os
import signal
import sys

import typer

from bellmark.cli.session import tell
from bellmark.cli.verbs import app
from bellmark.core.errors import BellmarkError


def run(arguments: list[str]) -> int:
    """Run a command line, and return its exit status. Every error on purpose is one line."""
    if arguments[-1:] == ["--plot"]:
        arguments = [*arguments, _free_picture_name()]
        tell(f"note: The picture goes to {arguments[-1]}.")
    try:
        status = app(arguments, prog_name="bellmark", standalone_mode=False)
        sys.stdout.flush()
        return int(status or 0)
    except typer.TyperException as error:
        tell(f"error: {' '.join(error.format_message().split())}")
        return 2
    except BellmarkError as error:
        tell(f"error: {error}")
    except MemoryError:
        tell("error: there is not enough memory for this job")
    except OSError as error:
        tell(f"error: {error}")
    except typer.Abort, KeyboardInterrupt:
        return 130
    return 1


def _free_picture_name() -> str:
    number = 0
    while os.path.lexists(name := f"bellmark{f'-{number}' if number else ''}.png"):
        number += 1
    return name


def _terminate(*_: object) -> None:
    raise SystemExit(128 + signal.SIGTERM)


def main() -> None:
    os.environ["MPLBACKEND"] = "agg"  # pictures go to files, whatever a notebook has set
    signal.signal(signal.SIGTERM, _terminate)  # so that drafts and workers are cleared away
    # Buffered, since an unbuffered stream drops the rest of a short write without an error.
    if not sys.stdout.isatty():
        sys.stdout = open(sys.stdout.fileno(), "w", encoding="utf-8", closefd=False)  # noqa: SIM115
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = run(sys.argv[1:])
    except SystemExit as stop:
        status = int(stop.code or 0)
    if status == 130:
        tell("interrupted")
    if status:
        os._exit(status)  # without waiting for kernels, or trying a failed write again
