"""The primitives under torch.cuda.memory."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch

from torch_dipu import _C
from torch_dipu._patches.replacement import Replacement, Wheels, primitives, refusal
from torch_dipu._runtime import memory_history
from torch_dipu._runtime.memory_pools import MemPool

_out_of_memory_observers: list[Callable[[int, int, int, int], object]] = []


def _statistics(index: int) -> dict[str, Any]:
    statistics = _C.memory_statistics(index)
    if torch.__version__ < "2.13":  # Its `memory_stats` cannot flatten keys that are tuples.
        del statistics["reserved_bytes_by_private_pools"]
    return statistics


def set_allocator_settings(text: str) -> None:
    for warning in _C.set_allocator_options(text):
        warnings.warn(warning, stacklevel=3)


def _tell_observers(index: int, size: int) -> None:
    free, total = _C.memory_info(index)
    for observer in _out_of_memory_observers:
        observer(index, size, int(total * _C.memory_fraction(index)), free)


def _attach_observer(observer: Callable[[int, int, int, int], object]) -> None:
    if not _out_of_memory_observers:
        _C.set_out_of_memory_hook(_tell_observers)
    _out_of_memory_observers.append(observer)


def _no_custom_allocator(name: str) -> Any:
    return refusal(name, "choose an allocator with DIPU_DEVICE_MEMCACHING_ALGORITHM.")


_POOL_PRIMITIVES = {
    "_cuda_beginAllocateCurrentThreadToPool": functools.partial(
        _C.divert_to_pool, this_thread=True
    ),
    "_cuda_beginAllocateToPool": functools.partial(_C.divert_to_pool, this_thread=False),
    "_cuda_endAllocateToPool": _C.end_diversion,
    "_cuda_releasePool": _C.release_pool,
}
_SETTINGS = "PyTorch's own would keep the options from dipu's allocator."
_POOL = "Its base class is missing from the CPU wheel, and calls NVIDIA's runtime in the other."

REPLACEMENTS = [
    *primitives(
        _cuda_emptyCache=_C.empty_cache,
        _cuda_memoryStats=_statistics,
        _cuda_resetPeakMemoryStats=_C.reset_peaks,
        _cuda_resetAccumulatedMemoryStats=_C.reset_accumulated,
        _cuda_getMemoryFraction=_C.memory_fraction,
        _cuda_setMemoryFraction=_C.set_memory_fraction,
        _cuda_attach_out_of_memory_observer=_attach_observer,
        # Libraries ask in order to learn whether the statistics are those of a caching allocator.
        _cuda_getAllocatorBackend=lambda: "native",
        _cuda_cudaCachingAllocator_raw_alloc=_C.raw_allocate,
        _cuda_cudaCachingAllocator_raw_delete=_C.raw_free,
        _cuda_cudaCachingAllocator_enable=_C.set_caching,
        _cuda_cudaCachingAllocator_is_enabled=_C.is_caching,
        _cuda_cudaCachingAllocator_set_allocator_settings=set_allocator_settings,
        _cuda_customAllocator=_no_custom_allocator("torch.cuda.CUDAPluggableAllocator"),
        _cuda_changeCurrentAllocator=_no_custom_allocator("torch.cuda.change_current_allocator"),
        _cuda_cudaHostAllocator=_C.pinned_allocator,
        _host_emptyCache=_C.empty_pinned_cache,
        _cuda_hostMemoryStats=_C.pinned_statistics,
        _cuda_resetPeakHostMemoryStats=_C.reset_pinned_peaks,
        _cuda_resetAccumulatedHostMemoryStats=_C.reset_pinned_accumulated,
        _cuda_record_memory_history=memory_history.record,
        _cuda_record_memory_history_legacy=memory_history.record_legacy,
        _cuda_isHistoryEnabled=_C.is_recording_history,
        _cuda_memorySnapshot=memory_history.snapshot,
        _cuda_allocationTraceback=_C.allocation_stack,
        _cuda_annotateMemory=_C.annotate_block,
        _cuda_memoryMetadataSupported=lambda: True,
        _cuda_getMemoryMetadata=_C.memory_metadata,
        _cuda_setMemoryMetadata=_C.set_memory_metadata,
        **_POOL_PRIMITIVES,
    ),
    *(
        Replacement(f"torch.cuda.memory.{name}", function, "It is imported by name.")
        for name, function in _POOL_PRIMITIVES.items()
    ),
    Replacement("torch._C._accelerator_setAllocatorSettings", set_allocator_settings, _SETTINGS),
    Replacement(
        "torch._C._accelerator_getAllocatorSettings",
        lambda: _C.allocator_options()["PYTORCH_CUDA_ALLOC_CONF"],
        _SETTINGS,
    ),
    Replacement("torch.cuda.MemPool", MemPool, _POOL),
    Replacement("torch.cuda.memory.MemPool", MemPool, _POOL),
    Replacement(
        "torch._C._cuda_CUDAAllocator_AllocatorState",
        type("AllocatorState", (), {}),
        "Inductor imports it from any build that has CUDA.",
        Wheels.CPU,
    ),
]
