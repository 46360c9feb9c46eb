"""Finds the compiled part of dipu that was built for the running PyTorch."""

import functools
import importlib.metadata
import json
import shlex
import sys
import urllib.parse
from pathlib import Path

import torch

import torch_dipu


@functools.cache
def load_extension() -> Path:
    """Makes `torch_dipu._C` importable, and returns the folder that holds it and the vendors."""
    name = f"torch-{torch.__version__}-{sys.implementation.cache_tag}"
    # In a checkout, the source package can shadow an installed one that has the binaries.
    packages = [Path(__file__).parents[1], *(Path(entry, "torch_dipu") for entry in sys.path)]
    builds = [build for package in packages for build in package.glob("_native/torch-*")]
    for build in builds:
        if build.name == name:
            torch_dipu.__path__.append(str(build.resolve()))
            return build.resolve()
    built_for = ", ".join(sorted({build.name for build in builds})) or "nothing yet"
    pip = [sys.executable, "-m", "pip", "install", "--force-reinstall", "--no-deps"]
    command = shlex.join([*pip, "--no-cache-dir", *_installed_source()])
    raise ImportError(
        f"dipu is built for {built_for}, but this is {name}, and PyTorch's C++ interface changes "
        f"with each release. Rebuild dipu:\n    {command}"
    )


def _installed_source() -> list[str]:
    """What pip was given to install dipu, where that can be built again."""
    package_parent = Path(__file__).resolve().parents[2]
    if (package_parent / "setup.py").exists() and (package_parent / "vendors").exists():
        return ["--editable", str(package_parent)]
    for distribution in importlib.metadata.distributions(name="dipu"):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        url = origin.get("url", "")
        if "vcs_info" in origin:
            return [f"{origin['vcs_info']['vcs']}+{url}@{origin['vcs_info']['commit_id']}"]
        if url and not urllib.parse.urlparse(url).path.endswith(".whl"):
            return [url]
    return ["PATH/TO/DIPU/SOURCE"]
