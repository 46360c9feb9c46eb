"""Devices, through the interfaces that PyTorch has for every accelerator."""

import ctypes
import functools
import re
from collections.abc import Callable
from typing import Any

import torch

from op_tools._base.trees import Args, Kwargs, map_leaves

CPU = torch.device("cpu")

_DEVICE_TEXT = re.compile(r"(cpu|meta|cuda|dipu|npu|mlu|supa|xpu|mps|mtia|hpu|xla)(:\d+)?")


def as_device(value: Any) -> torch.device | None:
    """The device that an argument names, if it names one."""
    if type(value) is str and _DEVICE_TEXT.fullmatch(value):
        try:
            return torch.device(value)
        except RuntimeError:  # This PyTorch has no such type, so it is only a word.
            return None
    return value if type(value) is torch.device else None


def named_device(args: Args, kwargs: Kwargs) -> torch.device | None:
    if type(index := kwargs.get("device")) is int:
        return torch.device(index)
    for value in (kwargs.get("device"), *args):
        if type(value) in (str, torch.device) and (device := as_device(value)):
            return device
    return None


def naming_cpu(args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
    """The arguments with the CPU in place of each device that they name."""
    if named_device(args, kwargs) is None:
        return args, kwargs
    args = map_leaves(lambda value: CPU if as_device(value) else value, args)
    return args, kwargs if kwargs.get("device") is None else kwargs | {"device": CPU}


def exists(device: torch.device) -> bool:
    module = getattr(torch, device.type, None)
    return module is not None and (device.index or 0) < module.device_count()


def default_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or CPU


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    if not (torch._C._is_any_autocast_enabled() and torch.amp.is_autocast_available(device.type)):
        return None
    return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else None


def is_capturing(device: torch.device) -> bool:
    """Whether the current stream is being captured in a graph, and so runs nothing."""
    return _capture_query(device)()


@functools.cache
def _capture_query(device: torch.device) -> Callable[[], bool]:
    return getattr(getattr(torch, device.type, None), "is_current_stream_capturing", lambda: False)


def random_state(device: torch.device) -> bytes:
    if device.type == "cpu":
        state = torch.get_rng_state()
    elif device.index is None:
        state = torch.get_device_module(device).get_rng_state(device)
    else:
        state = _state_reader(device)()
    return ctypes.string_at(state.data_ptr(), state.nbytes)


@functools.cache
def _state_reader(device: torch.device) -> Callable[[], torch.Tensor]:
    module = torch.get_device_module(device)
    module.get_rng_state(device)  # Starts the device, which makes its generators.
    if generators := getattr(module, "default_generators", None):
        return generators[device.index].get_state
    return functools.partial(module.get_rng_state, device)
