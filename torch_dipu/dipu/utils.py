"""DIPU's helpers for releases and native formats, and a look at the tiles."""

import copy
from typing import Any, SupportsIndex

import torch

from torch_dipu import _C
from torch_dipu._boot.extension import load_extension
from torch_dipu.dipu.devices import get_dipu_torch_version, is_initialized
from torch_dipu.dipu.formats import NativeMemoryFormat, native_memory_format_cast

__all__ = [
    "AscendFormatTensor",
    "ascend_format_cast",
    "check_dipu_torch_compatiable",
    "format_cast",
    "get_dipu_torch_version",
    "get_native_storage",
    "is_initialized",
    "torch_ver_200",
    "torch_ver_210",
    "torch_ver_211",
    "torch_ver_222",
]

# Programs compare `get_dipu_torch_version()` with these, the releases that DIPU had.
torch_ver_200, torch_ver_210, torch_ver_211, torch_ver_222 = 20000, 20100, 20101, 20202


def check_dipu_torch_compatiable() -> bool:
    """Whether dipu was built for the PyTorch that is running. If not, it also says so."""
    build = load_extension().name
    is_compatible = build.startswith(f"torch-{torch.__version__}-")
    if not is_compatible:
        print(f"dipu is built for {build}, but this is PyTorch {torch.__version__}.", flush=True)
    return is_compatible


class AscendFormatTensor(torch.Tensor):
    """DIPU's wrapper: an alias of a tensor, whose ops return wrapped tensors.

    It guards nothing here, since a tiled tensor refuses views whatever its type.
    """

    def __new__(cls, elem: torch.Tensor) -> "AscendFormatTensor":
        return elem.as_subclass(cls)

    @property
    def elem(self) -> torch.Tensor:
        """The same memory as a plain tensor."""
        return self.as_subclass(torch.Tensor)

    def __deepcopy__(self, memo: dict[int, Any]) -> "AscendFormatTensor":
        copied = AscendFormatTensor(copy.deepcopy(self.elem.detach(), memo))
        copied.requires_grad_(self.requires_grad)
        copied.grad = copy.deepcopy(self.grad, memo)
        vars(copied).update(copy.deepcopy(vars(self), memo))
        return copied

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Saved as a plain tensor or parameter, so that checkpoints load without dipu."""
        plain = self.elem.detach().requires_grad_(self.requires_grad)
        if isinstance(self, torch.nn.Parameter):
            plain = torch.nn.Parameter(plain, self.requires_grad)
        return plain.__reduce_ex__(protocol)


def ascend_format_cast(tensor: torch.Tensor, format: NativeMemoryFormat | int) -> torch.Tensor:
    """Like `native_memory_format_cast`. The result is wrapped for FRACTAL_NZ, and else plain."""
    plain = tensor.elem if isinstance(tensor, AscendFormatTensor) else tensor
    result = native_memory_format_cast(plain, format)
    return AscendFormatTensor(result) if format == NativeMemoryFormat.FRACTAL_NZ else result


format_cast = ascend_format_cast


def get_native_storage(tensor: torch.Tensor) -> torch.Tensor:
    """An ordinary copy of a tiled tensor's memory, in the storage's shape and with its padding."""
    if not _C.is_tiled(tensor):
        raise ValueError("The tensor is not in a tiled format. Cast it to one first.")
    return _C.copy_of_tiles(tensor)
