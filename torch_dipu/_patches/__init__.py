"""Every change that dipu makes to PyTorch's Python layer, a module for each topic."""

import functools
import os

import torch

from torch_dipu import _C
from torch_dipu._patches import (
    attention,
    checkpoint,
    compiler,
    cuda_sources,
    cudart,
    data_parallel,
    ddp,
    devices,
    dipu_names,
    distributed,
    exchange,
    fake_tensor,
    foreign_kernels,
    graphs,
    memory,
    monitoring,
    native,
    nvidia_libraries,
    optimizers,
    profiler,
    redirect,
    refusals,
    storages,
    streams,
    tensor_types,
    triton,
    versions,
)
from torch_dipu._patches.late import LateReplacement, when_imported
from torch_dipu._patches.replacement import Replacement, apply
from torch_dipu._runtime import native_cuda
from torch_dipu._runtime.identity import MOCKS_CUDA

_MOCKING_TOPICS = (
    attention,
    cuda_sources,
    cudart,
    data_parallel,
    devices,
    distributed,
    exchange,
    foreign_kernels,
    graphs,
    memory,
    monitoring,
    nvidia_libraries,
    profiler,
    storages,
    streams,
    tensor_types,
    versions,
)

# Libraries take "cuda" to mean that NVIDIA's binaries can run. A user's own setting stands.
_LIBRARY_SWITCHES = {
    "TORCH_DISABLE_NATIVE_JIT": "1",
    "TORCHINDUCTOR_TRITON_DISABLE_DEVICE_DETECTION": "1",
    "USE_HUB_KERNELS": "0",
}


@functools.cache
def replacements() -> list[Replacement]:
    """Those of the mode in force."""
    if native_cuda.is_active():
        return [*dipu_names.REPLACEMENTS, *distributed.NAMES, *native.replacements()]
    chosen = [*dipu_names.REPLACEMENTS, *fake_tensor.REPLACEMENTS]
    chosen += [*distributed.NAMES, *distributed.GROUPS, *ddp.REPLACEMENTS]
    if MOCKS_CUDA:
        chosen += [each for topic in _MOCKING_TOPICS for each in topic.REPLACEMENTS]
        chosen += refusals.for_all_but(chosen)
    if _C.mode() == _C.Mode.REDIRECTED:
        chosen += [*redirect.REPLACEMENTS, *distributed.REDIRECTS]
    return chosen


def late_replacements() -> list[LateReplacement]:
    if native_cuda.is_active():
        return []
    chosen = [
        *attention.LATE_REPLACEMENTS,
        *checkpoint.LATE_REPLACEMENTS,
        *compiler.LATE_REPLACEMENTS,
        *distributed.LATE_REPLACEMENTS,
        *optimizers.LATE_REPLACEMENTS,
        *triton.LATE_REPLACEMENTS,
    ]
    if MOCKS_CUDA:
        chosen += [*compiler.MOCKING_LATE_REPLACEMENTS, *triton.MOCKING_LATE_REPLACEMENTS]
        chosen += foreign_kernels.LATE_REPLACEMENTS
        chosen += [*cuda_sources.LATE_REPLACEMENTS, *versions.LATE_REPLACEMENTS]
    if _C.mode() == _C.Mode.REDIRECTED:
        chosen += fake_tensor.REDIRECTING_LATE_REPLACEMENTS
    return chosen


def install() -> None:
    apply(replacements())
    for each in late_replacements():
        when_imported(each.module, each.apply)
    dipu_names.register_serializers()
    distributed.register()
    if MOCKS_CUDA and not native_cuda.is_active():
        tensor_types.enable()
        foreign_kernels.install()
        graphs.install()
        triton.install()
        torch._C._jit_override_can_fuse_on_gpu(False)
        for name, value in _LIBRARY_SWITCHES.items():
            os.environ.setdefault(name, value)
