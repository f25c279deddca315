"""What the columns of a table of cells are, by their names."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence

from hgw._data.inputs.arguments import check_key, listing

# All folded. The likeliest come first, with the axis in place of the braces.
_COORDINATES = (
    "{}", "center{}globalpx", "{}centroid", "centroid{}", "center{}", "{}center", "{}position",
    "position{}", "pos{}", "{}pos", "{}coord", "{}coordinate", "spatial{}", "global{}", "{}um",
    "centroid{}um", "cell{}position", "locationcenter{}", "{}px",
)  # fmt: skip
IDS = ("cellid", "cell", "barcode", "entityid", "objectid", "cellname", "spot", "spotid", "obsnames", "id")
ROW_NUMBERS = frozenset(["", "index", "unnamed0", "unnamed01", "row", "rowid", "rownames", "no"])
# Columns that are no genes although they hold numbers. Labels stay text.
LABELS = frozenset([
    "animal", "animalid", "batch", "celltype", "class", "cluster", "clusters", "core", "domain", "donor",
    "donorid", "fov", "image", "imageid", "imagenumber", "label", "layer", "leiden", "library",
    "libraryid", "louvain", "mouse", "niche", "patient", "patientid", "region", "replicate", "roi",
    "sample", "sampleid", "section", "sectionid", "seuratclusters", "slice", "slide", "slideid",
    "subclass", "subject", "supertype", "type",
])  # fmt: skip
MEASURES = frozenset([
    "age", "area", "arraycol", "arrayrow", "bregma", "cellarea", "cellsize", "centerxlocalpx",
    "centerylocalpx", "condition", "eccentricity", "group", "height", "intissue", "maxx", "maxy", "minx",
    "miny", "ncountrna", "ncounts", "nfeaturerna", "ngenes", "ngenesbycounts", "nucleusarea",
    "pctcountsmt", "percentmt", "perimeter", "sex", "size", "solidity", "stage", "time", "timepoint",
    "totalcounts", "transcriptcount", "transcriptcounts", "tsne1", "tsne2", "umap1", "umap2", "volume",
    "width", "xmax", "xmin", "ymax", "ymin",
])  # fmt: skip


def fold(name: object) -> str:
    """Return a name without its letter case, spaces and punctuation: `Cell type` is `cell_type`."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", str(name)).casefold())).replace("μ", "u")


def matches(name: str, names: Sequence[str]) -> list[int]:
    """Return the positions of the names that come closest to being spelled as `name`: CD45+ is not CD45-."""
    spellings: tuple[Callable[[str], str], ...] = (str, str.casefold, fold)
    found = ([place for place, other in enumerate(names) if key(other) == key(name)] for key in spellings)
    return next(filter(None, found), [])


def find(argument: str, name: str, names: Sequence[str]) -> int:
    """Return the position of the column that the user named in `argument`, however it is spelled."""
    places = matches(name, names)
    if not places:
        check_key(argument, name, names, "the columns")
    if len(places) > 1:
        raise ValueError(f"`{argument}`: several columns are named {name!r}. Rename one.")
    return places[0]


def find_coordinates(names: Sequence[str], taken: Iterable[int]) -> list[int]:
    """Return the positions of x, y and any z by their usual names, among the columns not `taken`."""
    skipped = set(taken)
    folded = [None if place in skipped else fold(name) for place, name in enumerate(names)]
    for pattern in _COORDINATES:
        axes = [
            [place for place, name in enumerate(folded) if name == pattern.format(axis)] for axis in "xyz"
        ]
        if axes[0] and axes[1]:
            if max(map(len, axes)) > 1:
                rivals = listing(names[place] for places in axes for place in places)
                raise ValueError(f"The coordinates could be any of {rivals}. Name them in `coordinates`.")
            return [places[0] for places in axes if places]
    return []


def is_coordinate(name: str) -> bool:
    """Say whether a column has one of the usual names of a coordinate."""
    return fold(name) in _COORDINATE_NAMES


_COORDINATE_NAMES = frozenset(pattern.format(axis) for pattern in _COORDINATES for axis in "xyz")


def storable(names: Iterable[str]) -> list[str]:
    """Return distinct names that h5ad and zarr can give to columns."""
    chosen: dict[str, str] = {}
    for place, name in enumerate(names):
        base = "".join("_" if c in "/\\" or not c.isprintable() else c for c in name)
        base = base if fold(base) and base != "_index" else f"column_{place + 1}"
        candidates = (base if count == 1 else f"{base}_{count}" for count in range(1, len(chosen) + 2))
        name = next(candidate for candidate in candidates if candidate.casefold() not in chosen)
        chosen[name.casefold()] = name
    return list(chosen.values())
