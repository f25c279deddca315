"""What the user asked for. Each field is named after its option, and is listed in the report."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Literal


class Sources(StrEnum):
    """Where CHD seeks a gene's ancestors."""

    cell = "cell"
    neighbors = "neighbors"


class Kernel(StrEnum):
    """The last level of CHD's hierarchy."""

    linear = "linear"
    quadratic = "quadratic"
    gaussian = "gaussian"


class Normalization(StrEnum):
    """How the values are treated."""

    auto = "auto"
    counts = "counts"
    none = "none"

    @property
    def argument(self) -> bool | Literal["auto"]:
        """The API's `normalize`."""
        return "auto" if self is Normalization.auto else self is Normalization.counts


class Viewer(StrEnum):
    """A program to export the niches to."""

    xenium_explorer = "xenium-explorer"
    qupath = "qupath"


@dataclass(frozen=True, kw_only=True)
class Source:
    """The inputs, and how to read them."""

    inputs: list[Path]
    section: str | Literal[False] | None = None
    samples: Path | None
    table: str | None
    coordinate_system: str | None = None
    coordinates: list[str] | None
    annotations: list[str]
    genes_as_rows: bool | None
    cells: Path | None
    sep: str | None
    decimal: str | None

    @property
    def files(self) -> list[Path]:
        """All that is read."""
        return [*self.inputs, *filter(None, [self.samples, self.cells])]

    @property
    def title(self) -> str:
        """The first few inputs."""
        return ", ".join(map(str, self.inputs[:5])) + (" and others" if len(self.inputs) > 5 else "")


@dataclass(frozen=True, kw_only=True)
class NicheRequest:
    """The options of `hgw niches`."""

    labels: list[str]
    n_niches: int | None
    genes: list[str] | None = None
    layer: str | None = None
    use_rep: str | None = None
    normalize: Normalization = Normalization.auto
    neighborhood_size: int | None = None
    unit: str | None = None
    polygons: bool = False
    export: list[Viewer] = field(default_factory=list)
    pixel_size: float | None = None
    condition: str | None
    donor: str | None
    order: list[str] | None = None
    covariates: list[str] = field(default_factory=list)
    paired: bool = False
    reference: str | None = None
    batch: str | None = None
    time: str | None = None
    event: str | None = None
    distance_to: str | None = None
    seed: int
    jobs: int | None

    def __post_init__(self) -> None:
        if self.condition is not None and self.donor is None:
            raise ValueError("--condition needs --donor: patients or animals are the replicates, not cells.")
        if self.condition is None and (self.order or self.reference or self.paired):
            raise ValueError("--order, --reference and --paired need --condition.")
        if (self.time or self.event) and not (self.time and self.event and self.donor):
            raise ValueError("Survival needs all of --time, --event and --donor.")
        if self.pixel_size is not None and not (
            Viewer.qupath in self.export and 0 < self.pixel_size < math.inf
        ):
            raise ValueError("--pixel-size must be a positive number, and goes with --export qupath.")
        if self.covariates and self.condition is None and self.time is None:
            raise ValueError("--covariates needs --condition or --time.")


@dataclass(frozen=True, kw_only=True)
class ChdRequest:
    """The options of `hgw chd`."""

    genes: list[str] | None
    targets: list[str] | None
    sources: Sources
    pairs: Path | None
    plain: bool
    keep_depth: bool
    min_effect: float | None
    labels: str | None
    donor: str | None
    kernel: Kernel
    groupby: str | None
    covariates: list[str]
    alpha: float
    resamples: int
    layer: str | None
    seed: int
    jobs: int | None
