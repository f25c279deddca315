import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from spatialdata import SpatialData
from spatialdata.models import Labels2DModel, PointsModel, ShapesModel, TableModel
from spatialdata.transformations import Affine, Identity

import hgw

SIDE, PITCH = 14, 5
TURNED = np.array([[0, -2, 500], [2, 0, 30], [0, 0, 1.0]])


def element_at(kind, centres, ids):
    """An element whose instances have these centroids, which lie in the middle of pixels."""
    systems = {"global": Identity(), "turned": Affine(TURNED, ("x", "y"), ("x", "y"))}
    if kind == "points":
        frame = pd.DataFrame(centres, columns=["x", "y"], index=ids).sort_index()
        return PointsModel.parse(frame, transformations=systems)
    if kind in ("labels", "pyramid"):
        image = np.zeros((SIDE * PITCH, SIDE * PITCH + 10), np.uint16)
        for (x, y), label in zip(centres.astype(int), ids, strict=True):
            image[y - 1 : y + 2, x - 1 : x + 2] = label
        scales = [2] if kind == "pyramid" else None
        return Labels2DModel.parse(image, dims=("y", "x"), transformations=systems, scale_factors=scales)
    points = shapely.points(centres)
    frame = gpd.GeoDataFrame(geometry=points if kind == "circles" else shapely.buffer(points, 1), index=ids)
    return ShapesModel.parse(
        frame.assign(radius=1.0) if kind == "circles" else frame, transformations=systems
    )


@pytest.fixture
def store():
    """A function that builds a SpatialData whose table is shuffled, filtered and without coordinates.

    The true centroids are in `obs["x"]` and `obs["y"]`.
    """

    def build(kind="circles", regions=("cells",)):
        rng, n = np.random.default_rng(0), SIDE**2
        table = hgw.datasets.simulate_tissue(n * len(regions), n_genes=8, n_sections=1)
        del table.obsm["spatial"]
        lattice = np.indices((SIDE, SIDE)).reshape(2, -1).T * PITCH + 1.5
        centres = [lattice + rng.integers(0, 3, lattice.shape) for _ in regions]
        ids = [3 * rng.permutation(n) + 1 for _ in regions]
        x, y = np.concatenate(centres).T
        table.obs = table.obs[["Class"]].assign(
            region=pd.Categorical(np.repeat(regions, n)),
            instance=np.concatenate(ids),
            x=x,
            y=y,
            half=pd.Categorical(np.where(x < SIDE * PITCH / 2, "L2/3 IT", "$Raf$")),
        )
        table = table[rng.permutation(table.n_obs)[: table.n_obs * 9 // 10]].copy()
        table = TableModel.parse(table, region=list(regions), region_key="region", instance_key="instance")
        elements = {name: element_at(kind, *one) for name, *one in zip(regions, centres, ids, strict=True)}
        return SpatialData.init_from_elements(elements | {"table": table})

    return build


@pytest.fixture
def turn():
    """The map from the system "global" to the system "turned"."""
    return lambda points: points @ TURNED[:2, :2].T + TURNED[:2, 2]
