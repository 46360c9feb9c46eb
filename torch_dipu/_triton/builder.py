"""The builder of Triton's interpreter, with checked memory, narrow floats and libdevice."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton._C.libtriton import ir
from triton.language.extra.cuda import libdevice as nvidias_libdevice
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from torch_dipu._triton import libdevice
from torch_dipu._triton.memory import KernelFault, Memory
from torch_dipu._triton.numbers import KEPT_AS_BITS, Array, decode, encode, numpy_dtype

_Op = Callable[..., Any]

_ATOMICS: dict[str, _Op] = {
    **dict.fromkeys(["ADD", "FADD"], np.add),
    **dict.fromkeys(["MIN", "UMIN"], np.minimum),
    **dict.fromkeys(["MAX", "UMAX"], np.maximum),
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
    "XCHG": lambda old, new: new,
}


def _turns(pointers: Array) -> list[Array]:
    """Splits the lanes so that no two of one turn have the same address."""
    order = np.argsort(pointers, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(pointers[order], pointers[order])
    return [order[ranks == rank] for rank in range(ranks.max(initial=-1) + 1)]


class Builder(InterpreterBuilder):  # type: ignore[misc]
    takes_tritons_types = True  # MLIR's integers have no sign, and NumPy's need one.
    memory: Memory

    def __init__(self, options: dict[str, Any]) -> None:
        """`options` are those of the launch, such as `num_warps` and `debug`."""
        super().__init__()
        self.options: Any = SimpleNamespace(**vars(self.options) | options)
        self.options.sanitize_overflow = self.options.debug
        self.options.allowed_dot_input_precisions += ("bf16x3", "bf16x6")
        self.module_map = {"triton.language.extra.libdevice": nvidias_libdevice}

    # Memory

    def create_masked_load(
        self, ptrs: TensorHandle, mask: TensorHandle, other: TensorHandle | None, *_: Any, **__: Any
    ) -> TensorHandle:
        dtype = ptrs.dtype.element_ty
        values = np.zeros(ptrs.data.shape, numpy_dtype(dtype))
        if other is not None:
            values[...] = other.data
        values[mask.data] = self.memory.load(ptrs.data[mask.data], values.dtype)
        return TensorHandle(values, dtype)

    def create_masked_store(
        self, ptrs: TensorHandle, value: TensorHandle, mask: TensorHandle, *_: Any
    ) -> None:
        lanes = np.asarray(mask.data)  # For a tile, the base passes a bare array.
        self.memory.store(ptrs.data[lanes], np.broadcast_to(value.data, lanes.shape)[lanes])

    def _load_tile(self, ptrs: TensorHandle, mask: Array, padding: Any) -> TensorHandle:
        is_nan = padding == ir.PADDING_OPTION.PAD_NAN
        other = encode(np.array([np.nan]), ptrs.dtype.element_ty) if is_nan else None
        return self.create_masked_load(ptrs, TensorHandle(mask, tl.int1), other)

    def create_descriptor_load(self, descriptor: Any, offsets: Any, *_: Any) -> TensorHandle:
        ptrs, mask = descriptor.materialize_pointers(offsets)
        return self._load_tile(ptrs, mask, descriptor.padding)

    def create_tensor_pointer_load(self, block: Any, checked: Any, padding: Any, *_: Any) -> Any:
        ptrs, mask = block.materialize_pointers(checked)
        return self._load_tile(ptrs, mask, padding)

    def _update(
        self, ptrs: TensorHandle, mask: Array, op: _Op, *operands: TensorHandle
    ) -> TensorHandle:
        """Stores `op(old, *operands)` lane by lane, and returns the old values."""
        dtype, pointers = operands[0].dtype, ptrs.data[mask]
        given = [np.broadcast_to(decode(each), mask.shape)[mask] for each in operands]
        old = np.zeros(len(pointers), numpy_dtype(dtype))
        for lanes in _turns(pointers):
            old[lanes] = self.memory.load(pointers[lanes], old.dtype)
            new = op(decode(TensorHandle(old[lanes], dtype)), *(each[lanes] for each in given))
            self.memory.store(pointers[lanes], encode(new, dtype).data)
        results = np.zeros(mask.shape, old.dtype)
        results[mask] = old
        return TensorHandle(results, dtype)

    def create_atomic_rmw(
        self, kind: Any, ptrs: TensorHandle, value: TensorHandle, mask: TensorHandle, *_: Any
    ) -> TensorHandle:
        return self._update(ptrs, mask.data, _ATOMICS[kind.name], value)

    def create_atomic_cas(
        self, ptrs: TensorHandle, expected: TensorHandle, value: TensorHandle, *_: Any
    ) -> TensorHandle:
        def swap(old: Array, expected: Array, new: Array) -> Array:
            bits = f"u{old.itemsize}"
            return np.where(old.view(bits) == expected.view(bits), new, old)

        return self._update(ptrs, np.ones(ptrs.data.shape, bool), swap, expected, value)

    def create_descriptor_reduce(
        self, kind: Any, descriptor: Any, value: TensorHandle, offsets: Sequence[TensorHandle]
    ) -> None:
        ptrs, mask = descriptor.materialize_pointers(offsets)
        self._update(ptrs, mask, _ATOMICS[kind.name], value)

    def create_ptr_to_int(self, source: TensorHandle, dtype: Any) -> TensorHandle:
        return encode(self.memory.addresses_of(source.data), dtype.scalar)

    def create_int_to_ptr(self, source: TensorHandle, dtype: Any) -> TensorHandle:
        return TensorHandle(source.data.astype(np.uint64), dtype.scalar)

    # Numbers

    def get_bf16(self, value: float) -> TensorHandle:
        return encode(np.array([value], np.float64), tl.bfloat16)

    def get_all_ones_value(self, dtype: Any) -> TensorHandle:
        return TensorHandle(~np.zeros(1, numpy_dtype(dtype.scalar)), dtype.scalar)

    def create_splat(self, block: Any, value: TensorHandle) -> TensorHandle:
        return TensorHandle(np.full(block.shape, value.data), value.dtype)

    def cast_impl(self, source: TensorHandle, dtype: Any) -> TensorHandle:
        return encode(decode(source), dtype.scalar)

    def create_fp_to_fp(self, source: TensorHandle, dtype: Any, rounding: Any) -> TensorHandle:
        if tl.float8e4b15 in (source.dtype, dtype.scalar):  # PyTorch has no such dtype.
            return super().create_fp_to_fp(source, dtype, rounding)
        return encode(decode(source), dtype.scalar, rounding == ir.ROUNDING_MODE.RTZ)

    def unary_op(self, value: TensorHandle, op: _Op) -> TensorHandle:
        return encode(op(decode(value)), value.dtype)

    def binary_op(self, left: TensorHandle, right: TensorHandle, op: _Op) -> TensorHandle:
        if left.dtype.name == "int1" and op in (np.add, np.subtract):
            op = np.bitwise_xor  # One bit wraps around.
        result = op(decode(left), decode(right))
        return encode(result, tl.int1 if result.dtype == bool else left.dtype)

    def create_minnumf(self, left: TensorHandle, right: TensorHandle) -> TensorHandle:
        return self.binary_op(left, right, np.fmin)

    def create_maxnumf(self, left: TensorHandle, right: TensorHandle) -> TensorHandle:
        return self.binary_op(left, right, np.fmax)

    def create_clampf(
        self, value: TensorHandle, low: TensorHandle, high: TensorHandle, nan: Any
    ) -> TensorHandle:
        keeps_nan = nan != ir.PROPAGATE_NAN.NONE
        raised = self.binary_op(value, low, np.maximum if keeps_nan else np.fmax)
        return self.binary_op(raised, high, np.minimum if keeps_nan else np.fmin)

    def create_fma(self, x: TensorHandle, y: TensorHandle, z: TensorHandle) -> TensorHandle:
        return encode(decode(x).astype(np.float64) * decode(y) + decode(z), z.dtype)

    def create_erf(self, value: TensorHandle) -> TensorHandle:
        return self.create_extern_elementwise("", "", "erf", [value], value.dtype, True)

    def create_dot(self, a: TensorHandle, b: TensorHandle, sum: TensorHandle, *_: Any) -> Any:
        # Products of integers are exact in float64, which BLAS multiplies.
        wide = np.float32 if sum.dtype.name in ("fp32", "fp16", *KEPT_AS_BITS) else np.float64
        product = np.matmul(decode(a).astype(wide), decode(b).astype(wide))
        if sum.dtype.is_int():
            product = product.astype(np.int64)
        return encode(product + decode(sum), sum.dtype)

    def create_histogram(self, values: TensorHandle, bins: int, mask: Any = None) -> TensorHandle:
        is_counted = (values.data >= 0) & (values.data < bins) & (mask is None or mask.data)
        return encode(np.bincount(values.data[is_counted].astype(int), minlength=bins), tl.int32)

    def create_extern_elementwise(
        self, _: str, __: str, symbol: str, arguments: list[TensorHandle], result: Any, *___: Any
    ) -> TensorHandle:
        values = [decode(each) for each in arguments]
        return encode(libdevice.call(symbol, values, numpy_dtype(result.scalar)), result.scalar)

    def create_inline_asm(
        self, assembly: str, _: str, arguments: list[TensorHandle], results: list[Any], *__: Any
    ) -> Any:
        values = libdevice.execute(assembly, [decode(each) for each in arguments])
        return SimpleNamespace(get_result=lambda index: encode(values, results[index].scalar))

    # Checks

    def create_assert(self, condition: TensorHandle, message: str) -> None:
        if not condition:
            raise KernelFault(f"an assertion failed: {message}")

    def create_assume(self, condition: TensorHandle) -> None:
        """It is a hint, which a GPU does not check."""
