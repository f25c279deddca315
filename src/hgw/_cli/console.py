"""What a command says: progress on standard output, warnings and a one-line failure on standard error."""

import atexit
import gc
import logging
import os
import re
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperGroup

from hgw._cli.folder import REPORT, whole_or_nothing

_FLAGS = {
    "library_key=False": "--one-section",
    "genes_as_rows=True": "--genes-as-rows",
    "genes_as_rows=False": "--cells-as-rows",
    "remove_depth=False": "--keep-depth",
    "remove_surroundings=False": "--plain",
    "sources='neighbors'": "--sources neighbors",
    "possible_edges": "--pairs",
    "min_effect": "--min-effect",
    "paired=True": "--paired",
    "library_key": "--section",
    "n_clusters": "--n-niches",
    "condition_key": "--condition",
    "donor_key": "--donor",
    "use_rep": "--use-rep",
    "neighborhood_size": "--neighborhood-size",
    "pixel_size": "--pixel-size",
    "normalize=True": "--normalize counts",
    "normalize=False": "--normalize none",
    "batch_key": "--batch",
    "time_key": "--time",
    "event_key": "--event",
    "table_key": "--table",
    "coordinate_system": "--coordinate-system",
    "genes_as_rows": "--genes-as-rows",
    "n_resamples": "--resamples",
    "n_jobs": "--jobs",
    "rng": "--seed",
    "paths": "INPUT",
    "data": "the input",
} | {
    name: f"--{name}"
    for name in [
        "labels", "genes", "layer", "covariates", "samples", "coordinates", "annotations", "cells", "sep",
        "decimal", "targets", "groupby", "alpha", "reference",
    ]
}  # fmt: skip
# Python looks for garbage among this many new objects, and among older ones after this many such searches. With
# its defaults of 700 and 10, a tenth of a run goes into that.
_GARBAGE_THRESHOLDS = (100_000, 100)
_EXPECTED = (ValueError, KeyError, OSError, MemoryError)


class OneLineErrors(TyperGroup):
    """Ends any failure with one line and a non-zero status. HGW_DEBUG=1 shows the traceback instead."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        """Run the command that the arguments name."""
        kwargs["standalone_mode"] = False
        try:
            status = super().main(*args, **kwargs)
        except Exception as error:
            if os.environ.get("HGW_DEBUG"):
                raise
            say(f"error: {describe(error)}", err=True)
            status = getattr(error, "exit_code", 1)
        sys.exit(status)


def describe(error: Exception) -> str:
    """Return what went wrong, in the words of the command line."""
    if hasattr(error, "format_message"):  # a mistake in the arguments
        return f"{error.format_message()} See --help."
    if not isinstance(error, _EXPECTED):
        return f"{type(error).__name__}: {error} (Set HGW_DEBUG=1 to see where.)"
    return in_flags(
        str(error.args[0] if isinstance(error, KeyError) and error.args else error) or "Out of memory."
    )


def in_flags(message: str) -> str:
    """Name options and columns where the API's message names arguments and slots."""
    message = re.sub(r"`obs\[(.+?)\]`", r"the column \1", message).replace("`obs` or `obsm`", "the columns")
    message = message.replace("`obs`", "the columns")
    return re.sub(r"`([\w=]+)`", lambda match: _FLAGS.get(match[1], match[0]), message)


def say(message: str, *, err: bool = False) -> None:
    """Print one line, whatever the terminal's encoding. Names from files cannot send it control codes."""
    line = "".join(c if c.isprintable() else " " if c.isspace() else repr(c)[1:-1] for c in message)
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
    typer.echo(line.encode(encoding, "backslashreplace").decode(encoding), err=err)


@dataclass
class Run:
    """A command under way."""

    command: str
    folder: Path
    """Where to write. Its files reach the user's folder when all has gone well."""
    warnings: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    started: float = field(default_factory=time.monotonic)

    def step(self, message: str) -> None:
        """Say what happens next."""
        say(f"[{time.monotonic() - self.started:5.1f} s] {message}")

    def remark(self, message: str) -> None:
        """Tell of a choice that was made, once, now and in the report."""
        if message not in self.remarks:
            self.remarks.append(message)
            say(f"{'':9} {message}")

    def warn(self, message: str) -> None:
        """Tell of something that may need attention, once, now and in the report."""
        if message not in self.warnings:
            self.warnings.append(message)
            say(f"warning: {message}", err=True)


class _Relay(logging.Handler):
    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run = run

    def emit(self, record: logging.LogRecord) -> None:
        tell = self.run.warn if record.levelno >= logging.WARNING else self.run.remark
        tell(in_flags(record.getMessage()))


@contextmanager
def running(command: str, out: Path, *, overwrite: bool, inputs: Sequence[Path] = ()) -> Iterator[Run]:
    """Run a command whose results reach `out` whole or not at all."""
    if not sys.stderr.isatty():
        os.environ.setdefault("TQDM_DISABLE", "1")
    with _tidy_termination(), whole_or_nothing(out, command, overwrite=overwrite, inputs=inputs) as folder:
        if not os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111, since `Path` raises without a home
            # Importing scanpy fails where numba has no folder to cache in.
            os.environ.setdefault("NUMBA_CACHE_DIR", str(folder.parent))
        run = Run(command, folder)
        run.step("Starting")
        with _relayed(run), _few_collections():
            yield run
    run.step(f"Done. Open {out / REPORT}")


@contextmanager
def _relayed(run: Run) -> Iterator[None]:
    log, relay = logging.getLogger("hgw"), _Relay(run)
    level, propagate = log.level, log.propagate
    log.addHandler(relay)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default")
            for category in (
                DeprecationWarning,
                PendingDeprecationWarning,
                FutureWarning,
                ImportWarning,
                ResourceWarning,
            ):
                warnings.simplefilter("ignore", category)  # for programmers
            warnings.showwarning = lambda message, *_, **__: run.warn(in_flags(str(message)))  # type: ignore[assignment]
            yield
    finally:
        log.removeHandler(relay)
        log.setLevel(level)
        log.propagate = propagate


@contextmanager
def _few_collections() -> Iterator[None]:
    """Look for garbage seldom, and not at all on exit. Nearly all objects belong to the imported libraries."""
    before = gc.get_threshold()
    gc.set_threshold(*_GARBAGE_THRESHOLDS)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*before)


@contextmanager
def _tidy_termination() -> Iterator[None]:
    """Clear up when a scheduler ends the job, as after Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
