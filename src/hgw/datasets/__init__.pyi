from ._sachs import sachs as sachs
from ._seaad import seaad_mtg as seaad_mtg
from ._tissue import simulate_tissue as simulate_tissue
