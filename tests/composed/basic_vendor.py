"""Builds the vendor `basic`: the basic set alone, as `dipu new-vendor --kernels` writes it.

tests/support/vendors/basic.c gives it two devices, and says how to leave kernels out. This module
imports neither torch nor dipu, so a process can ask for the library before it chooses its vendor.
"""

import fcntl
import hashlib
import os
import subprocess
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[2]
KERNELS = _ROOT / "torch_dipu" / "_cli" / "vendor_template" / "kernels"
_DEVICES = _ROOT / "tests" / "support" / "vendors"
_INCLUDE = _ROOT / "dipu" / "include"
_FLAGS = ["-std=c11", "-shared", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra", "-Werror"]


def compile_basic_vendor(library, kernels=KERNELS, flags=("-O2", "-ftree-vectorize")):
    sources = [*sorted(kernels.glob("*.c")), _DEVICES / "basic.c"]
    command = [os.environ.get("CC", "cc"), *_FLAGS, *flags, f"-I{_INCLUDE}", *sources]
    subprocess.run([*command, "-lm", "-o", library], check=True)


def basic_vendor_library():
    """The path for DIPU_VENDOR. One process builds it, and again after any source has changed."""
    sources = [*KERNELS.iterdir(), *_INCLUDE.rglob("*.h"), *_DEVICES.glob("*.h")]
    sources += [_DEVICES / "basic.c", Path(__file__)]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources))).hexdigest()
    library = _ROOT / "build" / "basic_vendor" / digest[:16] / "libbasic.so"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        with open(library.with_name("lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not library.exists():
                compile_basic_vendor(library.with_suffix(".part"))
                library.with_suffix(".part").replace(library)
    return str(library)
