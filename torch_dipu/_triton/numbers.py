"""Converts between NumPy's numbers and the interpreter's, which keeps narrow floats as bits."""

import functools
from typing import Any, NamedTuple

import numpy as np
import torch
from triton.runtime.interpreter import TensorHandle, _get_np_dtype

Array = np.ndarray[Any, Any]


class _Format(NamedTuple):
    fraction_bits: int
    least_exponent: int  # Of the normal numbers.
    dtype: torch.dtype


_FORMATS = {
    "fp32": _Format(23, -126, torch.float32),
    "fp16": _Format(10, -14, torch.float16),
    "bf16": _Format(7, -126, torch.bfloat16),
    "fp8e4nv": _Format(3, -6, torch.float8_e4m3fn),
    "fp8e4b8": _Format(3, -7, torch.float8_e4m3fnuz),
    "fp8e5": _Format(2, -14, torch.float8_e5m2),
    "fp8e5b16": _Format(2, -15, torch.float8_e5m2fnuz),
}
KEPT_AS_BITS = _FORMATS.keys() - {"fp32", "fp16"}

_numpy_dtypes: dict[str, np.dtype[Any]] = {}


def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    if dtype.name not in _numpy_dtypes:
        _numpy_dtypes[dtype.name] = _get_np_dtype(dtype)
    return _numpy_dtypes[dtype.name]


@functools.cache
def _values_of_bytes(name: str) -> Array:
    every_byte = torch.arange(256, dtype=torch.uint8, device="cpu")
    return every_byte.view(_FORMATS[name].dtype).float().numpy()


def decode(handle: TensorHandle) -> Array:
    """The exact values. Narrow floats become float32."""
    name, data = handle.dtype.name, np.asarray(handle.data)
    if name == "bf16":
        return (data.astype(np.uint32) << 16).view(np.float32)
    return _values_of_bytes(name)[data] if name in KEPT_AS_BITS else data


def _rounded(values: Array, form: _Format, toward_zero: bool) -> Array:
    """The nearest numbers of the format, as float64, so that they are rounded only once."""
    values = values.astype(np.float64)
    exponents = np.maximum(np.frexp(values)[1] - 1, form.least_exponent)
    spacing = np.ldexp(1.0, exponents - form.fraction_bits)
    rounded: Array = (np.trunc if toward_zero else np.rint)(values / spacing) * spacing
    largest = torch.finfo(form.dtype).max
    if form.dtype.itemsize == 1:  # The GPU's conversions to 8 bits saturate.
        return np.clip(rounded, -largest, largest)
    if toward_zero:
        return np.where(np.isinf(values), values, np.clip(rounded, -largest, largest))
    return rounded


def _saturated(values: Array, dtype: np.dtype[Any]) -> Array:
    """A float as the GPU makes it an integer: NaN gives 0, and the range's ends hold."""
    limits, values = np.iinfo(dtype), values.astype(np.float64)
    inside = np.where((values > limits.min) & (values < limits.max), values, 0).astype(dtype)
    inside[values <= limits.min] = limits.min
    inside[values >= limits.max] = limits.max
    return inside


def encode(values: Array, dtype: Any, toward_zero: bool = False) -> TensorHandle:
    """Floats round to the nearest, and ties to even."""
    stored = numpy_dtype(dtype)
    if dtype.name in KEPT_AS_BITS or toward_zero:
        form = _FORMATS[dtype.name]
        exact = _rounded(values, form, toward_zero).astype(np.float32)
        if dtype.name == "bf16":
            values = exact.view(np.uint32) >> 16
        elif dtype.name in KEPT_AS_BITS:
            values = torch.from_numpy(exact).to(form.dtype).view(torch.uint8).numpy()
        else:
            values = exact
    elif values.dtype.kind == "f" and stored.kind in "iu":
        values = _saturated(values, stored)
    return TensorHandle(values.astype(stored, copy=False), dtype)
