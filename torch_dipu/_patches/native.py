"""The little that changes where PyTorch keeps its own NVIDIA kernels."""

from typing import Any

import torch

from torch_dipu import _C
from torch_dipu._patches.memory import set_allocator_settings
from torch_dipu._patches.replacement import Replacement


class PagesHandle(bytes):
    """Only dipu can open mapped pages, and unpickling this imports it in the receiver."""


def replacements() -> list[Replacement]:
    """Wraps what PyTorch has now."""
    set_device = torch._C._cuda_setDevice
    set_settings = torch._C._accelerator_setAllocatorSettings
    share = torch.UntypedStorage._share_cuda_

    def _cuda_setDevice(index: int) -> None:
        set_device(index)
        _C.note_device_choice(index)

    def _accelerator_setAllocatorSettings(text: str) -> None:
        set_allocator_settings(text)
        set_settings(text)

    def _share_cuda_(self: torch.UntypedStorage) -> tuple[Any, ...]:
        index, handle, *rest = share(self)
        is_paged = handle is not None and handle.startswith(b"dipu pages")
        return index, PagesHandle(handle) if is_paged else handle, *rest

    return [
        Replacement("torch._C._cuda_setDevice", _cuda_setDevice, "CPU affinity follows it."),
        Replacement(
            "torch._C._accelerator_setAllocatorSettings",
            _accelerator_setAllocatorSettings,
            "dipu's allocator needs the options too.",
        ),
        Replacement("torch.UntypedStorage._share_cuda_", _share_cuda_, "The receiver needs dipu."),
        Replacement("torch.cuda.Stream.dipu_stream", torch.cuda.Stream.cuda_stream, "DIPU has it."),
        Replacement("torch.cuda.Event.dipu_event", torch.cuda.Event.cuda_event, "DIPU has it."),
    ]
