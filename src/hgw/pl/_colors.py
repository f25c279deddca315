"""Colours of categories, which agree across our plots and with scanpy's."""

from collections.abc import Iterable

from anndata import AnnData

from hgw._data.colors import MISSING, category_colors, default_palette

__all__ = ["MISSING", "category_colors", "colors_of", "default_palette"]


def colors_of(adata: AnnData, key: str, names: Iterable[object]) -> list[str]:
    """Return the colours of some categories of `obs[key]`; grey for names that it does not have."""
    colors = category_colors(adata, key) if key in adata.obs else {}
    return [colors.get(str(name), MISSING) for name in names]
