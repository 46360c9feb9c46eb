"""Triton's rules for ops, but for those that it builds as regions of MLIR: reductions and scans."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime.interpreter import TensorHandle

from torch_dipu._triton.numbers import Array, decode, encode, numpy_dtype

_UFUNCS = {
    "_sum_combine": np.add,
    "_prod_combine": np.multiply,
    "_elementwise_max": np.fmax,
    "_elementwise_min": np.fmin,
    "_xor_combine": np.bitwise_xor,
    "_or_combine": np.bitwise_or,
}


class Diverged(Exception):
    """A function of scalars was given whole arrays, and would branch differently among them."""


def map_scalars(
    walker: Any, function: Any, arrays: Sequence[Array], dtypes: Sequence[Any]
) -> list[TensorHandle]:
    """Applies a function of scalars to arrays of one shape: to all lanes at once, if it can."""

    def apply(lanes: Sequence[Array]) -> list[TensorHandle]:
        pairs = zip(lanes, dtypes, strict=True)
        scalars = [tl.tensor(TensorHandle(data, dtype), dtype) for data, dtype in pairs]
        result = walker.call_JitFunction(function, scalars, {})
        results = result if isinstance(result, tl.tuple) else [result]
        return [walker.semantic.to_tensor(each).handle for each in results]

    shape = arrays[0].shape
    try:
        return [TensorHandle(np.broadcast_to(r.data, shape), r.dtype) for r in apply(arrays)]
    except Diverged:
        rows = [apply([each[at][None] for each in arrays]) for at in np.ndindex(shape)]
        return [
            TensorHandle(np.array([r.data for r in column]).reshape(shape), column[0].dtype)
            for column in zip(*rows, strict=True)
        ]


class _Combiner:
    """The `combine_fn` of a reduction or a scan, for arrays whose first axis is combined."""

    def __init__(self, region_builder: Any, inputs: Sequence[Any], axis: int) -> None:
        closure = inspect.getclosurevars(region_builder).nonlocals
        self._function = tl.core._unwrap_if_constexpr(closure["combine_fn"])
        self._walker = closure["_generator"]
        self.dtypes = [each.dtype for each in inputs]
        self.arrays = [np.moveaxis(each.handle.data, axis, 0) for each in inputs]
        is_standard = self._function.__module__ == tl.standard.__name__ and len(inputs) == 1
        is_standard = is_standard and self.dtypes[0] != tl.int1  # NumPy's sum would not wrap.
        self.ufunc = _UFUNCS.get(self._function.__name__) if is_standard else None

    def __call__(self, left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
        results = map_scalars(self._walker, self._function, [*left, *right], self.dtypes * 2)
        return [each.data for each in results]

    def by_numpy(self, method: Callable[[Array], Any]) -> list[Array]:
        """Floats are rounded once, at the end."""
        values = decode(TensorHandle(self.arrays[0], self.dtypes[0]))
        result = method(values.astype(np.float64) if values.dtype.kind == "f" else values)
        return [encode(np.atleast_1d(result), self.dtypes[0]).data]

    def tensors(self, arrays: Sequence[Array], shape: Sequence[int]) -> tuple[Any, ...]:
        return tuple(
            tl.tensor(
                TensorHandle(data.reshape(shape or 1).astype(numpy_dtype(dtype)), dtype),
                tl.block_type(dtype, list(shape)) if shape else dtype,
            )
            for data, dtype in zip(arrays, self.dtypes, strict=True)
        )


class Semantic(TritonSemantic):  # type: ignore[misc]
    def reduction(self, inputs: Sequence[Any], axis: int | None, region_builder_fn: Any) -> Any:
        if axis is None:
            inputs, axis = [self.reshape(each, [each.numel.value], True) for each in inputs], 0
        combine = _Combiner(region_builder_fn, inputs, axis)
        arrays = combine.arrays
        if combine.ufunc is not None:
            arrays = combine.by_numpy(combine.ufunc.reduce)
        else:
            while len(arrays[0]) > 1:  # Each size is a power of two.
                arrays = combine([each[::2] for each in arrays], [each[1::2] for each in arrays])
        return combine.tensors(arrays, combine.arrays[0].shape[1:])

    def associative_scan(
        self, inputs: Sequence[Any], axis: int, region_builder_fn: Any, reverse: bool
    ) -> Any:
        combine = _Combiner(region_builder_fn, inputs, axis)
        order = slice(None, None, -1 if reverse else 1)
        arrays = combine.arrays = [each[order].copy() for each in combine.arrays]
        if combine.ufunc is not None:
            arrays = combine.by_numpy(combine.ufunc.accumulate)
        else:
            for step in (1 << power for power in range(len(arrays[0]).bit_length() - 1)):
                before = [each[:-step].copy() for each in arrays]
                combined = combine(before, [each[step:].copy() for each in arrays])
                for each, values in zip(arrays, combined, strict=True):
                    each[step:] = values
        arrays = [np.moveaxis(each[order], 0, axis) for each in arrays]
        return combine.tensors(arrays, arrays[0].shape)

    def _hint(self, x: Any, values: Any) -> Any:
        return x

    multiple_of = max_contiguous = max_constancy = _hint
