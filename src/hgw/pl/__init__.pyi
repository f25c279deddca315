from ._chd_differences import chd_differences as chd_differences
from ._chd_graph import chd_graph as chd_graph
from ._chd_pruning import chd_pruning as chd_pruning
from ._composition import niche_composition as niche_composition
from ._hyperedges import hyperedges as hyperedges
from ._map import niche_map as niche_map
from ._phate import niche_phate as niche_phate
from ._wavelets import wavelets as wavelets
