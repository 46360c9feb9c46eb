"""Builds dipu with CMake and Ninja, against the torch of the environment it is installed into."""

import contextlib
import os
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

from setuptools import Distribution, Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
SUPPORTED_TORCH = ("2.11", "2.12", "2.13", "2.14")
LOCATE_TORCH = "import importlib.util as u; s = u.find_spec('torch'); print(s and s.origin or '')"


class Torch(NamedTuple):
    folder: Path
    version: str


def installers_python() -> str | None:
    """The Python that the process which started this build installs into, as far as it shows."""
    parent = Path("/proc", str(os.getppid()))
    program = os.fsdecode((parent / "cmdline").read_bytes()).split("\0")[0]
    entries = os.fsdecode((parent / "environ").read_bytes()).split("\0")
    variables = dict(entry.split("=", 1) for entry in entries if "=" in entry)
    if not Path(program).name.startswith("python"):  # As with uv.
        program = os.path.join(variables.get("VIRTUAL_ENV", ".venv"), "bin", "python")
    if os.sep in program:
        program = os.path.join(os.readlink(parent / "cwd"), program)
    return shutil.which(program, path=variables.get("PATH"))


def find_torch() -> Torch | None:
    """The torch that the build can see, or else the target environment's.

    libtorch's ABI changes with each release, so no other will do. pip hides the target's packages
    from a build through two variables; other installers build in an environment of their own.
    """
    unhidden = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONNOUSERSITE")}
    pythons = [(sys.executable, dict(os.environ)), (sys.executable, unhidden)]
    with contextlib.suppress(OSError):  # The parent may be another user's.
        pythons.append((installers_python() or sys.executable, unhidden))
    for python, environment in pythons:
        origin = subprocess.check_output([python, "-c", LOCATE_TORCH], env=environment, text=True)
        if origin.strip():
            folder = Path(origin.strip()).parent
            return Torch(folder, runpy.run_path(str(folder / "version.py"))["__version__"])
    return None


def torch_requirement(torch: Torch | None) -> str:
    if torch is None:
        return "torch==2.13.0"
    if ".".join(torch.version.split(".")[:2]) not in SUPPORTED_TORCH:
        sys.exit(
            f"dipu supports PyTorch {SUPPORTED_TORCH[0]} to {SUPPORTED_TORCH[-1]}, but "
            f"{torch.folder} is {torch.version}. Install a supported one first."
        )
    return "torch==" + re.sub(r"\+.*", "", torch.version)


class BuildWithCMake(build_ext):  # type: ignore[misc]
    """Installs into a folder named for the torch and the Python that it was built for."""

    def run(self) -> None:
        compiler = os.environ.get("CXX", "c++").split()[0]
        for tool in (compiler, "cmake", "ninja"):
            if shutil.which(tool) is None:
                sys.exit(
                    f"dipu needs a C++20 compiler (GCC 11 or newer), CMake and Ninja to build, "
                    f"and '{tool}' is not on the PATH. Install it, or name a compiler in CXX."
                )
        torch = find_torch()
        if torch is None:
            sys.exit("dipu builds against torch. Install that first, or allow build isolation.")

        name = f"torch-{torch.version}-{sys.implementation.cache_tag}"
        build = ROOT / "build" / name
        native = (ROOT if self.inplace else Path(self.build_lib)) / "torch_dipu" / "_native"
        if not self.inplace and native.exists():
            shutil.rmtree(native)
        cache = build / "CMakeCache.txt"
        if cache.exists() and os.fsencode(f"DIRECTORY:INTERNAL={ROOT}\n") not in cache.read_bytes():
            shutil.rmtree(build)  # The checkout has moved, and CMake's files hold its old path.
        options = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_MAKE_PROGRAM": shutil.which("ninja"),
            "DIPU_TORCH_DIR": torch.folder,
            "Python_EXECUTABLE": sys.executable,
        }
        definitions = [f"-D{key}={value}" for key, value in options.items()]
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(len(os.sched_getaffinity(0)))
        quiet = subprocess.DEVNULL
        subprocess.check_call(
            ["cmake", "-GNinja", "-S", ROOT, "-B", build, *definitions], stdout=quiet
        )
        subprocess.check_call(["cmake", "--build", build, "--parallel", jobs])
        prefix = native.resolve() / name
        subprocess.check_call(["cmake", "--install", build, "--prefix", prefix], stdout=quiet)

    def get_output_mapping(self) -> dict[str, str]:
        return {}


class WithEditableData(Distribution):  # type: ignore[misc]
    """An editable install asks for data files under this name, which setuptools lacks."""

    has_data = Distribution.has_data_files


found = find_torch()
site_packages = os.path.relpath(sysconfig.get_path("purelib"), sysconfig.get_path("data"))
setup(
    distclass=WithEditableData,
    data_files=[(site_packages, ["dipu_autoload.pth"])],
    ext_modules=[Extension("torch_dipu._C", sources=[])],
    cmdclass={"build_ext": BuildWithCMake},
    setup_requires=[] if found else [torch_requirement(None)],
    # PyTorch's samples, which `dipu conform` uses, import expecttest and numpy.
    install_requires=[
        torch_requirement(found),
        "expecttest",
        "jinja2",
        "numpy",
        "prettytable",
        "psutil",
    ],
)
