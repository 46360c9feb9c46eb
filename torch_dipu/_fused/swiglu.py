"""SwiGLU: the SiLU of the first half of the last dimension, times the second half."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu

from torch_dipu._fused.definition import (
    define,
    described,
    differentiate,
    empty_like,
    rounded,
    widened,
)


def _result_shape(input: Tensor) -> tuple[int, ...]:
    if not input.is_floating_point() or input.dim() == 0 or input.shape[-1] % 2 != 0:
        raise RuntimeError(
            "dipu::swiglu needs a floating tensor whose last size is even, with the gate in the "
            f"first half, but got {described(input)}."
        )
    return (*input.shape[:-1], input.shape[-1] // 2)


def _halves(input: Tensor) -> tuple[Tensor, Tensor]:
    half = _result_shape(input)[-1]
    wide = widened(input)
    return wide[..., :half], wide[..., half:]


def _forward(input: Tensor) -> Tensor:
    gate, up = _halves(input)
    return rounded(silu(gate).mul_(up), input)


def _backward(grad: Tensor, input: Tensor) -> Tensor:
    if grad.shape != _result_shape(input):
        raise RuntimeError(
            f"dipu::swiglu_backward got a gradient of {described(grad)}, which is not that of the "
            f"result for {described(input)}."
        )
    gate, up = _halves(input)
    grad = grad.to(gate.dtype)
    if torch.is_grad_enabled():  # PyTorch's own op for this has no derivative.
        sigmoid = gate.sigmoid()
        of_gate = grad * up * sigmoid * (1 + gate * (1 - sigmoid))
    else:
        of_gate = torch.ops.aten.silu_backward(grad * up, gate)
    return rounded(torch.cat([of_gate, grad * silu(gate)], -1), input)


swiglu = define(
    "swiglu(Tensor input) -> Tensor", _forward, lambda input: input.new_empty(_result_shape(input))
)
swiglu_backward = define(
    "swiglu_backward(Tensor grad, Tensor input) -> Tensor",
    _backward,
    lambda grad, input: empty_like(input),
)


def _gradient(ctx: Any, grad: Tensor) -> Tensor:
    return (_backward if torch.is_grad_enabled() else swiglu_backward)(grad, *ctx.saved_tensors)


differentiate(swiglu, lambda ctx, inputs, output: ctx.save_for_backward(*inputs), _gradient)
