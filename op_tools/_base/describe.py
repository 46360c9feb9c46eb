"""Descriptions of arguments, for tables and JSON files."""

from typing import Any

import torch

from op_tools._base.trees import SCALARS, Args, Kwargs, is_tensor

TENSOR_FIELDS = (
    "device",
    "dtype",
    "numel",
    "shape",
    "stride",
    "requires_grad",
    "layout",
    "data_ptr",
)


def geometry(
    device: torch.device,
    dtype: torch.dtype,
    shape: torch.Size,
    requires_grad: bool,
    stride: tuple[int, ...],
    layout: torch.layout = torch.strided,
) -> dict[str, Any]:
    return {
        "device": str(device),
        "dtype": str(dtype).removeprefix("torch."),
        "numel": shape.numel(),
        "shape": str(tuple(shape)),
        "stride": list(stride),
        "requires_grad": requires_grad,
        "layout": str(layout),
    }


def describe(value: Any) -> Any:
    if type(value) in SCALARS:
        return str(value)
    if is_tensor(value):
        is_strided = value.layout is torch.strided
        stride = value.stride() if is_strided else ()
        fields = geometry(
            value.device, value.dtype, value.shape, value.requires_grad, stride, value.layout
        )
        return fields | {"data_ptr": value.data_ptr() if is_strided else 0}
    if isinstance(value, (list, tuple)):
        return [describe(item) for item in value]
    if isinstance(value, dict):
        return {str(key): describe(item) for key, item in value.items()}
    return str(value)


def describe_arguments(args: Args, kwargs: Kwargs | None = None) -> dict[str, Any]:
    return {"args": describe(args)} | ({"kwargs": describe(kwargs)} if kwargs else {})
