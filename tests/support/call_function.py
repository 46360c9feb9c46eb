"""The program of `SetUp.call`: imports its arguments, and calls what is pickled on stdin."""

import importlib
import pickle
import sys
from pathlib import Path

if __name__ == "__main__":
    del sys.path[0]
    sys.path.append(str(Path(__file__).resolve().parents[2]))
    for module in sys.argv[1:]:
        importlib.import_module(module)
    del sys.argv[1:]
    sys.kept_until_exit = pickle.load(sys.stdin.buffer)()
