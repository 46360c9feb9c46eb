"""CUDA C, which only NVIDIA's compilers take. Building it fails before any compiler starts."""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from torch_dipu._patches.late import LateReplacement
from torch_dipu._patches.replacement import Replacement, refusal

_Function = Callable[..., Any]


class CudaSourceError(NotImplementedError, OSError):
    """PyTorch raises OSError without NVIDIA's compiler, and RuntimeError if a build fails."""


def _refuse(subject: str, cause: str) -> NoReturn:
    advice = (
        f"{cause}, which only NVIDIA's GPUs can run. Use the library's path in PyTorch's own ops "
        "or in Triton, or build only its C++ sources: an op with a kernel for the CPU takes the "
        "fallback."
    )
    refusal(subject, advice, CudaSourceError)()


def _guard_build(build: _Function) -> _Function:
    """For functions that take an extension's `name` and `sources`."""

    @functools.wraps(build)
    def build_unless_for_nvidia(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(build).bind(*args, **kwargs).arguments
        subject = f"The extension '{given['name']}'"
        files = [os.path.basename(source) for source in given["sources"]]
        if in_cuda := [file for file in files if file.endswith((".cu", ".cuh"))]:
            _refuse(subject, f"it has CUDA sources ({', '.join(in_cuda)})")
        wants_toolkit = given.get("with_cuda") or build.__name__ == "CUDAExtension"
        if wants_toolkit and sys.modules[build.__module__].CUDA_HOME is None:
            _refuse(subject, "it links with CUDA's libraries")
        return build(*args, **kwargs)

    return build_unless_for_nvidia


def _refuse_kernel(kernel_source: str, kernel_name: str, *args: Any, **kwargs: Any) -> NoReturn:
    _refuse(f"The kernel '{kernel_name}'", "it is written in CUDA C")


_POINTERS = "It would hand the device's addresses to NVIDIA's code."

REPLACEMENTS = [Replacement("torch.cuda._compile_kernel", _refuse_kernel, _POINTERS)]

LATE_REPLACEMENTS = [
    *(
        LateReplacement("torch.utils.cpp_extension", builder, _guard_build, _POINTERS)
        for builder in ("_jit_compile", "CppExtension", "CUDAExtension")
    ),
    LateReplacement("torch.cuda._utils", "_nvrtc_compile", lambda _: _refuse_kernel, _POINTERS),
    LateReplacement(
        "torch.cuda.jiterator",
        "_JittedFunction.__call__",
        lambda _: lambda self, *args, **kwargs: _refuse_kernel("", self.kernel_name),
        _POINTERS,
    ),
]
