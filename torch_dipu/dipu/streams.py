"""Streams and events."""

import torch

from torch_dipu import _C
from torch_dipu._runtime import streams
from torch_dipu._runtime.identity import DeviceLike, device_index, unless_mocked
from torch_dipu.dipu.devices import _lazy_init

Stream = unless_mocked(streams.Stream)
Event = unless_mocked(streams.Event)

_SYNC_DEBUG_MODES = {"default": 0, "warn": 1, "error": 2}


@unless_mocked
def current_stream(device: DeviceLike = None) -> streams.Stream:
    _lazy_init()
    return _C.new_stream_object(Stream, _C.current_stream(device_index(device)))


@unless_mocked
def default_stream(device: DeviceLike = None) -> streams.Stream:
    _lazy_init()
    return _C.new_stream_object(Stream, _C.default_stream(device_index(device)))


@unless_mocked
def set_stream(stream: torch.Stream | None) -> None:
    """Also makes the stream's device the current one."""
    if stream is not None:
        _C.set_stream(streams.fields_of(stream))


@unless_mocked
class StreamContext:
    """Makes a stream the current one inside a `with` block. None changes nothing."""

    def __init__(self, stream: torch.Stream | None) -> None:
        self.stream = stream
        self._previous: list[torch.Stream] = []

    def __enter__(self) -> None:
        if self.stream is not None:
            self._previous = [current_stream(self.stream.device), current_stream()]
            set_stream(self.stream)

    def __exit__(self, *exception: object) -> None:
        for previous in self._previous:
            set_stream(previous)


@unless_mocked
def stream(stream: torch.Stream | None) -> StreamContext:
    return StreamContext(stream)


@unless_mocked
def is_current_stream_capturing() -> bool:
    return _C.is_capturing()


@unless_mocked
def set_sync_debug_mode(debug_mode: int | str) -> None:
    """Warns of the calls that make the CPU wait on CUDA, or makes them raise."""
    mode = _SYNC_DEBUG_MODES.get(debug_mode, -1) if isinstance(debug_mode, str) else debug_mode
    if mode not in _SYNC_DEBUG_MODES.values():
        raise RuntimeError(
            f"invalid value of debug_mode, expected one of {', '.join(_SYNC_DEBUG_MODES)}, or 0-2"
        )
    _C.set_sync_debug_mode(mode)
