"""Native formats: layouts in which a device keeps a tensor as tiles."""

import enum

import torch

from torch_dipu import _C
from torch_dipu._runtime.identity import DEVICE_TYPE


class NativeMemoryFormat(enum.IntEnum):
    """DIPU's names, with Ascend's numbers."""

    UNDEFINED = -1
    NCHW = 0
    NHWC = 1
    ND = 2
    NC1HWC0 = 3
    FRACTAL_Z = 4
    NC1HWC0_C04 = 12
    HWCN = 16
    NDHWC = 27
    FRACTAL_NZ = 29
    NCDHW = 30
    NDC1HWC0 = 32
    FRACTAL_Z_3D = 33


_Format = NativeMemoryFormat
_BASE = (_Format.ND, _Format.NCHW, _Format.NCDHW)
_TILED = (
    _Format.NC1HWC0,
    _Format.FRACTAL_Z,
    _Format.FRACTAL_NZ,
    _Format.NDC1HWC0,
    _Format.FRACTAL_Z_3D,
)

# The base formats differ only in name, which a storage remembers in this attribute.
_BASE_NAME = "_dipu_base_format"


def get_native_memory_format(tensor: torch.Tensor) -> NativeMemoryFormat:
    """The format that the tensor's storage was cast to, else ND."""
    _check_is_tensor(tensor)
    if not torch._C._has_storage(tensor):
        return _Format.ND
    storage = tensor.untyped_storage()
    tiling = _C.tiling_of(storage)
    return _Format(tiling[0]) if tiling else getattr(storage, _BASE_NAME, _Format.ND)


def native_memory_format_cast(
    tensor: torch.Tensor, format: NativeMemoryFormat | int
) -> torch.Tensor:
    """A differentiable copy in that format, or the tensor itself if it has the format already.

    ND, NCHW and NCDHW give an ordinary tensor. Raises RuntimeError if the tensor is not on the
    device, or if the vendor lacks the format or the format cannot hold the tensor.
    """
    _check_is_tensor(tensor)
    target = _checked_format(format)
    if tensor.device.type == DEVICE_TYPE and get_native_memory_format(tensor) == target:
        return tensor
    result = _C.cast_tiling(tensor, target if target in _TILED else _Format.ND)
    if target in _TILED:
        from torch_dipu._patches import tiled

        tiled.install()
    elif target != _Format.ND:
        setattr(result.untyped_storage(), _BASE_NAME, target)
    return result


def _check_is_tensor(tensor: object) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"Expected a tensor, but got {type(tensor).__name__}.")


def _checked_format(format: object) -> NativeMemoryFormat:
    if not isinstance(format, int) or isinstance(format, bool):
        raise TypeError(
            f"Expected a format such as torch_dipu.NativeMemoryFormat.FRACTAL_NZ, but got "
            f"{format!r}."
        )
    target = _Format(format)
    if target not in _BASE + _TILED:
        raise RuntimeError(
            f"dipu's vendor {_C.vendor().name} lacks the format {target.name}. A tensor can be "
            f"cast to {', '.join(each.name for each in _BASE + _TILED)}, where the vendor has it."
        )
    return target
