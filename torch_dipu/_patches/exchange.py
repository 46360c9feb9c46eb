"""DLPack and the CUDA array interface. Both would tell another library that the device's memory is
an NVIDIA GPU's, or the reverse. Within PyTorch, DLPack still works."""

import functools
from typing import Any, NoReturn

import torch
from torch.utils.dlpack import DLDeviceType

from torch_dipu import _C
from torch_dipu._patches.replacement import REMOVED, Replacement, refusal
from torch_dipu._runtime.identity import is_ours

_ADVICE = "the memory is not an NVIDIA GPU's, so the other library would crash. Pass tensor.cpu()."
_NVIDIAS = (DLDeviceType.kDLCUDA, DLDeviceType.kDLCUDAManaged)

_array_interface: Any = vars(torch.Tensor)["__cuda_array_interface__"]
_export = torch.Tensor.__dlpack__
_to_capsule = torch.utils.dlpack.to_dlpack
_import = torch.utils.dlpack.from_dlpack


def _refuse_export() -> NoReturn:
    raise BufferError(f"DLPack is not available on dipu's vendor {_C.vendor().name}: {_ADVICE}")


def _refuse_import() -> NoReturn:
    raise BufferError(
        f"dipu's vendor {_C.vendor().name} is the CUDA device, and cannot use an NVIDIA GPU's "
        "memory. Copy the array to the CPU first, or set DIPU_MOCK_CUDA=false to use both."
    )


class DipuTensorForPyTorchOnly:
    """Stands in for a capsule. Libraries that expect one name this class in their error."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor.detach()

    def __dlpack__(self, **options: Any) -> NoReturn:
        _refuse_export()

    def __dlpack_device__(self) -> NoReturn:
        _refuse_export()


def _cuda_array_interface(self: torch.Tensor) -> Any:
    if is_ours(self.device) and self.layout == torch.strided:
        refusal("__cuda_array_interface__", _ADVICE)()
    return _array_interface.fget(self)


@functools.wraps(_export)
def _dlpack(self: torch.Tensor, **options: Any) -> Any:
    if not is_ours(self.device):
        return _export(self, **options)
    target = options.get("dl_device")
    if target is None or target[0] != DLDeviceType.kDLCPU:
        _refuse_export()
    if options.get("copy") is False:
        raise BufferError("A device's tensor can reach the CPU only as a copy.")
    options.update(stream=None, copy=None)
    return _export(self.cpu(), **options)


@functools.wraps(_to_capsule)
def _to_dlpack(data: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    if isinstance(data, torch.Tensor) and is_ours(data.device):
        return DipuTensorForPyTorchOnly(data)
    return _to_capsule(data, *args, **kwargs)


@functools.wraps(_import)
def _from_dlpack(ext_tensor: Any, *, device: Any = None, copy: bool | None = None) -> torch.Tensor:
    if isinstance(ext_tensor, DipuTensorForPyTorchOnly):
        ext_tensor = ext_tensor.tensor
    if isinstance(ext_tensor, torch.Tensor) and is_ours(ext_tensor.device):
        if ext_tensor.requires_grad:
            raise BufferError("Can't export tensors that require gradient, use tensor.detach()")
        target = ext_tensor.device if device is None else device
        return torch.asarray(ext_tensor.detach(), device=target, copy=copy)
    is_capsule = not hasattr(ext_tensor, "__dlpack__")
    if not is_capsule and ext_tensor.__dlpack_device__()[0] in _NVIDIAS:
        _refuse_import()
    tensor = _import(ext_tensor, device=device, copy=copy)
    if is_capsule and tensor.device.type == "cuda":
        _refuse_import()
    return tensor


_OUT = "It would pass the device's address off as an NVIDIA GPU's."
_IN = "It would take an NVIDIA GPU's address for the device's."

REPLACEMENTS = [
    Replacement("torch.Tensor.__cuda_array_interface__", property(_cuda_array_interface), _OUT),
    Replacement("torch.Tensor.__dlpack__", _dlpack, _OUT),
    Replacement("torch.Tensor.__dlpack_c_exchange_api__", REMOVED, _OUT),
    Replacement("torch.to_dlpack", _to_dlpack, _OUT),
    Replacement("torch.utils.dlpack.to_dlpack", _to_dlpack, _OUT),
    Replacement(
        "torch.cuda.Stream.__cuda_stream__",
        refusal("__cuda_stream__", "the stream is not one of NVIDIA's."),
        "It would pass the stream's handle off as NVIDIA's.",
    ),
    Replacement("torch.from_dlpack", _from_dlpack, _IN),
    Replacement("torch.utils.dlpack.from_dlpack", _from_dlpack, _IN),
]
