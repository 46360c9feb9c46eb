"""Streams and events.

torch.cuda's classes cannot be given new bases. So each gets a subclass that slips dipu's class in
above the old base, and the old class, which earlier imports still hold, constructs that subclass.
"""

import functools
from typing import Any

import torch

from torch_dipu import _C
from torch_dipu._patches.replacement import Replacement, primitives
from torch_dipu._runtime import streams


def _rebase(name: str, own: type) -> list[Replacement]:
    old: Any = getattr(torch.cuda, name)
    construct = old.__new__
    base = type(old.__base__.__name__, (own, old.__base__), {})
    new = type(name, (old, base), {"__module__": old.__module__, "__doc__": old.__doc__})

    @functools.cache
    def with_base(cls: type) -> type:
        if issubclass(cls, base):
            return cls
        return new if cls is old else type(cls.__name__, (cls, new), {"__module__": cls.__module__})

    @functools.wraps(construct)
    def construct_with_base(cls: type, *args: Any, **kwargs: Any) -> Any:
        return construct(with_base(cls), *args, **kwargs)

    reason = "Its base class is a dummy on the CPU wheel, and NVIDIA's on the CUDA wheel."
    return [
        Replacement(f"torch.cuda.{name}.__new__", staticmethod(construct_with_base), reason),
        Replacement(f"torch.cuda.{name}", new, reason),
        Replacement(f"torch.cuda.streams.{name}", new, reason),
    ]


def _set_stream(stream_id: int, device_index: int, device_type: int) -> None:
    _C.set_stream((stream_id, device_index, device_type))


def _current_raw_stream(index: int) -> int:
    return _C.stream_handle(_C.current_stream(index))


REPLACEMENTS = [
    *_rebase("Stream", streams.Stream),
    *_rebase("Event", streams.Event),
    *primitives(
        _cuda_getCurrentStream=_C.current_stream,
        _cuda_getDefaultStream=_C.default_stream,
        _cuda_getStreamFromExternal=_C.stream_from_handle,
        _cuda_getCurrentRawStream=_current_raw_stream,
        _cuda_setStream=_set_stream,
    ),
    Replacement(
        "torch._dynamo.device_interface.CudaInterface.get_raw_stream",
        staticmethod(_current_raw_stream),
        "It is imported by name.",
    ),
]
