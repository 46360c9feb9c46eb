"""Mixed precision on the device, whichever type it has."""

import functools
from typing import Any

import torch

from torch_dipu._runtime.identity import DEVICE_TYPE

autocast = functools.partial(torch.autocast, DEVICE_TYPE)


class GradScaler(torch.amp.GradScaler):
    """Takes the arguments of torch.amp.GradScaler that follow the device."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(DEVICE_TYPE, *args, **kwargs)


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def is_autocast_enabled() -> bool:
    return torch.is_autocast_enabled(DEVICE_TYPE)


def set_autocast_enabled(enabled: bool) -> None:
    torch.set_autocast_enabled(DEVICE_TYPE, enabled)


def get_autocast_dtype() -> torch.dtype:
    return torch.get_autocast_dtype(DEVICE_TYPE)


def set_autocast_dtype(dtype: torch.dtype) -> None:
    torch.set_autocast_dtype(DEVICE_TYPE, dtype)


# PyTorch looks for the names above, and DIPU's programs for these.
is_autocast_dipu_enabled, set_autocast_dipu_enabled = is_autocast_enabled, set_autocast_enabled
get_autocast_dipu_dtype, set_autocast_dipu_dtype = get_autocast_dtype, set_autocast_dtype
