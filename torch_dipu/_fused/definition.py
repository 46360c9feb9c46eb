"""How a fused op is defined. Every start runs these definitions, so they import nothing heavy.

A vendor's kernel gets the call first. The default serves all other calls, on any device, below
autograd. It raises for bad arguments, which a kernel only declines.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

_Function = Callable[..., Any]

_library = torch.library.Library("dipu", "FRAGMENT")


def define(
    schema: str, default: _Function, meta: _Function, *, reads_values: bool = False
) -> OpOverload:
    """`meta` gives empty results with the default's sizes, dtypes and strides.

    A graph records the ops that the default calls. If that `reads_values`, as by `tolist`, the
    graph records the call whole instead, and each replay runs the default again.
    """
    name = _library.define(schema, tags=(torch.Tag.cudagraph_unsafe,) if reads_values else ())
    _library.impl(name, default, "CompositeExplicitAutograd")
    _library.impl(name, meta, "Meta")
    return getattr(torch.ops.dipu, name).default


def differentiate(op: OpOverload, save: _Function, backward: _Function) -> None:
    """The two functions are those of `torch.library.register_autograd`."""
    torch.library.register_autograd(op, backward, setup_context=save, lib=_library)


def widened(tensor: Tensor) -> Tensor:
    """Defaults compute 16-bit calls in float32, and round each result once."""
    return tensor.to(wide_dtype(tensor))


def wide_dtype(tensor: Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)


def rounded(result: Tensor, like: Tensor) -> Tensor:
    return result.to(like.dtype, memory_format=torch.contiguous_format).contiguous()


def empty_like(tensor: Tensor) -> Tensor:
    return tensor.new_empty(tensor.shape)


def described(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
