"""Named ranges and marks, as in torch.cuda.nvtx."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from torch_dipu._runtime import native_cuda
from torch_dipu._runtime.markers import markers as own_markers

markers: Any = vars(torch.cuda.nvtx)["_nvtx"] if native_cuda.is_active() else own_markers

range_push = markers.rangePushA
range_pop = markers.rangePop
range_start = markers.rangeStartA
range_end = markers.rangeEnd
mark = markers.markA


@contextlib.contextmanager
def range(msg: str, *args: Any, **kwargs: Any) -> Iterator[None]:
    range_push(msg.format(*args, **kwargs))
    try:
        yield
    finally:
        range_pop()
