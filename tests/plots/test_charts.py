import io
import re
from html import unescape

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex

import hgw

CHARTS = [
    f"niche_{name}"
    for name in ["composition", "enrichment", "markers", "scales", "borders", "patches", "tree"]
]
HOSTILE = ["$Raf$", "$", "L2/3 IT", "_β-клетки"]


def texts(labels):
    return [label.get_text() for label in labels]


def test_composition_matches_a_crosstab_in_the_colours_of_the_map(tissue):
    ax = hgw.pl.niche_composition(tissue)
    shares = pd.crosstab(tissue.obs["niche"], tissue.obs["Subclass"], normalize="index")
    np.testing.assert_allclose(
        [[bar.get_width() for bar in bars] for bars in ax.containers], shares.T, atol=1e-9
    )
    np.testing.assert_allclose([bar.get_x() + bar.get_width() for bar in ax.containers[-1]], 1)
    assert texts(ax.get_legend().get_texts()) == list(shares.columns)
    on_map = hgw.pl.niche_map(tissue, color="Subclass")[-1].get_legend().legend_handles
    assert [to_hex(bars[0].get_facecolor()) for bars in ax.containers] == [dot.get_color() for dot in on_map]
    assert [swatch.get_color() for swatch in ax.lines] == tissue.uns["niche_colors"]


def test_a_legend_takes_more_columns_before_it_dwarfs_a_short_chart(tissue):
    ax = hgw.pl.niche_composition(tissue, labels="Supertype")
    assert len(ax.get_legend().get_texts()) == 30
    assert ax.get_legend().get_window_extent().height < 2 * ax.figure.dpi


def test_composition_pools_the_rarest_types(tissue):
    ax = hgw.pl.niche_composition(tissue, max_types=3)
    shares = pd.crosstab(tissue.obs["niche"], tissue.obs["Subclass"], normalize="index")
    *kept, rest = texts(ax.get_legend().get_texts())
    assert (set(kept), rest) == (set(shares.max().nlargest(3).index), "9 more")
    np.testing.assert_allclose([bar.get_width() for bar in ax.containers[-1]], 1 - shares[kept].sum(axis=1))


@pytest.mark.parametrize(
    ("name", "across", "value"),
    [("niche_enrichment", "cell_type", "log2_enrichment"), ("niche_borders", "neighbor", "share")],
)
def test_heat_maps_show_their_tables(tissue, name, across, value):
    ax = getattr(hgw.pl, name)(tissue)
    table = getattr(hgw.get, name)(tissue).pivot(index="niche", columns=across, values=value)
    table = table.loc[texts(ax.get_yticklabels()), texts(ax.get_xticklabels())]
    np.testing.assert_allclose(ax.collections[0].get_array().filled(np.nan), table)


def test_a_cut_heat_map_keeps_each_niches_best_type(tissue):
    ax = hgw.pl.niche_enrichment(tissue, max_types=4)
    assert set(hgw.get.niche_enrichment(tissue).groupby("niche", observed=True)["cell_type"].first()) <= set(
        texts(ax.get_xticklabels())
    )
    assert ax.get_xlabel() == "Cell type (4 of 12)"


def test_marker_dots_show_the_table(tissue):
    ax = hgw.pl.niche_markers(tissue, n_genes=1)
    genes, (dots,) = texts(ax.get_xticklabels()), ax.collections
    assert set(genes) == set(hgw.get.niche_markers(tissue, n_genes=1)["gene"])
    table = hgw.get.niche_markers(tissue, n_genes=None).set_index(["niche", "gene"])
    table = table.loc[[(str(int(y)), genes[int(x)]) for x, y in dots.get_offsets()]]
    assert np.ptp(dots.get_sizes() / table["share_expressing"]) < 1e-6
    scale = plt.Normalize(*ax.child_axes[0].get_ylim())
    np.testing.assert_allclose(dots.get_facecolors(), plt.get_cmap("RdBu_r")(scale(table["effect"])))
    chosen = list(tissue.var_names[[7, 2]])
    assert texts(hgw.pl.niche_markers(tissue, genes=chosen).get_xticklabels()) == chosen


def test_scale_bars_show_the_table(tissue):
    ax, table = hgw.pl.niche_scales(tissue), hgw.get.niche_scales(tissue).sort_values("length")
    assert texts(ax.get_yticklabels()) == list(table["niche"])
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], table["length"])
    assert [to_hex(bar.get_facecolor()) for bar in ax.patches] == [
        tissue.uns["niche_colors"][i] for i in table.index
    ]


def test_patch_dots_account_for_all_cells(tissue):
    ax, table = hgw.pl.niche_patches(tissue), hgw.get.niche_patches(tissue)
    (dots,), counts = ax.collections, table.groupby("niche", observed=True).size()
    assert [int(text.split()[0]) for text in texts(ax.texts)] == list(counts)
    areas = np.bincount(dots.get_offsets()[:, 1].astype(int), dots.get_sizes())
    np.testing.assert_allclose(areas, areas.mean(), rtol=0.03)
    assert table["n_cells"].max() / 2 < dots.get_offsets()[:, 0].max() <= table["n_cells"].max()


def test_stability_shows_the_curve_and_the_choice(tissue):
    with pytest.raises(KeyError, match="without `n_clusters`"):
        hgw.pl.niche_stability(tissue)
    hgw.tl.niche_clusters(tissue, max_clusters=4)
    curve, mark = hgw.pl.niche_stability(tissue).lines
    np.testing.assert_allclose(
        curve.get_xydata(), tissue.uns["niche"]["stability"][["n_clusters", "stability"]]
    )
    assert mark.get_xdata()[0] == tissue.obs["niche"].nunique()


@pytest.mark.parametrize("n", [1, 2, 4, 7])
def test_the_trees_forks_are_the_levels_of_cut_niches(tissue, n):
    hgw.tl.cut_niches(tissue, n_clusters=n)
    ax = hgw.pl.niche_tree(tissue, niche_key=f"niche_{n}")
    assert sorted(texts(ax.get_yticklabels())) == list(map(str, range(n)))
    branches, colors = ax.collections[0], tissue.uns[f"niche_{n}_colors"]
    number = {text.get_position()[0]: int(text.get_text()) for text in ax.texts}
    inks = [
        (number[line[-1, 0]], to_hex(ink))
        for line, ink in zip(branches.get_segments(), branches.get_colors(), strict=True)
    ]
    assert all(ink in colors for fork, ink in inks if fork > n)
    assert n == 1 or sorted(ink for fork, ink in inks if fork <= n and ink in colors) == sorted(colors)


def test_a_tree_is_not_drawn_with_stale_names(tissue):
    hgw.tl.name_niches(tissue)
    assert len(hgw.pl.niche_tree(tissue, niche_key="niche_name").get_yticklabels()) == 4
    hgw.tl.niche_clusters(tissue, n_clusters=2)
    with pytest.raises(KeyError, match=r"Run `hgw.tl.name_niches`"):
        hgw.pl.niche_tree(tissue, niche_key="niche_name")


@pytest.mark.parametrize("name", [*CHARTS, "niche_map", "niche_phate"])
def test_names_are_shown_as_typed_and_nothing_is_cut_off(tissue, name):
    tissue.obs["niche"] = tissue.obs["niche"].cat.rename_categories(HOSTILE)
    types = tissue.obs["Subclass"].cat
    tissue.obs["Subclass"] = types.rename_categories(lambda name: f"_${name}^$")
    tissue.var_names = [f"${name}^$" for name in tissue.var_names]
    figure = np.ravel(getattr(hgw.pl, name)(tissue))[0].figure
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg := io.StringIO(), format="svg")
    shown = set(map(unescape, re.findall(r">([^<]+)</text>", svg.getvalue())))
    assert set(HOSTILE) <= shown
    assert not any("\\" in text for text in shown)
    figure.canvas.draw()
    image = np.asarray(figure.canvas.buffer_rgba())
    assert (image[[0, -1]] == 255).all()
    assert (image[:, [0, -1]] == 255).all()


@pytest.mark.parametrize("name", CHARTS)
def test_one_niche_on_given_axes(tissue, name):
    hgw.tl.niche_clusters(tissue, n_clusters=1)
    figure, ax = plt.subplots(layout="constrained")
    assert getattr(hgw.pl, name)(tissue, ax=ax) is ax
    figure.canvas.draw()
    assert texts(ax.get_yticklabels()) == ["0"]
    assert plt.get_fignums() == [figure.number]


@pytest.mark.parametrize("name", [*CHARTS, "niche_map", "niche_stability"])
def test_missing_niches_name_the_call_to_make(name):
    with pytest.raises(KeyError, match=r"hgw\.tl\.niches"):
        getattr(hgw.pl, name)(hgw.datasets.simulate_tissue(60, n_genes=2))
