"""dipu's own xformers."""

from torch_dipu._supplied.catalog import CATALOG as _CATALOG
from xformers import ops

__version__ = _CATALOG["xformers"].version

__all__ = ["ops"]
