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

from hgw._data.inputs.arguments import listing

MISSING = ["", "NA", "NaN", "nan", "N/A", "n/a", "#N/A"]
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_NUMBER_LIKE = re.compile(r"[-+\u2212]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?")
_PADDED = r"^0\d+$"  # 007 is a name
_GROUPING = ".,' \u2019\xa0\u202f"
_VALUES_TO_JUDGE = 200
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
    sep: str | None = None
    first: dict[str, str] = field(default_factory=dict)
    """Where each mark was first seen."""
    proven: bool = False
    """Whether some value, such as 0,5 or 12,75, shows that the mark does not group thousands."""
    beside_integers: bool = False

    def read(
        self, text: NDArray[np.object_], lines: NDArray[np.intp], names: Sequence[str]
    ) -> NDArray[np.float64]:
        """Return the values of rows x columns of `text`, or raise a `ValueError` that points to a bad one."""
        # Counts have few distinct values, so each is parsed once.
        encoded = pa.array(text.ravel(), pa.large_string()).dictionary_encode()
        values, codes = pc.utf8_trim_whitespace(encoded.dictionary), encoded.indices.to_numpy()

        def describe(code: int) -> str:
            row, column = divmod(int(np.argmax(codes == code)), text.shape[1])
            return f"{text[row, column]!r} (line {lines[row]:,}, column {names[column]!r})"

        if self.decimal is not None:
            grouping = f"[{_GROUPING.replace(self.decimal, '')}]"
            grouped = rf"^[-+]?[1-9]\d{{0,2}}({grouping}\d{{3}})+(\{self.decimal}\d*)?$"
            plain = pc.replace_substring_regex(values, grouping, "")
            values = pc.if_else(pc.match_substring_regex(values, grouped), plain, values)
        marked = {mark: pc.match_substring(values, mark) for mark in _MARKS}
        pointed = pc.replace_substring(values, ",", ".")
        valid = pc.match_substring_regex(pointed, _NUMBER)
        if self.decimal is not None:
            valid = pc.and_not(valid, marked["," if self.decimal == "." else "."])
        if (code := pc.index(valid, False).as_py()) >= 0:
            raise ValueError(_complaint(values[code].as_py(), describe(code), self.decimal))
        for mark, has_mark in marked.items():
            if self.decimal is None and (code := pc.index(has_mark, True).as_py()) >= 0:
                self.first.setdefault(mark, describe(code))
                self._weigh(mark, values, has_mark, codes.reshape(text.shape))
        return pc.cast(pointed, pa.float64()).to_numpy()[codes].reshape(text.shape)

    def _weigh(self, mark: str, values: pa.Array, has_mark: pa.Array, codes: NDArray[np.int32]) -> None:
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
            columns = has_mark.to_numpy(zero_copy_only=False)[codes]
            self.beside_integers |= bool((columns.any(axis=0) & ~columns.all(axis=0)).any())

    def finish(self) -> None:
        """Raise a `ValueError` if nothing showed whether the mark is decimal or separates thousands."""
        for mark, where in self.first.items():
            # Three decimals throughout are common with a point, but not in the countries that use semicolons.
            if not self.proven and (mark == "," or self.beside_integers or self.sep == ";"):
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


def as_annotation(
    texts: pa.Array, name: str, decimal: str | None, *, is_label: bool
) -> NDArray[np.number] | pd.Categorical:
    """Return a column as numbers where that is certain and loses nothing, and else as categories."""
    texts = pc.utf8_trim_whitespace(texts)
    encoded = pc.if_else(pc.is_in(texts, pa.array(MISSING)), None, texts).dictionary_encode()
    distinct, codes = encoded.dictionary, encoded.indices.fill_null(-1).to_numpy()
    if not is_label and (numbers := _as_numbers(distinct, name, decimal)) is not None:
        return pd.api.extensions.take(numbers, codes, allow_fill=True)
    merged, labels = pd.factorize(np.array(list(map(clean, distinct.to_pylist())), object), sort=True)
    if len(twins := labels[pd.Index([label.casefold() for label in labels]).duplicated(keep=False)]):
        _log.warning("The column %r has labels that differ only in letter case: %s.", name, listing(twins))
    return pd.Categorical.from_codes(np.append(merged, -1)[codes], pd.Index(labels, dtype=object))


def _as_numbers(distinct: pa.Array, name: str, decimal: str | None) -> NDArray[np.number] | None:
    texts = distinct.to_numpy(zero_copy_only=False)
    is_padded = pc.any(pc.match_substring_regex(distinct, _PADDED)).as_py()
    if is_padded or not mostly_numeric(texts[:: 1 + len(texts) // _VALUES_TO_JUDGE]):
        return None
    reader = NumberReader(decimal)
    try:
        numbers = reader.read(texts[:, None], np.arange(len(texts)), [name])[:, 0]
        reader.finish()
    except ValueError:
        _log.warning("The column %r is kept as text, since not all of its values are plain numbers.", name)
        return None
    if np.abs(numbers).max() > 2**53 or len(np.unique(numbers)) < len(numbers):  # long ids; 1.1 and 1.10
        return None
    return numbers.astype(np.int64) if (numbers % 1 == 0).all() else numbers
