"""escnn's names and arguments, on this package's own bases and kernels. It needs no escnn.

`from escnn import gspaces, nn` becomes `from sanain_fast.escnn import gspaces, nn`.
"""

from sanain_fast.escnn import group, gspaces, nn
from sanain_fast.escnn._lacking import missing_names
from sanain_fast.escnn.transfer import transfer_weights

__all__ = ["group", "gspaces", "nn", "transfer_weights"]
__getattr__ = missing_names(__name__)
