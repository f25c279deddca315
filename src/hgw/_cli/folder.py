"""The folder of results: they appear whole or not at all, and replace nothing but earlier results."""

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

REPORT = "report.html"
FIGURE_SUFFIXES = (".png", ".svg")
# The folder of each viewer's files, which alone are named after the data: `niches_<section>` and this suffix.
EXPORTS = {"xenium_explorer": ".csv", "qupath": ".geojson"}

# Fixed names: none comes from the data, and no other file in the folder is ever touched.
_NICHE_FILES = (
    "niches.h5ad", "niche_polygons.geojson", *EXPORTS,
    *(f"niche_{name}.csv" for name in [
        "cells", "summary", "sections", "composition", "markers", "borders", "patches", "abundance", "donors",
        "differences", "makeup", "stage_scores", "survival", "distance", "levels",
    ]),
    *(f"niche_{name}{suffix}" for suffix in FIGURE_SUFFIXES for name in [
        "map", "truth", "phate", "stability", "tree", "composition", "enrichment", "markers", "borders",
        "patches", "abundance", "graph", "differences", "cell_types", "contacts", "stage_scores", "survival",
        "distance", "levels",
    ]),
)  # fmt: skip
_CHD_FILES = (
    "chd.h5ad",
    *(f"chd_{name}.csv" for name in ["edges", "targets", "differences"]),
    *(f"chd_{name}{suffix}" for suffix in FIGURE_SUFFIXES for name in [
        "graph", "differences", *(f"{kind}_{number}" for kind in ["graph", "pruning"] for number in range(1, 13)),
    ]),
)  # fmt: skip
H5AD = {"demo": "niches.h5ad", "niches": "niches.h5ad", "chd": "chd.h5ad"}
RESULTS = {"demo": _NICHE_FILES, "niches": _NICHE_FILES, "chd": _CHD_FILES}


@contextmanager
def whole_or_nothing(out: Path, command: str, *, overwrite: bool, inputs: Sequence[Path]) -> Iterator[Path]:
    """Yield an empty folder whose files become those of `out` unless there is an error."""
    out, names = out.resolve(), [*RESULTS[command], REPORT]
    _spare_inputs(out, names, inputs)
    _check_free(out, names, overwrite)
    nearest = next(folder for folder in (out, *out.parents) if folder.exists())
    if not nearest.is_dir():
        raise NotADirectoryError(f"--out: {nearest} is a file, not a folder.")
    if not os.access(nearest, os.W_OK):
        raise PermissionError(f"--out: {nearest} cannot be written to.")
    # Beside the destination, so that moving there is a rename.
    with TemporaryDirectory(prefix=".hgw-unfinished-", dir=nearest) as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        new.mkdir()
        try:
            yield new
        except Exception as error:
            if (reason := lack_of_room(error)) is None:
                raise
            last = max(new.iterdir(), key=lambda path: path.stat().st_mtime_ns, default=new / REPORT)
            raise OSError(
                f"{out / last.name} cannot be written: {reason}. Make room, or choose another --out. Nothing "
                "there was changed."
            ) from error
        if out.exists():
            _check_free(out, names, overwrite)  # another run may have finished meanwhile
            old.mkdir()
            # The report goes first and comes last, so that it never stands beside another run's tables.
            leaving = [(out / name, old / name) for name in reversed(names) if os.path.lexists(out / name)]
            coming = sorted(new.iterdir(), key=lambda path: path.name == REPORT)
            _move_all(leaving + [(path, out / path.name) for path in coming])
        else:
            out.parent.mkdir(parents=True, exist_ok=True)
            new.rename(out)


def lack_of_room(error: BaseException | None) -> str | None:
    """Return the system's words if `error`, or one that led to it, says that the disk or a quota is full."""
    while error is not None:
        for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            # HDF5 reports some of these only in the text of a RuntimeError.
            if getattr(error, "errno", None) == code or f"errno = {code}," in str(error):
                return os.strerror(code)
        error = error.__context__ if not error.__suppress_context__ else None
    return None


def _spare_inputs(out: Path, names: Sequence[str], inputs: Sequence[Path]) -> None:
    for path in inputs:
        if not path.exists():
            raise FileNotFoundError(f"There is no file or folder {path}.")
        if any(folder.exists() and folder.samefile(path) for folder in (out, *out.parents)):
            raise ValueError(
                f"--out lies within the input {path}, which is never written to. Choose another folder."
            )
        places = [path, *path.resolve().parents]
        if any((out / name).exists() and (out / name).samefile(place) for name in names for place in places):
            raise ValueError(f"The results would replace the input {path}. Choose another --out.")


def _check_free(out: Path, names: Sequence[str], overwrite: bool) -> None:
    for path in (out / name for name in reversed(names)):
        if path.is_dir() and path.name in EXPORTS:
            if others := set(path.iterdir()) - set(path.glob(f"niches*{EXPORTS[path.name]}")):
                raise FileExistsError(f"{min(others)} is not ours. Move it, or choose another --out.")
        elif path.is_dir():
            raise IsADirectoryError(f"{path} is a folder, where a file must go. Choose another --out.")
        if os.path.lexists(path) and not overwrite:
            raise FileExistsError(
                f"{path} exists. Pass --overwrite to replace the results there, or another --out."
            )


def _move_all(moves: Sequence[tuple[Path, Path]]) -> None:
    done = []
    try:
        for source, target in moves:
            done.append((source, target))
            source.rename(target)
    except BaseException:
        for source, target in reversed(done):
            if not os.path.lexists(source):
                target.rename(source)
        raise
