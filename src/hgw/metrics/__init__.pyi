from ._probe import linear_probe as linear_probe
from ._vendi import vendi_score as vendi_score
