"""Sends device storages to other processes.

As with CUDA, the sender keeps the memory until each receiver has dropped it. Each send takes a
lease: a file that the receiver signs with its process id, and removes when it is done.
"""

import contextlib
import functools
import multiprocessing.util
import os
import tempfile
import threading
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch

from torch_dipu import _C
from torch_dipu._runtime.identity import DEVICE_TYPE


# Unpickling either kind of handle imports torch_dipu, so the receiver gets the device too.
@dataclass(frozen=True)
class Exported:
    handle: bytes
    tiling: "_C._Tiling | None" = None


@dataclass(frozen=True, eq=False)
class Copied:
    contents: bytes
    tiling: "_C._Tiling | None" = None


class _Leases:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._storages: dict[str, torch.UntypedStorage] = {}
        # The next sweep comes when as much has been sent as the last one left.
        self._weight_to_sweep = 0

    def take(self, storage: torch.UntypedStorage) -> str:
        descriptor, lease = tempfile.mkstemp("", "dipu-", multiprocessing.util.get_temp_dir())
        os.close(descriptor)
        with self._lock:
            if self._weight_to_sweep <= 0:
                self.sweep()
            self._weight_to_sweep -= _weight_of(storage)
            self._storages[lease] = storage
        return lease

    def sweep(self) -> None:
        with self._lock:
            self._storages = {k: v for k, v in self._storages.items() if _is_held(k)}
            self._weight_to_sweep = sum(map(_weight_of, self._storages.values()))


def _weight_of(storage: torch.UntypedStorage) -> int:
    """Its bytes, and some for the work of reading its lease, so that sweeps stay rare."""
    return storage.nbytes() + 2**16


def _is_held(lease: str) -> bool:
    try:
        receiver = Path(lease).read_text()
    except FileNotFoundError:
        return False
    except OSError:
        return True
    if receiver and not Path("/proc", receiver).exists():
        end_lease(lease)
        return False
    return True


_leases = _Leases()
collect = _leases.sweep


def end_lease(lease: str | None) -> None:
    if lease is not None:
        Path(lease).unlink(missing_ok=True)


@functools.cache
def _warn_of_copies(reason: str) -> None:
    warnings.warn(
        f"{reason}, so tensors are sent as copies: one process will not see the other's writes.",
        stacklevel=3,
    )


def share(storage: torch.UntypedStorage) -> tuple[Exported | Copied, str | None]:
    """The handle and the lease with which `receive` opens the storage in another process."""
    tiling = _C.tiling_of(storage)
    if storage.nbytes() == 0:
        return Copied(b"", tiling), None
    if not _C.vendor().has_memory_export:
        _warn_of_copies(f"dipu's vendor {_C.vendor().name} cannot share memory between processes")
    elif _C.is_memory_of_a_graph(storage):
        _warn_of_copies("A CUDA graph's memory cannot move to where other processes reach it")
    else:
        try:
            return Exported(_C.export_storage(storage), tiling), _leases.take(storage)
        except (RuntimeError, OSError) as error:
            # A queue sends from a thread of its own, and would drop the tensor and go on.
            cause = getattr(error, "strerror", None) or str(error).partition("\n")[0].rstrip(".")
            _warn_of_copies(f"The system refuses to share more memory ({cause})")
    return Copied(_C.storage_bytes(storage), tiling), None


def receive(
    index: int, handle: Exported | Copied, size: int, lease: str | None
) -> torch.UntypedStorage:
    if handle.tiling is None:
        return _open(index, handle, size, lease)
    from torch_dipu._patches import tiled

    tiled.install()
    tiling, dtype, shape, padded_size = handle.tiling
    return _C.adopt_tiles(_open(index, handle, padded_size, lease), tiling, dtype, shape)


def _open(
    index: int, handle: Exported | Copied, size: int, lease: str | None
) -> torch.UntypedStorage:
    device = torch.device(DEVICE_TYPE, index)
    if isinstance(handle, Copied):
        on_cpu = torch.UntypedStorage.from_buffer(handle.contents, dtype=torch.uint8)
        return torch.UntypedStorage(size, device=device).copy_(on_cpu)
    assert lease is not None
    with contextlib.suppress(OSError), open(lease, "r+") as file:
        file.write(str(os.getpid()))
    return _C.open_exported_storage(index, handle.handle, size, os.fsencode(lease))
