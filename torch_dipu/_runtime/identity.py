"""Which of PyTorch's device types the device is, and how programs may name it."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from torch_dipu import _C
from torch_dipu._runtime import native_cuda

DeviceLike = torch.device | str | int | None
_Thing = TypeVar("_Thing", bound=Callable[..., Any])

DEVICE_TYPE = "cuda" if _C.mode() == _C.Mode.CUDA else "dipu"
MOCKS_CUDA = _C.mode() != _C.Mode.SEPARATE


def is_ours(device: torch.device) -> bool:
    return device.type == DEVICE_TYPE or (MOCKS_CUDA and device.type == "cuda")


def device_index(device: DeviceLike) -> int:
    """The index that `device` stands for. With none, that is the current device's."""
    if isinstance(device, int):
        return device
    parsed = torch.device(DEVICE_TYPE if device is None else device)
    if not is_ours(parsed):
        raise ValueError(f"Expected a {DEVICE_TYPE} device, but got: {parsed}")
    if parsed.index is not None:
        return parsed.index
    return torch.cuda.current_device() if native_cuda.is_active() else _C.current_device()


def redirected(value: Any) -> Any:
    """A CUDA torch.device as one of the device's own type. Any other value stays as it is."""
    is_cuda = isinstance(value, torch.device) and value.type == "cuda"
    return torch.device(DEVICE_TYPE, value.index) if is_cuda else value


def unless_mocked(own: _Thing) -> _Thing:
    """Gives the namesake in torch.cuda where that drives the device, so that the two agree."""
    return getattr(torch.cuda, own.__name__) if MOCKS_CUDA else own
