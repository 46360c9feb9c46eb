"""The device's memory. Sizes are bytes, and the statistics have PyTorch's names."""

from collections.abc import Iterator
from typing import Any

import torch

from torch_dipu import _C
from torch_dipu._patches.memory import set_allocator_settings
from torch_dipu._runtime import streams
from torch_dipu._runtime.identity import MOCKS_CUDA, DeviceLike, device_index, unless_mocked
from torch_dipu.dipu.devices import _lazy_init, devicectx, is_initialized

_SUMMARY_ROWS = {
    "allocated_bytes": "Allocated memory",
    "active_bytes": "Active memory",
    "requested_bytes": "Requested memory",
    "reserved_bytes": "Reserved memory",
    "inactive_split_bytes": "Non-releasable memory",
}
_SUMMARY_COLUMNS = ("current", "peak", "allocated", "freed")


def _started(device: DeviceLike) -> int:
    _lazy_init()
    return device_index(device)


def _flattened(prefix: str, tree: dict[Any, Any]) -> Iterator[tuple[str, int]]:
    for key, value in tree.items():
        name = prefix + ("_".join(map(str, key)) if isinstance(key, tuple) else key)
        yield from _flattened(f"{name}.", value) if isinstance(value, dict) else [(name, value)]


@unless_mocked
def empty_cache() -> None:
    _C.empty_cache()


@unless_mocked
def memory_stats(device: DeviceLike = None) -> dict[str, int]:
    """Empty until the device is first used."""
    if not is_initialized():
        return {}
    return dict(sorted(_flattened("", _C.memory_statistics(device_index(device)))))


@unless_mocked
def memory_allocated(device: DeviceLike = None) -> int:
    return memory_stats(device).get("allocated_bytes.all.current", 0)


@unless_mocked
def max_memory_allocated(device: DeviceLike = None) -> int:
    return memory_stats(device).get("allocated_bytes.all.peak", 0)


@unless_mocked
def memory_reserved(device: DeviceLike = None) -> int:
    return memory_stats(device).get("reserved_bytes.all.current", 0)


@unless_mocked
def max_memory_reserved(device: DeviceLike = None) -> int:
    return memory_stats(device).get("reserved_bytes.all.peak", 0)


@unless_mocked
def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    _C.reset_peaks(_started(device))


@unless_mocked
def mem_get_info(device: DeviceLike = None) -> tuple[int, int]:
    """The device's free and total memory."""
    return _C.memory_info(_started(device))


@unless_mocked
def memory_summary(device: DeviceLike = None, abbreviated: bool = False) -> str:
    """A table of the statistics. Unless `abbreviated`, it shows the two pools too."""
    index = _started(device)
    statistics = _C.memory_statistics(index)
    rows: list[tuple[str, ...]] = [
        (f"Device {index}, {statistics['num_ooms']} OOMs", *_SUMMARY_COLUMNS)
    ]
    for key, title in _SUMMARY_ROWS.items():
        for pool in ("all",) if abbreviated else ("all", "large_pool", "small_pool"):
            sizes = (_C.format_bytes(statistics[key][pool][column]) for column in _SUMMARY_COLUMNS)
            rows.append((title if pool == "all" else f"  {pool}", *sizes))
    return "".join("{:<24}{:>12}{:>12}{:>12}{:>12}\n".format(*row) for row in rows)


@unless_mocked
def caching_allocator_alloc(
    size: int, device: DeviceLike = None, stream: torch.Stream | int | None = None
) -> int:
    """The address of a block that lives until `caching_allocator_delete`."""
    with devicectx(_started(device)):
        if not isinstance(stream, int):
            fields = _C.current_stream(-1) if stream is None else streams.fields_of(stream)
            stream = _C.stream_handle(fields)
        return _C.raw_allocate(size, stream)


@unless_mocked
def caching_allocator_delete(mem_ptr: int) -> None:
    _C.raw_free(mem_ptr)


class DeviceStatus:
    """What `get_device_status` returns."""

    def __init__(self, free_memory: int, total_memory: int) -> None:
        self.free_memory = free_memory
        self.total_memory = total_memory


def get_device_status(device: DeviceLike = None) -> DeviceStatus:
    return DeviceStatus(*mem_get_info(device))


def _set_allocator_settings(env: str) -> None:
    """Takes options in the form of DIPU_TORCH_ALLOCATOR_CONF."""
    (torch._C._accelerator_setAllocatorSettings if MOCKS_CUDA else set_allocator_settings)(env)
