"""Users' names in files that a spreadsheet may open."""

import re

# A spreadsheet runs a field that starts with one of these, full-width too, unless it is a number.
_FORMULA = re.compile(r"(?![-+]\d+(\.\d+)?\Z)(\s*[-=+@\uff0d\uff1d\uff0b\uff20]|[\t\r])")


def as_text(name: str) -> str:
    """Return `name` so that a spreadsheet shows it, and never runs it as a formula."""
    return f"'{name}" if _FORMULA.match(name) else name
