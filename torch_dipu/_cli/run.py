"""`dipu run`: becomes a Python in which `import torch` brings the device."""

import argparse
import functools
import importlib.metadata
import os
import sys
from typing import Any, NoReturn


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        help="run a script or a module on the device",
        usage="dipu run SCRIPT [ARGS]\n       dipu run -m MODULE [ARGS]",
        description="Run a program with dipu loaded, in it and in the processes that it starts.",
    )
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="the script and its arguments")
    parser.set_defaults(command=functools.partial(_run, parser))


def _run(parser: argparse.ArgumentParser, options: argparse.Namespace) -> NoReturn:
    if not (options.module or options.script):
        parser.error("give a script, or -m and a module")
    if not importlib.metadata.entry_points(group="torch.backends", name="dipu"):
        parser.error("dipu is not installed in this Python, so torch cannot load it: pip install .")
    # argparse ends the module's arguments at a "--", and gives the rest to `script`.
    program = options.script if options.module is None else ["-m", *options.module, *options.script]
    loading = {"DIPU_AUTOLOAD": "1", "TORCH_DEVICE_BACKEND_AUTOLOAD": "1"}
    os.execve(sys.executable, [sys.executable, *program], os.environ | loading)
