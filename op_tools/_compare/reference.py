"""A call's second run, on the CPU, that autocompare judges the device by."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import _engine_run_backward

from op_tools._base.call import Call, Gradients, products_of
from op_tools._base.devices import CPU, naming_cpu
from op_tools._base.tensors import (
    cpu_copy,
    have_same_bits,
    is_ordinary,
    laid_out,
    plain_values,
    version,
)
from op_tools._base.trees import Args, Kwargs, map_leaves, swapped
from op_tools._compare.lookups import lookup_in
from op_tools._compare.precision import REALS, Precision

_DOUBLES = (torch.float64, torch.complex128)
_NO_MODE = contextlib.nullcontext()


class Snapshot:
    """A call's arguments from before it ran, with the tensors' values on the CPU."""

    def __init__(self, args: Args, kwargs: Kwargs, tensors: list[Tensor]) -> None:
        self.values = [cpu_copy(tensor) for tensor in tensors]
        self.requires_grad = [tensor.requires_grad for tensor in tensors]
        self.devices = [tensor.device for tensor in tensors]
        self._strides = [tensor.stride() if is_ordinary(tensor) else None for tensor in tensors]
        self.arguments = swapped((args, kwargs), tensors, self.values)

    def arguments_with(self, tensors: list[Tensor]) -> tuple[Args, Kwargs]:
        return swapped(self.arguments, self.values, tensors)

    def as_they_were(self) -> tuple[Args, Kwargs]:
        tensors = []
        for index, values in enumerate(self.values):
            tensor, stride = values.to(self.devices[index]), self._strides[index]
            if stride is not None and stride != tensor.stride():
                tensor = laid_out(tensor, stride)
            tensors.append(tensor.detach().requires_grad_(self.requires_grad[index]))
        return self.arguments_with(tensors)


class Variation(NamedTuple):
    """What makes a float64 run differ from the reference."""

    # Changes an input or an incoming gradient. The flag says that the device may have cast it.
    nudge: Callable[[Tensor, bool], Tensor]
    mode: contextlib.AbstractContextManager[Any] = _NO_MODE


class Reference:
    """Raises whatever the op raises on the CPU."""

    def __init__(
        self,
        call: Call,
        snapshot: Snapshot,
        precision: Precision,
        variation: Variation | None = None,
    ) -> None:
        self._snapshot, self.precision, self._variation = snapshot, precision, variation
        self._is_foreign = call.op.is_foreign
        self._mode = variation.mode if variation else _NO_MODE
        lookup = lookup_in(call.op, *snapshot.arguments) if precision.casts else None
        # A lookup's table stays as it is, and only the rows that it reads are converted.
        self._table = snapshot.arguments[0][lookup.table] if lookup else None
        # With `max_norm`, an embedding writes to its weight.
        may_write = call.may_write or (call.op.word.startswith("embedding") and not lookup)
        self._leaves = self._fresh_inputs(may_write)
        # An op may write to its argument, but not to a leaf of the graph.
        self.tensors = [
            x.clone() if x.requires_grad and call.may_write else x for x in self._leaves
        ]
        self._versions = [version(tensor) for tensor in self.tensors]
        self.args, self.kwargs = args, kwargs = self._arguments_with(self.tensors)
        if lookup:
            args, kwargs = lookup.cut(args, kwargs, self._converted)
        with torch._C._DisableAutocast(), _own_saved_tensors(), self._mode:
            self.result = call.function(*args, **kwargs)
        self._products = products_of(call.op, self.args, self.result)

    def _arguments_with(self, tensors: list[Tensor]) -> tuple[Args, Kwargs]:
        args, kwargs = naming_cpu(*self._snapshot.arguments_with(tensors))
        if not any(type(value) is torch.dtype for value in (*args, *kwargs.values())):
            return args, kwargs
        casts = self.precision.casts
        return map_leaves(
            lambda x: casts.get(x, x) if type(x) is torch.dtype else x, (args, kwargs)
        )

    def _converted(self, values: Tensor, copy: bool = False, is_number: bool = False) -> Tensor:
        """`is_number` is for a CPU tensor with no dimensions, which no device rounds."""
        if values is self._table:
            return values
        casts, rounding = self.precision
        dtype = values.dtype
        if rounding and dtype in REALS and not is_number:
            values = values.to(rounding)
        values = values.to(casts.get(dtype, values.dtype), copy=copy)
        return self._nudged(values, not is_number and (self._is_foreign or not values.dim()))

    def _nudged(self, values: Tensor, may_be_cast: bool) -> Tensor:
        if self._variation and values.dtype in _DOUBLES and is_ordinary(values):
            return self._variation.nudge(values, may_be_cast)
        return values

    def _input(self, index: int, copy: bool) -> Tensor:
        values = self._snapshot.values[index]
        is_number = not values.dim() and self._snapshot.devices[index] == CPU
        return self._converted(values, copy, is_number)

    def _fresh_inputs(self, may_write: bool = False) -> list[Tensor]:
        inputs = []
        snapshot = self._snapshot
        for index, requires_grad in enumerate(snapshot.requires_grad):
            tensor = self._input(index, copy=may_write or not requires_grad)
            if requires_grad and (tensor.is_floating_point() or tensor.is_complex()):
                is_shared = tensor is snapshot.values[index]
                tensor = (tensor.detach() if is_shared else tensor).requires_grad_()
            inputs.append(tensor)
        return inputs

    def has_written(self, index: int) -> bool:
        tensor = self.tensors[index]
        if version(tensor) != self._versions[index]:
            return True
        # Some writes raise no version: batch norm's to its statistics, and all in inference mode.
        if (tensor.requires_grad and not tensor.is_inference()) or not is_ordinary(tensor):
            return False
        return not have_same_bits(tensor, self._input(index, copy=False))

    def original_arguments(self) -> tuple[Args, Kwargs]:
        casts = self.precision.casts  # Only a lookup's table is still to be cast.
        inputs = self._fresh_inputs()
        if self._table is not None:
            inputs = [tensor.to(casts.get(tensor.dtype, tensor.dtype)) for tensor in inputs]
        return self._arguments_with(inputs)

    def backward(self, device: Gradients) -> Gradients:
        """Feeds the device's incoming gradients through. What the device left out is left out."""
        incoming = [
            None if given is None else plain_values(given).to(product.dtype)
            for given, product in zip(device.outputs, self._products, strict=True)
        ]
        fed = [
            (product, self._nudged(gradient, may_be_cast=False))
            for product, gradient in zip(self._products, incoming, strict=True)
            if gradient is not None and product.requires_grad
        ]
        wanted = [
            index
            for index, gradient in enumerate(device.inputs)
            if gradient is not None and self._leaves[index].requires_grad
        ]
        inputs: list[Tensor | None] = [None] * len(self._leaves)
        if fed and wanted:
            with torch._C._DisableAutocast(), self._mode:
                # `autograd.grad` would check what the engine checks again, and import sympy for it.
                computed = _engine_run_backward(
                    tuple(product for product, _ in fed),
                    grad_tensors=tuple(gradient for _, gradient in fed),
                    keep_graph=not device.is_last,
                    create_graph=False,
                    inputs=tuple(self._leaves[index] for index in wanted),
                    allow_unreachable=True,
                    accumulate_grad=False,
                )
            for index, gradient in zip(wanted, computed, strict=True):
                is_unused = gradient is None
                inputs[index] = torch.zeros_like(self._leaves[index]) if is_unused else gradient
        return Gradients(incoming, inputs, 0.0, device.is_last)


def _own_saved_tensors() -> contextlib.AbstractContextManager[Any]:
    """Keeps the reference's graph away from the program's hooks, such as checkpointing's."""
    if torch._C._autograd._top_saved_tensors_default_hooks(True) is None:
        return contextlib.nullcontext()
    return torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor)
