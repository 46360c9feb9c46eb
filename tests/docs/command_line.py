"""Runs the `python` or `dipu` command in its arguments, with both outputs in a terminal's order."""

import os
import runpy
import sys

import _dipu_entry

os.dup2(1, 2)
sys.stdout.reconfigure(line_buffering=True)
sys.path[0] = os.getcwd()
del sys.argv[0]
if sys.argv[0] == "dipu":
    sys.exit(_dipu_entry.command_line())
del sys.argv[0]
if sys.argv[0] == "-m":
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
else:
    runpy.run_path(sys.argv[0], run_name="__main__")
