"""How imaging software names the columns of its exports."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from hgw.io._columns import MICRONS, PIXELS, fold

COPIES = "copies"
"""The statistic for molecules of RNA that were counted in an image."""
_WHOLE_CELL = frozenset(["cell", "entirecell", "wholecell"])
# One statistic is taken for each marker: the first of these that the export has.
_STATISTICS = (COPIES, "", "mean", "median", "sum", "total", "integrated")


@dataclass(frozen=True)
class Layout:
    """One program's export.

    Each text is a regular expression for the whole name of a column. Letter case does not matter, and a
    space also stands for the dots and underscores that R and others put in its place.
    """

    name: str
    signs: tuple[str, ...]
    """The layout applies if each of these matches some column."""
    measurements: tuple[str, ...]
    """The columns that measure a `marker`, perhaps in a `compartment` and by a `statistic`. The first that
    matches a column counts."""
    axes: tuple[str, ...] = ()
    """x, y and any z, where their names are not among the usual ones."""
    has_boxes: bool = False
    """Whether each axis has two columns, the sides of a box around the cell."""
    images: tuple[str, ...] = ()
    """The column that names each cell's image, the likeliest first."""
    units: tuple[tuple[str, str], ...] = ()
    """The unit of the coordinates, where their names do not state it: the first whose pattern matches."""
    is_flat: bool = False
    """Whether any z is only the plane of best focus."""
    has_stains: bool = True
    """Whether its measurements are known to be intensities of stains, unless they are `COPIES`."""
    observation: str | None = "cell"


_ALWAYS_PIXELS = ((".*", PIXELS),)
_ANY_NAME = "(?P<marker>.+)"
_QUPATH_PART = "(?P<compartment>cell|nucleus|cytoplasm|membrane)"
_QUPATH_STATISTIC = r"(?P<statistic>mean|median|sum|std dev\.?|variance|max|min|range)"
_HALO_MEASUREMENT = (
    "(?P<marker>.+?)( (?P<compartment>cell|nucleus|cytoplasm|membrane))?( avg| average)? (intensity|od)"
)
_CYCLE = r"cyc ?\d+ ?ch ?\d+"

_CELLPROFILER = Layout(
    "CellProfiler",
    signs=("(.* )?location center x", "(.* )?location center y"),
    axes=("(.* )?location center x", "(.* )?location center y"),
    measurements=(r"(.* )?intensity (?P<statistic>[a-z]+)intensity (?P<marker>.+)",),
    images=("imagenumber",),
    units=_ALWAYS_PIXELS,
)
_SHAPE_CENTERS = ("(.* )?areashape center x", "(.* )?areashape center y")

PLAIN = Layout("table", signs=(), measurements=(), has_stains=False, observation=None)
LAYOUTS = (
    Layout(
        "QuPath",
        signs=(r"centroid x \S*(m|px)|(cell|nucleus):\s*area.*",),
        axes=(r"centroid x \S*(m|px)", r"centroid y \S*(m|px)"),
        measurements=(
            # Cell detection and InstanSeg: `Cell: CD8 mean`, `Nucleus: DAB OD mean`, `Cell: CD8: Mean`.
            rf"{_QUPATH_PART} (.* per pixel )?(?P<marker>.+?)( od)? {_QUPATH_STATISTIC}",
            # StarDist and Cellpose: `CD8: Cell: Mean`, or `CD8: Mean` for nuclei alone.
            rf"(?!(smoothed|delaunay|cluster) )(?P<marker>[^:]+?) {_QUPATH_PART} {_QUPATH_STATISTIC}",
            rf"(?P<marker>[^:]+):\s*{_QUPATH_STATISTIC}",
            # Intensity features: `ROI: 0.50 µm per pixel: CD8: Mean`.
            rf"(?P<compartment>roi) .* per pixel (?P<marker>[^:]+?) {_QUPATH_STATISTIC}",
        ),
        images=("image",),
        units=((r"centroid x \S*m", MICRONS),),
    ),
    Layout(
        "inForm",
        signs=("cell x position", "cell y position"),
        measurements=(
            # `Entire Cell CD8 (Opal 520) Mean (Normalized Counts, Total Weighting)`
            "(?P<compartment>entire cell|nucleus|cytoplasm|membrane) (?P<marker>.+?) "
            r"(?P<statistic>mean|min|max|std dev|total)( \(.*| (normalized|raw|scaled|od|counts).*)?",
        ),
        images=("annotation id", "sample name"),
        units=((".*area.*microns.*", MICRONS), (".*area.*pixels.*", PIXELS)),
    ),
    Layout(
        "CODEX",
        signs=(rf".*{_CYCLE}.*|tile ?num.*|x ?(tile|within ?tile).*|tile x|x[:.]x",),
        measurements=(
            rf"(?P<marker>.+?) {_CYCLE}",  # `CD8:Cyc_3_ch_2`
            rf"{_CYCLE} (?P<marker>.+)",  # `cyc003_ch002:CD8`
            rf"(?P<marker>{_CYCLE})",
            _HALO_MEASUREMENT,
        ),
        images=("file ?name.*", "unique region", "reg(ion)?( region)?"),
        is_flat=True,
        units=_ALWAYS_PIXELS,
    ),
    Layout(
        "HALO",
        signs=("x ?min", "x ?max", "y ?min", "y ?max"),
        axes=("x ?(min|max)", "y ?(min|max)"),
        has_boxes=True,
        measurements=("(?P<marker>.+?) (?P<statistic>copies)", _HALO_MEASUREMENT),  # `CD8 Cell Intensity`
        images=("image location", "image file name", "image tag"),
        units=(("object id|image location", PIXELS),),
    ),
    Layout(
        "MCMICRO",
        signs=("cellid", "x (centroid|position)", "y (centroid|position)", "majoraxislength"),
        measurements=(
            # `CD8`; with several masks `CD8_cellMask` or `CD8_nuclei`; on request `CD8_intensity_median`.
            r"(?P<marker>.+?)(_(?P<compartment>(cell|nuclei|cyto)(ring)?)(mask)?)?"
            r"(_(intensity_|(?=median))(?P<statistic>[a-z]+)(_intensity)?)?",
        ),
        images=("imageid",),
        units=_ALWAYS_PIXELS,
    ),
    _CELLPROFILER,
    replace(_CELLPROFILER, signs=_SHAPE_CENTERS, axes=_SHAPE_CENTERS),
    # steinbock and other programs that measure with scikit-image, whose first axis runs down the image.
    Layout(
        "steinbock",
        signs=("centroid 0", "centroid 1", "centroid 2"),
        axes=("centroid 2", "centroid 1", "centroid 0"),
        measurements=(_ANY_NAME,),
        has_stains=False,
        images=("image",),
        units=_ALWAYS_PIXELS,
    ),
    Layout(
        "steinbock",
        signs=("centroid 0", "centroid 1"),
        axes=("centroid 1", "centroid 0"),
        measurements=("(?P<marker>.+?)(_(?P<compartment>nuclear))?",),
        has_stains=False,
        images=("image", "fov"),
        units=_ALWAYS_PIXELS,
    ),
    Layout(
        "Slide-seq",
        signs=("xcoord", "ycoord", "barcodes?"),
        measurements=(_ANY_NAME,),
        has_stains=False,
        observation="spot",
    ),
)


@dataclass(frozen=True)
class Measurement:
    """What a column measures."""

    marker: str
    compartment: str
    statistic: str


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    gap = r"[\s_.:\-]"
    return re.compile(pattern.replace(" ?", f"{gap}*").replace(" ", f"{gap}+"), re.IGNORECASE)


def matching(pattern: str, names: Sequence[str]) -> list[int]:
    """Return the positions of the names that match one of a layout's patterns."""
    test = _compiled(pattern).fullmatch
    return [place for place, name in enumerate(names) if test(name)]


def recognise(names: Sequence[str]) -> Layout:
    """Return the layout of a table with these columns."""
    return next((one for one in LAYOUTS if all(matching(sign, names) for sign in one.signs)), PLAIN)


def parse_measurement(layout: Layout, name: str) -> Measurement | None:
    """Say what a column measures, or `None` if it is no measurement of a marker."""
    for pattern in layout.measurements:
        if found := _compiled(pattern).fullmatch(name):
            parts = found.groupdict("")
            return Measurement(
                parts["marker"], parts.get("compartment", ""), fold(parts.get("statistic", ""))
            )
    return None


def choose_markers(measurements: dict[int, Measurement]) -> dict[int, str]:
    """Return the column to take for each marker, and its name.

    That is the mean over the whole cell. Where only compartments were measured, each is a variable.
    """
    by_marker: dict[str, dict[int, Measurement]] = {}
    for place, one in measurements.items():
        if one.statistic in _STATISTICS:
            by_marker.setdefault(one.marker, {})[place] = one
    chosen: dict[int, str] = {}
    for marker, own in by_marker.items():
        best = min((one.statistic for one in own.values()), key=_STATISTICS.index)
        parts = {place: one.compartment for place, one in own.items() if one.statistic == best}
        whole = [place for place, part in parts.items() if fold(part) in _WHOLE_CELL]
        whole = whole or [place for place, part in parts.items() if not part]
        if whole or len(parts) == 1:
            chosen |= dict.fromkeys(whole or parts, marker)
        else:
            chosen |= {place: f"{marker} ({part.lower()})" for place, part in parts.items()}
    return dict(sorted(chosen.items()))
