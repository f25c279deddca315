from ._read import read as read
from ._viewers import write_qupath as write_qupath
from ._viewers import write_xenium_explorer as write_xenium_explorer
