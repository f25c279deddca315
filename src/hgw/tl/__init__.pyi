from ._chd import chd as chd
from ._chd_predict import chd_predict as chd_predict
from ._clusters import niche_clusters as niche_clusters
from ._embedding import niche_embedding as niche_embedding
from ._features import niche_features as niche_features
from ._niches import niches as niches
from ._phate import niche_phate as niche_phate
from ._wavelets import hyperedge_wavelets as hyperedge_wavelets
