"""Kernels that other libraries have built, or would build, for NVIDIA's GPUs."""

import functools
import importlib.util
import re
from collections.abc import Callable
from importlib.machinery import PathFinder
from typing import Any

import torch

from torch_dipu import _C
from torch_dipu._patches.late import LateReplacement, when_imported
from torch_dipu._patches.replacement import THIS_WHEEL, Replacement, Wheels

_Function = Callable[..., Any]

# dipu routes PyTorch's own kernels, or they serve whatever the CUDA device is.
_PYTORCHS_OWN = re.compile(r"aten|prims?|quantiz\w+|_?c10d\w*|_dtensor|fsdp|inductor|profiler")
# Their kernels are written in Python, and pass addresses to NVIDIA's code.
_PACKAGES_WITH_PYTHON_KERNELS = ("bitsandbytes", "flash_attn")

_CUDA_KERNEL = re.compile(r"^CUDA: registered at (.*?):\d+", re.MULTILINE)


def _needs_nvidia(op: str) -> bool:
    """Only where an op was registered says what its kernel is."""
    found = _CUDA_KERNEL.search(torch._C._dispatch_dump(op))
    if found is None or "dipu/backend/" in found[1]:
        return False
    if found[1].endswith((".cu", ".cuh")) or op.partition("::")[0] in _PACKAGES_WITH_PYTHON_KERNELS:
        return True
    # Against the CPU wheel, C++ can only have been built out of PyTorch's own ops.
    return THIS_WHEEL == Wheels.CUDA and found[1].endswith((".cpp", ".cc", ".cxx", ".h", ".hpp"))


def route_libraries(only: str | None = None) -> None:
    """Routes the ops of all other libraries, or of one namespace, around NVIDIA's kernels."""
    for op in torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"):
        namespace = op.partition("::")[0]
        if (
            only in (None, namespace)
            and not _PYTORCHS_OWN.fullmatch(namespace)
            and _needs_nvidia(op)
        ):
            _C.route_around_nvidia_kernel(op)


_load_library = type(torch.ops).load_library
_get_operation = torch._C._jit_get_operation


@functools.wraps(_load_library)
def _load_and_route(self: Any, path: str) -> None:
    _load_library(self, path)
    route_libraries()


def _get_routed_operation(name: str) -> Any:
    operation, overloads = _get_operation(name)
    namespace = name.partition("::")[0]
    if operation is not None and not _PYTORCHS_OWN.fullmatch(namespace):
        forms = [f"{name}.{each}" if each else name for each in overloads]
        # Its derivative may be an op that only C++ looks up.
        if any(torch._C._dispatch_has_kernel(each) and _needs_nvidia(each) for each in forms):
            route_libraries(namespace)
    return operation, overloads


def _only_with_amp(is_apex_available: _Function) -> _Function:
    def has_amp() -> bool:
        places = is_apex_available() and importlib.util.find_spec("apex")
        return bool(places and PathFinder.find_spec("amp", places.submodule_search_locations or []))

    return has_amp


def install() -> None:
    route_libraries()
    for package in _PACKAGES_WITH_PYTHON_KERNELS:
        when_imported(package, lambda module: route_libraries(module.__name__))


_NEW_KERNELS = "A library may have registered kernels for NVIDIA's GPUs."

REPLACEMENTS = [
    Replacement("torch._ops._Ops.load_library", _load_and_route, _NEW_KERNELS),
    Replacement("torch._C._jit_get_operation", _get_routed_operation, _NEW_KERNELS),
]

LATE_REPLACEMENTS = [
    LateReplacement(
        "transformers.utils.import_utils",
        "is_apex_available",
        _only_with_amp,
        "The Trainer of older releases would import `apex.amp`, which dipu's apex lacks.",
    ),
]
