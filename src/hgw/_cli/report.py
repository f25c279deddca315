"""The report: one page that needs no other file, and the tables and figures beside it."""

import platform
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from anndata import AnnData

from hgw._cli.console import Run
from hgw._cli.figures import render
from hgw._cli.folder import FIGURE_SUFFIXES, REPORT
from hgw._cli.tables import write_csv

_MOST_ROWS = 200
_MOST_LISTED = 30
_IN_PERCENT = ("(%)", "(percentage points)")
_PACKAGES = (
    "hgw", "anndata", "scanpy", "spatialdata", "numpy", "scipy", "pandas", "scikit-learn", "numba", "phate",
    "matplotlib",
)  # fmt: skip


@dataclass(frozen=True)
class Figure:
    """A plot on the page."""

    url: str
    caption: str


@dataclass(frozen=True)
class Table:
    """The first rows of a table, as text."""

    caption: str
    file: str | None
    columns: list[str]
    numeric: list[bool]
    rows: list[list[str]]
    n_rows: int
    folded: bool
    colors: list[str] | None
    """A swatch for each row."""


@dataclass
class Chapter:
    """A heading, a few sentences, figures and tables."""

    run: Run
    title: str
    text: str
    names: Mapping[str, str]
    """How the page calls each niche."""
    findings: list[str] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)

    def found(self, sentence: str) -> None:
        """State a result, here and in the first lines of the page."""
        self.findings.append(sentence)

    def figure(self, name: str, draw: Callable[[], Any], caption: str) -> None:
        """Draw a figure, save it as PNG and SVG, and show it."""
        self.figures.append(Figure(render(self.run, draw, self.run.folder / name), caption))

    def table(
        self,
        file: str | None,
        table: pd.DataFrame,
        caption: str,
        headings: Mapping[str, str],
        *,
        folded: bool = True,
        colors: list[str] | None = None,
        shown: pd.DataFrame | None = None,
    ) -> None:
        """Save a table whole, and show the first rows of it, or of `shown`, in the columns that have `headings`.

        Shares are shown in percent where their heading says so. Columns that are missing or blank are left out.
        """
        if file is not None:
            write_csv(table, self.run.folder / file)
        rows = (table if shown is None else shown).head(_MOST_ROWS)
        top = pd.DataFrame(index=rows.index)
        for column, heading in headings.items():
            if column in ("niche", "neighbor"):
                top[heading] = rows[column].astype(str).map(self.names)
            elif column in rows:
                top[heading] = 100 * rows[column] if heading.endswith(_IN_PERCENT) else rows[column]
        if len(top):
            top = top.loc[:, (top.map(_cell) != "").any()]
        self.tables.append(
            Table(
                caption,
                file,
                columns=[str(name) for name in top],
                numeric=[pd.api.types.is_numeric_dtype(dtype) for dtype in top.dtypes],
                rows=[list(map(_cell, row)) for row in top.itertuples(index=False)],
                n_rows=len(table),
                folded=folded,
                colors=colors,
            )
        )


@dataclass
class Report:
    """A page in the making."""

    run: Run
    title: str
    subject: str
    facts: dict[str, str]
    names: Mapping[str, str] = field(default_factory=dict)
    """How the page calls each niche."""
    chapters: list[Chapter] = field(default_factory=list)

    def chapter(self, title: str, text: str) -> Chapter:
        """Begin a chapter."""
        self.chapters.append(Chapter(self.run, title, text, self.names))
        return self.chapters[-1]

    def write(self, adata: AnnData, file: str, options: Mapping[str, Any], records: list[str]) -> None:
        """Write the data and the page, which lists `options` and the parameters of these `records`."""
        self.run.step("Writing the h5ad file and the report")
        adata.write_h5ad(self.run.folder / file)
        steps = {f"hgw {self.run.command}": options} | {key: adata.uns[key]["params"] for key in records}
        chapter = self.chapter("Parameters and versions", "The options given, and what each step then used.")
        parameters = pd.DataFrame(_parameters(steps), columns=["step", "parameter", "value"])
        chapter.table(None, parameters, "Parameters", {name: name.title() for name in parameters})
        versions = [("python", platform.python_version()), *((name, version(name)) for name in _PACKAGES)]
        chapter.table(
            None,
            pd.DataFrame(versions, columns=["package", "version"]),
            "Versions",
            {"package": "Package", "version": "Version"},
        )
        pages = jinja2.Environment(
            loader=jinja2.PackageLoader("hgw._cli", "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        files = sorted(path.name for path in self.run.folder.iterdir() if path.suffix not in FIGURE_SUFFIXES)
        page = pages.get_template("report.html.jinja").render(
            report=self, files=files, version=version("hgw")
        )
        (self.run.folder / REPORT).write_text(page, encoding="utf-8", errors="replace")


def as_facts(counts: Mapping[str, int]) -> dict[str, str]:
    """Return how many there are of each thing, for the head of the page."""
    return {noun + "s" * (number != 1): f"{number:,}" for noun, number in counts.items()}


def _parameters(steps: Mapping[str, Mapping[str, Any]]) -> Iterator[tuple[str, str, str]]:
    for step, parameters in steps.items():
        for name, value in parameters.items():
            values = list(value) if isinstance(value, list | np.ndarray) else [] if value is None else [value]
            more = f" and {len(values) - _MOST_LISTED:,} more" if len(values) > _MOST_LISTED else ""
            if values:
                yield step, name, ", ".join(map(str, values[:_MOST_LISTED])) + more


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if isinstance(value, float | np.floating):
        return f"{value:,.0f}" if 100 <= abs(float(value)) < 1e12 else f"{value:.3g}"
    return str(value)
