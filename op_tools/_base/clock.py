"""The time that a device's work takes."""

import functools
import gc
import time
from collections.abc import Callable
from typing import Any

import torch

_collecting_seconds = _collection_start = 0.0


def _note_collection(phase: str, _: object) -> None:
    global _collecting_seconds, _collection_start
    if phase == "start":
        _collection_start = time.perf_counter()
    else:
        _collecting_seconds += time.perf_counter() - _collection_start


class Clock:
    """The CPU's time, read once a stream has finished.

    It stands still in Python's garbage collector, whose pauses would make any op the slowest.
    """

    def __init__(self, stream: Any) -> None:
        if _note_collection not in gc.callbacks:
            gc.callbacks.append(_note_collection)
        self._synchronize = stream.synchronize if stream else lambda: None
        # What a reading costs on an idle stream. It is no part of an op's time.
        self.cost = min(-self.now() + self.now() for _ in range(16))

    def now(self) -> float:
        self._synchronize()
        return time.perf_counter() - _collecting_seconds


_clock_of_stream = functools.lru_cache(maxsize=1024)(Clock)


@functools.cache
def _current_stream_of(device: torch.device) -> Callable[[], Any]:
    accelerator = torch.accelerator.current_accelerator()
    if accelerator and accelerator.type == device.type and device.index is not None:
        # A tenth of the cost of the public function.
        return functools.partial(torch._C._accelerator_getStream, device.index)
    if device.type == "cpu":
        return lambda: None
    return functools.partial(torch.get_device_module(device).current_stream, device)


def clock_of(device: torch.device) -> Clock:
    """For the current stream, on which autograd also runs the backward of what is called now."""
    return _clock_of_stream(_current_stream_of(device)())
