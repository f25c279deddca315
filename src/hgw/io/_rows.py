"""A delimited text file as a header and blocks of rows, all still text."""

import csv
import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

MOST_COLUMNS = 200_000
_SEPARATORS = [",", ";", "\t", " ", "|"]
_SAMPLE_CHARACTERS = 20_000
_HEADER_WITHIN = 50
_BLOCK_VALUES = 2**19

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Block:
    """Consecutive rows."""

    lines: NDArray[np.intp]
    """The line of the file on which each row ends, for messages."""
    text: NDArray[np.object_]


def find_separator(path: Path) -> str:
    """Return what separates the columns. A table of one column has nothing, and a comma does no harm."""
    from clevercsv import Detector

    with _opened(path) as file:
        dialect = Detector().detect(file.read(_SAMPLE_CHARACTERS).replace("\0", ""), _SEPARATORS)
    return (dialect and dialect.delimiter) or ","


def read_rows(path: Path, sep: str) -> tuple[Block, Iterator[Block]]:
    """Return the first row of the table, below any title, and then the other rows that are not empty."""
    rows = _filled_rows(path, sep)
    top = list(islice(rows, _HEADER_WITHIN))
    if not top:
        raise ValueError("The file is empty.")
    filled = [sum(bool(field.strip()) for field in fields) for _, fields in top]
    width = len(top[int(np.argmax(filled))][1])
    # A title or a note fills few of the columns.
    start = next(
        place
        for place, (_, fields) in enumerate(top)
        if 2 * filled[place] > max(filled) and (len(fields) >= width or not fields[0].startswith("#"))
    )
    (line, header), body = top[start], top[start + 1 :]
    if len(header) > MOST_COLUMNS:
        raise ValueError(
            f"The table has {len(header):,} columns, and the limit is {MOST_COLUMNS:,}. Use h5ad."
        )
    if body and all(len(fields) == len(header) + 1 for _, fields in body):
        # R leaves the column of row names out of the header; others end each row with a separator.
        header = ["", *header] if any(fields[-1].strip() for _, fields in body) else [*header, ""]
    return _block([(line, header)], len(header)), _blocks(chain(body, rows), len(header))


def _filled_rows(path: Path, sep: str) -> Iterator[Row]:
    with _opened(path) as file:
        reader = csv.reader(file, delimiter=sep, skipinitialspace=True)
        yield from ((reader.line_num, fields) for fields in reader if any(map(str.strip, fields)))


@contextmanager
def _opened(path: Path) -> Iterator[IO[str]]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError as error:
        raise ValueError("The file's encoding is not UTF-8. Save it as 'CSV UTF-8'.") from error
    except csv.Error as error:
        raise ValueError(f"This is not a table, or a quote is left open: {error}.") from error


def _blocks(rows: Iterator[Row], width: int) -> Iterator[Block]:
    while block := list(islice(rows, max(_HEADER_WITHIN, _BLOCK_VALUES // width))):
        yield _block(block, width)


def _block(rows: list[Row], width: int) -> Block:
    text = np.empty((len(rows), width), object)
    for place, (line, fields) in enumerate(rows):
        if len(fields) < width or any(map(str.strip, fields[width:])):
            raise ValueError(
                f"Line {line:,} ({' '.join(fields)[:40]!r}) has {len(fields):,} fields where the header has "
                f"{width:,}. Mend or delete it, or give the right separator with `sep`."
            )
        text[place] = fields[:width]
    return Block(np.array([line for line, _ in rows]), text)
