"""Maps over images, of several colours, by condition, and with many niches."""

import json

import numpy as np
import pytest
import shapely
import spatialdata as sd
from matplotlib.colors import to_rgba_array
from skimage.color import deltaE_ciede2000, rgb2lab
from spatialdata.transformations import Identity, Scale

import hgw
from oracles import cells_at

HALF = 200


def cells():
    points = np.random.default_rng(0).uniform(10, 2 * HALF - 10, (300, 2))
    return cells_at(points, side=np.where(points[:, 0] < HALF, "left", "right"))


def quadrants(side):
    """Red at the top left, green at the top right and blue below."""
    image = np.zeros((side, side, 3), np.uint8)
    image[: side // 2, : side // 2, 0] = image[: side // 2, side // 2 :, 1] = image[side // 2 :, :, 2] = 255
    return image


def assert_on_quadrants(ax):
    ax.figure.canvas.draw()
    canvas = np.asarray(ax.figure.canvas.buffer_rgba())[::-1]
    x, y = (
        ax.transData.transform([[HALF - 8, HALF - 8], [HALF + 8, HALF - 8], [HALF, HALF + 8]]).astype(int).T
    )
    np.testing.assert_allclose(canvas[y, x, :3], 255 * np.eye(3), atol=10)


def visium(adata):
    library = {"images": {"lowres": quadrants(100)}, "scalefactors": {"tissue_lowres_scalef": 0.25}}
    adata.uns["spatial"] = {"V1": library}
    return adata


def spatialdata(adata, **images):
    circles = sd.models.ShapesModel.parse(
        adata.obsm["spatial"], geometry=0, radius=1, transformations={"slide": Identity()}
    )
    adata.obs["region"], adata.obs["id"] = "cells", range(adata.n_obs)
    adata.obs["region"] = adata.obs["region"].astype("category")
    table = sd.models.TableModel.parse(adata, region="cells", region_key="region", instance_key="id")
    return sd.SpatialData(images=images, shapes={"cells": circles}, tables={"table": table})


def element(values, channels, **options):
    scale = Scale([2 * HALF / len(values)] * 2, ("x", "y"))
    return sd.models.Image2DModel.parse(
        values, dims=("y", "x", "c"), c_coords=channels, transformations={"slide": scale}, **options
    )


def test_visiums_image_is_found_beside_the_flag_that_cellxgene_adds():
    adata = visium(cells())
    adata.uns["spatial"]["is_single"] = True
    assert_on_quadrants(hgw.pl.niche_map(adata, color="side", alpha=0))


@pytest.mark.parametrize("names_sections", [False, True])
def test_images_follow_their_sections_into_a_cohort(tmp_path, names_sections):
    adata, paths = visium(cells()), [tmp_path / folder / "run.h5ad" for folder in "ab"]
    if names_sections:  # a second section, whose image was lost in concatenating
        adata.obs["section"] = np.tile(["V1", "V2"], adata.n_obs // 2)
    for path in paths:
        path.parent.mkdir()
        adata.write_h5ad(path)
    axes = hgw.pl.niche_map(hgw.io.read(paths), color="side", library_key="section")
    assert [len(ax.images) for ax in axes] == ([1, 0, 1, 0] if names_sections else [1, 1])


def test_visiums_image_lies_under_its_spots_unless_they_have_moved():
    adata = visium(cells())
    assert_on_quadrants(hgw.pl.niche_map(adata, color="side", alpha=0))
    assert not hgw.pl.niche_map(adata, color="side", image=False).images
    adata.obsm["spatial"] = adata.obsm["spatial"] * 3
    assert not hgw.pl.niche_map(adata, color="side").images
    with pytest.raises(KeyError, match="lowres"):
        hgw.pl.niche_map(adata, color="side", image="hires")


@pytest.mark.parametrize("options", [{}, {"scale_factors": [2, 2]}])
def test_a_spatialdatas_colour_image_is_preferred_and_placed(options, tmp_path):
    stain = element(quadrants(80)[..., :1].astype(np.uint16), ["DAPI"])
    sdata = spatialdata(cells(), dapi=stain, he=element(quadrants(3200), list("rgb"), **options))
    ax = hgw.pl.niche_map(sdata, color="side", alpha=0)
    assert_on_quadrants(ax)
    assert max(ax.images[0].get_array().shape) < 3000
    assert hgw.pl.niche_map(sdata, color="side", image="dapi").images[0].get_array().ndim == 2

    hgw.pp.lift_hypergraph(sdata, 1)
    (path,) = hgw.io.write_qupath(sdata, tmp_path, niche_key="side")
    outlines = [shapely.geometry.shape(one["geometry"]) for one in json.loads(path.read_text())["features"]]
    assert shapely.contains_xy(shapely.union_all(outlines), 8 * sdata["table"].obsm["spatial"]).all()


def test_stacked_sections_get_no_image_that_could_be_anothers():
    sdata = spatialdata(cells(), he=element(quadrants(80), list("rgb")))
    sdata["table"].obs["section"] = ["a", "b"] * 150
    assert not any(ax.images for ax in hgw.pl.niche_map(sdata, color="side", library_key="section"))


@pytest.mark.parametrize("n_sections", [1, 2])
def test_each_of_several_colours_has_its_panels_and_a_key_that_hides_none(tissue, n_sections):
    sections = tissue.obs["section"].cat.categories[:n_sections]
    axes = hgw.pl.niche_map(
        tissue, color=["Supertype", tissue.var_names[0], "niche"], sections=sections, groups="1"
    )
    legends = [ax.get_legend() for ax in axes if ax.get_legend()]
    assert len(axes) == 3 * n_sections
    assert [one.get_title().get_text() for one in legends] == ["Supertype", "niche"]
    assert [text.get_text() for text in legends[1].get_texts()] == ["1"]
    assert not any(one.get_window_extent().overlaps(ax.bbox) for one in legends for ax in axes)


def test_panels_follow_the_condition_and_scale_bars_the_recorded_unit(tissue):
    first, second = tissue.obs["section"].cat.categories
    tissue.obs["week"] = np.where(tissue.obs["section"] == first, 10, 2)
    tissue.uns["spatial_unit"] = "µm"
    axes = hgw.pl.niche_map(tissue, condition_key="week")
    assert [ax.get_title() for ax in axes] == [f"2\n{second}", f"10\n{first}"]
    assert axes[0].artists[0].txt_label.get_text().endswith(" µm")


def test_thirty_niches_that_touch_can_be_told_apart():
    points = np.random.default_rng(0).random((3000, 2))
    adata = cells_at(points)
    hgw.pp.lift_hypergraph(adata, 1)
    hgw.tl.niche_clusters(adata, n_clusters=30, use_rep="spatial", method="kmeans")
    hgw.pl.niche_map(adata)
    lab = rgb2lab(to_rgba_array(adata.uns["niche_colors"])[:, :3])
    touching = hgw.get.niche_borders(adata).query("n_edges > 0")[["niche", "neighbor"]].astype(int).to_numpy()
    assert len(set(adata.uns["niche_colors"])) == 30
    assert deltaE_ciede2000(lab[touching[:, 0]], lab[touching[:, 1]]).min() > 15  # 2 is just noticeable
