"""The versions of NVIDIA's software that programs gate on. They are the same on every wheel."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from torch_dipu._patches.late import LateReplacement
from torch_dipu._patches.replacement import THIS_WHEEL, Replacement, Wheels, primitives

# A CUDA wheel keeps its own, since torchvision and others compare it with that of their binaries.
_CUDA_VERSION = torch.version.cuda or "13.0"
_CUDNN_VERSION = 91900


def _compiled_version() -> int:
    major, minor = map(int, _CUDA_VERSION.split(".")[:2])
    return 1000 * major + 10 * minor


def _cpu_backend(original: Callable[[], Any]) -> Callable[[], Any]:
    return lambda: sys.modules[original.__module__].CPU()


_GATES = "Programs compare it with the least version that they need."
_BINARIES = "The version of CUDA would send it after NVIDIA's binaries."

REPLACEMENTS = [
    *primitives(_cuda_getCompiledVersion=_compiled_version),
    Replacement("torch.version.cuda", _CUDA_VERSION, _GATES, Wheels.CPU),
    Replacement("torch.backends.cudnn.version", lambda: _CUDNN_VERSION, _GATES),
    Replacement(
        "torch.backends.cusparselt.version", lambda: None, "It is not available.", Wheels.CUDA
    ),
]

LATE_REPLACEMENTS = [
    LateReplacement("bitsandbytes.cuda_specs", "get_cuda_specs", lambda _: lambda: None, _BINARIES),
    LateReplacement("kernels.backends", "_backend", _cpu_backend, _BINARIES),
    LateReplacement("kernels._internals.backends", "_backend", _cpu_backend, _BINARIES),
    LateReplacement(
        "torch.utils.cpp_extension",
        "CUDA_HOME",
        lambda found: found if THIS_WHEEL is Wheels.CUDA else None,
        "Builds take it to mean that they can link with PyTorch's CUDA libraries.",
    ),
]
