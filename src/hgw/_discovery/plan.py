"""The settings of a discovery, and what it finds for a target."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from hgw._discovery.arrays import Unit
from hgw._discovery.kernels import Level
from hgw._discovery.pruning import Step

if TYPE_CHECKING:
    from hgw._discovery.search import Chooser


@dataclass(frozen=True)
class Plan:
    """See `hgw.tl.chd`."""

    levels: list[Level]
    kernel_chooser: "Chooser"
    ancestor_chooser: "Chooser"
    gamma: float | None
    alpha: float
    """The chance of any false edge: among all groups and targets, until `discover_groups` shares it out."""
    min_effect: float
    max_candidates: int
    sample_size: int
    dense_size: int
    """The cells on which a flexible level is tested and fitted."""
    eigen_size: int
    """Those for its noise ratios, which need an eigendecomposition at each step."""
    seed: int
    n_jobs: int | None


@dataclass(frozen=True)
class Link:
    """One ancestor of a target."""

    source: int
    kernel: str
    activation: float
    effect: float
    pvalue: float
    stage: int = 1


@dataclass(frozen=True)
class Finding:
    """All that is known of one target."""

    target: int
    n_candidates: int = 0
    level: Level | None = None
    links: list[Link] = field(default_factory=list)
    pvalue: float = float("nan")
    path_level: Level | None = None
    path: list[Step] = field(default_factory=list)
    chosen_step: int | None = None
    compared: dict[str, Step] = field(default_factory=dict)
    """Each level with all candidates, where a kernel chooser was shown them."""

    @property
    def sources(self) -> list[int]:
        """The ancestors."""
        return [link.source for link in self.links]


Candidates = dict[int, list[Unit]]
"""For each target, the units that may be its ancestors."""
