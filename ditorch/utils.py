"""Helpers for running a function that writes to its arguments, such as a collective, in float32."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

__all__ = [
    "copy_inp",
    "copy_inp_advanced",
    "div_inp",
    "is_to_fp32_tensor",
    "tensor_op_inp",
    "to_fp32_if_tensor",
]

_Function = Callable[..., Any]


def tensor_op_inp(tensor: Tensor, op_name: str, *op_args: Any, **op_kwargs: Any) -> Any:
    """Calls an in-place method, such as `div_`. Autograd does not see a write to a parameter."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{op_name} needs a tensor to write to, not {type(tensor).__name__}.")
    if not op_name.endswith("_"):
        raise ValueError(f"{op_name} does not work in place. Give a name that ends with '_'.")
    target = tensor.data if isinstance(tensor, torch.nn.Parameter) else tensor
    return getattr(target, op_name)(*op_args, **op_kwargs)


def copy_inp(tensor_dest: Tensor, tensor_src: Tensor) -> Tensor:
    return tensor_op_inp(tensor_dest, "copy_", tensor_src)


def div_inp(tensor: Tensor, divisor: Tensor | float) -> Tensor:
    return tensor_op_inp(tensor, "div_", divisor)


def copy_inp_advanced(tensors_dest: Any, tensors_src: Any) -> Any:
    """Copies between two like nests of lists, tuples and dicts. Other leaves give None."""
    match tensors_dest, tensors_src:
        case Tensor(), Tensor():
            is_itself = tensors_dest is tensors_src
            return tensors_dest if is_itself else copy_inp(tensors_dest, tensors_src)
        case list() | tuple(), list() | tuple() if len(tensors_dest) == len(tensors_src):
            return list(map(copy_inp_advanced, tensors_dest, tensors_src))
        case dict(), dict() if tensors_dest.keys() == tensors_src.keys():
            return {
                key: copy_inp_advanced(to, tensors_src[key]) for key, to in tensors_dest.items()
            }
        case Tensor() | list() | tuple() | dict(), _:
            raise ValueError(
                f"A {type(tensors_dest).__name__} cannot be filled from this "
                f"{type(tensors_src).__name__}. Both must have the same lengths and keys."
            )
    return None


def _map(function: _Function, nest: Any) -> Any:
    if isinstance(nest, list | tuple):
        return [_map(function, item) for item in nest]
    if isinstance(nest, dict):
        return {key: _map(function, item) for key, item in nest.items()}
    return function(nest)


def to_fp32_if_tensor(in_tensors: Any) -> tuple[Any, Any]:
    """The nest with its tensors in float32, and a like one of their dtypes. Tuples become lists."""
    return (
        _map(lambda leaf: leaf.float() if isinstance(leaf, Tensor) else leaf, in_tensors),
        _map(lambda leaf: leaf.dtype if isinstance(leaf, Tensor) else None, in_tensors),
    )


def is_to_fp32_tensor(to_fp32: bool) -> Callable[[_Function], _Function]:
    """A decorator. If `to_fp32`, the function gets float32 tensors, which are then copied back."""

    def decorate(function: _Function) -> _Function:
        @functools.wraps(function)
        def in_float32(*args: Any, **kwargs: Any) -> Any:
            wide, _ = to_fp32_if_tensor((args, kwargs))
            result = function(*wide[0], **wide[1])
            copy_inp_advanced((args, kwargs), wide)
            return result

        return in_float32 if to_fp32 else function

    return decorate
