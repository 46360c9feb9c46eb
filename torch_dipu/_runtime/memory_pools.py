"""Private pools that the program makes."""

import itertools
import weakref
from typing import Any

import torch

from torch_dipu import _C

_serial_numbers = itertools.count(1)


def new_pool_id() -> tuple[int, int]:
    return 0, next(_serial_numbers)


class MemPool:
    """Memory that is kept apart from the cache, for `torch.cuda.use_mem_pool`.

    With `use_on_oom`, other allocations may borrow from the pool before they run out of memory.
    With `no_split`, each of its blocks is a segment of its own.
    """

    def __init__(
        self, allocator: object = None, use_on_oom: bool = False, no_split: bool = False
    ) -> None:
        if allocator is not None:
            raise NotImplementedError(
                f"A MemPool on dipu's vendor {_C.vendor().name} cannot have an allocator of its "
                "own, since only the vendor can supply the device's memory. Leave it out."
            )
        self._device = torch.cuda.current_device()
        self._id = new_pool_id()
        _C.retain_pool(self._device, self._id, use_on_oom, no_split)
        weakref.finalize(self, _C.release_pool, self._device, self._id).atexit = False

    @property
    def id(self) -> tuple[int, int]:
        return self._id

    def use_count(self) -> int:
        """One for the pool itself, and one for each `use_mem_pool` that is in progress."""
        return _C.pool_owner_count(self._device, self._id)

    def snapshot(self, include_traces: bool = True) -> list[dict[str, Any]]:
        """The pool's segments."""
        return torch.cuda.memory_snapshot(self._id, include_traces=include_traces)
