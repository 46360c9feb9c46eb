"""CUDA graphs.

torch.cuda.CUDAGraph cannot be given a new base, and on the CUDA wheel no instance of its old one
can be made. So its methods move to a new class, which the old one then constructs.
"""

from typing import Any

import torch

from torch_dipu import _C
from torch_dipu._patches.graph_base import GraphBase
from torch_dipu._patches.replacement import Replacement, primitives
from torch_dipu._runtime.memory_pools import new_pool_id

_NEED_NVIDIA = ("debug_dump", "get_graph_data")


def _rebased(old: Any) -> type:
    members = {name: value for name, value in vars(old).items() if name not in _NEED_NVIDIA}
    members.pop("__dict__", None)
    members.pop("__weakref__", None)
    return type(old.__name__, (GraphBase,), members)


CUDAGraph: Any = _rebased(torch.cuda.CUDAGraph)
_end_capture = torch.cuda.graph.__exit__


def install() -> None:
    """The methods of a class share the one cell in which `super()` finds it."""
    method = CUDAGraph.__new__
    method.__closure__[method.__code__.co_freevars.index("__class__")].cell_contents = CUDAGraph


def _construct(cls: type, *args: Any, **kwargs: Any) -> Any:
    return CUDAGraph(*args, **kwargs)


def _exit(self: Any, *args: object) -> None:
    try:
        _end_capture(self, *args)
    except RuntimeError:
        self.stream_ctx.__exit__(None, None, None)
        raise


_BASE = "Its base class is a dummy on the CPU wheel, and NVIDIA's on the CUDA wheel."
_BY_NAME = "It is imported by name."

REPLACEMENTS = [
    *primitives(
        _CUDAGraph=GraphBase,
        _graph_pool_handle=new_pool_id,
        _cuda_isCurrentStreamCapturing=_C.is_capturing,
    ),
    Replacement("torch.cuda.CUDAGraph.__new__", staticmethod(_construct), _BASE),
    Replacement("torch.cuda.CUDAGraph", CUDAGraph, _BASE),
    Replacement("torch.cuda.graphs.CUDAGraph", CUDAGraph, _BASE),
    Replacement("torch.cuda.graphs._graph_pool_handle", new_pool_id, _BY_NAME),
    Replacement("torch.cuda.graphs._cuda_isCurrentStreamCapturing", _C.is_capturing, _BY_NAME),
    Replacement("torch.cuda.graph.__exit__", _exit, "A failed capture would stay on its stream."),
]
