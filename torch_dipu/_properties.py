"""What `get_device_properties` returns."""

import contextlib
import functools
import socket
import uuid
from dataclasses import dataclass, field

from torch_dipu import _C


@dataclass(frozen=True)
class DeviceProperties:
    """CUDA's fields. Those that no vendor reports have the values of compute capability 8.0."""

    name: str
    total_memory: int
    multi_processor_count: int
    uuid: uuid.UUID
    is_integrated: int
    gcnArchName: str = field(repr=False)
    major: int = 8
    minor: int = 0
    is_multi_gpu_board: int = field(default=0, repr=False)
    warp_size: int = field(default=32, repr=False)
    max_threads_per_block: int = field(default=1024, repr=False)
    max_threads_per_multi_processor: int = field(default=2048, repr=False)
    regs_per_multiprocessor: int = field(default=65536, repr=False)
    shared_memory_per_block: int = field(default=48 * 1024, repr=False)
    shared_memory_per_block_optin: int = field(default=163 * 1024, repr=False)
    shared_memory_per_multiprocessor: int = field(default=164 * 1024, repr=False)
    # Unknown, and not fixed by the capability.
    L2_cache_size: int = field(default=0, repr=False)
    clock_rate: int = field(default=0, repr=False)
    memory_clock_rate: int = field(default=0, repr=False)
    memory_bus_width: int = field(default=0, repr=False)
    pci_bus_id: int = field(default=0, repr=False)
    pci_device_id: int = field(default=0, repr=False)
    pci_domain_id: int = field(default=0, repr=False)


def card_uuid(card: int) -> uuid.UUID:
    """The vendor's, or else one that is the same in every process of this machine."""
    with contextlib.suppress(RuntimeError, ValueError):
        return uuid.UUID(_C.card_uuid(card).removeprefix("GPU-"))
    return uuid.uuid5(uuid.NAMESPACE_DNS, f"{card}.{_C.vendor().name}.{socket.gethostname()}")


@functools.cache
def properties_of(index: int) -> DeviceProperties:
    facts = _C.device_facts(index)
    return DeviceProperties(
        name=facts["name"],
        total_memory=facts["total_memory"],
        multi_processor_count=facts["compute_units"],
        uuid=card_uuid(_C.visible_cards()[index]),
        is_integrated=int(facts["is_host_addressable"]),
        gcnArchName=facts["name"],
    )
