"""DIPU's additions to tensors, storages and modules, and "dipu" in checkpoints and queues."""

from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_storage

from torch_dipu import _C
from torch_dipu._patches import sharing
from torch_dipu._patches.replacement import Replacement
from torch_dipu._runtime.identity import DEVICE_TYPE, DeviceLike, device_index

_BEFORE_PYTORCHS_OWN = 19


def to_dipu(
    self: Any, device: DeviceLike = None, non_blocking: bool = False, **options: Any
) -> Any:
    target = torch.device(DEVICE_TYPE, device_index(device))
    return self.to(device=target, non_blocking=non_blocking, **options)


is_dipu = property(lambda self: self.device.type == DEVICE_TYPE)


def _restore_as_cuda(storage: Any, location: str) -> Any:
    if not location.startswith("dipu"):
        return None
    return torch.serialization.default_restore_location(storage, "cuda" + location[len("dipu") :])


def _tag_as_cuda(storage: Any) -> str | None:
    return f"cuda:{storage.device.index}" if storage.device.type == "dipu" else None


def _reduce_storage(storage: torch.UntypedStorage) -> Any:
    if storage.device.type != DEVICE_TYPE:
        return reduce_storage(storage)
    handle, lease = sharing.share(storage)
    return sharing.receive, (storage.device.index, handle, storage.nbytes(), lease)


def register_serializers() -> None:
    if DEVICE_TYPE == "cuda":
        # Checkpoints that were saved where "cuda" was left alone.
        torch.serialization.register_package(_BEFORE_PYTORCHS_OWN, lambda _: None, _restore_as_cuda)
    else:
        ForkingPickler.register(torch.UntypedStorage, _reduce_storage)
    if _C.mode() == _C.Mode.REDIRECTED:
        # The program's `map_location` speaks of "cuda".
        torch.serialization.register_package(_BEFORE_PYTORCHS_OWN, _tag_as_cuda, lambda *_: None)


_REASON = "DIPU has it."

REPLACEMENTS = [
    Replacement("torch.Tensor.dipu", to_dipu, _REASON),
    Replacement("torch.Tensor.is_dipu", is_dipu, _REASON),
    Replacement("torch.UntypedStorage.dipu", to_dipu, _REASON),
    Replacement("torch.UntypedStorage.is_dipu", is_dipu, _REASON),
    Replacement("torch.nn.Module.dipu", to_dipu, _REASON),
]
