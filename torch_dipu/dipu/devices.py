"""Choosing and describing devices."""

import functools
import re
from collections.abc import Callable
from typing import Any

import torch

from torch_dipu import _C
from torch_dipu._properties import DeviceProperties, properties_of
from torch_dipu._runtime.identity import (
    DEVICE_TYPE,
    MOCKS_CUDA,
    DeviceLike,
    device_index,
    unless_mocked,
)

diputype = DEVICE_TYPE
vendor_type = _C.vendor().vendor_type

_is_in_bad_fork = _C.is_in_bad_fork
_has_started = False
_deferred: dict[str, Callable[[], object]] = {}  # Calls that wait for first use, by purpose.


@unless_mocked
def _lazy_init() -> None:
    global _has_started
    if _is_in_bad_fork():
        raise RuntimeError(
            "Cannot re-initialize dipu in forked subprocess. To use it with multiprocessing, you "
            "must use the 'spawn' start method"
        )
    if not _has_started:
        _C.initialize()
        _has_started = True
        for call in _deferred.values():
            call()


def _lazy_call(purpose: str, call: Callable[[], object]) -> None:
    """Until first use, a program may still fork or set CUDA_VISIBLE_DEVICES."""
    if _has_started:
        call()
    else:
        _deferred.pop(purpose, None)
        _deferred[purpose] = call


@unless_mocked
def is_initialized() -> bool:
    return _has_started and not _is_in_bad_fork()


@unless_mocked
def is_available() -> bool:
    return device_count() > 0


@unless_mocked
def device_count() -> int:
    return _C.device_count()


@unless_mocked
def current_device() -> int:
    _lazy_init()
    return _C.current_device()


@unless_mocked
def set_device(device: DeviceLike) -> None:
    """A negative index does nothing."""
    index = device_index(device)
    if index >= 0:
        _make_current(index)
        _C.note_device_choice(index)


def _make_current(index: int) -> None:
    _lazy_init()
    _C.set_device(index)


class _DeviceContext:
    """Makes a device the current one inside a `with` block."""

    def __init__(self, device: DeviceLike) -> None:
        self.idx = device_index(device)
        self.prev_idx = -1

    def __enter__(self) -> None:
        self.prev_idx = _C.current_device()
        if self.idx >= 0:
            _make_current(self.idx)

    def __exit__(self, *exception: object) -> None:
        if self.idx >= 0:
            _make_current(self.prev_idx)


devicectx: Any = torch.cuda.device if MOCKS_CUDA else _DeviceContext


@unless_mocked
class device_of(_DeviceContext):
    """Makes a tensor's or a storage's device the current one, if it is on one."""

    def __init__(self, obj: Any) -> None:
        super().__init__(obj.device if obj.device.type == DEVICE_TYPE else -1)


@unless_mocked
def synchronize(device: DeviceLike = None) -> None:
    with devicectx(device):
        _C.synchronize()


@unless_mocked
def get_device_properties(device: DeviceLike = None) -> DeviceProperties:
    _lazy_init()
    return properties_of(device_index(device))


@unless_mocked
def get_device_name(device: DeviceLike = None) -> str:
    return get_device_properties(device).name


@unless_mocked
def get_device_capability(device: DeviceLike = None) -> tuple[int, int]:
    properties = get_device_properties(device)
    return properties.major, properties.minor


@unless_mocked
def can_device_access_peer(device: DeviceLike, peer_device: DeviceLike) -> bool:
    _lazy_init()
    return _C.can_access_peer(device_index(device), device_index(peer_device))


def get_dipu_torch_version() -> int:
    """The PyTorch release that dipu was built for: 21300 for 2.13.0."""
    major, minor, patch = map(int, re.findall(r"\d+", torch.__version__)[:3])
    return major * 10000 + minor * 100 + patch


def _as_device(value: Any) -> Any:
    if isinstance(value, int) and not isinstance(value, bool):
        return torch.device(DEVICE_TYPE, value)
    if isinstance(value, str):
        kind, colon, index = value.partition(":")
        means_ours = kind == "dipu" or (kind == "cuda" and MOCKS_CUDA)
        return torch.device(DEVICE_TYPE + colon + index if means_ours else value)
    return value


def GetDeviceProxy(
    rawfunc: Callable[..., Any], pos: int = 0, name: str = "device", caller: str = "obj"
) -> Callable[..., Any]:
    """Wraps `rawfunc` so that a device given as text or an index reaches it as a torch.device.

    The argument is the keyword `name`, or the one at `pos` (negative for none). Unless `caller` is
    "static", `pos` counts from after `self` or `cls`.
    """
    position = pos if caller == "static" or pos < 0 else pos + 1

    @functools.wraps(rawfunc)
    def proxy(*args: Any, **kwargs: Any) -> Any:
        if name in kwargs:
            kwargs[name] = _as_device(kwargs[name])
        given = (_as_device(arg) if place == position else arg for place, arg in enumerate(args))
        return rawfunc(*given, **kwargs)

    return proxy


GetDeviceStaticProxy = functools.partial(GetDeviceProxy, pos=-1, caller="static")
