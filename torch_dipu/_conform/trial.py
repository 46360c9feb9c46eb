"""One call of an op, which can be made again with the vendor's kernels or without."""

import contextlib
import functools
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch._ops import OpOverload

from torch_dipu import _C
from torch_dipu._conform.layouts import whole_storage
from torch_dipu._conform.overloads import stem_of
from torch_dipu._conform.trees import (
    Arguments,
    Copier,
    described,
    gradients,
    map_tensors,
    tensors_of,
)
from torch_dipu.dipu.formats import NativeMemoryFormat, native_memory_format_cast

_TILED = {2: NativeMemoryFormat.FRACTAL_NZ, 4: NativeMemoryFormat.NC1HWC0}
_BALLAST_BYTES, _BALLAST_COPIES = 4 << 20, 8


@functools.cache
def _ballast() -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    pinned = torch.zeros(_BALLAST_BYTES, dtype=torch.uint8).pin_memory()
    return pinned, pinned.cuda(), pinned.cuda()


def deliver_late(tensors: list[torch.Tensor]) -> None:
    """Zeroes the tensors, and queues the return of their values behind a backlog."""
    storages = [whole_storage(t) for t in tensors if t.is_cuda and t.layout == torch.strided]
    values = [storage.clone() for storage in storages]
    for storage in storages:
        storage.copy_(torch.zeros_like(storage, device="cpu"))
    pinned, one, other = _ballast()
    for source in (pinned, other):  # The first blocks if the vendor pins no memory.
        for _ in range(_BALLAST_COPIES):
            one.copy_(source, non_blocking=True)
    for storage, value in zip(storages, values, strict=True):
        storage.copy_(value)


@dataclass(frozen=True)
class Outcome:
    results: Any
    arguments: list[torch.Tensor]
    drew: bool  # From the device's generator.
    kernels: set[str]  # The stems of those that ran.


@dataclass(frozen=True)
class Trial:
    op: OpOverload
    arguments: Arguments
    note: str = ""
    has_gradients: bool = False
    is_tiled: bool = False
    is_rearranged: bool = False
    is_late: bool = False  # The arguments get their values only in the stream's order.

    def __str__(self) -> str:
        return f"{self.op.name()}({described(self.arguments)}) {self.note}".strip()

    def _prepare(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.is_tiled and tensor.is_cuda and tensor.dim() in _TILED:
            with contextlib.suppress(RuntimeError):  # The device may lack it for this dtype.
                return native_memory_format_cast(tensor, _TILED[tensor.dim()])
        return tensor.requires_grad_(self.has_gradients and tensor.is_floating_point())

    def run(self, with_kernels: bool, seed: int = 0) -> Outcome:
        args, kwargs = map_tensors(self._prepare, Copier(None)(self.arguments))
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        generator.manual_seed(seed)
        results = []

        def call() -> None:
            results.append(self.op(*args, **kwargs))
            if self.has_gradients:
                results.append(gradients(results[0], (args, kwargs)))

        if self.is_late:
            deliver_late(tensors_of((args, kwargs)))
        elif with_kernels:  # So that only a late trial fails a kernel that ignores its stream.
            torch.cuda.synchronize()
        _C.use_kernels(with_kernels)
        try:
            launches = _C.launches_of(call)
        finally:
            _C.use_kernels(False)
        torch.cuda.synchronize()
        kernels = {stem_of(each["op"]) for each in launches if each["kind"] == "kernel"}
        return Outcome(results, tensors_of((args, kwargs)), generator.get_offset() > 0, kernels)

    def plain(self) -> "Trial":
        """For the reference, since some of the CPU's kernels ignore strides."""
        arguments = self.arguments
        if self.is_rearranged:
            arguments = map_tensors(torch.Tensor.contiguous, arguments)
        return replace(self, arguments=arguments, is_tiled=False, is_late=False)
