from ._sachs import sachs as sachs
from ._tissue import simulate_tissue as simulate_tissue
