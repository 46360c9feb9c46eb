"""A residual sum, and its RMS norm over the last dimension."""

from typing import Any

import torch
from torch import Tensor

from torch_dipu._fused.definition import (
    define,
    described,
    differentiate,
    empty_like,
    rounded,
    wide_dtype,
    widened,
)

_Three = tuple[Tensor, Tensor, Tensor]


def _check(op: str, first: Tensor, second: Tensor, weight: Tensor) -> None:
    if not (
        first.is_floating_point()
        and weight.is_floating_point()
        and (first.dtype, first.shape) == (second.dtype, second.shape)
        and weight.dim() == 1
        and weight.shape == first.shape[-1:]
    ):
        raise RuntimeError(
            f"dipu::{op} needs two floating tensors of one dtype and shape, and a weight for their "
            f"last dimension, but got {described(first)}, {described(second)} and "
            f"{described(weight)}."
        )


def _reciprocal_roots(x: Tensor, eps: float) -> Tensor:
    return ((x * x).mean(-1, keepdim=True) + eps).rsqrt()


def _forward(input: Tensor, residual: Tensor, weight: Tensor, eps: float) -> _Three:
    _check("add_rms_norm", input, residual, weight)
    total = (input + residual).contiguous()
    x = widened(total)
    roots = _reciprocal_roots(x, eps)
    return rounded((x * roots).mul_(weight.to(x.dtype)), input), total, roots


def _forward_meta(input: Tensor, residual: Tensor, weight: Tensor, eps: float) -> _Three:
    _check("add_rms_norm", input, residual, weight)
    roots = input.new_empty((*input.shape[:-1], 1), dtype=wide_dtype(input))
    return empty_like(input), empty_like(input), roots


def _backward(grad: Tensor, input: Tensor, roots: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    _check("rms_norm_backward", grad, input, weight)
    if roots.shape != (*input.shape[:-1], 1):
        raise RuntimeError(
            f"dipu::rms_norm_backward needs one root for each row of {described(input)}, but got "
            f"{described(roots)}."
        )
    grad, unit = widened(grad), widened(input) * roots
    scaled = grad * weight.to(grad.dtype)
    of_input = scaled.addcmul(unit, (scaled * unit).mean(-1, keepdim=True), value=-1) * roots
    return rounded(of_input, input), rounded((grad * unit).sum_to_size(weight.shape), weight)


add_rms_norm = define(
    "add_rms_norm(Tensor input, Tensor residual, Tensor weight, float eps)"
    " -> (Tensor, Tensor, Tensor)",
    _forward,
    _forward_meta,
)
rms_norm_backward = define(
    "rms_norm_backward(Tensor grad, Tensor input, Tensor reciprocal_roots, Tensor weight)"
    " -> (Tensor, Tensor)",
    _backward,
    lambda grad, input, roots, weight: (empty_like(input), empty_like(weight)),
)


def _save(ctx: Any, inputs: tuple[Tensor, Tensor, Tensor, float], output: _Three) -> None:
    _, _, weight, ctx.eps = inputs
    _, total, roots = output
    ctx.save_for_backward(total, roots, weight)
    ctx.mark_non_differentiable(roots)
    ctx.set_materialize_grads(False)


def _gradients(
    ctx: Any, of_norm: Tensor | None, of_total: Tensor | None, _: None
) -> tuple[Tensor | None, ...]:
    if of_norm is None:
        return of_total, of_total, None, None
    total, roots, weight = ctx.saved_tensors
    if torch.is_grad_enabled():  # A second derivative must see how the roots depend on the sum.
        roots = _reciprocal_roots(widened(total), ctx.eps)
        of_sum, of_weight = _backward(of_norm, total, roots, weight)
    else:
        of_sum, of_weight = rms_norm_backward(of_norm, total, roots, weight)
    if of_total is not None:
        of_sum = of_sum + of_total
    return of_sum, of_sum, of_weight, None


differentiate(add_rms_norm, _save, _gradients)
