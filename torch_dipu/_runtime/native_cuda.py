"""The way of using an NVIDIA card in which PyTorch keeps its own kernels, streams and NCCL."""

import ctypes
import os
import warnings

import torch

from torch_dipu import _C
from torch_dipu._runtime.settings import setting

_is_active = False


def is_active() -> bool:
    return _is_active


def is_wanted(vendor: _C.Vendor) -> bool:
    """Once CUDA is in use, dipu can no longer become its device."""
    if not vendor.has_native_cuda or torch.version.cuda is None or _C.mode() != _C.Mode.CUDA:
        return False
    return setting("DIPU_CUDA_NATIVE_KERNELS") or torch.cuda.is_initialized()


def driver_problem() -> str:
    """Why the driver, which the vendor has loaded, cannot run this PyTorch's kernels, or ""."""
    version = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    major, minor = version.value // 1000, version.value % 1000 // 10
    needed = int(str(torch.version.cuda).partition(".")[0])
    if major >= needed:
        return ""
    return (
        f"NVIDIA's driver is too old: it supports CUDA {major}.{minor}, and this PyTorch needs "
        f"{needed}.0. Update the driver, or install a PyTorch built for CUDA {major}"
    )


def _reason_to_leave_memory_alone() -> str:
    if setting("DIPU_CUDA_NATIVE_ALLOCATOR"):
        return "DIPU_CUDA_NATIVE_ALLOCATOR is on"
    if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") not in ("", "0"):
        return "PYTORCH_NO_CUDA_MEMORY_CACHING is set"
    return ""


def install(vendor: _C.Vendor) -> str:
    """Returns who does what, for the line at start-up."""
    global _is_active
    if setting("DIPU_CUDA_DEVICES_PER_CARD") > 1:
        raise ValueError(
            "DIPU_CUDA_DEVICES_PER_CARD is above 1, but PyTorch's own kernels see each card once. "
            "Set DIPU_CUDA_NATIVE_KERNELS=0 too, or unset it."
        )
    if setting("DIPU_HOST_MEMCACHING_ALGORITHM") != "TORCH":
        warnings.warn(
            "DIPU_HOST_MEMCACHING_ALGORITHM has no effect: with PyTorch's own kernels, pinned "
            "memory stays PyTorch's.",
            stacklevel=4,
        )
    obstacle = _C.install_beneath_pytorch(vendor, _reason_to_leave_memory_alone())
    _is_active = True
    if obstacle:
        return f"PyTorch keeps its kernels, and dipu leaves its memory alone: {obstacle}"
    algorithm = setting("DIPU_DEVICE_MEMCACHING_ALGORITHM")
    return f"PyTorch keeps its kernels, and dipu's {algorithm} serves the memory"
