"""From the text of a table to numbers and labels, without guessing where a value could mean two things."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

MISSING = ["", "NA", "NaN", "nan", "N/A", "n/a", "#N/A"]
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_NUMBER_LIKE = re.compile(r"[-+\u2212]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?")
_PADDED = re.compile(r"0\d+")  # 007 is a name
_log = logging.getLogger("hgw")
_MARKS = {".": "point", ",": "comma"}


def looks_numeric(text: str) -> bool:
    """Say whether `text` is meant as a number, in any country's way of writing one."""
    return _NUMBER_LIKE.fullmatch(text.strip()) is not None


def mostly_numeric(texts: Sequence[str] | NDArray[np.object_]) -> bool:
    """Say whether at least half of the values that are not missing are meant as numbers."""
    filled = [text for text in texts if text.strip() not in MISSING]
    return 2 * sum(map(looks_numeric, filled)) >= max(1, len(filled))


@dataclass
class NumberReader:
    """Reads the numbers of one file, block by block. Call `finish` after the last."""

    decimal: str | None
    first: dict[str, str] = field(default_factory=dict)
    """Where each mark was first seen."""
    proven: bool = False
    """Whether some value, such as 0,5 or 12,75, shows that the mark does not group thousands."""
    beside_integers: bool = False

    def read(
        self, text: NDArray[np.object_], lines: NDArray[np.intp], names: Sequence[str]
    ) -> NDArray[np.float64]:
        """Return the values of rows x columns of `text`, or raise a `ValueError` that points to a bad one."""

        def describe(place: int) -> str:
            row, column = divmod(place, text.shape[1])
            return f"{text[row, column]!r} (line {lines[row]:,}, column {names[column]!r})"

        values = pc.utf8_trim_whitespace(pa.array(text.ravel(), pa.large_string()))
        if self.decimal is not None:
            grouped = rf"^[-+]?\d{{1,3}}([^\d{self.decimal}eE+-]\d{{3}})+(\{self.decimal}\d*)?$"
            plain = pc.replace_substring_regex(values, rf"[^\d{self.decimal}+-]", "")
            values = pc.if_else(pc.match_substring_regex(values, grouped), plain, values)
        marked = {mark: pc.match_substring(values, mark) for mark in _MARKS}
        pointed = pc.replace_substring(values, ",", ".")
        valid = pc.match_substring_regex(pointed, _NUMBER)
        if self.decimal is not None:
            valid = pc.and_not(valid, marked["," if self.decimal == "." else "."])
        if (place := pc.index(valid, False).as_py()) >= 0:
            raise ValueError(_complaint(text.flat[place].strip(), describe(place), self.decimal))
        for mark, has_mark in marked.items():
            if self.decimal is None and (place := pc.index(has_mark, True).as_py()) >= 0:
                self.first.setdefault(mark, describe(place))
                self._weigh(mark, values, has_mark, text.shape)
        return pc.cast(pointed, pa.float64()).to_numpy().reshape(text.shape)

    def _weigh(self, mark: str, values: pa.Array, has_mark: pa.Array, shape: tuple[int, ...]) -> None:
        if len(self.first) > 1:
            raise ValueError(
                f"Numbers are written with points, as in {self.first['.']}, and with commas, as in "
                f"{self.first[',']}. If one of them separates thousands, name the other with `decimal`."
            )
        if not self.proven:
            thousands = pc.match_substring_regex(
                values.filter(has_mark), rf"^[-+]?[1-9]\d{{0,2}}\{mark}\d{{3}}$"
            )
            self.proven = not pc.all(thousands).as_py()
            columns = has_mark.to_numpy(zero_copy_only=False).reshape(shape)
            self.beside_integers |= bool((columns.any(axis=0) & ~columns.all(axis=0)).any())

    def finish(self) -> None:
        """Raise a `ValueError` if nothing showed whether the mark is decimal or separates thousands."""
        for mark, where in self.first.items():
            # Three decimals throughout a column are common with a point, and so are taken as decimals.
            if not self.proven and (mark == "," or self.beside_integers):
                raise ValueError(
                    f"The {_MARKS[mark]} in {where} may mark decimals or thousands. Give the decimal mark "
                    "with `decimal`."
                )


def _complaint(value: str, where: str, decimal: str | None) -> str:
    if value in MISSING:
        return f"A number is missing: {where}. Fill it in, or delete the row."
    if (looks_numeric(value) and value.isascii()) or any(c in value for c in "\xa0\u202f"):
        way_out = "Mend it." if decimal else "Give the decimal mark with `decimal`."
        return f"The number {where} has thousands separators or an unexpected mark. {way_out}"
    return (
        f"{where} is not a number, but the rest of its column is. Mend it, delete the row if it holds "
        "units or a second header, or list the column in `annotations` if it is no gene."
    )


def clean(text: str) -> str:
    """Return a name without the differences that cannot be seen: outer and no-break spaces, split accents."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\0", "").strip()


def as_labels(texts: pd.Categorical) -> pd.Categorical:
    """Return a column of text as categories, with the usual ways of writing a missing value understood."""
    names = pd.Series([clean(text) for text in texts.categories], dtype=object)
    codes, distinct = pd.factorize(names.mask(names.isin(MISSING)), sort=True)
    return pd.Categorical.from_codes(codes[texts.codes], pd.Index(distinct, dtype=object))


def as_measure(labels: pd.Categorical, name: str, decimal: str | None) -> NDArray[np.number] | pd.Categorical:
    """Return an annotation as numbers where that is certain and loses nothing, and else as it is."""
    texts = labels.categories.to_numpy()
    if not mostly_numeric(texts[:: 1 + len(texts) // 200]) or any(map(_PADDED.fullmatch, texts)):
        return labels
    reader = NumberReader(decimal)
    try:
        numbers: NDArray[np.number] = reader.read(texts[:, None], np.arange(len(texts)), [name])[:, 0]
        reader.finish()
    except ValueError:
        _log.warning("The column %r is kept as text, since not all of its values are plain numbers.", name)
        return labels
    if np.abs(numbers).max() > 2**53 or len(np.unique(numbers)) < len(numbers):  # long ids; 1.1 and 1.10
        return labels
    numbers = numbers.astype(np.int64) if (numbers % 1 == 0).all() else numbers
    return pd.api.extensions.take(numbers, labels.codes, allow_fill=True)
