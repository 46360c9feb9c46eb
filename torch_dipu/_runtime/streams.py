"""The device's stream and event classes, with the interface of CUDA's."""

import itertools
import weakref
from typing import Any, NoReturn

import torch

from torch_dipu import _C
from torch_dipu._runtime.identity import DeviceLike, device_index

# Methods name their base instead of using super(): torch.cuda's classes put NVIDIA's in between.


class Stream(torch.Stream):
    def __new__(cls, device: DeviceLike = None, priority: int = 0, **known: int) -> "Stream":
        """A stream of the pool, or the one that `stream_ptr` or torch.Stream's fields name."""
        index = device_index(device)
        if "stream_id" in known:
            fields = (known.pop("stream_id"), known.pop("device_index"), known.pop("device_type"))
        elif "stream_ptr" in known:
            fields = _C.stream_from_handle(known.pop("stream_ptr"), index)
        else:
            fields = _C.pool_stream(index, priority)
        if known:
            raise TypeError(f"Stream() got an unexpected keyword argument '{next(iter(known))}'")
        return _C.new_stream_object(cls, fields)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    @property
    def dipu_stream(self) -> int:
        return _C.stream_handle(fields_of(self))

    cuda_stream = dipu_stream

    @property
    def priority(self) -> int:
        return _C.stream_priority(fields_of(self))

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return _C.stream_priority_range

    def query(self) -> bool:
        return torch.Stream.query(self)

    def synchronize(self) -> None:
        torch.Stream.synchronize(self)

    def wait_event(self, event: torch.Event) -> None:
        event.wait(self)

    def record_event(self, event: torch.Event | None = None) -> torch.Event:
        event = Event() if event is None else event
        event.record(self)
        return event

    def __eq__(self, other: object) -> bool:
        return isinstance(other, torch.Stream) and fields_of(self) == fields_of(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(fields_of(self))


def fields_of(stream: torch.Stream) -> tuple[int, int, int]:
    return stream.stream_id, stream.device_index, stream.device_type


# The external events that graphs hold, by the number that each recorded call has.
captured_events: "weakref.WeakValueDictionary[int, Event]" = weakref.WeakValueDictionary()
_event_numbers = itertools.count()


class Event(torch.Event):
    _is_external: bool

    def __new__(
        cls,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
    ) -> "Event":
        event = _C.new_event_object(cls, enable_timing)
        event._is_external = external
        return event

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    # The CUDA wheel's base class frees only the event of NVIDIA's that it expects to hold.
    def __del__(self, release: Any = _C.release_event) -> None:
        release(self)

    event_id: int = vars(torch.Event)["event_id"]

    @property
    def device(self) -> torch.device | None:  # type: ignore[override]
        """None until the event has been recorded."""
        return vars(torch.Event)["device"].__get__(self) if self.event_id else None

    @property
    def dipu_event(self) -> int:
        return self.event_id

    cuda_event = dipu_event

    def record(self, stream: torch.Stream | None = None) -> None:
        if not (self._is_external and self._leave_to_replays(stream, waits=False)):
            torch.Event.record(self, stream)

    def wait(self, stream: torch.Stream | None = None) -> None:
        if not (self._is_external and self._leave_to_replays(stream, waits=True)):
            torch.Event.wait(self, stream)

    def _leave_to_replays(self, stream: torch.Stream | None, waits: bool) -> bool:
        """False if the stream is not being captured."""
        with torch.Stream(*fields_of(stream or torch.accelerator.current_stream())) as chosen:
            if not _C.is_capturing():
                return False
            number = next(_event_numbers)
            captured_events[number] = self
            torch.ops.dipu.external_event(torch.empty(0, device=chosen.device), number, waits)
        return True

    def query(self) -> bool:
        return torch.Event.query(self)

    def synchronize(self) -> None:
        torch.Event.synchronize(self)

    def elapsed_time(self, end_event: torch.Event) -> float:
        return _C.elapsed_time(self, end_event)

    def ipc_handle(self) -> NoReturn:
        self.from_ipc_handle(None, None)

    @classmethod
    def from_ipc_handle(cls, device: Any, handle: Any) -> NoReturn:
        raise NotImplementedError(
            "dipu cannot share an event between processes. Synchronize it, then tell the other "
            "process through a queue."
        )
