"""Each niche's share of each donor, by condition."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_hex
from matplotlib.ticker import FixedLocator, PercentFormatter

from hgw._data.inputs.arguments import as_list, check_key
from hgw._data.inputs.containers import Data, get_table
from hgw._data.palettes import read_palette
from hgw._data.stages.results import ABUNDANCE, read_abundance
from hgw.pl._colors import MISSING, colors_of
from hgw.pl._figure import FONT, name_rows, open_panels, style
from hgw.pl._scatter import Categories, Paint, gradient

_MOST_NICHES = 30
_ROW_FILL = 0.8
_TICKS = (0, 0.01, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1)


def niche_abundance(
    data: Data,
    *,
    niches: str | Sequence[str] | None = None,
    key: str = ABUNDANCE,
    table_key: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each niche as a row, with a point for each donor, a bar at each stage's mean, and the FDR.

    Within a row the stages, or a continuous score, run from the top down. Lines join paired samples.
    Shares are on a square-root axis, so that rare niches can be read beside common ones.

    Parameters
    ----------
    data
        An AnnData or SpatialData after :func:`hgw.tl.niche_abundance`.
    niches
        The niches to show; by default all, or of more than 30 those with the smallest p-values.
    key
        The `key_added` of the test.
    table_key
        The table of a SpatialData that has several.
    ax
        Where to draw; by default in a new figure.

    Returns
    -------
    The Axes. Like scanpy, it keeps the niches' colours in `uns`.

    Examples
    --------
    >>> import hgw
    >>> adata = hgw.datasets.simulate_tissue(12_000, n_sections=6, n_genes=5)
    >>> hgw.tl.niche_abundance(adata, condition_key="stage", donor_key="donor", niche_key="domain")
    >>> len(hgw.pl.niche_abundance(adata).get_yticks())
    6
    """
    adata = get_table(data, table_key)
    test = read_abundance(adata, key)
    table = test.table.loc[_chosen(test.table, niches)]
    shares = (test.counts / test.counts.sum(axis=1, keepdims=True))[:, table.index]
    conditions, title = test.samples["condition"], str(test.params["condition_key"])
    if isinstance(conditions.dtype, pd.CategoricalDtype):
        stages = conditions.array.remove_unused_categories()
        names = list(stages.categories)
        paint: Paint = Categories(title, np.asarray(stages.codes), names, _stage_colors(adata, title, names))
        n_steps, depth = len(names), (stages.codes + 0.5) / len(names)
    else:
        scores = conditions.to_numpy()
        paint = gradient(title, scores, "viridis", scores.min(), scores.max())
        n_steps, depth = 5, (scores - scores.min()) / np.ptp(scores)
    heights = np.arange(len(table)) + _ROW_FILL * (depth[:, None] - 0.5)
    samples = np.arange(len(shares))

    panels = open_panels(ax, (4.2, max(1, len(table) * (0.14 + 0.08 * min(n_steps, 8)))))
    (ax,) = panels.axes
    style(ax, x="Share of the donor's cells", y="Niche")
    _share_axis(ax, shares.max())
    name_rows(ax, list(table["niche"]), colors_of(adata, str(test.params["niche_key"]), table["niche"]))
    for row, padj in enumerate(table["padj"]):
        if row % 2 == 0:
            ax.axhspan(row - 0.5, row + 0.5, color="0.96", linewidth=0, zorder=0)
        text, weight = (
            "not tested" if np.isnan(padj) else f"FDR {padj:.2g}",
            "bold" if padj <= 0.05 else "normal",
        )
        ax.text(
            0.99,
            row,
            text,
            transform=ax.get_yaxis_transform(),
            ha="right",
            va="center",
            size=FONT,
            weight=weight,
        )
    if test.params["paired"]:
        points = np.stack([shares, heights], axis=-1)
        donors = test.samples.groupby("donor", observed=True).indices.values()
        lines = [line for own in donors for line in points[own].swapaxes(0, 1)]
        ax.add_collection(LineCollection(lines, colors=MISSING, linewidths=0.6, zorder=1))
    colors = np.repeat(paint.rgba(samples), len(table), axis=0)
    ax.scatter(
        shares.ravel(), heights.ravel(), s=14, c=colors, alpha=0.8, linewidths=0, clip_on=False, zorder=2
    )
    if isinstance(paint, Categories):
        x, y = (np.ravel(pd.DataFrame(values).groupby(paint.values).mean()) for values in (shares, heights))
        ax.scatter(x, y, s=36, c="black", marker="|", linewidths=1, clip_on=False, zorder=3)
    paint.add_key(panels, samples)
    return panels.finish_one()


def _stage_colors(adata: AnnData, key: str, names: list[str]) -> list[str]:
    """Return the user's colours, or else a sequence: the default palette is that of the niches beside them."""
    if len(read_palette(adata, key)):
        return colors_of(adata, key, names)
    return [to_hex(color) for color in colormaps["plasma"](np.linspace(0, 0.82, len(names)))]


def _chosen(table: pd.DataFrame, niches: str | Sequence[str] | None) -> list[int]:
    if niches is None:
        ranked = table.assign(size=-table["effect"].abs()).sort_values(["pvalue", "size"])
        return sorted(ranked.index[:_MOST_NICHES])
    names, wanted = list(table["niche"]), [str(name) for name in as_list(niches)]
    for name in wanted or [str(niches)]:
        check_key("niches", name, names, "the niches that were tested")
    return [names.index(name) for name in wanted]


def _share_axis(ax: Axes, largest: float) -> None:
    """Lay out a square-root axis, with room on the right for the FDR."""
    ax.set_xscale("function", functions=(lambda x: np.sign(x) * np.sqrt(np.abs(x)), lambda x: x * np.abs(x)))
    ax.set_xlim(-0.0004 * largest, 1.65 * largest)
    shrink = 10.0 ** np.ceil(np.log10(min(1, 2 * largest)))
    ax.xaxis.set_major_locator(
        FixedLocator([tick * shrink for tick in _TICKS if tick * shrink <= 1.2 * largest])
    )
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=round(-np.log10(shrink))))
