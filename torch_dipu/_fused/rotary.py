"""Rotary embedding: `input * cos + turned(input) * sin`. Turning maps a pair (a, b) to (-b, a).

A pair is two neighbours if `interleaved`, and else one element of each half of the last dimension.
"""

from typing import Any

import torch
from torch import Tensor

from torch_dipu._fused.definition import (
    define,
    described,
    differentiate,
    empty_like,
    rounded,
    widened,
)


def _check(input: Tensor, cos: Tensor, sin: Tensor) -> None:
    if not (
        all(each.is_floating_point() for each in (input, cos, sin))
        and 0 < cos.dim() <= input.dim()
        and cos.shape == sin.shape
        and cos.shape[-1] == input.shape[-1]
        and input.shape[-1] % 2 == 0
        and all(a == 1 or a == b for a, b in zip(cos.shape[::-1], input.shape[::-1], strict=False))
    ):
        raise RuntimeError(
            "dipu::rotary_embedding needs floating tensors with one even last size, and `cos` and "
            f"`sin` of one shape that broadcasts to the input's, but got {described(input)}, "
            f"{described(cos)} and {described(sin)}."
        )


def _turned(x: Tensor, interleaved: bool) -> Tensor:
    half = x.shape[-1] // 2
    if interleaved:
        return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    return torch.cat([-x[..., half:], x[..., :half]], -1)


def _forward(input: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    _check(input, cos, sin)
    x = widened(input)
    return rounded((x * cos.to(x.dtype)).addcmul_(_turned(x, interleaved), sin.to(x.dtype)), input)


def _backward(grad: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    _check(grad, cos, sin)
    x = widened(grad)
    return rounded(x * cos.to(x.dtype) - _turned(x * sin.to(x.dtype), interleaved), grad)


def _meta(input: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    _check(input, cos, sin)
    return empty_like(input)


rotary_embedding = define(
    "rotary_embedding(Tensor input, Tensor cos, Tensor sin, bool interleaved=False) -> Tensor",
    _forward,
    _meta,
)
rotary_embedding_backward = define(
    "rotary_embedding_backward(Tensor grad, Tensor cos, Tensor sin, bool interleaved) -> Tensor",
    _backward,
    _meta,
)


def _save(ctx: Any, inputs: tuple[Tensor, Tensor, Tensor, bool], output: Tensor) -> None:
    input, cos, sin, ctx.interleaved = inputs
    ctx.save_for_backward(input if cos.requires_grad or sin.requires_grad else None, cos, sin)


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    input, cos, sin = ctx.saved_tensors
    of_input = of_cos = of_sin = None
    if ctx.needs_input_grad[0]:
        backward = _backward if torch.is_grad_enabled() else rotary_embedding_backward
        of_input = backward(grad, cos, sin, ctx.interleaved)
    if input is not None:
        x, grad = widened(input), widened(grad)
        of_cos = rounded((grad * x).sum_to_size(cos.shape), cos)
        of_sin = rounded((grad * _turned(x, ctx.interleaved)).sum_to_size(sin.shape), sin)
    return of_input, of_cos, of_sin, None


differentiate(rotary_embedding, _save, _gradients)
