"""Saying which file an error is about."""

import gzip
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def naming(path: Path | str) -> Iterator[None]:
    """Put `path` in front of the message of any error about its content."""
    try:
        yield
    except KeyError as error:
        raise KeyError(f"{path}: {error.args[0] if error.args else error}") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged or incomplete: {error}.") from error
