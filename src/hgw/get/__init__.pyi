from ._chd import chd_differences as chd_differences
from ._chd import chd_edges as chd_edges
from ._chd import chd_graph as chd_graph
from ._chd import chd_path as chd_path
from ._chd import chd_targets as chd_targets
from ._features import niche_features as niche_features
from ._features import wavelet_band as wavelet_band
