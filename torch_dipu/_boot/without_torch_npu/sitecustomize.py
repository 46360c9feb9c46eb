"""Run by each Python that has this folder on its path, before any library can probe."""

import importlib.machinery
import importlib.util
import os
import sys

sys.modules["torch_npu"] = None  # type: ignore[assignment]

# The installation may have a module of this name too, which this one hides.
_elsewhere = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_hidden = importlib.machinery.PathFinder.find_spec(__name__, _elsewhere)
if _hidden is not None and _hidden.loader is not None:
    sys.modules[__name__] = importlib.util.module_from_spec(_hidden)
    _hidden.loader.exec_module(sys.modules[__name__])
