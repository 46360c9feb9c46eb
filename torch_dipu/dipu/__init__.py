"""DIPU's interface to the device. Where "cuda" means the device, most names are torch.cuda's own.

In the modes that have a "dipu" device type, this is also `torch.dipu`.
"""

from torch_dipu.dipu import amp as amp
from torch_dipu.dipu import distributed as distributed
from torch_dipu.dipu import memory as memory
from torch_dipu.dipu import nvtx
from torch_dipu.dipu import random as random_dipu  # noqa: F401
from torch_dipu.dipu import utils as utils
from torch_dipu.dipu.amp import get_amp_supported_dtype as get_amp_supported_dtype
from torch_dipu.dipu.devices import (
    GetDeviceProxy,
    GetDeviceStaticProxy,
    can_device_access_peer,
    current_device,
    device_count,
    device_of,
    devicectx,
    diputype,
    get_device_capability,
    get_device_name,
    get_device_properties,
    is_available,
    is_initialized,
    set_device,
    synchronize,
    vendor_type,
)
from torch_dipu.dipu.devices import _is_in_bad_fork as _is_in_bad_fork
from torch_dipu.dipu.devices import _lazy_init as _lazy_init
from torch_dipu.dipu.devices import get_dipu_torch_version as get_dipu_torch_version
from torch_dipu.dipu.formats import (
    NativeMemoryFormat,
    get_native_memory_format,
    native_memory_format_cast,
)
from torch_dipu.dipu.memory import caching_allocator_alloc as caching_allocator_alloc
from torch_dipu.dipu.memory import caching_allocator_delete as caching_allocator_delete
from torch_dipu.dipu.memory import (
    empty_cache,
    max_memory_allocated,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_reserved,
    reset_peak_memory_stats,
)
from torch_dipu.dipu.memory import get_device_status as get_device_status
from torch_dipu.dipu.memory import memory_stats as memory_stats
from torch_dipu.dipu.memory import memory_summary as memory_summary
from torch_dipu.dipu.random import (
    default_generators,
    get_rng_state,
    get_rng_state_all,
    initial_seed,
    manual_seed,
    manual_seed_all,
    seed,
    seed_all,
    set_rng_state,
    set_rng_state_all,
)
from torch_dipu.dipu.streams import (
    Event,
    Stream,
    StreamContext,
    current_stream,
    default_stream,
    is_current_stream_capturing,
    set_stream,
    set_sync_debug_mode,
    stream,
)
from torch_dipu.dipu.utils import check_dipu_torch_compatiable as check_dipu_torch_compatiable
from torch_dipu.dipu.utils import torch_ver_200 as torch_ver_200
from torch_dipu.dipu.utils import torch_ver_210 as torch_ver_210
from torch_dipu.dipu.utils import torch_ver_211 as torch_ver_211
from torch_dipu.dipu.utils import torch_ver_222 as torch_ver_222

# PyTorch expects `device` of a device module to be the context manager.
device = devicectx


def __getattr__(name: str) -> bool:
    # Activation checkpointing saves the device's random state only where this is true.
    if name == "_initialized":
        return is_initialized()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


# These are also names of `torch_dipu` itself.
__all__ = [
    "Event",
    "GetDeviceProxy",
    "GetDeviceStaticProxy",
    "NativeMemoryFormat",
    "Stream",
    "StreamContext",
    "can_device_access_peer",
    "current_device",
    "current_stream",
    "default_generators",
    "default_stream",
    "device_count",
    "device_of",
    "devicectx",
    "diputype",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_native_memory_format",
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "is_available",
    "is_current_stream_capturing",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "native_memory_format_cast",
    "nvtx",
    "reset_peak_memory_stats",
    "seed",
    "seed_all",
    "set_device",
    "set_rng_state",
    "set_rng_state_all",
    "set_stream",
    "set_sync_debug_mode",
    "stream",
    "synchronize",
    "vendor_type",
]
