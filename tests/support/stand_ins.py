"""Builds the stand-ins for vendors' libraries."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

import torch

from tests.support.processes import checked


def build_project(source, folder, *targets):
    """Brings targets of a CMake project up to date in `folder`, one process at a time."""
    folder.mkdir(parents=True, exist_ok=True)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    ninja = shutil.which("ninja", path=path)
    configure = ["-GNinja", "-S", source, f"-DCMAKE_MAKE_PROGRAM={ninja}"]
    configure.append(f"-DDIPU_TORCH_DIR={torch.__path__[0]}")
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        cache = folder / "CMakeCache.txt"
        paths = (os.fsencode(f"={each}\n") for each in (source, folder))
        if cache.exists() and not all(path in cache.read_bytes() for path in paths):
            cache.unlink()  # The project or the checkout has moved.
        for arguments in ([*configure, "-B", folder], ["--build", folder, "--target", *targets]):
            command, environment = ["cmake", *arguments], os.environ | {"PATH": path}
            checked(subprocess.run(command, env=environment, capture_output=True, text=True))
