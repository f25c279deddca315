"""CSV files in which users' names stay text, in a spreadsheet too."""

import csv
from pathlib import Path

import pandas as pd

from hgw.io._spreadsheets import as_text


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write `table` without its index, with the byte-order mark from which Excel knows UTF-8."""
    safe = pd.DataFrame({as_text(str(name)): _column(column) for name, column in table.items()})
    # Text is quoted, or a spreadsheet that splits at semicolons could find a formula within a name.
    safe.to_csv(path, index=False, encoding="utf-8-sig", quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")


def _column(column: pd.Series) -> pd.Series:
    if column.dtype == "float32":  # else each gets nine more digits, all noise
        return column.astype(str).astype(float)
    if column.dtype.kind in "iuf":
        return column
    return column.map(lambda value: as_text(str(value)), na_action="ignore")
