"""Colours of categories, which agree across our plots and with scanpy's."""

from collections.abc import Iterable

import numpy as np
from anndata import AnnData
from matplotlib import rcParams
from matplotlib.colors import hsv_to_rgb, is_color_like, to_hex

from hgw._data.palettes import palette_order, read_palette, write_palette

MISSING = "#d3d3d3"
"""The colour of cells without a value, as in scanpy."""

_SCANPY_TELLS_APART = 102
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def category_colors(adata: AnnData, key: str) -> dict[str, str]:
    """Return the colour of each category of `obs[key]`, unused ones too, by its name as text.

    As in scanpy, they come from `uns[f"{key}_colors"]`, which gets the default palette if it has too few.
    """
    names, colors = palette_order(adata, key), read_palette(adata, key)
    all_grey = len(names) > _SCANPY_TELLS_APART and len(set(map(str, colors))) == 1
    if len(colors) < len(names) or all_grey:
        colors = default_palette(len(names))
        write_palette(adata, key, colors)
    # scanpy also takes R's names of colours, which we leave in place for it.
    if not all(map(is_color_like, colors)):
        colors = default_palette(len(names))
    return {name: to_hex(color) for name, color in zip(names, colors, strict=False)}


def colors_of(adata: AnnData, key: str, names: Iterable[object]) -> list[str]:
    """Return the colours of some categories of `obs[key]`; grey for names that it does not have."""
    colors = category_colors(adata, key) if key in adata.obs else {}
    return [colors.get(str(name), MISSING) for name in names]


def default_palette(n: int) -> list[str]:
    """Return scanpy's default colours for `n` categories, and further ones where it would turn to grey."""
    cycle = rcParams["axes.prop_cycle"].by_key().get("color", [])
    if n <= len(cycle):
        return [to_hex(color) for color in cycle[:n]]
    from scanpy.plotting import palettes

    known = palettes.default_20 if n <= 20 else palettes.default_28 if n <= 28 else palettes.default_102
    steps = np.arange(max(0, n - len(known)))
    further = np.column_stack([steps / _GOLDEN_RATIO % 1, 0.45 + steps % 2 * 0.35, 0.95 - steps % 3 * 0.2])
    return [to_hex(color) for color in [*known[:n], *hsv_to_rgb(further)]]
