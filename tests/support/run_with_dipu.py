"""Runs the script that the argument names as `dipu run` would, but in this process."""

import os
import runpy
import sys

import torch_dipu  # noqa: F401

os.environ["DIPU_AUTOLOAD"] = "1"
del sys.argv[0]
sys.path[0] = os.path.dirname(sys.argv[0])
runpy.run_path(sys.argv[0], run_name="__main__")
