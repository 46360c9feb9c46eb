"""What `torch.cuda.cudart()` returns: the few calls of NVIDIA's runtime that PyTorch exposes."""

import ctypes
from typing import Any, ClassVar

import torch

from torch_dipu import _C
from torch_dipu._patches.replacement import Replacement, primitives, refusal

_INVALID_VALUE = 1
_INVALID_HANDLE = 400
_REGISTER_FLAGS = 0b1111  # Portable, mapped, I/O memory and read-only. None changes anything here.
_MEANINGS = {
    0: "no error",
    _INVALID_VALUE: "invalid argument",
    2: "out of memory",
    101: "invalid device ordinal",
    _INVALID_HANDLE: "invalid resource handle",
    600: "device not ready",
    712: "part or all of the requested memory range is already mapped",
    713: "pointer does not correspond to a registered memory region",
}


class cudaError(int):
    """Programs compare it with 0, or with `success`, or read its `value`."""

    success: ClassVar["cudaError"]

    @property
    def value(self) -> int:
        return int(self)

    @property
    def name(self) -> str:
        return "???" if self else "success"


cudaError.success = cudaError(0)


class _Runtime:
    cudaError = cudaError

    def cudaGetErrorString(self, code: int) -> str:
        return _MEANINGS.get(int(code), "unrecognized error code")

    def cudaMemGetInfo(self, index: int) -> tuple[int, int]:
        return torch.accelerator.get_memory_info(index)

    def cudaHostRegister(self, address: int, size: int, flags: int) -> int:
        if flags & ~_REGISTER_FLAGS:
            return cudaError(_INVALID_VALUE)
        return cudaError(_C.register_memory(address, size))

    def cudaHostUnregister(self, address: int) -> int:
        return cudaError(_C.unregister_memory(address))

    def cudaStreamCreate(self, handle_address: int) -> int:
        """The stream is one of the pool's, so destroying it has nothing to do."""
        if not handle_address:
            return cudaError(_INVALID_VALUE)
        ctypes.c_void_p.from_address(handle_address).value = torch.cuda.Stream().cuda_stream
        return cudaError.success

    def cudaStreamDestroy(self, handle: int) -> int:
        return cudaError.success if handle else cudaError(_INVALID_HANDLE)

    # With no profiler attached, NVIDIA's do nothing either.
    def cudaProfilerStart(self) -> int:
        return cudaError.success

    cudaProfilerStop = cudaProfilerStart

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("cuda"):
            raise AttributeError(name)
        return refusal(f"cudart().{name}", "it needs NVIDIA's runtime. Use torch.cuda's own calls.")


_RUNTIME = _Runtime()

REPLACEMENTS = [
    *primitives(_cudart=_RUNTIME),
    Replacement("torch.cuda._cudart", _RUNTIME, "It is imported by name."),
]
